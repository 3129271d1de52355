package junction

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// A scavenge removes events from $all, and a reader is not told. This file and
// holes.go find out, before anything after a position is counted.
//
// A scavenge keeps the last event of every stream, or its tombstone. So a stream
// that has lost events shows a clue: an event whose predecessor is gone. But a clue
// does not say where the lost events lay, and they may have been counted long
// ago. They are a loss only if the log also has a hole after the position.

// tallyInterval is how many routed events lie between two tallies.
const tallyInterval = 1024

// tombstoneType is the type of the event that closes a stream for good.
const tombstoneType = "$streamDeleted"

// survey is what is known of upstream between a position and the last scavenge.
type survey struct {
	// point is the last scavenge's. No event after it has been removed.
	point  eventlog.Position
	losses []Loss
	// kept is set if the junction emitted all that is lost before it was removed.
	kept *emission
	// tallies lets a reader check that it sees what the survey saw.
	tallies []tally
}

// tally says how many routed events lie between the survey's start and one of them.
type tally struct {
	through eventlog.Position
	routed  uint64
}

// clue is an event whose predecessor in its stream is gone.
type clue struct {
	event     eventlog.Locator
	tombstone bool
	// node is the only one that the stream concerns, or empty.
	node string
}

func (c clue) String() string {
	if c.tombstone {
		return fmt.Sprintf("%q was tombstoned and scavenged", c.event.Stream)
	}
	return fmt.Sprintf("events of %q before revision %d were scavenged", c.event.Stream, c.event.Revision)
}

// FindLosses returns what scavenges have removed from the table's streams after a
// position: for each node the last loss, and the last that concerns every node.
// known says what lies before the position. The account must read $all.
func FindLosses(ctx context.Context, log eventlog.Log, table *Table, after eventlog.Position, known Revisions) ([]Loss, error) {
	surveyed, err := surveyUpstream(ctx, log, table, "", after, known)
	return surveyed.losses, err
}

func surveyUpstream(ctx context.Context, log eventlog.Log, table *Table, inputStream string, after eventlog.Position, known Revisions) (survey, error) {
	point, err := lastScavenge(ctx, log)
	if err != nil || !point.After(after) {
		return survey{point: point}, err
	}
	finder := &clueFinder{log: log, table: table, after: after, known: known, met: Revisions{}, clues: map[string]clue{}}
	if err := finder.search(ctx, point); err != nil {
		return survey{}, fmt.Errorf("looking for what a scavenge has removed: %w", err)
	}
	surveyed := survey{point: point, tallies: finder.tallies}
	clues := slices.SortedFunc(maps.Values(finder.clues), func(a, b clue) int { return a.event.Compare(b.event.Position) })
	if len(clues) == 0 {
		return surveyed, nil
	}
	if after == (eventlog.Position{}) {
		for _, found := range clues {
			cause := fmt.Errorf("the beginning of upstream is missing: %s", found)
			surveyed.losses = append(surveyed.losses, Loss{Cause: cause, Node: found.node, Before: point, Beginning: true, Scavenge: point})
		}
		return surveyed, nil
	}

	holes := &holeFinder{table: table, inputStream: inputStream, after: after, clues: clues}
	if err := holes.search(ctx, log, point); err != nil {
		return survey{}, fmt.Errorf("looking for what a scavenge has removed: %w", err)
	}
	surveyed.losses = holes.losses
	// The input stream lacks a hidden event, and shows no trace of one that is the last of its stream.
	if !finder.metHidden {
		surveyed.kept = holes.kept()
	}
	return surveyed, nil
}

// lastScavenge takes any part of the log to be scavenged, if the account may not know.
func lastScavenge(ctx context.Context, log eventlog.Log) (eventlog.Position, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	point, err := eventlog.LastScavenge(ctx, log)
	if errors.Is(err, eventlog.ErrDenied) {
		point, err = eventlog.Head(ctx, log)
	}
	return point, unanswered(err)
}

// clueFinder reads the routed streams.
type clueFinder struct {
	log   eventlog.Log
	table *Table
	after eventlog.Position
	// known holds the streams' revisions before the search, and met those during it.
	known, met Revisions
	// clues holds the last for each node.
	clues   map[string]clue
	tallies []tally
	// metHidden is set by an event that the junction is not shown. Those before it in its stream may be such too.
	metHidden bool
}

func (f *clueFinder) search(ctx context.Context, point eventlog.Position) error {
	var counted tally
	for record, err := range eventlog.ReadAll(ctx, watchedLog{Log: f.log}, f.after, point, f.table.Prefixes()) {
		if err != nil {
			return err
		}
		node, routed := f.table.Reader(record.Stream)
		if !routed {
			continue
		}
		counted = tally{through: record.Position, routed: counted.routed + 1}
		if counted.routed%tallyInterval == 0 {
			f.tallies = append(f.tallies, counted)
		}
		f.metHidden = f.metHidden || !isTombstone(record) && hidden(record)
		isClue, err := f.isClue(ctx, record)
		if err != nil {
			return err
		}
		if !isClue {
			continue
		}
		f.clues[node] = clue{event: record.Locator(), tombstone: isTombstone(record), node: node}
		if node == "" && f.after == (eventlog.Position{}) {
			return nil // Every node's beginning is missing, and there is no more to learn.
		}
	}
	if counted.routed%tallyInterval != 0 {
		f.tallies = append(f.tallies, counted)
	}
	return nil
}

func (f *clueFinder) isClue(ctx context.Context, record eventlog.Record) (bool, error) {
	previous, wasMet := f.met[record.Stream]
	f.met.Add(record.Stream, record.Revision)
	switch {
	case isTombstone(record):
		return !wasMet, nil
	case wasMet:
		return record.Revision != previous+1, nil
	case record.Revision == 0, f.known.has(record.Stream, record.Revision-1):
		return false, nil
	}
	_, found, err := readRevision(ctx, f.log, record.Stream, record.Revision-1)
	if eventlog.IsBarred(err) {
		return true, nil
	}
	return !found, err
}

func isTombstone(record eventlog.Record) bool {
	return record.Type == tombstoneType || record.Revision == math.MaxInt64
}

// readRevision reads one event of a stream, unless it has expired or was deleted.
func readRevision(ctx context.Context, log eventlog.Reader, stream string, revision uint64) (eventlog.Record, bool, error) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	record, found, err := eventlog.First(log.Read(ctx, stream, eventlog.Range{From: revision, Backwards: true, Limit: 1}))
	return record, found && record.Revision == revision, unanswered(err)
}
