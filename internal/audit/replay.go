package audit

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/audit/survey"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// bufferSize is how much is read or written at a time.
const bufferSize = 64 << 10

// Summary is what a replay has read and printed.
type Summary struct {
	Events, Pulls, Outputs uint64
	statemachine.Counts
	// Unreadable events were not counted, since their route tests a body that is not a JSON object.
	Unreadable uint64
	// Hints come from the first events.
	Hints []survey.Hint
}

// Replay folds what the store holds now, from the start, and writes each output's body as a line.
func Replay(ctx context.Context, log Store, flow pipe.Flow, out io.Writer, progress *Progress) (Summary, error) {
	head, err := newest(ctx, log)
	if err != nil {
		return Summary{}, err
	}
	progress.Total.Store(int64(head.Position.Commit))
	return replay(func(yield func(eventlog.Record, error) bool) {
		for record, err := range eventlog.ReadAll(ctx, log, eventlog.Position{}, head.Position, flow.Routes.Prefixes()) {
			if progress.Done.Store(int64(record.Position.Commit)); !yield(record, err) {
				return
			}
		}
	}, flow, bufio.NewWriterSize(out, bufferSize))
}

// ReplayFile is [Replay] for events in JSON Lines or a JSON array.
func ReplayFile(ctx context.Context, file io.Reader, flow pipe.Flow, out io.Writer, progress *Progress) (Summary, error) {
	lines := bufio.NewWriterSize(out, bufferSize)
	return replay(records(reader(func(p []byte) (int, error) {
		// A pipe may keep the read waiting, so what is known goes out first.
		if err := cmp.Or(lines.Flush(), ctx.Err()); err != nil {
			return 0, err
		}
		n, err := file.Read(p)
		progress.Done.Add(int64(n))
		return n, err
	})), flow, lines)
}

type reader func([]byte) (int, error)

func (r reader) Read(p []byte) (int, error) { return r(p) }

// replay writes only whole lines, and those before a failure too.
func replay(events iter.Seq2[eventlog.Record, error], flow pipe.Flow, lines *bufio.Writer) (summary Summary, err error) {
	fold, seen := flow.Fold(statemachine.Counts{}), survey.New(flow.Routes)
	for record, err := range events {
		if err != nil {
			return summary, cmp.Or(lines.Flush(), err)
		}
		if summary.Events++; summary.Events <= survey.Events {
			seen.Add(record)
		}
		in, _ := flow.Routes.Match(record)
		if in.Kind == input.ConsensusReached {
			summary.Pulls++
		} else if in.Kind == input.Unreadable {
			summary.Unreadable++
		}
		if tensed, ok := fold.Apply(in); ok {
			summary.Outputs++
			line := append(tensed.Body(), '\n')
			if len(line) > lines.Available() {
				_ = lines.Flush() // The write repeats its error.
			}
			if _, err := lines.Write(line); err != nil {
				return summary, err
			}
		}
	}
	summary.Counts, summary.Hints = fold.Counts(), seen.Hints(fold.Counts())
	return summary, lines.Flush()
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
