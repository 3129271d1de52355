package projections

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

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
}

// ErrTaken is a staging junction that cannot be installed without a repeat, a loss or a fault.
var ErrTaken = errors.New("the staging junction cannot be installed")

// revisions has one for each source.
type revisions struct{ Outputs, Requests uint64 }

// definition leaves from out of the hash, since the same settings must find the same projection later.
func (s Staging) definition(from revisions) Definition {
	script := fmt.Sprintf("var sources = {outputs: %s, outputType: %s, requests: %s};\nvar target = %s;\n\n%s",
		quote(s.Outputs), quote(s.OutputType), quote(s.Requests), quote(s.Target), stagingScript)
	family := s.ledger() + "-"
	return Definition{
		Name:   family + hash(script),
		Script: fmt.Sprintf("var from = {outputs: %d, requests: %d};\n%s", from.Outputs, from.Requests, script),
		Target: s.Target,
		family: family,
	}
}

// Name is the projection's.
func (s Staging) Name() string { return s.definition(revisions{}).Name }

// ledger names the stream that lists the node's targets. It outlives their projections.
func (s Staging) ledger() string { return "detecting_tension_staging-" + s.Node }

type ledgerEntry struct {
	Format int    `json:"format"`
	Target string `json:"target"`
}

// Install gets the junction running. It changes nothing about one that runs
// already, and refuses with [ErrTaken] if there is another, or the target has been written to.
func (s Staging) Install(ctx context.Context, log eventlog.Log) error {
	d := s.definition(revisions{})
	// In this order, what a simultaneous install emits is not taken for a stranger's.
	written, err := log.Next(ctx, s.Target)
	if err != nil {
		return fmt.Errorf("looking at %q: %w", s.Target, err)
	}
	listed, err := log.Projections(ctx)
	if err != nil {
		return d.explain(err)
	}
	const replace = "install it with a new --staging-input, where it goes on from the last event passed on"
	installed := false
	for _, projection := range listed {
		if projection.Name == d.Name {
			installed = true
		} else if d.related(projection.Name) {
			return eventlog.Problemf("keep that one, or run `detecting-tension uninstall --staging` and "+replace,
				"%w: %q is there, from other settings or another release", ErrTaken, projection.Name)
		} else if err := s.apartFrom(ctx, log, projection.Name); err != nil {
			return err
		}
	}
	if !installed {
		if written > 0 {
			return eventlog.Problemf(replace, "%w: %q has been written to, and the server lets no new projection go on with it", ErrTaken, s.Target)
		}
		if err := s.create(ctx, log); err != nil {
			return d.explain(err)
		}
	}
	err = d.Install(ctx, neverCreating{log})
	remedy := "run `detecting-tension uninstall --staging` and " + replace
	if fault, ok := errors.AsType[lastingFault](err); ok && !fault.TooSlow() {
		return &eventlog.Problem{Cause: fault, Remedy: remedy}
	}
	if errors.Is(err, errForeignEvent) {
		return &eventlog.Problem{Cause: err, Remedy: remedy}
	}
	return err
}

// apartFrom refuses another node's staging junction with the same target, which may not have emitted yet.
func (s Staging) apartFrom(ctx context.Context, log eventlog.Reader, projection string) error {
	ledger := projection[:max(0, len(projection)-len("-")-hashLength)]
	if !strings.HasPrefix(ledger, Staging{}.ledger()) {
		return nil
	}
	record, _, err := eventlog.Last(ctx, log, ledger)
	var entry ledgerEntry
	if json.Unmarshal(record.Data, &entry) == nil && entry.Target == s.Target {
		return eventlog.Problemf("give each node its own --staging-input", "%w: %q emits to %q", ErrTaken, projection, s.Target)
	}
	return err
}

// neverCreating keeps a junction that is removed meanwhile from coming back without its starting point.
type neverCreating struct{ Store }

func (neverCreating) CreateProjection(context.Context, string, string) error {
	return eventlog.ErrNoSuchProjection
}

func (s Staging) create(ctx context.Context, log eventlog.Log) error {
	var from revisions
	after, err := s.passedOn(ctx, log)
	if err == nil && after != (eventlog.Position{}) {
		if from.Outputs, err = firstAfter(ctx, log, s.Outputs, after); err == nil {
			from.Requests, err = firstAfter(ctx, log, s.Requests, after)
		}
	}
	if err != nil {
		return err
	}
	entry, _ := json.Marshal(ledgerEntry{1, s.Target}) // A string always encodes.
	if _, err := log.Append(ctx, s.ledger(), eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "StagingJunctionInstalled", JSON: true, Data: entry}); err != nil {
		return err
	}
	d := s.definition(from)
	if err := log.CreateProjection(ctx, d.Name, d.Script); !errors.Is(err, eventlog.ErrExists) {
		return err
	}
	return nil
}

// passedOn is the position of the last event that an earlier junction of the node passed on, or zero.
func (s Staging) passedOn(ctx context.Context, log eventlog.Log) (eventlog.Position, error) {
	newestFirst := eventlog.Range{From: eventlog.End, Backwards: true}
	unknown := func(why string, args ...any) error {
		return eventlog.Problemf(fmt.Sprintf("to pass on all of history again, delete the stream %q", s.ledger()),
			"%w: %s, so it cannot tell what was passed on", ErrTaken, fmt.Sprintf(why, args...))
	}
	for record, err := range log.Read(ctx, s.ledger(), newestFirst) {
		var entry ledgerEntry
		if err != nil {
			return eventlog.Position{}, err
		} else if json.Unmarshal(record.Data, &entry) != nil || entry.Format != 1 {
			return eventlog.Position{}, unknown("%s has an unknown format", record.Locator())
		}
		written, err := log.Next(ctx, entry.Target)
		if err != nil && !errors.Is(err, eventlog.ErrTombstoned) {
			return eventlog.Position{}, err
		} else if err == nil && written == 0 {
			continue
		}
		// An event without a stamp was appended by hand, which is what faults a junction.
		for emitted, err := range log.Read(ctx, entry.Target, newestFirst) {
			var stamp struct {
				Commit  uint64 `json:"$c"`
				Prepare uint64 `json:"$p"`
			}
			if err != nil && !errors.Is(err, eventlog.ErrTombstoned) {
				return eventlog.Position{}, err
			} else if json.Unmarshal(emitted.Metadata, &stamp) == nil && stamp.Commit > 0 {
				return eventlog.Position(stamp), nil
			}
		}
		return eventlog.Position{}, unknown("the events of the last junction's stream, %q, are gone", entry.Target)
	}
	return eventlog.Position{}, nil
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
