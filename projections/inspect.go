package projections

import (
	"context"
	"errors"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Finding is what the server says of a projection and its family.
type Finding struct {
	eventlog.Projection
	// Rivals are the others of the family that are not at rest.
	Rivals []string
}

// missing is the Status of a projection that the server does not list.
const missing = "Missing"

// Missing reports whether the projection is not installed.
func (f Finding) Missing() bool { return f.Status == missing }

// Changing reports whether the projection is on its way from one state to another.
func (f Finding) Changing() bool {
	return f.Status != "" && !f.Missing() && !f.Running() && !f.Stopped() && !f.Faulted()
}

// Superseded reports whether another version runs in its place.
func (f Finding) Superseded() bool { return !f.Running() && len(f.Rivals) > 0 }

// Inspect asks the server about the projection.
func (d Definition) Inspect(ctx context.Context, store eventlog.Projector) (Finding, error) {
	listed, err := store.Projections(ctx)
	if err != nil {
		return Finding{}, d.explain(err)
	}
	finding := Finding{Projection: eventlog.Projection{Name: d.Name, Status: missing}}
	for _, projection := range listed {
		if projection.Name == d.Name {
			finding.Projection = projection
		} else if d.related(projection.Name) && !projection.Stopped() && !projection.Faulted() {
			finding.Rivals = append(finding.Rivals, projection.Name)
		}
	}
	return finding, nil
}

const (
	remedyInstall     = "run `detecting-tension install` with these settings as an administrator, unless the service mends it first"
	remedyProjections = "start the server with --run-projections=All, or use --junction direct"
)

// Trouble says why the projection does not run, or is nil if it does.
func (f Finding) Trouble() error {
	switch {
	case f.Running():
		return nil
	case f.Faulted():
		remedy, reason := "stop any other writer to its stream", f.Reason
		// The fault of a script comes after some lines that say where it was.
		if _, message, ok := strings.Cut(reason, "\nMessage:"); ok {
			reason = message
		}
		if reason, _, _ = strings.Cut(strings.TrimSpace(reason), "\n"); strings.Contains(reason, "took too long") {
			remedy = "give the server more CPU or a longer --projection-execution-timeout"
		}
		return eventlog.Problemf(remedy+", and "+remedyInstall, "projection %q is faulted: %s", f.Name, strings.TrimSpace(reason))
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

// explain adds the remedy to the failure of a call about the projection.
func (d Definition) explain(err error) error {
	if _, explained := errors.AsType[*eventlog.Problem](err); explained || err == nil {
		return err
	}
	switch {
	case errors.Is(err, eventlog.ErrNoProjections):
		return eventlog.Problemf(remedyProjections, "%w", eventlog.ErrNoProjections)
	case errors.Is(err, eventlog.ErrDenied):
		return eventlog.Problemf("run `detecting-tension install` with these settings and an account in $admins", "this account may not manage projection %q: %w", d.Name, err)
	case errors.Is(err, eventlog.ErrTombstoned):
		return eventlog.Problemf("use --junction direct, or change the routes, which names another stream", "projection %q cannot emit: %w", d.Name, err)
	case errors.Is(err, context.DeadlineExceeded):
		return eventlog.Problemf("look for the projection subsystem in the leader's log, and restart it", "the server does not answer about projections: %w", context.DeadlineExceeded)
	}
	return err
}
