package projections

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Store is the part of a log engine that the installer uses.
type Store interface {
	eventlog.Projector
	eventlog.Appender
	eventlog.Deleter
}

const (
	// poll is the pause between two looks at a projection that is changing its state.
	poll = 50 * time.Millisecond
	// probation is how long a projection must run after a fault. Restarted, it runs until it meets the cause again.
	probation = time.Second
)

// errFaultsAgain is a projection that no restart mends, and that may not be rebuilt.
var errFaultsAgain = errors.New("it faults again when it is restarted")

// Install creates the projection if it is missing, starts it if it is at rest,
// waits until it runs, and then disables the others of its family. Several
// processes may do so at once. The context bounds the wait.
func (d Definition) Install(ctx context.Context, store Store) error {
	var (
		trouble  error
		restarts int
		mended   time.Time
	)
	for {
		finding, err := d.Inspect(ctx, store)
		switch {
		case err != nil:
		case finding.Faulted() && restarts > 1 && !d.disposable:
			cause, _ := eventlog.Explain(finding.Trouble())
			return fmt.Errorf("%s: %w", strings.TrimSuffix(cause, "."), errFaultsAgain)
		case !finding.Running():
			trouble, mended = finding.Trouble(), time.Now()
			err = d.Mend(ctx, store, finding, restarts > 0)
			if finding.Faulted() {
				restarts++
			}
		case restarts > 0 && time.Since(mended) < probation:
		default:
			// An account that may not disable the others can still use this one.
			if err = command(ctx, store, eventlog.Disable, finding.Rivals...); err == nil || errors.Is(err, eventlog.ErrDenied) {
				return nil
			}
		}
		if errors.Is(err, eventlog.ErrDenied) && finding.Faulted() {
			return trouble
		} else if final(err) {
			return d.explain(err)
		}
		if trouble == nil || err != nil && ctx.Err() == nil {
			trouble = d.explain(err)
		}
		if pause(ctx) != nil {
			return trouble
		}
	}
}

// final tells a refusal from the failure of a command that overlapped another process's.
func final(err error) bool {
	for _, refusal := range []error{eventlog.ErrDenied, eventlog.ErrCredentials, eventlog.ErrNoProjections, eventlog.ErrUnavailable, eventlog.ErrTombstoned} {
		if errors.Is(err, refusal) {
			return true
		}
	}
	return false
}

// Mend makes one attempt to get the projection going from what was found. One
// that claims to run is restarted. With rebuild, that or a faulted one is made to
// fill its target anew, if its readers can bear that.
func (d Definition) Mend(ctx context.Context, store Store, finding Finding, rebuild bool) error {
	switch {
	case finding.Missing():
		return d.create(ctx, store)
	case (finding.Faulted() || finding.Running()) && rebuild && d.disposable:
		return d.rebuild(ctx, store)
	case finding.Running():
		if err := stop(ctx, store, d.Name); err != nil {
			return err
		}
	case finding.Changing():
		return nil
	}
	return command(ctx, store, eventlog.Enable, d.Name)
}

func (d Definition) create(ctx context.Context, store Store) error {
	emitted, err := store.Next(ctx, d.Target)
	if err != nil {
		return fmt.Errorf("looking at %q: %w", d.Target, err)
	}
	switch err := store.CreateProjection(ctx, d.Name, d.Script); {
	case errors.Is(err, eventlog.ErrExists):
		return nil
	case err != nil:
		return err
	case emitted > 0 && d.disposable:
		// The server takes a projection made anew for a stranger to its old target.
		return d.rebuild(ctx, store)
	}
	return nil
}

func (d Definition) rebuild(ctx context.Context, store Store) error {
	if err := stop(ctx, store, d.Name); err != nil {
		return err
	}
	if err := store.Delete(ctx, d.Target); err != nil {
		return fmt.Errorf("deleting %q: %w", d.Target, err)
	}
	if err := command(ctx, store, eventlog.Reset, d.Name); err != nil {
		return err
	}
	return command(ctx, store, eventlog.Enable, d.Name)
}

// Uninstall removes every projection of the family, and returns their names.
// What they emitted stays.
func (d Definition) Uninstall(ctx context.Context, store Store) ([]string, error) {
	listed, err := store.Projections(ctx)
	if err != nil {
		return nil, d.explain(err)
	}
	var removed []string
	for _, projection := range listed {
		if !d.related(projection.Name) {
			continue
		}
		err := stop(ctx, store, projection.Name)
		if err == nil {
			err = command(ctx, store, eventlog.Remove, projection.Name)
		}
		if err != nil && !errors.Is(err, eventlog.ErrNoSuchProjection) {
			return removed, d.explain(err)
		}
		removed = append(removed, projection.Name)
	}
	return removed, nil
}

// stop disables a projection, and waits until it is at rest.
func stop(ctx context.Context, store eventlog.Projector, name string) error {
	if err := command(ctx, store, eventlog.Disable, name); err != nil {
		return err
	}
	for {
		finding, err := Definition{Name: name}.Inspect(ctx, store)
		if err != nil || finding.Missing() || finding.Stopped() || finding.Faulted() {
			return err
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

func command(ctx context.Context, store eventlog.Projector, command eventlog.Command, names ...string) error {
	for _, name := range names {
		if err := store.CommandProjection(ctx, name, command); err != nil {
			return fmt.Errorf("%s %q: %w", command, name, err)
		}
	}
	return nil
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(poll):
		return nil
	}
}
