package output

import (
	"context"
	"errors"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// This file says what the events of an output stream mean. An event is an output
// if some release of the service appended it there, and otherwise a stray.

const (
	// MaxStrays is how many strays in a row are passed over in the search for the last output.
	MaxStrays = 100_000
	// copyWindow is how many outputs of format 1 are compared, to tell the last from a copy of an older one.
	copyWindow = 128
	// searchTimeout is how long the search may take.
	searchTimeout = 30 * time.Second
)

// ErrForeignStream is a stream of another type, or of another node.
var ErrForeignStream = errors.New("the output stream is not this flow's")

// Tail is the end of an output stream.
type Tail struct {
	// Next is the revision of the next event.
	Next uint64
	// Last is the last output, or nil if none can be read.
	Last *Recorded
	// Strays counts the events after Last, or all that can be read if it is nil. LastStray is the newest.
	Strays    uint64
	LastStray *Recorded
}

// Gone is how many events at the stream's start could not be read, if it has no Last.
// They have expired or were deleted, and any of them may have been an output.
func (t Tail) Gone() uint64 {
	if t.Last != nil {
		return 0
	}
	return t.Next - t.Strays
}

// IsOutput reports whether the event is an output, given the output before it, if any.
//
// Its id must follow from its body, which rules out other programs' events and
// edited copies. An exact copy has that id too, so the event must also lie where
// it says. Format 1 does not say, and its copy is known by a cause that goes back.
func (s Stream) IsOutput(event Recorded, previous *Recorded) bool {
	if event.Format < countsFormat || event.ID != s.ID(event.Tensed) {
		return false
	}
	if event.Format > countsFormat {
		return event.inPlace
	}
	return previous == nil || event.Cause.After(previous.Cause.Position)
}

// ReadTail finds the stream's last output. Only for a stream with no event to
// read does the account need the right to write.
func (s Stream) ReadTail(ctx context.Context, store Store) (Tail, error) {
	record, found, next, err := ReadEnd(ctx, store, s.Name)
	if err != nil || !found {
		return Tail{Next: next}, s.explain(err)
	}
	newest := Decode(record)
	if newest.inPlace && s.IsOutput(newest, nil) {
		return Tail{Next: next, Last: &newest}, nil
	}

	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	tail := Tail{Next: next}
	compared := 0
	for record, err := range store.Read(ctx, s.Name, eventlog.Range{From: newest.Revision, Backwards: true, Limit: MaxStrays}) {
		if err != nil {
			return Tail{}, s.explain(err)
		}
		event := Decode(record)
		if !s.IsOutput(event, nil) {
			if tail.Last == nil {
				tail.Strays++
			}
			continue
		}
		if tail.Last == nil || !s.IsOutput(*tail.Last, &event) {
			tail.Last = &event
			tail.Strays = newest.Revision - event.Revision
		}
		compared++
		if event.inPlace || compared == copyWindow {
			break
		}
	}
	if tail.Strays > 0 {
		tail.LastStray = &newest
	}
	return tail, nil
}

// Admits refuses an event that shows the stream to be another node's, or of another type.
func (s Stream) Admits(event Recorded) error {
	switch {
	case event.Tag != s.Type:
		return eventlog.Problemf("set --output-type to match, or choose another --output-stream",
			"%w: %q holds %q events, not %q", ErrForeignStream, s.Name, event.Tag, s.Type)
	case event.Node != "" && event.Node != s.Node:
		return eventlog.Problemf("check --node, or give each node its own --output-stream",
			"%w: %q belongs to node %q, not %q", ErrForeignStream, s.Name, event.Node, s.Node)
	}
	return nil
}
