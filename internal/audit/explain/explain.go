// Package explain says why the pulls around a moment were or were not tensed.
//
// It folds one node's inputs again from the nearest output or checkpoint before
// that moment, and holds them against the output stream. It writes nothing to the store.
package explain

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/audit"
	"github.com/detecting-tension/detecting-tension/internal/audit/link"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const (
	// MaxInputs is the most inputs that are listed for a range, and on each side of it.
	MaxInputs = 10_000
	// pageSize is how many events of the output stream are read at a time.
	pageSize = 64
	// afterBytes is how much of upstream is read past the span, in search of inputs.
	afterBytes = 4 << 20
	// quietStore is how long before the span the store's newest event must be, to be worth a note.
	quietStore = time.Minute
)

// Options steer [Explain].
type Options struct {
	// Around is how many inputs are listed before the span, and after it.
	Around int
	// Zone is that of the times in the answer.
	Zone *time.Location
}

// Explanation is the answer. Its JSON is what --json prints.
type Explanation struct {
	Node        string             `json:"node"`
	Stream      string             `json:"outputStream"`
	Fingerprint output.Fingerprint `json:"fingerprint"`
	Span        Span               `json:"at"`
	Origin      Origin             `json:"countedFrom"`
	Inputs      []Line             `json:"inputs"`
	// Notes say what limits the answer.
	Notes []string `json:"notes,omitempty"`
}

// Origin is the state from which the inputs were counted.
type Origin struct {
	// Kind is "output", "checkpoint", "start point" or "beginning".
	Kind      string    `json:"kind"`
	Event     string    `json:"event,omitempty"`
	Time      time.Time `json:"time,omitzero"`
	InTransit int64     `json:"inTransit"`
}

// The kinds of [Origin].
const (
	fromOutput     = "output"
	fromCheckpoint = "checkpoint"
	fromStartPoint = "start point"
	fromBeginning  = "beginning"
)

// explainer is one run.
type explainer struct {
	log     eventlog.Log
	fleet   pipe.Fleet
	flow    pipe.Flow
	stream  output.Stream
	span    Span
	options Options
	answer  Explanation

	// checkpoints are the node's newest, and fleetSize is how many nodes have any.
	checkpoints []pipe.Checkpoint
	fleetSize   int
	start       pipe.Start
	head        eventlog.Record
	// streamEnd is the revision after the output stream's last event.
	streamEnd uint64

	// from is the position of the origin.
	from     eventlog.Position
	versions *link.Versions
	outputs  *link.Reader
	// The link leads from last to next. Either is nil at its end of the stream.
	link       *link.Link
	last, next *output.Recorded
	// isOtherRoutes is a next output that was written under routes that are not known.
	isOtherRoutes bool
	// nextRevision is that of the next event to read, and afterGap is set if some have expired since last.
	nextRevision uint64
	afterGap     bool
	// Before the first output, nothing is owed while the node is dormant, nor up to takenOver.
	dormant   bool
	takenOver eventlog.Position

	// listed is the last input that has been through the list. within and after count the lines in and after the span.
	listed        eventlog.Position
	within, after int
	// wantedAfter is how many lines are to follow the span.
	wantedAfter int

	losses losses
}

// Explain lists a node's inputs in and around the span. node must be one of the fleet's.
func Explain(ctx context.Context, log eventlog.Log, fleet pipe.Fleet, node string, span Span, options Options) (Explanation, error) {
	flow, err := fleet.NodeFlow(node)
	if err != nil {
		return Explanation{}, err
	}
	e := &explainer{log: log, fleet: fleet, flow: flow, stream: flow.Output(), options: options, versions: link.NewVersions(flow)}
	if err := e.open(ctx, span); err != nil {
		return Explanation{}, err
	}
	opened := *e
	e.wantedAfter = options.Around
	if err := e.list(ctx); err != nil {
		return Explanation{}, err
	}
	isWhole, err := e.listEarlier(ctx, opened)
	if err != nil {
		return Explanation{}, err
	}
	e.addNotes(isWhole)
	return e.answer, nil
}

// list folds from a saved state near the span, and lists the inputs.
func (e *explainer) list(ctx context.Context) error {
	from, err := e.findOrigin(ctx)
	if err != nil {
		return err
	}
	if err := e.begin(ctx, from); err != nil {
		return err
	}
	for {
		goesBack, err := e.read(ctx)
		if err != nil || !goesBack {
			return err
		}
	}
}

