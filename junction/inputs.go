package junction

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// inputReader turns the events of the input stream into steps, with no sight of
// $all to check them against. An input is known by its upstream position, so the
// repeats that follow a reset only move the cursor.
type inputReader struct {
	source *Source
	put    putStep
	cursor Cursor
	known  Revisions
	// fromBeginning is a reader that started at the beginning of the log.
	fromBeginning bool
	// standsIn is a reader of what upstream is known to have lost.
	standsIn bool
}

// followInputStream is the source of an account that may not read $all.
func (s *Source) followInputStream(ctx context.Context, from Cursor, known Revisions, put putStep) error {
	stream := s.projection.Target
	reader, end, err := s.newInputReader(ctx, from, known, put)
	if err != nil {
		return err
	}
	caughtUp := false
	announce := func() error {
		if caughtUp || reader.cursor.InputNext < end {
			return nil
		}
		caughtUp = true
		return put(Step{Cursor: reader.cursor, CaughtUp: true})
	}
	if err := announce(); err != nil {
		return err
	}

	var next atomic.Uint64
	next.Store(reader.cursor.InputNext)
	subscribe := func(ctx context.Context) iter.Seq2[eventlog.Record, error] {
		return s.log.Subscribe(ctx, stream, next.Load())
	}
	overdue := func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		_, found, err := eventlog.First(s.log.Read(ctx, stream, eventlog.Range{From: next.Load(), Limit: 1}))
		return found, unanswered(err)
	}
	for record, err := range eventlog.Watched(ctx, subscribe, overdue) {
		// The store names the stream in its own errors, but the watchdog does not.
		if errors.Is(err, eventlog.ErrSilent) || errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("following %q: %w", stream, err)
		}
		if err != nil {
			return err
		}
		next.Store(record.Revision + 1)
		if err := reader.take(ctx, record); err != nil {
			return err
		}
		if err := announce(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// readKept takes from the input stream what upstream has lost, up to the given
// revision. It returns how far it came, which is short of that if the stream has lost it too.
func (s *Source) readKept(ctx context.Context, from Cursor, through uint64, known Revisions, put putStep) (Cursor, error) {
	reader, _, err := s.newInputReader(ctx, from, known, put)
	if eventlog.IsBarred(err) {
		return from, nil
	}
	if err != nil {
		return from, err
	}
	reader.standsIn = true
	read := func(ctx context.Context) iter.Seq2[eventlog.Record, error] {
		return s.log.Read(ctx, s.projection.Target, eventlog.Range{From: reader.cursor.InputNext})
	}
	alwaysOverdue := func(context.Context) (bool, error) { return true, nil }
	for record, err := range eventlog.Watched(ctx, read, alwaysOverdue) {
		if err != nil || record.Revision > through {
			return reader.cursor, err
		}
		if err := reader.take(ctx, record); err != nil {
			return reader.cursor, err
		}
	}
	return reader.cursor, nil
}

func (s *Source) newInputReader(ctx context.Context, from Cursor, known Revisions, put putStep) (reader *inputReader, end uint64, err error) {
	next, end, err := s.seekInputStream(ctx, from)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, 0, fmt.Errorf("reading %q: %w", s.projection.Target, unanswered(err))
	}
	if err != nil {
		return nil, 0, err
	}
	cursor := Cursor{Position: from.Position, InputStream: s.projection.Target, InputNext: next}
	return &inputReader{source: s, put: put, cursor: cursor, known: known, fromBeginning: from.Position == eventlog.Position{}}, end, nil
}

// take hands on the steps of one event of the input stream.
func (r *inputReader) take(ctx context.Context, record eventlog.Record) error {
	followsGap := record.Revision > r.cursor.InputNext
	emitted, err := input.Decode(record)
	isStrangers := err != nil
	if isStrangers && followsGap {
		return nil // Only the junction's next event can tell whether the gap matters.
	}
	if isStrangers || !emitted.Origin.After(r.cursor.Position) {
		r.cursor.InputNext = record.Revision + 1
		return r.put(Step{Cursor: r.cursor})
	}

	steps, losses, err := r.recoverMissed(ctx, emitted)
	if err != nil {
		return err
	}
	// After a reset the junction emits everything again, so a gap before its first event hides nothing.
	if followsGap && !emitted.First {
		losses = append(losses, r.gap(record.Revision, emitted.Origin.Position))
	}
	inputs, found, err := r.inputsOf(ctx, emitted)
	if err != nil {
		return err
	}
	if !found {
		loss := r.loss(emitted.Origin.Stream, emitted.Origin.Position, "the junction left %s to the service, which cannot read it", emitted.Origin)
		loss.After = r.cursor.Position
		losses = append(losses, loss)
	}

	before := r.cursor
	r.known.Add(emitted.Origin.Stream, emitted.Origin.Revision)
	r.cursor.Position = emitted.Origin.Position
	r.cursor.InputNext = record.Revision + 1
	steps = append(steps, Step{Inputs: inputs, Cursor: r.cursor})
	if len(losses) > 0 {
		steps = slices.Insert(steps, 0, Step{Losses: losses, Cursor: before})
	}
	for _, step := range steps {
		if err := r.put(step); err != nil {
			return err
		}
	}
	return nil
}

// inputsOf fetches the upstream event and routes it here, if the junction could not.
func (r *inputReader) inputsOf(ctx context.Context, emitted input.Emitted) (inputs []input.Input, found bool, err error) {
	if !emitted.Deferred {
		return emitted.Inputs, true, nil
	}
	upstream, found, err := readRevision(ctx, r.source.log, emitted.Origin.Stream, emitted.Origin.Revision)
	if eventlog.IsBarred(err) {
		return nil, false, nil
	}
	if !found {
		return nil, false, err
	}
	upstream.Position = emitted.Origin.Position
	return r.source.table.Match(nil, upstream), true, nil
}

func (r *inputReader) gap(revision uint64, before eventlog.Position) Loss {
	cause := eventlog.Problemf("have an administrator reset the projection, which emits everything again, or run once with an account that may read $all",
		"%w: the input stream has a gap: revisions %d to %d of %q are gone", ErrLost, r.cursor.InputNext, revision-1, r.cursor.InputStream)
	return Loss{Cause: cause, After: r.cursor.Position, Before: before}
}

// seekInputStream finds the revision to follow the input stream from, and the
// stream's end. The revision is the one after an event that the cursor has passed,
// found by bisection. Any such event will do, since a reset starts from the beginning.
func (s *Source) seekInputStream(ctx context.Context, cursor Cursor) (next, end uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*answerTimeout)
	defer cancel()
	stream := s.projection.Target
	if cursor.InputStream == stream {
		next = cursor.InputNext
	}
	last, found, err := eventlog.Last(ctx, s.log, stream)
	if err != nil || !found {
		return next, 0, err
	}
	end = last.Revision + 1
	if next > end {
		next = 0 // The stream is not the one that the cursor knew.
	}
	passed := func(record eventlog.Record) bool {
		origin, stamped := input.Stamp(record)
		return stamped && !origin.After(cursor.Position)
	}
	if passed(last) {
		return end, end, nil
	}
	for high := last.Revision; next < high; {
		middle := next + (high-next)/2
		record, found, err := eventlog.First(s.log.Read(ctx, stream, eventlog.Range{From: middle, Limit: 1}))
		if err != nil {
			return 0, 0, err
		}
		if found && passed(record) {
			next = record.Revision + 1
		} else {
			high = middle
		}
	}
	return next, max(end, next), nil
}
