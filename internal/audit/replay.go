package audit

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/audit/export"
	"github.com/detecting-tension/detecting-tension/internal/audit/survey"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// bufferSize is how much is written at a time.
const bufferSize = 256 << 10

// Summary is what a replay has read and printed.
type Summary struct {
	Node                   string
	Events, Pulls, Outputs uint64
	// Staged and Released are the whole history's, though a correction makes the fold's begin again.
	survey.Counts
	InTransit int64
	// Repeats counts the proposals that had been staged or released already, WrittenOff
	// those that --lost-after gave up on, and Forgiven the debt that it cancelled.
	Repeats, WrittenOff, Forgiven uint64
	// Corrections counts the events of the corrections stream.
	Corrections uint64
	// Unreadable events were not counted, since their route tests a body that is not a JSON object.
	Unreadable uint64
	// Hints come from the first events.
	Hints []survey.Hint
	// File is empty for a replay of the store.
	File export.Report
}

// Replay folds what the store holds now, from the start, and writes each
// output's body as a line. It writes whole lines, and those before a failure too.
func Replay(ctx context.Context, log eventlog.AllReader, flow pipe.Flow, out io.Writer, progress *Progress) (Summary, error) {
	head, err := Newest(ctx, log)
	if err != nil {
		return Summary{}, err
	}
	progress.Total.Store(int64(head.Position.Commit))
	records := eventlog.ReadAll(ctx, log, eventlog.Position{}, head.Position, flow.Routes.Prefixes())
	return newReplayer(flow, out).run(records, func(at eventlog.Position) { progress.Done.Store(int64(at.Commit)) })
}

// ReplayFile is [Replay] for the events in a file, as package export reads it.
func ReplayFile(ctx context.Context, file io.Reader, flow pipe.Flow, out io.Writer, progress *Progress) (Summary, error) {
	var summary Summary
	fold := func(records iter.Seq2[eventlog.Record, error], out io.Writer) (err error) {
		summary, err = newReplayer(flow, out).run(records, func(eventlog.Position) {})
		return err
	}
	report, err := export.Read(ctx, file, &progress.Done, flow.Routes, fold, out)
	summary.File = report
	return summary, err
}

type replayer struct {
	summary Summary
	routes  *junction.Table
	fold    *pipe.Fold
	seen    *survey.Survey
	lines   bytes.Buffer
	out     io.Writer
	// inputs is kept from one record to the next, which saves an allocation for each.
	inputs []input.Input
}

func newReplayer(flow pipe.Flow, out io.Writer) *replayer {
	return &replayer{summary: Summary{Node: flow.Routes.Node()}, routes: flow.Routes, fold: flow.Fold(pipe.State{}), seen: survey.New(flow.Routes), out: out}
}

// run folds the records, and calls reached with the position of each.
func (r *replayer) run(records iter.Seq2[eventlog.Record, error], reached func(eventlog.Position)) (Summary, error) {
	for record, err := range records {
		if err != nil {
			return r.end(err)
		}
		reached(record.Position)
		r.take(&record)
		if r.lines.Len() < bufferSize {
			continue
		}
		if err := r.flush(); err != nil {
			return r.summary, err
		}
	}
	return r.end(nil)
}

func (r *replayer) take(record *eventlog.Record) {
	r.summary.Events++
	if r.summary.Events <= survey.Events {
		r.seen.Add(*record)
	}
	r.inputs = r.routes.Match(r.inputs[:0], *record)
	if len(r.inputs) == 0 {
		return
	}
	in := &r.inputs[0] // One node's routes give no more.
	count := r.fold.Count()
	stagedBefore := count.Staged
	releasedBefore := count.Released
	outcome, _ := r.fold.Apply(in)
	if in.Kind != input.InTransitSet {
		r.summary.Staged += count.Staged - stagedBefore - outcome.Forgiven
		r.summary.Released += count.Released - releasedBefore - outcome.WrittenOff
	}
	r.tally(in, outcome)
	if outcome.Tensed {
		r.summary.Outputs++
		r.lines.Write(r.fold.Output(in, outcome).Body())
		r.lines.WriteByte('\n')
	}
}

func (r *replayer) tally(in *input.Input, outcome statemachine.Outcome) {
	r.summary.Repeats += uint64(outcome.Repeats)
	r.summary.WrittenOff += outcome.WrittenOff
	r.summary.Forgiven += outcome.Forgiven
	switch {
	case in.Kind == input.ConsensusReached:
		r.summary.Pulls++
	case in.Kind == input.Unreadable:
		r.summary.Unreadable++
	case junction.IsCorrectionsStream(in.Origin.Stream):
		r.summary.Corrections++
	}
}

func (r *replayer) flush() error {
	_, err := r.lines.WriteTo(r.out)
	return err
}

func (r *replayer) end(err error) (Summary, error) {
	r.summary.Pulled = r.summary.Pulls > 0
	r.summary.InTransit = r.fold.Count().InTransit()
	r.summary.Hints = r.seen.Hints(r.summary.Counts)
	return r.summary, cmp.Or(err, r.flush())
}

func (s Summary) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %d staged, %d released, %d pulled; %s; %d in transit at the end\n",
		Count(s.Events, "event"), s.Staged, s.Released, s.Pulls, Count(s.Outputs, "output"), s.InTransit)
	note := func(n uint64, noun, what string) {
		if n > 0 {
			fmt.Fprintf(&text, "%s %s\n", Count(n, noun), what)
		}
	}
	note(s.Repeats, "repeat", "not counted: the key had been staged or released already")
	note(s.WrittenOff, "proposal", "written off by --lost-after")
	note(s.Forgiven, "release", "without a Staged forgiven by --lost-after")
	note(s.Corrections, "event", "of corrections counted")
	text.WriteString(s.File.String())
	switch {
	case s.Unreadable > 0:
		note(s.Unreadable, "event", "not counted: a route tests the data, which is missing or not a JSON object")
	case s.Counts == (survey.Counts{}):
		text.WriteString("no event matched any route; `detecting-tension config` shows the routes\n")
	case s.Staged+s.Released+s.Corrections == 0:
		fmt.Fprintf(&text, "only pulls were counted, as no event stages or releases a proposal of the node %q; unless it is new, check --node\n", s.Node)
	}
	for _, hint := range s.Hints {
		fmt.Fprintf(&text, "hint: %v\n", hint.Problem)
	}
	text.WriteString(survey.ExtraRoutes(s.Hints))
	return text.String()
}
