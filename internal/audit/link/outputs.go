package link

import (
	"context"
	"iter"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
)

// TailBefore returns the end that an output stream had when its next revision was the given one.
func TailBefore(ctx context.Context, log output.Store, stream output.Stream, revision uint64) (output.Tail, error) {
	if revision == 0 {
		return output.Tail{}, nil
	}
	return stream.ReadTail(ctx, shortened{Store: log, next: revision})
}

// shortened shows a stream without its events from a revision on, to a reader that goes backwards.
type shortened struct {
	output.Store
	next uint64
}

func (s shortened) Read(ctx context.Context, stream string, within eventlog.Range) iter.Seq2[eventlog.Record, error] {
	within.From = min(within.From, s.next-1)
	return s.Store.Read(ctx, stream, within)
}

func (s shortened) Next(context.Context, string) (uint64, error) { return s.next, nil }

// Event is one event of an output stream.
type Event struct {
	Recorded output.Recorded
	// Stray is an event that the service did not write. Raw is empty for it.
	Stray bool
	Raw   eventlog.Event
}

// Reader reads an output stream forwards, a page at a time, and tells outputs from strays.
type Reader struct {
	stream output.Stream
	// The revisions from next up to end are still to be read.
	next, end uint64
	previous  *output.Recorded
	page      []*Event
	ended     bool
}

// NewReader reads from where the tail ends, up to the revision end.
func NewReader(stream output.Stream, tail output.Tail, end uint64) *Reader {
	return &Reader{stream: stream, next: tail.Next, end: end, previous: tail.Last, ended: tail.Next >= end}
}

// NeedsPage reports whether the next [Reader.Take] must ask the store.
func (r *Reader) NeedsPage() bool { return len(r.page) == 0 && !r.ended }

// Fill reads up to pageSize events, if none is left.
func (r *Reader) Fill(ctx context.Context, log eventlog.Reader, pageSize int) error {
	if !r.NeedsPage() {
		return nil
	}
	for record, err := range log.Read(ctx, r.stream.Name, eventlog.Range{From: r.next, Limit: pageSize}) {
		if err != nil {
			return err
		}
		if record.Revision >= r.end {
			break
		}
		r.page = append(r.page, r.classify(record))
		r.next = record.Revision + 1
	}
	r.ended = len(r.page) < pageSize || r.next == r.end
	return nil
}

func (r *Reader) classify(record eventlog.Record) *Event {
	event := &Event{Recorded: output.Decode(record), Raw: record.Event}
	if !r.stream.IsOutput(event.Recorded, r.previous) {
		return &Event{Recorded: output.Recorded{Revision: record.Revision, Position: record.Position}, Stray: true}
	}
	r.previous = &event.Recorded
	return event
}

// Take returns the next event, or nil at the end. Its revision jumps where events have expired.
func (r *Reader) Take(ctx context.Context, log eventlog.Reader, pageSize int) (*Event, error) {
	if err := r.Fill(ctx, log, pageSize); err != nil || len(r.page) == 0 {
		return nil, err
	}
	event := r.page[0]
	r.page[0] = nil
	r.page = r.page[1:]
	return event, nil
}
