package projections

import (
	"context"
	"errors"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// stopTimeout is how long a projection has to write its checkpoint and stop.
	stopTimeout = time.Second
	// abortDelay is how much longer it has, once the store is seen to take writes.
	abortDelay = 250 * time.Millisecond
)

// command gives a command to a projection that has been found at rest.
func (l *lease) command(ctx context.Context, command eventlog.Command) error {
	if err := l.renew(ctx); err != nil {
		return err
	}
	return l.store.CommandProjection(ctx, l.projection, command)
}

// stop returns once the projection is at rest, or gone.
//
// A disabled projection first finishes its writes. One whose write is stuck stays
// in Stopping for ever, and the command is never answered. Only an abort frees it.
// That loses nothing: started again, it goes on from its previous checkpoint, and
// the server passes over what it has emitted since.
func (l *lease) stop(ctx context.Context) error {
	finding, err := l.await(ctx, func(f Finding) bool { return f.idle() || f.stoppable() })
	if err != nil || finding.idle() {
		return err
	}
	if err := l.renew(ctx); err != nil {
		return err
	}
	gently, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	err = l.bringToRest(gently, eventlog.Disable)
	if !timedOut(err) || ctx.Err() != nil {
		return err
	}

	// If only the disk was slow, the projection stops just after this
	// renewal is written. An abort at that moment would overlap the disable.
	if err := l.renew(ctx); err != nil {
		return err
	}
	if err := eventlog.Sleep(ctx, abortDelay); err != nil {
		return err
	}
	return l.bringToRest(ctx, eventlog.Abort)
}

// bringToRest gives a command that stops the projection, unless it has stopped, and waits for the effect.
func (l *lease) bringToRest(ctx context.Context, stopping eventlog.Command) error {
	finding, err := find(ctx, l.store, l.projection)
	if err != nil {
		return err
	}
	if finding.stoppable() {
		// The command fails if someone else's follows it, which may stop the projection just as well.
		if err := l.store.CommandProjection(ctx, l.projection, stopping); isRefusal(err) {
			return err
		}
	}
	_, err = l.await(ctx, Finding.idle)
	return err
}

// remove deletes the projection, unless it is gone.
func (l *lease) remove(ctx context.Context) error {
	if err := l.stop(ctx); err != nil {
		return err
	}
	finding, err := find(ctx, l.store, l.projection)
	if err != nil || finding.Missing() {
		return err
	}
	// The server removes no aborted projection. Disabling it makes it a stopped one.
	if finding.aborted() {
		if err := l.command(ctx, eventlog.Disable); err != nil {
			return err
		}
	}
	err = l.command(ctx, eventlog.Remove)
	if err != nil && !errors.Is(err, eventlog.ErrNoSuchProjection) {
		return err
	}
	// The server answers before it has forgotten the projection, and an install in between would find the old one.
	_, err = l.await(ctx, Finding.Missing)
	return err
}

// await looks at the projection until it is as wanted.
func (l *lease) await(ctx context.Context, wanted func(Finding) bool) (Finding, error) {
	for {
		finding, err := find(ctx, l.store, l.projection)
		if err != nil || wanted(finding) {
			return finding, err
		}
		if err := eventlog.Sleep(ctx, pollInterval); err != nil {
			return finding, eventlog.Problemf(remedyRestart, "projection %q is still %s: %w", l.projection, finding.Status, err)
		}
	}
}