func (e *explainer) open(ctx context.Context, span Span) (err error) {
	e.span.From, err = span.From.locate(ctx, e.log)
	if err != nil {
		return err
	}
	e.span.To, err = span.To.locate(ctx, e.log)
	if err != nil {
		return err
	}
	if e.span.To.Time.IsZero() && e.span.From.Position.After(e.span.To.Position) {
		return fmt.Errorf("the range ends at %s, before it begins at %s", e.span.To, e.span.From)
	}
	e.answer = Explanation{Node: e.stream.Node, Stream: e.stream.Name, Fingerprint: e.stream.Fingerprint, Span: e.span, Inputs: []Line{}}

	// In this order, the output stream holds all that a checkpoint knows of.
	checkpoints, err := e.fleet.ReadCheckpoints(ctx, e.log)
	if err != nil {
		return err
	}
	e.checkpoints = checkpoints[e.stream.Node]
	e.fleetSize = len(checkpoints)
	starts, err := pipe.ReadStarts(ctx, e.log)
	if err != nil {
		return err
	}
	e.start = starts.Of(e.flow)
	e.head, err = audit.Newest(ctx, e.log)
	if err != nil {
		return err
	}
	tail, err := e.stream.ReadTail(ctx, e.log)
	e.streamEnd = tail.Next
	return err
}

// isNeverServed reports a node of which the service has stored nothing, as of one with a misspelt id.
func (e *explainer) isNeverServed() bool {
	return e.streamEnd == 0 && !slices.ContainsFunc(e.checkpoints, func(c pipe.Checkpoint) bool { return !c.Dormant })
}

// begin starts the fold at the origin.
func (e *explainer) begin(ctx context.Context, from origin) (err error) {
	e.outputs = link.NewReader(e.stream, from.tail, eventlog.End)
	e.nextRevision = from.tail.Next
	e.afterGap = from.tail.Gone() > 0
	e.next = from.tail.Last
	e.dormant = e.fleet.AllNodes
	if from.tail.LastStray != nil {
		e.takenOver = from.tail.LastStray.Position
	}
	if err := e.nextLink(ctx); err != nil {
		return err
	}

	origin := Origin{Kind: fromBeginning}
	switch {
	case from.checkpoint != nil:
		for e.next != nil && !e.next.Cause.After(from.position()) {
			if err := e.nextLink(ctx); err != nil {
				return err
			}
		}
		e.link = e.versions.Own().From(from.checkpoint.State)
		e.dormant = from.checkpoint.Dormant
		origin = Origin{Kind: fromCheckpoint, Event: from.checkpoint.Written.String()}
	case e.last != nil && e.link.From == e.last.Cause.Position:
		origin = Origin{Kind: fromOutput, Event: fmt.Sprintf("%d@%s", e.last.Revision, e.stream.Name)}
	case e.link.From != eventlog.Position{}:
		origin = Origin{Kind: fromStartPoint, Event: e.start.Event.String()}
	}
	e.from = e.link.From
	origin.InTransit = e.link.Fold.Count().InTransit()
	origin.Time, err = e.timeAt(ctx, e.link.From)
	if !origin.Time.IsZero() {
		origin.Time = origin.Time.In(e.options.Zone)
	}
	e.answer.Origin = origin
	return err
}

// nextLink makes the next output the last, and begins the link to the one after it.
func (e *explainer) nextLink(ctx context.Context) error {
	if e.next != nil {
		e.last = e.next
		e.afterGap = false
	}
	if err := e.readNext(ctx); err != nil {
		return err
	}
	version := e.versions.Own()
	e.isOtherRoutes = false
	if e.next != nil {
		written, isKnown := e.versions.Find(e.next.Fingerprint)
		e.isOtherRoutes = !isKnown
		if isKnown {
			version = written
		}
	}
	e.start = link.StartFor(link.StartFor(e.start, e.last), e.next)
	if e.isOtherRoutes && e.last != nil {
		e.link = version.From(pipe.StateAt(e.last.Tensed))
		return nil
	}
	e.link = version.Between(e.start, e.last, e.next)
	return nil
}

