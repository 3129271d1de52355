package audit

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/audit/survey"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// bufferSize is how much is read or written at a time.
const bufferSize = 256 << 10

// Summary is what a replay has read and printed.
type Summary struct {
	Events, Pulls, Outputs uint64
	statemachine.Counts
	// Unreadable events were not counted, since their route tests a body that is not a JSON object.
	Unreadable uint64
	// Hints come from the first events.
	Hints []survey.Hint
}

// Replay folds what the store holds now, from the start, and writes each
// output's body as a line. It writes whole lines, and those before a failure too.
func Replay(ctx context.Context, log Store, flow pipe.Flow, out io.Writer, progress *Progress) (Summary, error) {
	head, err := newest(ctx, log)
	if err != nil {
		return Summary{}, err
	}
	progress.Total.Store(int64(head.Position.Commit))
	r := newReplayer(flow, out)
	for record, err := range eventlog.ReadAll(ctx, log, eventlog.Position{}, head.Position, flow.Routes.Prefixes()) {
		if err != nil {
			return r.end(err)
		}
		progress.Done.Store(int64(record.Position.Commit))
		if r.take(&record); r.lines.Len() >= bufferSize {
			if err := r.flush(); err != nil {
				return r.Summary, err
			}
		}
	}
	return r.end(nil)
}

// ReplayFile is [Replay] for events in JSON Lines or a JSON array. One goroutine reads while another folds.
func ReplayFile(ctx context.Context, file io.Reader, flow pipe.Flow, out io.Writer, progress *Progress) (Summary, error) {
	r, batches := newReplayer(flow, out), make(chan []eventlog.Record)
	folding, ctx := errgroup.WithContext(ctx)
	folding.Go(func() error {
		for batch := range batches {
			for i := range batch {
				r.take(&batch[i])
			}
			if err := r.flush(); err != nil {
				return err
			}
		}
		return nil
	})
	// Once the fold takes one batch it is done with the one before, so two are enough.
	var batch, spare []eventlog.Record
	hand := func() error {
		select {
		case batches <- batch:
			batch, spare = spare[:0], batch
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	var failed error
	for record, err := range records(reader(func(p []byte) (int, error) {
		// A pipe may keep the read waiting, so what is known goes out first.
		if err := hand(); err != nil {
			return 0, err
		}
		n, err := file.Read(p)
		progress.Done.Add(int64(n))
		return n, err
	})) {
		if failed = err; err == nil {
			batch = append(batch, record)
		}
	}
	failed = cmp.Or(hand(), failed)
	close(batches)
	return r.end(cmp.Or(folding.Wait(), failed))
}

type reader func([]byte) (int, error)

func (r reader) Read(p []byte) (int, error) { return r(p) }

type replayer struct {
	Summary
	routes *junction.Table
	fold   *pipe.Fold
	seen   *survey.Survey
	lines  bytes.Buffer
	out    io.Writer
}

func newReplayer(flow pipe.Flow, out io.Writer) *replayer {
	return &replayer{routes: flow.Routes, fold: flow.Fold(statemachine.Counts{}), seen: survey.New(flow.Routes), out: out}
}

func (r *replayer) take(record *eventlog.Record) {
	if r.Events++; r.Events <= survey.Events {
		r.seen.Add(*record)
	}
	in, _ := r.routes.MatchOne(*record)
	switch in.Kind {
	case input.ConsensusReached:
		r.Pulls++
	case input.Unreadable:
		r.Unreadable++
	}
	if tensed, ok := r.fold.Apply(in); ok {
		r.Outputs++
		r.lines.Write(append(tensed.Body(), '\n'))
	}
}

func (r *replayer) flush() error {
	_, err := r.lines.WriteTo(r.out)
	return err
}

func (r *replayer) end(err error) (Summary, error) {
	r.Counts, r.Hints = r.fold.Counts(), r.seen.Hints(r.fold.Counts())
	return r.Summary, cmp.Or(err, r.flush())
}

func (s Summary) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %d staged, %d released, %d pulled; %s; %d in transit at the end\n",
		count(s.Events, "event"), s.Staged, s.Released, s.Pulls, count(s.Outputs, "output"), s.InTransit())
	if s.Unreadable > 0 {
		fmt.Fprintf(&text, "%s not counted: a route tests the data, which is missing or not a JSON object\n", count(s.Unreadable, "event"))
	} else if s.Counts == (statemachine.Counts{}) {
		text.WriteString("no event matched any route; `detecting-tension config` shows the routes\n")
	}
	for _, hint := range s.Hints {
		if hint.Likely || s.Counts == (statemachine.Counts{}) {
			fmt.Fprintf(&text, "hint: %v\n", hint.Problem)
		}
	}
	return text.String()
}
