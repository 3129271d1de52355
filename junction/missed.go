package junction

import (
	"context"
	"fmt"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// The server hides some events from every projection, and a scavenge may remove
// others before the junction gets to them. The junction sees the stream's revision
// jump, and says so in the next event that it emits. This file acts on that.

// recoverMissed reads the events that the junction missed, and returns a step for
// each that is an input. It returns a loss for each that is gone, or that lies
// before inputs which have been delivered, so that it cannot be counted in its place.
func (r *inputReader) recoverMissed(ctx context.Context, emitted input.Emitted) (steps []Step, losses []Loss, err error) {
	reported := emitted.Origin.Position
	if emitted.MissedMore {
		losses = append(losses, r.loss("", reported, "before %s the junction missed more events than it can list", emitted.Origin))
	}
	var records []eventlog.Record
	for _, missed := range emitted.Missed {
		found, complete, err := r.readMissed(ctx, missed)
		if err != nil {
			return nil, nil, err
		}
		records = append(records, found...)
		if !complete {
			losses = append(losses, r.gone(missed, reported)...)
		}
	}

	slices.SortFunc(records, func(a, b eventlog.Record) int { return a.Position.Compare(b.Position) })
	for _, record := range records {
		step := Step{Inputs: r.source.table.Match(nil, record), Cursor: r.cursor}
		if record.Position.After(r.cursor.Position) {
			step.Cursor.Position = record.Position
		} else if slices.ContainsFunc(step.Inputs, isCounted) {
			loss := r.loss(record.Stream, reported, "the server hid %s from the junction, since it is marked as JSON and its body is not", record.Locator())
			loss.After = record.Position
			losses = append(losses, loss)
			continue
		}
		steps = append(steps, step)
	}
	return steps, losses, nil
}

func isCounted(in input.Input) bool { return in.Kind != input.Unreadable && in.Kind != input.Unrouted }

// readMissed reads backwards from the last revision that was missed, until it comes
// to an event that the junction or this reader has had. It reports whether it got there.
func (r *inputReader) readMissed(ctx context.Context, missed input.Missed) (records []eventlog.Record, complete bool, err error) {
	for revision := missed.To; !r.known.has(missed.Stream, revision); revision-- {
		record, found, err := readRevision(ctx, r.source.log, missed.Stream, revision)
		if err != nil && !eventlog.IsBarred(err) {
			return nil, false, err
		}
		if !found {
			return records, false, nil
		}
		if !missed.Certain && !hidden(record) {
			break
		}
		if len(r.source.table.Match(nil, record)) > 0 {
			records = append(records, record)
		}
		if revision == 0 || missed.Certain && revision == missed.From {
			break
		}
	}
	return records, true, nil
}

// gone says what it means that missed events cannot be read. If the junction had
// no memory of their stream, and this reader has none, they may well have been counted.
// But where a scavenge has removed uncounted events, they may as well be among those.
func (r *inputReader) gone(missed input.Missed, reported eventlog.Position) []Loss {
	_, isKnown := r.known[missed.Stream]
	if missed.Certain || isKnown || r.standsIn {
		return []Loss{r.loss(missed.Stream, reported,
			"the junction was not shown %q up to revision %d, and the service cannot read that", missed.Stream, missed.To)}
	}
	if !r.fromBeginning {
		return nil
	}
	node, _ := r.source.table.Reader(missed.Stream)
	cause := fmt.Errorf("the beginning of upstream is missing: the first event left of %q is revision %d", missed.Stream, missed.To+1)
	return []Loss{{Cause: cause, Node: node, Before: reported, Beginning: true}}
}

// loss is one of a stream's events, or of any stream's if the name is empty.
func (r *inputReader) loss(stream string, before eventlog.Position, format string, args ...any) Loss {
	node, _ := r.source.table.Reader(stream)
	return Loss{Cause: fmt.Errorf("%w: %s", ErrLost, fmt.Sprintf(format, args...)), Node: node, Before: before}
}
