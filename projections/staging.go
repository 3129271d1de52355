package projections

import (
	"context"
	_ "embed"
	"errors"
	"fmt"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

//go:embed staging.js
var stagingScript string

// The streams of a consortium's staging pipeline.
const (
	DefaultRequests     = "proposing_receptioning_output"
	DefaultStagingInput = "proposing_staging_input"
)

// Staging is the junction of a staging pipeline that has none of its own. Its
// readers do not drop repeats, so no event is ever passed on twice: a junction
// that follows another needs a new Target, and begins where the other ended.
type Staging struct {
	Node string
	// Outputs of OutputType become Stage, and the Receptioned events of Requests become Package.
	Outputs, OutputType, Requests string
	Target                        string
	// Start counts only where no earlier junction of the node tells where to go on.
	Start StagingStart
}

// StagingStart is where a staging junction begins. The zero value leaves that
// open, and Install then fails with [ErrStartNeeded] if the choice matters.
type StagingStart string

const (
	// StartAtBeginning passes on every request and output that the store holds.
	StartAtBeginning StagingStart = "beginning"
	// StartNow passes on only those that are written after the installation.
	StartNow StagingStart = "now"
)

var (
	// ErrTaken is a staging junction that cannot be installed without a repeat, a loss or a fault.
	ErrTaken = errors.New("the staging junction cannot be installed")
	// ErrStartNeeded is a staging junction that cannot tell whether the requests in the store have been served.
	ErrStartNeeded = errors.New("the staging junction needs a start")
)

const (
	remedyNewInput = "install it with a new --staging-input, where it goes on from the last event passed on"
	remedyReplace  = "run `detecting-tension uninstall --staging` and " + remedyNewInput
)

// revisions has one for each source.
type revisions struct{ outputs, requests uint64 }

// definition leaves from out of the hash, since the same settings must find the same projection later.
func (s Staging) definition(from revisions) Definition {
	script := fmt.Sprintf("var sources = {outputs: %s, outputType: %s, requests: %s};\nvar target = %s;\n\n%s",
		quote(s.Outputs), quote(s.OutputType), quote(s.Requests), quote(s.Target), stagingScript+commonScript)
	family := s.ledger() + "-"
	return Definition{
		Name:   family + hash(script),
		Script: fmt.Sprintf("var from = {outputs: %d, requests: %d};\n%s", from.outputs, from.requests, script),
		Target: s.Target,
		family: family,
	}
}

// Name is the projection's.
func (s Staging) Name() string { return s.definition(revisions{}).Name }

// Install gets the junction running. It changes nothing about one that runs
// already, and refuses with [ErrTaken] if there is another, or the target has been written to.
func (s Staging) Install(ctx context.Context, log eventlog.Log) error {
	definition := s.definition(revisions{})
	if err := s.createIfMissing(ctx, log); err != nil {
		return definition.explain(err)
	}
	err := definition.Install(ctx, neverCreating{log})
	if fault, ok := errors.AsType[lastingFault](err); ok && !fault.faultedBy(reasonTooSlow, reasonWritesFailed) {
		return &eventlog.Problem{Cause: fault, Remedy: remedyReplace}
	}
	if errors.Is(err, errForeignEvent) {
		return &eventlog.Problem{Cause: err, Remedy: remedyReplace}
	}
	return err
}

// neverCreating keeps a junction that is removed meanwhile from coming back without its starting point.
type neverCreating struct{ Store }

func (neverCreating) CreateProjection(context.Context, string, string) error {
	return eventlog.Problemf("run the command again", "the staging junction was removed meanwhile: %w", eventlog.ErrNoSuchProjection)
}

func (s Staging) createIfMissing(ctx context.Context, log eventlog.Log) error {
	// The target is looked at first. Otherwise another process could create the
	// junction in between, and what that emits would pass for another writer's.
	written, err := log.Next(ctx, s.Target)
	if errors.Is(err, eventlog.ErrTombstoned) {
		return eventlog.Problemf(remedyReplace, "%w: %q: %w", ErrTaken, s.Target, err)
	}
	if err != nil {
		return fmt.Errorf("looking at %q: %w", s.Target, err)
	}
	finding, err := find(ctx, log, s.Name())
	if err != nil || !finding.Missing() {
		return err
	}
	if err := s.refuseRivals(ctx, log); err != nil {
		return err
	}
	if written > 0 {
		return eventlog.Problemf(remedyNewInput, "%w: %q has been written to, and the server lets no new projection go on with it", ErrTaken, s.Target)
	}
	return s.create(ctx, log)
}

// refuseRivals refuses the node's other staging junction, and another node's with the same target.
func (s Staging) refuseRivals(ctx context.Context, log eventlog.Log) error {
	definition := s.definition(revisions{})
	listed, err := definition.list(ctx, log)
	if err != nil {
		return err
	}
	for _, projection := range listed {
		if projection.Name == definition.Name || StagingOwner(projection.Name) == "" {
			continue
		}
		if definition.IsVersion(projection.Name) {
			return eventlog.Problemf("keep that one, or "+remedyReplace,
				"%w: %q is there, from other settings or another release", ErrTaken, projection.Name)
		}
		// The other node's junction may not have emitted yet, so only its ledger tells.
		target, err := recordedTarget(ctx, log, projection.Name)
		if err != nil {
			return err
		}
		if target == s.Target {
			return eventlog.Problemf("give each node its own --staging-input", "%w: %q emits to %q", ErrTaken, projection.Name, s.Target)
		}
	}
	return nil
}

func (s Staging) create(ctx context.Context, log eventlog.Log) error {
	after, err := s.startingPoint(ctx, log)
	if err != nil {
		return err
	}
	from, err := s.revisionsAfter(ctx, log, after)
	if err != nil {
		return err
	}
	// The entry comes first, so that no crash leaves a junction that its successor does not know of.
	entry := ledgerEntry{Format: ledgerFormat, Target: s.Target, After: after}
	if err := s.record(ctx, log, typeInstalled, entry); err != nil {
		return err
	}
	definition := s.definition(from)
	err = log.CreateProjection(ctx, definition.Name, definition.Script)
	if errors.Is(err, eventlog.ErrExists) {
		return nil
	}
	if errors.Is(err, eventlog.ErrDenied) {
		// Left standing, the entry would overrule the start that an administrator gives later.
		return errors.Join(err, s.record(ctx, log, typeRefused, entry))
	}
	return err
}

// startingPoint is the position after which a new junction passes events on.
func (s Staging) startingPoint(ctx context.Context, log eventlog.Log) (eventlog.Position, error) {
	after, err := s.passedOn(ctx, log)
	unknown, isUnknown := errors.AsType[unknownPast](err)
	if !isUnknown {
		return after, err
	}
	switch s.Start {
	case StartAtBeginning:
		return eventlog.Position{}, nil
	case StartNow:
		return eventlog.Head(ctx, log)
	}
	requests, err := log.Next(ctx, s.Requests)
	if err != nil || requests == 0 {
		return eventlog.Position{}, err
	}
	return eventlog.Position{}, eventlog.Problemf("add --start now to pass on only what comes from now on, or --start beginning to pass on the old requests too",
		"%w: %q already has events (%d), and %w", ErrStartNeeded, s.Requests, requests, unknown)
}

func (s Staging) revisionsAfter(ctx context.Context, log eventlog.Log, after eventlog.Position) (revisions, error) {
	if after == (eventlog.Position{}) {
		return revisions{}, nil
	}
	outputs, err := firstAfter(ctx, log, s.Outputs, after)
	if err != nil {
		return revisions{}, err
	}
	requests, err := firstAfter(ctx, log, s.Requests, after)
	return revisions{outputs: outputs, requests: requests}, err
}

// firstAfter is the revision of a stream's first event after a position, which may be still to come.
func firstAfter(ctx context.Context, log eventlog.Log, stream string, after eventlog.Position) (uint64, error) {
	next, err := log.Next(ctx, stream)
	if err != nil {
		return 0, err
	}
	head, err := eventlog.Head(ctx, log)
	if err != nil {
		return 0, err
	}
	for record, err := range eventlog.ReadAll(ctx, log, after, head, []string{stream}) {
		if err != nil || record.Stream == stream {
			return record.Revision, err
		}
	}
	return next, nil
}

// Uninstall removes the node's staging junction, whatever its settings, and
// returns its name if there was one. What it emitted stays.
func (s Staging) Uninstall(ctx context.Context, store Store) ([]string, error) {
	return s.definition(revisions{}).Uninstall(ctx, store)
}
