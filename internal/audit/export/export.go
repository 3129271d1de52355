// Package export reads files of events, as people write them by hand and as
// the official clients and the HTTP API export them. It gives each event once,
// in the order of the log.
//
// The last line of a file can show that the first is out of order, so no output
// is published before the file has ended. Most files are in order, and the fold
// that ran beside the reading stands. The rest are folded again. Records and
// output wait in temporary files, which keeps the memory small.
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

// Fold turns records into output. It starts afresh at each call, and takes all records unless it fails.
type Fold func(records iter.Seq2[eventlog.Record, error], out io.Writer) error

// Read folds the file's events, oldest first. A record's position is its number
// in the file, from 1, or its number in the new order if the file is reordered.
//
// It calls fold once or twice, and out gets only what the last call writes. That
// includes the output of the records before a bad one, if they are in order. An
// ambiguous file gives none.
func Read(ctx context.Context, file io.Reader, routes *junction.Table, fold Fold, out io.Writer) (Report, error) {
	draft := newDraft(out)
	defer draft.close()
	streams := streamCheck{routes: routes}
	err := draft.run(ctx, fold, func(ctx context.Context, take func(*entry) error) error {
		return decode(ctx, file, routes, func(e *entry) error {
			if err := streams.add(e); err != nil {
				return err
			}
			return take(e)
		})
	})
	bad, endsEarly := errors.AsType[*badRecord](err)
	if err != nil && !endsEarly {
		return Report{}, err
	}

	held := draft.held
	report := Report{Streamless: streams.mixed()}
	report.Repeats, err = held.dropRepeats(ctx)
	if err != nil {
		return report, err
	}
	if endsEarly && (!held.order.asWritten() || held.order.inFeed > 0) {
		// The oldest events may lie past the bad record.
		return report, bad
	}
	switch {
	case draft.whole && report.Repeats == 0:
		err = draft.publish()
	case draft.flowed:
		err = eventlog.Problemf(`give every record its "stream" and "revision"`,
			"the output of the first %d records is printed, as they name no stream, but later ones are repeated or out of order", bareRecords)
	case held.order.asWritten():
		err = fold(numbered(ctx, held.inFileOrder(), false), out)
	default:
		var entries iter.Seq2[*entry, error]
		entries, report.Reordered, err = reorder(ctx, held, routes)
		if err == nil {
			err = fold(numbered(ctx, entries, report.Reordered != ""), out)
		}
	}
	if err == nil && endsEarly {
		return report, bad
	}
	return report, err
}

// numbered gives each record its number as its position: that in the file, or that in a new order.
func numbered(ctx context.Context, entries iter.Seq2[*entry, error], reordered bool) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		var number uint64
		for e, err := range entries {
			if err := cmp.Or(err, ctx.Err()); err != nil {
				yield(eventlog.Record{}, err)
				return
			}
			number++
			if !reordered {
				number = e.number
			}
			record := e.Record
			record.Position = eventlog.Position{Commit: number, Prepare: number}
			if !yield(record, nil) {
				return
			}
		}
	}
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
