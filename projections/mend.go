package projections

import (
	"context"
	"errors"
	"fmt"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Mend makes one attempt to get the projection going from what was found. One that
// claims to run, or hangs in Stopping, is stopped and started again, which can take
// a second and a half, and two more after a process has died while mending it.
// With rebuild, those and a faulted one are made to fill their target anew,
// unless its readers cannot bear that or [Finding.RebuildIsFutile].
func (d Definition) Mend(ctx context.Context, store Store, finding Finding, rebuild bool) error {
	if finding.Missing() {
		return d.create(ctx, store)
	}
	if finding.Changing() && !finding.stopping() {
		return nil
	}
	return withLease(ctx, store, d.Name, func(held *lease) error {
		unchanged, err := held.isAsFound(ctx, finding)
		if err != nil || !unchanged {
			return err
		}
		if rebuild && !finding.Stopped() && d.canRebuild(finding) {
			return d.rebuild(ctx, held)
		}
		if err := held.stop(ctx); err != nil {
			return err
		}
		return held.command(ctx, eventlog.Enable)
	})
}

// isAsFound reports whether no other replica has mended the projection since it was found.
func (l *lease) isAsFound(ctx context.Context, found Finding) (bool, error) {
	now, err := find(ctx, l.store, l.projection)
	// One that claimed to run looks the same after it has been mended.
	if found.Running() {
		return now.Running() && !l.waited, err
	}
	return now.Status == found.Status, err
}

func (d Definition) canRebuild(finding Finding) bool {
	return d.disposable && !finding.RebuildIsFutile()
}

func (d Definition) create(ctx context.Context, store Store) error {
	emitted, err := store.Next(ctx, d.Target)
	if err != nil {
		return fmt.Errorf("looking at %q: %w", d.Target, err)
	}
	err = store.CreateProjection(ctx, d.Name, d.Script)
	switch {
	case errors.Is(err, eventlog.ErrExists):
		return nil
	case err != nil:
		return err
	case emitted > 0 && d.disposable:
		// The server takes a projection made anew for a stranger to its old target.
		return withLease(ctx, store, d.Name, func(held *lease) error { return d.rebuild(ctx, held) })
	}
	return nil
}

// rebuild deletes the target, and has the projection emit everything again.
func (d Definition) rebuild(ctx context.Context, held *lease) error {
	if err := held.stop(ctx); err != nil {
		return err
	}
	// A process that has been frozen would otherwise delete what another has rebuilt meanwhile.
	if err := held.renew(ctx); err != nil {
		return err
	}
	if err := held.store.Delete(ctx, d.Target); err != nil {
		return err
	}
	if err := held.command(ctx, eventlog.Reset); err != nil {
		return err
	}
	return held.command(ctx, eventlog.Enable)
}
