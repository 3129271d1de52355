package junction

import (
	"context"
	"fmt"
	"math"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// emission is an event of the input stream.
type emission struct {
	revision uint64
	origin   eventlog.Position
}

// holeFinder reads the whole log, unfiltered, to learn which clues follow a hole,
// and whether the junction had been past each hole before a scavenge made it.
type holeFinder struct {
	table       *Table
	inputStream string
	// after is where the search begins.
	after eventlog.Position
	// clues are those not yet reached, in order.
	clues  []clue
	losses []Loss

	// The last hole that a clue may concern lies after holeStart and before holeEnd.
	holeStart, holeEnd eventlog.Position
	// proof is the junction's event that shows it to have reached that hole.
	proof *emission
	// late is set if a scavenge began while the junction was still before a hole.
	late bool
}

func (f *holeFinder) search(ctx context.Context, log eventlog.Log, point eventlog.Position) error {
	// The record at the position itself is needed for its size.
	justBefore := f.after.JustBefore()
	bounded, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	elections, err := eventlog.ReadElections(bounded, log, justBefore)
	if err != nil && !eventlog.IsBarred(err) {
		return unanswered(err)
	}
	var previous *eventlog.Record
	for record, err := range eventlog.ReadAll(ctx, watchedLog{Log: log}, justBefore, point, []string{""}) {
		if err != nil {
			return err
		}
		if previous == nil && record.Position.Commit-f.after.Commit >= f.smallestPair() {
			f.addHole(justBefore, record.Position)
		}
		if previous != nil && !elections.Adjoins(*previous, record.Position) {
			f.addHole(previous.Position, record.Position)
		}
		f.take(record)
		previous = &record
	}
	return nil
}

// smallestPair is the least room that two routed events take. If the event at the
// start of the search is gone, a hole smaller than this held no other.
func (f *holeFinder) smallestPair() uint64 {
	smallest := uint64(math.MaxUint32)
	for _, entry := range f.table.Entries() {
		bare := eventlog.Record{Stream: ForNode(entry.Stream, ""), Event: eventlog.Event{Type: entry.Type}}
		smallest = min(smallest, bare.StoredSize())
	}
	return 2 * smallest
}

func (f *holeFinder) addHole(start, end eventlog.Position) {
	if len(f.clues) == 0 {
		return
	}
	f.holeStart = start
	f.holeEnd = end
	f.proof = nil
}

func (f *holeFinder) take(record eventlog.Record) {
	hasHole := f.holeEnd != eventlog.Position{}
	if len(f.clues) > 0 && !f.clues[0].event.After(record.Position) {
		if hasHole {
			cause := fmt.Errorf("%w: %s", ErrLost, f.clues[0])
			f.losses = append(f.losses, Loss{Cause: cause, Node: f.clues[0].node, After: f.after, Before: f.holeEnd})
		}
		f.clues = f.clues[1:]
	}
	if !hasHole {
		return
	}
	switch record.Stream {
	case eventlog.ScavengePoints:
		f.late = f.late || f.proof == nil
	case f.inputStream:
		// A hole may have held several events. The proof moves on until it is past them all.
		isPast := f.proof != nil && !f.holeEnd.After(f.proof.origin)
		if origin, stamped := input.Stamp(record); stamped && origin.After(f.holeStart) && !isPast {
			f.proof = &emission{revision: record.Revision, origin: origin}
		}
	}
}

// kept returns the junction's event up to which the input stream stands in for upstream, if it can.
func (f *holeFinder) kept() *emission {
	if len(f.losses) == 0 || f.late {
		return nil
	}
	return f.proof
}
