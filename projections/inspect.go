package projections

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Finding is what the server says of a projection and its family.
type Finding struct {
	eventlog.Projection
	// Rivals are the others of the family that are not at rest.
	Rivals []string
	// RivalsUnknown says that the server failed to list its projections, so Rivals is empty.
	RivalsUnknown bool
}

// statusMissing is the Status of a projection that the server does not have.
const statusMissing = "Missing"

// Missing reports whether the projection is not installed.
func (f Finding) Missing() bool { return f.Status == statusMissing }

// Changing reports whether the projection is on its way from one state to another.
func (f Finding) Changing() bool {
	return f.Status != "" && !f.Missing() && !f.Running() && !atRest(f.Projection)
}

// Superseded reports whether another version runs in its place.
func (f Finding) Superseded() bool { return !f.Running() && len(f.Rivals) > 0 }

// RebuildIsFutile reports whether the projection has a fault that it would meet
// again if its target were deleted and filled anew.
func (f Finding) RebuildIsFutile() bool {
	return f.faultedBy(reasonTooSlow, reasonScriptFailed, reasonTombstoned, reasonWritesFailed)
}

// The server tells its faults apart only by these words in the reason.
const (
	reasonTooSlow      = "took too long"
	reasonScriptFailed = "failed to process"
	reasonTombstoned   = "Cannot emit events to it"
	reasonWritesFailed = "Retry limit of"
)

func (f Finding) faultedBy(reasons ...string) bool {
	return f.Faulted() && slices.ContainsFunc(reasons, func(reason string) bool { return strings.Contains(f.Reason, reason) })
}

// stoppable reports whether the server takes a command to stop the projection. In other states on its way it leaves one unanswered.
func (f Finding) stoppable() bool {
	return f.Running() || strings.HasPrefix(f.Status, "Starting") || f.stopping()
}

func (f Finding) stopping() bool { return strings.HasPrefix(f.Status, "Stopping") }

func (f Finding) aborted() bool { return strings.HasPrefix(f.Status, "Aborted") }

// idle reports whether the projection is at rest, or gone.
func (f Finding) idle() bool { return f.Missing() || atRest(f.Projection) }

func atRest(projection eventlog.Projection) bool { return projection.Stopped() || projection.Faulted() }

// Inspect asks the server about the projection.
func (d Definition) Inspect(ctx context.Context, store Store) (Finding, error) {
	listed, err := d.listOnce(ctx, store)
	if errors.Is(err, errUnlisted) {
		finding, err := find(ctx, store, d.Name)
		finding.RivalsUnknown = true
		return finding, d.explain(err)
	}
	if err != nil {
		return Finding{}, err
	}
	finding := notInstalled(d.Name)
	for _, projection := range d.familyAmong(listed) {
		if projection.Name == d.Name {
			finding.Projection = projection
		} else if !atRest(projection) {
			finding.Rivals = append(finding.Rivals, projection.Name)
		}
	}
	return finding, nil
}

// find asks about one projection, and nothing about its family.
func find(ctx context.Context, store eventlog.Projector, name string) (Finding, error) {
	projection, err := untilDescribed(ctx, func() (eventlog.Projection, error) { return store.Projection(ctx, name) })
	if errors.Is(err, eventlog.ErrNoSuchProjection) {
		return notInstalled(name), nil
	}
	return Finding{Projection: projection}, err
}

func notInstalled(name string) Finding {
	return Finding{Projection: eventlog.Projection{Name: name, Status: statusMissing}}
}

const (
	remedyInstall     = "run `detecting-tension install` with these settings as an administrator, unless the service mends it first"
	remedyProjections = "start the server with --run-projections=All, or use --junction direct"
	remedyTombstoned  = "use --junction direct, or change the routes, which names another stream"
	remedyRestart     = "if it stays so, restart the server's projection subsystem with POST /projections/restart"
	remedySubsystem   = "look for the projection subsystem in the leader's log, and restart it"
)

// Trouble says why the projection does not run, or is nil if it does.
func (f Finding) Trouble() error {
	switch {
	case f.Running():
		return nil
	case f.Faulted():
		return eventlog.Problemf(f.faultRemedy(), "projection %q is faulted: %s", f.Name, f.faultCause())
	case f.Changing() && !f.stopping():
		return eventlog.Problemf(remedyRestart, "projection %q is %s", f.Name, strings.ToLower(f.Status))
	case f.Superseded():
		return eventlog.Problemf("this is expected during an upgrade; to go back, run `detecting-tension install` with these settings",
			"projection %q has given way to %q", f.Name, f.Rivals[0])
	case f.Missing():
		return eventlog.Problemf(remedyInstall, "projection %q is not installed", f.Name)
	case f.Stopped() && strings.Contains(f.Status, "Enabled"):
		return eventlog.Problemf(remedyProjections, "projection %q is enabled, but the server does not start it", f.Name)
	}
	return eventlog.Problemf(remedyInstall, "projection %q is %s", f.Name, strings.ToLower(f.Status))
}

// faultCause is the one line of the server's reason that says what went wrong.
func (f Finding) faultCause() string {
	reason := f.Reason
	// The fault of a script comes after some lines that say where it was.
	if _, message, ok := strings.Cut(reason, "\nMessage:"); ok {
		reason = message
	}
	firstLine, _, _ := strings.Cut(strings.TrimSpace(reason), "\n")
	return strings.TrimSpace(firstLine)
}

func (f Finding) faultRemedy() string {
	switch {
	case f.faultedBy(reasonTooSlow):
		return "give the server more CPU or a longer --projection-execution-timeout, and " + remedyInstall
	case f.faultedBy(reasonScriptFailed):
		return "use --junction direct, and report the event that the server's log names"
	case f.faultedBy(reasonTombstoned):
		return remedyTombstoned
	case f.faultedBy(reasonWritesFailed):
		return "look at the server's load and its log, and " + remedyInstall
	}
	return "stop any other writer to its stream, and " + remedyInstall
}

// explain adds the remedy to the failure of a call about the projection.
func (d Definition) explain(err error) error {
	_, explained := errors.AsType[*eventlog.Problem](err)
	switch {
	case explained:
		return err
	case errors.Is(err, eventlog.ErrNoProjections):
		return eventlog.Problemf(remedyProjections, "%w", eventlog.ErrNoProjections)
	case errors.Is(err, eventlog.ErrDenied):
		return eventlog.Problemf("run `detecting-tension install` with these settings and an account in $admins", "this account may not manage projection %q: %w", d.Name, err)
	case errors.Is(err, eventlog.ErrTombstoned):
		return eventlog.Problemf(remedyTombstoned, "projection %q cannot emit: %w", d.Name, err)
	case timedOut(err):
		return eventlog.Problemf("check the server's load and the network; if it answers other calls, "+remedySubsystem, "the server did not answer in time: %w", err)
	}
	return err
}

func timedOut(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, eventlog.ErrTimeout)
}
