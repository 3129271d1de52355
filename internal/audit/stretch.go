package audit

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// stretch checks the outputs from the report's Next up to end, and moves Next past each that passes.
func (v *verifier) stretch(ctx context.Context, end uint64, through eventlog.Position, report *Report) error {
	w := v.walk(ctx, nil, through)
	defer w.close()
	from := max(report.Next, 1) - 1
	for record, err := range v.log.Read(ctx, v.stream.Name, eventlog.Range{From: from, Limit: int(end - from)}) {
		if err != nil {
			return err
		} else if record.Revision >= end {
			break
		}
		got := output.Decode(record)
		if record.Revision >= report.Next {
			report.expire(record.Revision)
			if err := w.check(ctx, record, got, report); err != nil || report.Difference != nil {
				return err
			}
			report.Next++
		}
		w.settle(&got)
	}
	report.expire(end)
	return nil
}

// walker folds upstream from one output to the next, as the service that wrote the next one did.
type walker struct {
	*verifier
	last *output.Recorded
	// The next link is folded from these counts, at this position.
	counts pipe.State
	origin eventlog.Position

	// The fold and the subscription are kept from link to link, where they fit.
	fold *pipe.Fold
	open func() iter.Seq2[eventlog.Record, error]
	pull func() (eventlog.Record, error, bool)
	stop func()
	// ahead is a record that was pulled, and lies past the last link.
	ahead *eventlog.Record
	// at is how far the subscription has been taken, and shown how far the progress knows.
	at    eventlog.Position
	shown uint64
}

func (v *verifier) walk(ctx context.Context, last *output.Recorded, through eventlog.Position) *walker {
	w := &walker{verifier: v}
	w.open = func() iter.Seq2[eventlog.Record, error] {
		return eventlog.ReadAll(ctx, v.log, w.origin, through, v.flow.Routes.Prefixes())
	}
	if last != nil {
		w.settle(last)
	}
	return w
}

func (w *walker) close() {
	if w.pull != nil {
		w.stop()
	}
	w.pull, w.ahead = nil, nil
}

// settle makes an output the start of the next link. Counts carry over under
// the same routes; after any other output the fold starts from the beginning.
func (w *walker) settle(last *output.Recorded) {
	w.last, w.counts, w.origin = last, pipe.State{}, eventlog.Position{}
	if last.Fingerprint.SameRoutes(w.stream.Fingerprint) {
		w.counts, w.origin = pipe.StateAt(last.Tensed), last.Cause.Position
	}
	if w.origin != w.at {
		w.close()
	}
}

// floor is the position up to which no more is owed.
func (w *walker) floor() eventlog.Position {
	if w.last == nil {
		return eventlog.Position{}
	}
	return cmp.Or(w.last.Cause.Position, w.last.Position)
}

// refold is what upstream holds between an output and a later position.
type refold struct {
	// outputs counts those owed, from first to last.
	outputs     uint64
	first, last output.Tensed
	// since is when the cause of the first was written.
	since time.Time
	// ended is whether an input lies at that very position.
	ended bool
}

// advance folds from the last output through a position, by the rule of a fingerprint.
func (w *walker) advance(rule output.Fingerprint, through eventlog.Position) (r refold, err error) {
	w.fold = w.flows[rule].Fold(w.counts)
	if w.pull == nil {
		w.pull, w.stop = iter.Pull2(w.open())
	}
	floor := w.floor()
	w.at, w.shown = through, max(w.shown, floor.Commit)
	for record := new(eventlog.Record); ; {
		var more bool
		if w.ahead != nil {
			record, w.ahead = w.ahead, nil
		} else if *record, err, more = w.pull(); err != nil || !more {
			return r, err
		}
		if record.Position.After(through) {
			w.ahead = record
			return r, nil
		}
		if record.Position.Commit > w.shown {
			w.progress.Done.Add(int64(record.Position.Commit - w.shown))
			w.shown = record.Position.Commit
		}
		in, routed := w.flow.Routes.MatchOne(*record)
		r.ended = routed && record.Position == through
		if outcome, _ := w.fold.Apply(&in); outcome.Tensed && in.Origin.After(floor) {
			tensed := w.fold.Output(&in, outcome)
			if r.outputs++; r.outputs == 1 {
				r.first, r.since = tensed, in.Created
			}
			r.last = tensed
		}
	}
}

