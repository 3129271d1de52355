package eventlog

import (
	"context"
	"slices"
	"sort"
)

// epochInformation is the stream that has one event for each election. $all does not show it.
const epochInformation = "$epoch-information"

// epochOverhead is the fixed part of an epoch's record in a server's log: its
// length before and after it (8), kind, version and position (10), time (8),
// subkind and encoding (2), a reserved field (8), and the length of the data (4).
const epochOverhead = 40

// Elections explains the gaps that a server leaves in $all at each start and
// each change of leader. There it writes two records that $all does not show: an
// epoch, and straight after it an event with the same data. The zero value
// explains none.
type Elections struct {
	// events are those of $epoch-information, oldest first.
	events []Record
}

// ReadElections reads the elections after a position. By default only an administrator may.
func ReadElections(ctx context.Context, log Reader, after Position) (Elections, error) {
	var events []Record
	for event, err := range log.Read(ctx, epochInformation, Range{From: End, Backwards: true}) {
		if err != nil {
			return Elections{}, err
		}
		if !event.Position.After(after) {
			break
		}
		events = append(events, event)
	}
	slices.Reverse(events)
	return Elections{events: events}, nil
}

// Adjoins is [Record.Adjoins], but is also true if nothing but elections lies between the two.
func (e Elections) Adjoins(r Record, next Position) bool {
	first := sort.Search(len(e.events), func(i int) bool { return e.events[i].Position.After(r.Position) })
	for _, event := range e.events[first:] {
		if !next.After(event.Position) {
			break
		}
		epoch := event.Position.Commit - uint64(epochOverhead+len(event.Data))
		if !r.Adjoins(Position{Commit: epoch, Prepare: epoch}) {
			return false
		}
		r = event
	}
	return r.Adjoins(next)
}
