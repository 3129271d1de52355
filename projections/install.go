package projections

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// Store is the part of a log engine that the installer uses.
type Store interface {
	eventlog.Projector
	eventlog.Appender
	eventlog.Reader
	eventlog.Deleter
}

const (
	// pollInterval is the pause between two looks at a projection that is changing its state.
	pollInterval = 50 * time.Millisecond
	// probation is how long a projection must run after a fault. Restarted, it runs until it meets the cause again.
	probation = time.Second
	// maxRestarts is how often one Install restarts a faulted projection that it cannot rebuild.
	maxRestarts = 2
)

// lastingFault is a projection that no restart mends, and that cannot be rebuilt.
type lastingFault struct{ Finding }

func (f lastingFault) Error() string {
	return fmt.Sprintf("projection %q is faulted: %s: it faults again when it is restarted", f.Name, strings.TrimSuffix(f.faultCause(), "."))
}

// errForeignEvent is a target that another writer has appended to, and that may not be deleted.
var errForeignEvent = errors.New("ends in an event from another writer, after which the projection cannot emit")

// Install creates the projection if it is missing, starts it if it is at rest,
// mends it if it is broken, and waits until it runs. The other versions of it go
// on running, since a process may still read from one: see [Definition.RetireOthers].
// Several processes may install at once. The context bounds the wait.
func (d Definition) Install(ctx context.Context, store Store) error {
	installer := installer{definition: d, store: store}
	for {
		done, err := installer.step(ctx)
		if done {
			return err
		}
		if isRefusal(err) {
			return d.explain(err)
		}
		// Where time runs out in the middle of a call, what was wrong before says more.
		if err != nil && (ctx.Err() == nil || installer.trouble == nil) {
			installer.trouble = d.explain(err)
		}
		if err := eventlog.Sleep(ctx, pollInterval); err != nil {
			return installer.trouble
		}
	}
}

// installer is the state of one call of Install.
type installer struct {
	definition Definition
	store      Store

	// trouble is the last thing that was found wrong.
	trouble error
	// restarts counts the restarts after a fault, and restartedAt is the time of the last.
	restarts    int
	restartedAt time.Time
}

// step looks at the projection once, and acts on what it finds. An error
// without done may come from a command that overlapped another process's.
func (i *installer) step(ctx context.Context) (done bool, err error) {
	finding, err := i.definition.Inspect(ctx, i.store)
	if err != nil {
		return false, err
	}
	if finding.Faulted() {
		return i.restart(ctx, finding)
	}
	if !finding.Running() {
		i.trouble = finding.Trouble()
		return false, i.definition.Mend(ctx, i.store, finding, false)
	}
	if time.Since(i.restartedAt) < probation {
		return false, nil
	}
	return i.checkTarget(ctx, finding)
}

// restart starts a faulted projection again, and rebuilds it if that has been tried.
func (i *installer) restart(ctx context.Context, finding Finding) (done bool, err error) {
	if i.restarts >= maxRestarts && !i.definition.canRebuild(finding) {
		return true, &eventlog.Problem{Cause: lastingFault{finding}, Remedy: finding.faultRemedy()}
	}
	i.trouble = finding.Trouble()
	err = i.definition.Mend(ctx, i.store, finding, i.restarts > 0)
	i.restarts++
	i.restartedAt = time.Now()
	if errors.Is(err, eventlog.ErrDenied) {
		return true, i.trouble
	}
	return false, err
}

// checkTarget makes sure that a running projection can emit.
//
// Before it emits, the server reads the metadata of the target's last event. If
// another writer put that event there, the projection faults. If the metadata is
// not even a JSON object, it hangs instead, and goes on calling itself running.
func (i *installer) checkTarget(ctx context.Context, running Finding) (done bool, err error) {
	target := i.definition.Target
	last, found, err := eventlog.Last(ctx, i.store, target)
	if errors.Is(err, eventlog.ErrDenied) {
		return true, nil // An account in $ops may manage a projection whose stream it may not read.
	}
	if err != nil {
		return false, fmt.Errorf("looking at %q: %w", target, err)
	}
	if _, emitted := input.Stamp(last); emitted || !found {
		return true, nil
	}
	foreign := fmt.Errorf("%q %w", target, errForeignEvent)
	if !i.definition.disposable {
		return true, foreign
	}
	i.trouble = &eventlog.Problem{Cause: foreign, Remedy: "stop that writer, and " + remedyInstall}
	err = i.definition.Mend(ctx, i.store, running, true)
	if errors.Is(err, eventlog.ErrDenied) {
		return true, i.trouble
	}
	return false, err
}

// isRefusal tells a refusal from a failure that another attempt may get past.
func isRefusal(err error) bool {
	refusals := []error{
		eventlog.ErrDenied, eventlog.ErrTombstoned, eventlog.ErrNoProjections,
		eventlog.ErrUnavailable, eventlog.ErrCredentials, eventlog.ErrCertificate,
	}
	return slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
}
