// Package export reads files of events, as people write them by hand and as
// the official clients and the HTTP API export them. It gives each event once,
// in the order of the log.
//
// The last line of a file can show that the first is out of order, so a file is
// read to its end before its first record is given. The records wait in
// temporary files, which keeps the memory small however many there are.
package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

// bareBatch is how many records are held of a file that so far has only types
// and bodies. Nothing can move such records, so an endless pipe of them flows.
const bareBatch = 10_000

// errStopped means that the caller has left the sequence.
var errStopped = errors.New("stopped")

// entry is a record with what the file tells about it.
type entry struct {
	eventlog.Record
	// line is where the record begins, and number is its place in the file. Both count from 1.
	line, number uint64
	// feed numbers the page of the HTTP API that held the record, or is 0.
	feed        uint64
	hasRevision bool
	// linked is set for an event that the HTTP API gave in the place of a link to it.
	linked bool
}

func (e *entry) hasPosition() bool { return e.Position != eventlog.Position{} }

func (e *entry) hasID() bool { return e.ID != uuid.Nil }

// hasLocator reports whether the entry has both a stream and a revision.
func (e *entry) hasLocator() bool { return e.hasRevision && e.Stream != "" }

// identified reports whether a second record of the same event could be recognised.
func (e *entry) identified() bool { return e.hasLocator() || e.hasID() || e.hasPosition() }

// bare reports whether the entry tells nothing of which event it is, or when it was written.
func (e *entry) bare() bool {
	return e.Stream == "" && e.feed == 0 && e.Created.IsZero() && !e.identified()
}

// Report says how a file's records came to be what was folded.
type Report struct {
	// Repeats were left out, as the file holds the same event elsewhere.
	Repeats uint64
	// Streamless records have no stream, in a file where others have one.
	Streamless uint64
	// Reordered says how the records were put in order, or is empty if they were in order.
	Reordered string
}

// String gives a line for each thing that there is to say.
func (r Report) String() string {
	var text strings.Builder
	if r.Reordered != "" {
		fmt.Fprintln(&text, r.Reordered)
	}
	if r.Repeats > 0 {
		fmt.Fprintf(&text, "records left out, as they repeat an event: %d\n", r.Repeats)
	}
	if r.Streamless > 0 {
		fmt.Fprintf(&text, "records with no stream, routed by their type alone: %d\n", r.Streamless)
	}
	return text.String()
}

// Reader reads one file, once.
type Reader struct {
	// Report is complete when the records have ended.
	Report Report

	file   io.Reader
	routes *junction.Table
	held   *holding
	// given counts the records that have been yielded.
	given uint64
}

// NewReader reads a file for a flow with these routes.
func NewReader(file io.Reader, routes *junction.Table) *Reader {
	return &Reader{file: file, routes: routes}
}

// Records yields the file's events, oldest first. A record's position is its
// number in the file, from 1, or its number in the new order if the file had to
// be reordered. An error is the last element. The records before a bad one are
// yielded if they are in order, and none is if the file is ambiguous.
func (r *Reader) Records(ctx context.Context) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		r.held = newHolding()
		defer func() { r.held.close() }()
		err := r.read(ctx, yield)
		if err != nil && !errors.Is(err, errStopped) {
			yield(eventlog.Record{}, err)
		}
	}
}

func (r *Reader) read(ctx context.Context, yield func(eventlog.Record, error) bool) error {
	streams := streamCheck{routes: r.routes}
	allBare := true
	err := decode(ctx, r.file, r.routes, func(e *entry) error {
		if err := streams.add(e); err != nil {
			return err
		}
		if err := r.held.add(e); err != nil {
			return err
		}
		allBare = allBare && e.bare()
		if !allBare || e.number%bareBatch != 0 {
			return nil
		}
		err := r.give(ctx, r.held.inFileOrder(), yield)
		r.held.close()
		r.held = newHolding()
		return err
	})
	r.Report.Streamless = streams.mixed()
	bad, endsEarly := errors.AsType[*badRecord](err)
	if err != nil && !endsEarly {
		return err
	}
	r.Report.Repeats, err = r.held.dropRepeats(ctx)
	if err != nil {
		return err
	}
	if !endsEarly {
		return r.giveInOrder(ctx, yield)
	}
	// If the records so far are out of order or in a feed, the oldest may lie past the bad one.
	if r.held.order.asWritten() && r.held.order.inFeed == 0 {
		err = r.give(ctx, r.held.inFileOrder(), yield)
	}
	return cmp.Or(err, error(bad))
}

func (r *Reader) giveInOrder(ctx context.Context, yield func(eventlog.Record, error) bool) error {
	if r.held.order.asWritten() {
		return r.give(ctx, r.held.inFileOrder(), yield)
	}
	if r.given > 0 {
		return r.held.order.refusal(exportForwards)
	}
	entries, how, err := reorder(ctx, r.held, r.routes)
	if err != nil {
		return err
	}
	r.Report.Reordered = how
	return r.give(ctx, entries, yield)
}

func (r *Reader) give(ctx context.Context, entries iter.Seq2[*entry, error], yield func(eventlog.Record, error) bool) error {
	for e, err := range entries {
		if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		r.given++
		number := e.number
		if r.Report.Reordered != "" {
			number = r.given
		}
		record := e.Record
		record.Position = eventlog.Position{Commit: number, Prepare: number}
		if !yield(record, nil) {
			return errStopped
		}
	}
	return nil
}

// streamCheck decides whether records with no stream may be routed by their
// type. They may while every stream that the file names is upstream's. Once it
// names another, a record with no stream could be from there too.
type streamCheck struct {
	routes            *junction.Table
	named, streamless uint64
	// unplaced is the first record that only its type routes, and foreign the first from a stream that no route reads.
	unplaced, foreign struct {
		line uint64
		name string
	}
}

func (c *streamCheck) add(e *entry) error {
	if e.Stream == "" {
		c.streamless++
		if c.unplaced.line == 0 && routed(c.routes, e, anyRoute) {
			c.unplaced.line = e.line
			c.unplaced.name = e.Type
		}
	} else {
		c.named++
		if c.foreign.line == 0 && !c.routes.Reads(e.Stream) {
			c.foreign.line = e.line
			c.foreign.name = e.Stream
		}
	}
	if c.unplaced.line == 0 || c.foreign.line == 0 {
		return nil
	}
	return fmt.Errorf("line %d: %w", c.unplaced.line, eventlog.Problemf(`give every record its "stream"`,
		"this %.80q has no stream, so it may be from one that no route reads, as line %d is from %.80q",
		c.unplaced.name, c.foreign.line, c.foreign.name))
}

// mixed counts the records with no stream, if others have one.
func (c *streamCheck) mixed() uint64 {
	if c.named == 0 {
		return 0
	}
	return c.streamless
}

// routed reports whether a route for the entry's stream and type passes the test.
func routed(routes *junction.Table, e *entry, test func(*junction.Entry) bool) bool {
	entries := routes.Entries()
	for i := range entries {
		route := &entries[i]
		if route.Type == e.Type && (e.Stream == "" || route.Reads(e.Stream)) && test(route) {
			return true
		}
	}
	return false
}

func anyRoute(*junction.Entry) bool { return true }

func testsBody(route *junction.Entry) bool { return len(route.Where) > 0 || route.Each != nil }
