package projections

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// stopTimeout is how long a projection has to write its checkpoint and stop, before it is aborted.
	stopTimeout = time.Second
	// longestStagger bounds the random pause that keeps replicas from mending at the same moment.
	longestStagger = 200 * time.Millisecond
)

// Mend makes one attempt to get the projection going from what was found. One that
// claims to run, or hangs in Stopping, is stopped and started again, which can take
// a second and a half. With rebuild, those and a faulted one are made to fill their
// target anew, unless its readers cannot bear that or [Finding.RebuildIsFutile].
func (d Definition) Mend(ctx context.Context, store Store, finding Finding, rebuild bool) error {
	if finding.Missing() {
		return d.create(ctx, store)
	}
	if finding.Changing() && !finding.stopping() {
		return nil
	}
	unchanged, err := d.staysAsFound(ctx, store, finding)
	if err != nil || !unchanged {
		return err
	}
	if rebuild && !finding.Stopped() && d.canRebuild(finding) {
		return d.rebuild(ctx, store)
	}
	if err := stop(ctx, store, d.Name); err != nil {
		return err
	}
	return sendCommand(ctx, store, eventlog.Enable, d.Name)
}

// staysAsFound waits for a random moment, and reports whether the projection is then still as it was found.
//
// Replicas that start together find the same stopped projection, and each would
// enable it. The server stores the projection's definition for each command. If two
// of those writes overlap, it obeys no further command about the projection until
// its projection subsystem is restarted. After the pause, the later replicas see
// that the first is at work, and leave it alone.
func (d Definition) staysAsFound(ctx context.Context, store Store, found Finding) (bool, error) {
	if err := eventlog.Sleep(ctx, rand.N(longestStagger)); err != nil {
		return false, err
	}
	now, err := find(ctx, store, d.Name)
	stillRuns := now.Running() && found.Running()
	return stillRuns || now.Status == found.Status, err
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
		return d.rebuild(ctx, store)
	}
	return nil
}

// rebuild deletes the target, and has the projection emit everything again.
func (d Definition) rebuild(ctx context.Context, store Store) error {
	if err := stop(ctx, store, d.Name); err != nil {
		return err
	}
	if err := store.Delete(ctx, d.Target); err != nil {
		return err
	}
	if err := sendCommand(ctx, store, eventlog.Reset, d.Name); err != nil {
		return err
	}
	return sendCommand(ctx, store, eventlog.Enable, d.Name)
}

// remove deletes a projection, unless another process does so first.
func remove(ctx context.Context, store eventlog.Projector, name string) error {
	if err := stop(ctx, store, name); err != nil {
		return err
	}
	finding, err := find(ctx, store, name)
	if err != nil {
		return err
	}
	// The server removes no aborted projection. Disabling it makes it a stopped one.
	if finding.aborted() {
		if err := sendCommand(ctx, store, eventlog.Disable, name); err != nil {
			return err
		}
	}
	err = sendCommand(ctx, store, eventlog.Remove, name)
	if err != nil && !errors.Is(err, eventlog.ErrNoSuchProjection) {
		return err
	}
	return awaitRemoval(ctx, store, name)
}

// awaitRemoval waits until the server has forgotten a projection. It answers
// the command before that, and an install in between would find the old one.
func awaitRemoval(ctx context.Context, store eventlog.Projector, name string) error {
	for {
		finding, err := find(ctx, store, name)
		if err != nil || finding.Missing() {
			return err
		}
		if err := eventlog.Sleep(ctx, pollInterval); err != nil {
			return eventlog.Problemf(remedyRestart, "projection %q is still %s: %w", name, finding.Status, err)
		}
	}
}

// stop returns once a projection is at rest, or gone.
//
// A disabled projection first finishes its writes. One whose write is stuck stays
// in Stopping for ever, and the command is never answered. Only an abort frees it.
// That loses nothing: started again, it goes on from its previous checkpoint, and
// the server passes over what it has emitted since.
func stop(ctx context.Context, store eventlog.Projector, name string) error {
	gently, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	err := bringToRest(gently, store, eventlog.Disable, name)
	if !timedOut(err) || ctx.Err() != nil {
		return err
	}
	return bringToRest(ctx, store, eventlog.Abort, name)
}

// bringToRest gives a command that stops a projection, and waits for its effect.
//
// It gives the command once, and never to a projection at rest,
// where two commands can overlap as [Definition.staysAsFound] tells.
func bringToRest(ctx context.Context, store eventlog.Projector, stopping eventlog.Command, name string) error {
	commanded := false
	for {
		finding, err := find(ctx, store, name)
		if err != nil {
			return err
		}
		if finding.Missing() || atRest(finding.Projection) {
			return nil
		}
		if !commanded && finding.stoppable() {
			commanded = true
			// The command fails if another process's overlaps it, which stops the projection just as well.
			if err := sendCommand(ctx, store, stopping, name); isRefusal(err) {
				return err
			}
			continue
		}
		if err := eventlog.Sleep(ctx, pollInterval); err != nil {
			return eventlog.Problemf(remedyRestart, "projection %q is still %s: %w", name, finding.Status, err)
		}
	}
}

func sendCommand(ctx context.Context, store eventlog.Projector, command eventlog.Command, name string) error {
	if err := store.CommandProjection(ctx, name, command); err != nil {
		return fmt.Errorf("%s %q: %w", command, name, err)
	}
	return nil
}
