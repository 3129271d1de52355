package explain

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/audit/link"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// This file finds the saved state from which the fold begins.

const (
	// nearBytes is how far apart two positions may be for the log between them to be read without
	// looking for a nearer state. They may hold far less, so see also [explainer.listEarlier].
	nearBytes = 1 << 20
	// lookBackBytes is how far before the moment old checkpoints are looked for. A fleet
	// writes them less often, so it has that much more for each nodesPerLookBack.
	lookBackBytes    = 8 << 20
	nodesPerLookBack = 100
	// maxPages is how many events of old checkpoints are held.
	maxPages = 512
)

// origin is where the fold begins: after the tail's last output or, if there is one, at the checkpoint.
type origin struct {
	tail       output.Tail
	checkpoint *pipe.Checkpoint
}

func (o origin) position() eventlog.Position {
	switch {
	case o.checkpoint != nil:
		return o.checkpoint.Cursor.Position
	case o.tail.Last != nil:
		return o.tail.Last.Cause.Position
	}
	return eventlog.Position{}
}

func (e *explainer) findOrigin(ctx context.Context) (origin, error) {
	tail, limit, err := e.findTail(ctx)
	if err != nil {
		return origin{}, err
	}
	found := origin{tail: tail}
	isNear := limit.Commit <= found.position().Commit+nearBytes
	if isNear && tail.Gone() == 0 {
		return found, nil
	}
	checkpoints, err := e.checkpointsBefore(ctx, e.checkpoints, found.position())
	if err == nil && len(checkpoints) == 0 {
		checkpoints, err = e.oldCheckpoints(ctx, found.position(), limit)
	}
	if err != nil || len(checkpoints) == 0 {
		return found, err
	}
	checkpoint := chooseCheckpoint(checkpoints)
	if tail.Gone() > 0 || checkpoint.Cursor.Position.Commit-found.position().Commit > nearBytes {
		found.checkpoint = checkpoint
	}
	return found, nil
}

// chooseCheckpoint takes the earliest that is near the last, so that there are inputs to show before the moment.
func chooseCheckpoint(ascending []pipe.Checkpoint) *pipe.Checkpoint {
	last := ascending[len(ascending)-1].Cursor.Position.Commit
	index := slices.IndexFunc(ascending, func(c pipe.Checkpoint) bool { return last-c.Cursor.Position.Commit <= nearBytes })
	return &ascending[index]
}

// findTail returns the output stream as it was a few outputs before the span, and a position that the span does not begin after.
func (e *explainer) findTail(ctx context.Context) (nearest output.Tail, limit eventlog.Position, err error) {
	limit = e.head.Position
	// The causes of outputs are in order, though the outputs' own times say little:
	// after a day's outage, a whole day's outputs are written in a second.
	err = bisect(e.streamEnd+1, func(revision uint64) (bool, error) {
		tail, err := link.TailBefore(ctx, e.log, e.stream, revision)
		if err != nil {
			return false, err
		}
		cause := origin{tail: tail}.position()
		isBefore, err := e.isBefore(ctx, cause)
		if isBefore || tail.Last == nil {
			nearest = tail
			return true, err
		}
		if limit.After(cause) {
			limit = cause
		}
		return false, err
	})
	if err != nil {
		return nearest, limit, err
	}
	nearest, err = e.stepBack(ctx, nearest)
	return nearest, limit, err
}

// stepBack goes to earlier outputs, as long as they are near, so that there are inputs to show before the moment.
func (e *explainer) stepBack(ctx context.Context, nearest output.Tail) (output.Tail, error) {
	for steps := uint64(e.options.Around); nearest.Last != nil && steps > 0; steps /= 2 {
		tail, err := link.TailBefore(ctx, e.log, e.stream, nearest.Last.Revision+1-min(steps, nearest.Last.Revision+1))
		if err != nil {
			return output.Tail{}, err
		}
		isNear := nearest.Last.Cause.Commit-(origin{tail: tail}).position().Commit <= nearBytes
		if isNear && tail.Gone() == 0 {
			return tail, nil
		}
	}
	return nearest, nil
}

// bisect calls holds for numbers below end, so that its last true answer is for the greatest for which it holds.
func bisect(end uint64, holds func(uint64) (bool, error)) error {
	for low := uint64(0); low < end; {
		middle := low + (end-low)/2
		isTrue, err := holds(middle)
		if err != nil {
			return err
		}
		if isTrue {
			low = middle + 1
		} else {
			end = middle
		}
	}
	return nil
}

// isBefore reports whether all that lies up to a position is before the span.
func (e *explainer) isBefore(ctx context.Context, position eventlog.Position) (bool, error) {
	from := e.span.From
	if from.Time.IsZero() || position.After(e.head.Position) {
		return from.Position.After(position), nil
	}
	created, err := e.timeAt(ctx, position)
	return created.Before(from.Time), err
}

