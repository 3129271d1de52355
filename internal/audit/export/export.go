// Package export reads files of events, as people write them by hand and as
// the official clients and the HTTP API export them. It gives each event once,
// in the order of the log.
//
// The last line of a file can show that the first is out of order, so no output
// is published before the file has ended. Most files are in order, and the fold
// that ran beside the reading stands. The rest are read again, sorted and folded.
// What has to wait lies in temporary files, which keeps the memory small.
package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"sync/atomic"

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
	// inBareStart is set if this entry and all before it are [entry.bare].
	inBareStart bool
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

// flows reports whether the entry's output need not wait for the end of the file.
func (e *entry) flows() bool { return e.inBareStart && e.number > bareRecords }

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

// Fold turns records into output. It starts afresh at each call, and takes all records unless it fails. It returns
// an error that it is given, once it has written the output so far. A record's bytes are valid until it takes the next.
type Fold func(records iter.Seq2[eventlog.Record, error], out io.Writer) error

// Read folds the file's events, oldest first. A record's position is its number
// in the file, from 1, or its number in the new order if the file is reordered.
//
// It calls fold once or twice, and out gets only what the last call writes. That
// includes the output of the records before a bad one, if they are in order. An
// ambiguous file gives none. done counts the bytes that have been read, for a progress bar.
func Read(ctx context.Context, file io.Reader, done *atomic.Int64, routes *junction.Table, fold Fold, out io.Writer) (Report, error) {
	source := newSource(file, done)
	defer source.close()
	r := &reading{routes: routes, fold: fold, out: out}
	err := r.foldAsWritten(ctx, source)
	if errors.Is(err, errNotAsWritten) {
		err = r.foldSorted(ctx, source)
	}
	return r.report, err
}

// reading is one call of [Read].
type reading struct {
	routes *junction.Table
	fold   Fold
	out    io.Writer
	report Report
}

// entries yields the file's. The goroutine that reads the file calls flowing for each entry whose output flows.
func (r *reading) entries(ctx context.Context, file io.Reader, flowing func()) iter.Seq2[*entry, error] {
	return decodeAhead(ctx, func(ctx context.Context, take func(*entry) error) (err error) {
		r.report.Streamless, err = decode(ctx, file, r.routes, func(e *entry) error {
			if e.flows() {
				flowing()
			}
			return take(e)
		})
		return err
	})
}

// foldAsWritten publishes the output if the entries are in order and none is repeated. Otherwise it gives [errNotAsWritten].
func (r *reading) foldAsWritten(ctx context.Context, source *source) error {
	draft := newDraft(r.out)
	defer draft.close()
	// Once output flows there is no second reading, and the copy of an endless pipe would fill the disk.
	err := draft.run(ctx, r.entries(ctx, source, source.close), r.fold)
	if draft.flowed && errors.Is(err, errNotAsWritten) {
		return eventlog.Problemf(`give every record its "stream" and "revision"`,
			"outputs may have been printed already, as the first %d records name no stream, but later ones are repeated or out of order", bareRecords)
	}
	return err
}

// foldSorted reads the file again and holds its entries. It folds them once their repeats and their order are known.
func (r *reading) foldSorted(ctx context.Context, source *source) error {
	file, err := source.again()
	if err != nil {
		return err
	}
	held := newHolding()
	defer held.close()
	readErr := held.addAll(r.entries(ctx, file, func() {}))
	if readErr != nil && !isBadRecord(readErr) {
		return readErr
	}
	r.report.Repeats, err = held.dropRepeats(ctx)
	if err != nil {
		return err
	}
	if readErr != nil && (!held.order.asWritten() || held.order.inFeed > 0) {
		return readErr // The oldest events may lie past the bad record.
	}

	entries := held.inFileOrder()
	if !held.order.asWritten() {
		entries, r.report.Reordered, err = reorder(ctx, held, r.routes)
		if err != nil {
			return err
		}
	}
	return cmp.Or(r.fold(numbered(ctx, entries, r.report.Reordered != ""), r.out), readErr)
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