// check counts an output in the report, or gives the report its difference.
func (w *walker) check(ctx context.Context, record eventlog.Record, got output.Recorded, report *Report) error {
	_, known := w.flows[got.Fingerprint]
	switch {
	case got.Fingerprint == "" && (w.last == nil || w.last.Fingerprint == ""):
		report.OtherProgram++
	case got.Fingerprint == "":
		report.Difference = extra(record, fmt.Sprintf("another program wrote it, after this service had begun (--from %d goes on past it)", record.Revision+1))
	case !got.Cause.After(w.floor()):
		report.Difference = extra(record, "the output before it already covers its cause")
	case known:
		return w.refold(ctx, record, got, report)
	case got.ID != w.stream.ID(got.Tensed):
		report.Difference = extra(record, "its id does not follow from its fingerprint and cause")
	default:
		report.OtherRoutes++
	}
	return nil
}

func (w *walker) refold(ctx context.Context, record eventlog.Record, got output.Recorded, report *Report) error {
	r, err := w.advance(got.Fingerprint, got.Cause.Position)
	if err != nil {
		return err
	}
	var difference *Difference
	switch {
	// After outputs that have expired, nothing can be said of those owed before this one.
	case r.outputs > 0 && r.first.Cause.Position != got.Cause.Position && got.Revision == after(w.last):
		difference = missing(got.Revision, r.first)
	case r.outputs == 0 || r.last.Cause.Position != got.Cause.Position:
		difference = extra(record, "upstream is not tensed at its cause")
	default:
		difference = compare(record, w.stream.Encode(r.last.InFormatOf(got.Tensed), got.Revision))
	}
	if difference == nil {
		if report.Verified++; got.Fingerprint != w.stream.Fingerprint {
			report.OtherRule++
		}
		return nil
	}
	// A scavenge only takes inputs away. It cannot explain a refold that counts
	// more than the output, nor one that counts the same and has the cause.
	counts, want := w.fold.Count(), got.Tensed
	if counts.Staged <= want.Staged && counts.Released <= want.Released && (counts.Staged != want.Staged || counts.Released != want.Released || !r.ended) {
		if scavenged, err := w.horizon.after(ctx, w.origin); err != nil {
			return err
		} else if scavenged {
			report.Scavenged++
			return nil
		}
	}
	report.Difference = difference
	return nil
}

func missing(revision uint64, want output.Tensed) *Difference {
	return &Difference{Kind: Missing, Revision: revision, Why: fmt.Sprintf("upstream is tensed at %q, and the service went past it", want.Cause), Want: string(want.Body())}
}

func extra(got eventlog.Record, why string) *Difference {
	return &Difference{Kind: Extra, Revision: got.Revision, Why: why, Got: string(got.Data)}
}

func compare(got eventlog.Record, want eventlog.Event) *Difference {
	differs := func(part, found, want string) *Difference {
		return &Difference{Kind: Different, Revision: got.Revision, Why: "its " + part + " is not what upstream gives", Got: found, Want: want}
	}
	switch {
	case !bytes.Equal(got.Data, want.Data):
		return differs("body", string(got.Data), string(want.Data))
	case got.Type != want.Type:
		return differs("type", got.Type, want.Type)
	case got.ID != want.ID:
		return differs("id", got.ID.String(), want.ID.String())
	case !bytes.Equal(got.Metadata, want.Metadata):
		return differs("metadata", string(got.Metadata), string(want.Metadata))
	}
	return nil
}