// timeAt returns the time of the record at a position or, if there is none, of the next.
func (e *explainer) timeAt(ctx context.Context, position eventlog.Position) (time.Time, error) {
	if position == (eventlog.Position{}) {
		return time.Time{}, nil
	}
	record, found, err := e.log.FirstAfter(ctx, position.JustBefore(), []string{""})
	if err == nil && !found {
		record = e.head
	}
	return record.Created, err
}

// checkpointsBefore returns those of these settings that lie between a position and the span, in order.
func (e *explainer) checkpointsBefore(ctx context.Context, checkpoints []pipe.Checkpoint, after eventlog.Position) ([]pipe.Checkpoint, error) {
	var usable []pipe.Checkpoint
	for _, checkpoint := range checkpoints {
		if checkpoint.Fingerprint != e.stream.Fingerprint || checkpoint.CountsOnly || !checkpoint.Cursor.Position.After(after) {
			continue
		}
		isBefore, err := e.isBefore(ctx, checkpoint.Cursor.Position)
		if err != nil {
			return nil, err
		}
		if isBefore {
			usable = append(usable, checkpoint)
		}
	}
	slices.SortFunc(usable, func(a, b pipe.Checkpoint) int { return a.Cursor.Position.Compare(b.Cursor.Position) })
	return usable, nil
}

// oldCheckpoints looks in $all for those written shortly before the span. Their
// stream shows only the newest few, but the log keeps the rest until a scavenge.
func (e *explainer) oldCheckpoints(ctx context.Context, after, limit eventlog.Position) ([]pipe.Checkpoint, error) {
	if len(e.checkpoints) == 0 {
		return nil, nil
	}
	from, err := e.findLookBack(ctx)
	if err != nil {
		return nil, err
	}
	if after.After(from) {
		from = after
	}
	stream := e.fleet.CheckpointStream()
	var pages []eventlog.Record
	for record, err := range eventlog.ReadAll(ctx, e.log, from, limit, []string{stream}) {
		if err != nil {
			return nil, err
		}
		if !e.liesBefore(record) {
			break
		}
		if record.Stream == stream {
			pages = append(pages[max(0, len(pages)-maxPages):], record)
		}
	}
	checkpoints, err := e.fleet.ReadCheckpoints(ctx, heldStream{Reader: e.log, name: stream, records: pages})
	if err != nil {
		return nil, err
	}
	return e.checkpointsBefore(ctx, checkpoints[e.stream.Node], after)
}

func (e *explainer) liesBefore(record eventlog.Record) bool {
	return e.span.From.compare(record.Position, record.Created) > 0
}

// findLookBack returns a position some way before the span. $all cannot be
// bisected, so this takes it from the streams that can.
func (e *explainer) findLookBack(ctx context.Context) (eventlog.Position, error) {
	streams := []string{e.fleet.Flow.Projection().Target}
	for _, entry := range e.flow.Routes.Given() {
		if !entry.Prefix && !slices.Contains(streams, entry.Stream) {
			streams = append(streams, entry.Stream)
		}
	}
	nearest, err := e.lastWhere(ctx, streams, e.liesBefore)
	if err != nil {
		return nearest, err
	}
	lookBack := uint64(lookBackBytes * (1 + e.fleetSize/nodesPerLookBack))
	return e.lastWhere(ctx, streams, func(record eventlog.Record) bool { return record.Position.Commit+lookBack <= nearest.Commit })
}

// lastWhere returns the furthest position of a record of the streams that passes a test, which only earlier records do.
func (e *explainer) lastWhere(ctx context.Context, streams []string, test func(eventlog.Record) bool) (eventlog.Position, error) {
	var furthest eventlog.Position
	for _, stream := range streams {
		last, found, err := eventlog.Last(ctx, e.log, stream)
		if err != nil || !found {
			continue // A stream that cannot be read only makes the search longer.
		}
		err = bisect(last.Revision+1, func(revision uint64) (bool, error) {
			record, found, err := eventlog.First(e.log.Read(ctx, stream, eventlog.Range{From: revision, Backwards: true, Limit: 1}))
			passes := !found || test(record)
			if passes && record.Position.After(furthest) {
				furthest = record.Position
			}
			return passes, err
		})
		if err != nil {
			return furthest, err
		}
	}
	return furthest, nil
}

// heldStream shows some records as all that a stream holds, to a reader that goes backwards from its end.
type heldStream struct {
	eventlog.Reader
	name    string
	records []eventlog.Record
}

func (h heldStream) Read(_ context.Context, stream string, _ eventlog.Range) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		for _, record := range slices.Backward(h.records) {
			if stream != h.name || !yield(record, nil) {
				return
			}
		}
	}
}
