package junction

import (
	"context"
	"errors"
	"fmt"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// ErrGap is an input stream that has lost events before they were taken.
var ErrGap = errors.New("the input stream has a gap")

// readInputs follows the input stream. An input is known by its upstream
// position, so the repeats that follow a reset only move the cursor.
//
// An input is taken only if the revisions are unbroken since the start of the
// stream or the last reset, or since an event that is known not to lie after the cursor.
func (s *Source) readInputs(ctx context.Context, cursor Cursor, send func(Step) error) error {
	stream := s.projection.Target
	next, end, err := s.anchor(ctx, cursor)
	if err != nil {
		return fmt.Errorf("reading %q: %w", stream, err)
	}
	cursor.InputStream, cursor.InputNext = stream, next
	level := next >= end
	if err := send(Step{Cursor: cursor, Level: level}); err != nil {
		return err
	}
	for record, err := range s.log.Subscribe(ctx, stream, next) {
		if err != nil {
			return fmt.Errorf("following %q from revision %d: %w", stream, cursor.InputNext, err)
		}
		var step Step
		in, foreign := input.Decode(record)
		fresh := foreign == nil && in.Origin.After(cursor.Position)
		// Where the guard runs, it vouches for each input, gap or not.
		if record.Revision > cursor.InputNext && !s.readsAll {
			if foreign != nil {
				continue
			}
			if fresh && !in.First {
				return eventlog.Problemf("have an administrator reset the projection, which emits everything again, or run once with an account that may read $all",
					"%w: revisions %d to %d of %q are gone", ErrGap, cursor.InputNext, record.Revision-1, stream)
			}
		}
		if cursor.InputNext = record.Revision + 1; fresh {
			cursor.Position = in.Origin.Position
			if len(in.Inputs) > 0 {
				step.Input = in.Inputs[0]
			}
		}
		step.Cursor, step.Level = cursor, !level && cursor.InputNext >= end
		level = level || step.Level
		if err := send(step); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *Source) inputNext(cursor Cursor) uint64 {
	if cursor.InputStream != s.projection.Target {
		return 0
	}
	return cursor.InputNext
}

// anchor finds the revision to follow the input stream from, and the stream's
// end. The revision is the one after an input that the cursor has passed, found
// by bisection; any such input will do, since a reset starts from the beginning.
func (s *Source) anchor(ctx context.Context, cursor Cursor) (next, end uint64, err error) {
	next = s.inputNext(cursor)
	last, ok, err := eventlog.Last(ctx, s.log, s.projection.Target)
	if err != nil || !ok {
		return next, 0, err
	}
	end = last.Revision + 1
	if next > end {
		next = 0 // The stream is not the one that the cursor knew.
	}
	passed := func(record eventlog.Record) bool {
		in, err := input.Decode(record)
		return err == nil && !in.Origin.After(cursor.Position)
	}
	if passed(last) {
		return end, end, nil
	}
	for high := last.Revision; next < high; {
		middle := next + (high-next)/2
		record, ok, err := eventlog.First(s.log.Read(ctx, s.projection.Target, eventlog.Range{From: middle, Limit: 1}))
		if err != nil {
			return 0, 0, err
		}
		if ok && passed(record) {
			next = record.Revision + 1
		} else {
			high = middle
		}
	}
	return next, max(end, next), nil
}
