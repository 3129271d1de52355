package projections

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// A node's ledger is a stream with an entry for each staging junction that it has
// had. It outlives their projections, and tells the next one where to go on.
const (
	ledgerPrefix = "detecting_tension_staging-"
	// Entries of format 1 have no After.
	ledgerFormat = 2

	typeInstalled = "StagingJunctionInstalled"
	// typeRefused takes back the entry before it, whose projection was never created.
	typeRefused = "StagingJunctionRefused"
)

type ledgerEntry struct {
	Format int    `json:"format"`
	Target string `json:"target"`
	// After is the position after which the junction began.
	After eventlog.Position `json:"after"`
}

// unknownPast says why nothing tells which requests have been passed on.
type unknownPast string

func (u unknownPast) Error() string { return string(u) }

func (s Staging) ledger() string { return Ledger(s.Node) }

func (s Staging) record(ctx context.Context, log eventlog.Appender, eventType string, entry ledgerEntry) error {
	data, _ := json.Marshal(entry) // Strings and integers always encode.
	_, err := log.Append(ctx, s.ledger(), eventlog.Any, eventlog.Event{ID: uuid.New(), Type: eventType, JSON: true, Data: data})
	return err
}

// passedOn is the position up to which the node's earlier junctions have dealt
// with the sources. It fails with an [unknownPast] if they do not tell.
func (s Staging) passedOn(ctx context.Context, log eventlog.Log) (eventlog.Position, error) {
	entries, err := readLedger(ctx, log, s.ledger())
	if err != nil {
		return eventlog.Position{}, err
	}
	if len(entries) == 0 {
		return eventlog.Position{}, unknownPast("no earlier junction tells which were passed on")
	}
	for _, entry := range entries {
		position, emitted, err := lastEmitted(ctx, log, entry.Target)
		if err != nil || emitted {
			return position, err
		}
		// A junction that emitted nothing hands down its own starting point. One
		// of format 1 began where the one before it ended, or at the beginning.
		if entry.Format == ledgerFormat {
			return entry.After, nil
		}
	}
	return eventlog.Position{}, nil
}

// readLedger gives the entries that stand, newest first.
func readLedger(ctx context.Context, log eventlog.Reader, ledger string) ([]ledgerEntry, error) {
	var entries []ledgerEntry
	refusals := map[ledgerEntry]int{}
	for record, err := range log.Read(ctx, ledger, newestFirst()) {
		if err != nil {
			return nil, err
		}
		var entry ledgerEntry
		if json.Unmarshal(record.Data, &entry) != nil || entry.Format < 1 || entry.Format > ledgerFormat {
			return nil, eventlog.Problemf(fmt.Sprintf("use the release that wrote it, or delete the stream %q and give --start", ledger),
				"%w: %s has an unknown format", ErrTaken, record.Locator())
		}
		switch {
		case record.Type == typeRefused:
			refusals[entry]++
		case refusals[entry] > 0:
			refusals[entry]--
		default:
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

// recordedTarget is the stream that a staging junction emits to, or empty if its ledger does not say.
func recordedTarget(ctx context.Context, log eventlog.Reader, projection string) (string, error) {
	entries, err := readLedger(ctx, log, Ledger(StagingOwner(projection)))
	if err != nil || len(entries) == 0 {
		return "", err
	}
	return entries[0].Target, nil
}

// lastEmitted is the position of the last event that was passed on to a target, if it was ever written to.
func lastEmitted(ctx context.Context, log eventlog.Log, target string) (position eventlog.Position, emitted bool, err error) {
	gone := unknownPast(fmt.Sprintf("the events of the last junction's stream, %q, are gone, so it cannot tell what was passed on", target))
	written, err := log.Next(ctx, target)
	if errors.Is(err, eventlog.ErrTombstoned) {
		return eventlog.Position{}, false, gone
	}
	if err != nil {
		return eventlog.Position{}, false, err
	}
	// An event without a stamp was appended by hand, which is what faults a junction.
	var byHand uint64
	for record, err := range log.Read(ctx, target, newestFirst()) {
		if err != nil {
			return eventlog.Position{}, false, err
		}
		if position, stamped := input.Stamp(record); stamped {
			return position, true, nil
		}
		byHand++
	}
	if byHand < written {
		return eventlog.Position{}, false, gone
	}
	return eventlog.Position{}, false, nil
}

func newestFirst() eventlog.Range { return eventlog.Range{From: eventlog.End, Backwards: true} }