func (e *explainer) readNext(ctx context.Context) error {
	e.next = nil
	for e.next == nil {
		event, err := e.outputs.Take(ctx, e.log, pageSize)
		if err != nil || event == nil {
			return err
		}
		e.afterGap = e.afterGap || event.Recorded.Revision > e.nextRevision
		e.nextRevision = event.Recorded.Revision + 1
		switch {
		case event.Stray:
			e.takenOver = event.Recorded.Position
		case e.last == nil || event.Recorded.Cause.After(e.last.Cause.Position):
			e.next = &event.Recorded
		}
	}
	return nil
}

// read folds upstream until the list is whole, or a link goes back to count all again.
func (e *explainer) read(ctx context.Context) (goesBack bool, err error) {
	routes := e.fleet.Flow.Routes
	var (
		inputs []input.Input
		// bytesAfter is the size of the records that have been read after the span.
		bytesAfter uint64
	)
	if err := e.findLosses(ctx); err != nil {
		return false, err
	}
	for record, err := range eventlog.ReadAll(ctx, e.log, e.link.From, e.head.Position, routes.Prefixes()) {
		if err != nil {
			return false, err
		}
		for e.next != nil && record.Position.After(e.next.Cause.Position) {
			if err := e.nextLink(ctx); err != nil {
				return false, err
			}
			if e.last.Cause.After(e.link.From) {
				return true, nil
			}
			if err := e.findLosses(ctx); err != nil {
				return false, err
			}
		}
		if bytesAfter > 0 || e.span.To.compare(record.Position, record.Created) < 0 {
			bytesAfter += record.StoredSize()
		}
		if bytesAfter > 0 && (e.after >= e.wantedAfter || bytesAfter > afterBytes) {
			break
		}

		inputs = routes.Match(inputs[:0], record)
		if len(inputs) > 0 && inputs[0].Owner == e.stream.Node {
			e.dormant = false
		}
		in := link.For(e.stream.Node, inputs)
		if in != nil && in.Kind != input.Unrouted {
			e.take(in, record)
		}
		if in != nil && e.link.SetsCount(in) {
			if err := e.findLosses(ctx); err != nil {
				return false, err
			}
		}
		if e.within == MaxInputs {
			e.note("The range is cut off after %d inputs. Go on from the last of them.", MaxInputs)
			break
		}
	}
	return false, nil
}

// take folds an input, and lists it.
func (e *explainer) take(in *input.Input, record eventlog.Record) {
	before := e.link.Fold.Count().InTransit()
	outcome, fresh := e.link.Apply(in)
	if !fresh || !in.Origin.After(e.listed) {
		return
	}
	e.listed = in.Origin.Position
	line := e.describe(in, outcome, before)
	if e.losses.cause != "" {
		line = e.withoutCount(line, in)
	}
	if junction.IsCorrectionsStream(record.Stream) && in.Kind != input.Unreadable {
		line.Correction = &Correction{Reason: junction.CorrectionReason(record)}
	}

	switch {
	case e.span.To.compare(in.Origin.Position, in.Created) < 0:
		line.Place = After
		e.after++
	case e.span.From.compare(in.Origin.Position, in.Created) <= 0 || e.within+e.after > 0:
		line.Place = Within
		e.within++
	case e.options.Around == 0:
		return
	default:
		line.Place = Before
		e.answer.Inputs = e.answer.Inputs[max(0, len(e.answer.Inputs)+1-e.options.Around):]
	}
	e.answer.Inputs = append(e.answer.Inputs, line)
}

func (e *explainer) note(format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	if !slices.Contains(e.answer.Notes, note) {
		e.answer.Notes = append(e.answer.Notes, note)
	}
}

func (e *explainer) addNotes(isWhole bool) {
	if e.span.From.compare(e.head.Position, e.head.Created.Add(quietStore)) > 0 && !e.head.Created.IsZero() {
		e.note("The store holds nothing so late. Its newest event is of %s, by its own clock.", e.head.Created.In(e.options.Zone).Format(timeLayout))
	}
	if e.losses.metAny {
		e.note("A scavenge has removed events of upstream, which are not listed. `detecting-tension verify` says which outputs they concern.")
	}
	if !isWhole {
		e.note("Earlier inputs are not listed, as it would take long to count up to them. To wait for that, give --at %s.", e.from)
	}
	if len(e.answer.Inputs) == 0 && isWhole && !e.losses.metAny {
		e.note("No input of this node lies there. If there should be some, `detecting-tension check` tries the routes.")
	}
	if e.isNeverServed() {
		e.note("The node is unknown, as %s.", audit.NeverServed(e.stream.Node, e.stream.Name))
	}
}
