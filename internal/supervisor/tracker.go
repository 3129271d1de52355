package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/healthcheck"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const (
	// StuckPulls is how many unanswered pulls make a count suspect.
	StuckPulls = 50
	// keptNotices bounds the notices in the status; the oldest go first.
	keptNotices = 8
)

// Watcher is told what the service does, in order, on the pipeline's own
// goroutines. It must not block, nor call the supervisor.
type Watcher interface {
	// Changed tells of a new state, or a new cause for the same one.
	Changed(Status)
	Flushed(pipe.Batch)
}

// tracker keeps the status from what the pipe and the junction tell it, and writes the log.
type tracker struct {
	logger   *slog.Logger
	watchers []Watcher
	board    *healthcheck.Board

	mu     sync.Mutex
	status Status
	// These three decide between catching-up, running and degraded.
	pumping, level bool
	trouble        error
	// refused keeps a refusal in the status while the next run reads up to it again.
	refused bool
	// counts are those of the last batch.
	counts statemachine.Counts
}

// Status returns the status without touching the store.
func (t *tracker) Status() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.snapshot()
}

func (t *tracker) snapshot() Status {
	status := t.status
	status.Checks = t.board.Results()
	status.Notices = append([]Explanation{}, status.Notices...)
	if status.UnansweredPulls >= StuckPulls {
		status.Notices = append(status.Notices, stuck(status))
	}
	if status.InTransit < 0 {
		status.Notices = append(status.Notices, Explanation{
			Cause:  fmt.Sprintf("%d more released than staged: every pull is tensed until that debt is paid", -status.InTransit),
			Remedy: fmt.Sprintf("if `check` finds the streams' names right and no late Staged will pay it, run `detecting-tension correct --staged %d`", -status.InTransit),
		})
	}
	return status
}

func stuck(status Status) Explanation {
	return Explanation{
		Cause:  fmt.Sprintf("%d pulls have passed with %d in transit and none released", status.UnansweredPulls, status.InTransit),
		Remedy: fmt.Sprintf("if `check` finds the node's id right and those proposals will never be accepted, run `detecting-tension correct --released %d`", status.InTransit),
	}
}

func explain(err error) Explanation {
	cause, remedy := eventlog.Explain(err)
	return Explanation{cause, remedy}
}

// enter moves to a state in which the pipeline is not pumping.
func (t *tracker) enter(state State, why error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pumping, t.status.Source.Reading, t.status.Source.Why = false, "", ""
	if t.refused = refusedMidway(why); why != nil {
		t.status.LagSeconds, t.status.Source.ProjectionStatus = nil, ""
	}
	t.change(state, why)
}

// change logs one line, and only if there is something new to say.
func (t *tracker) change(state State, why error) {
	explanation := explain(why)
	if t.status.State == Stopping || state == t.status.State && explanation == t.status.Explanation {
		return
	}
	if state != t.status.State {
		t.status.Since = time.Now()
	}
	t.status.State, t.status.Explanation = state, explanation
	if why == nil {
		t.logger.Info(string(state))
	} else {
		t.warn(string(state), explanation)
	}
	status := t.snapshot()
	for _, watcher := range t.watchers {
		watcher.Changed(status)
	}
}

func (t *tracker) warn(message string, explanation Explanation) {
	attrs := []slog.Attr{slog.String("cause", explanation.Cause)}
	if explanation.Remedy != "" {
		attrs = append(attrs, slog.String("remedy", explanation.Remedy))
	}
	t.logger.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...)
}

func (t *tracker) update(change func(*Status)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.status)
}

// resumed shows where a run starts from.
func (t *tracker) resumed(run *pipe.Run, readsAll bool) {
	t.update(func(status *Status) {
		status.count(run.State())
		status.Source.ReadsAll = readsAll
		if last := run.LastOutput(); last != nil {
			status.LastTensed = &Output{last.Tensed, last.Created}
		}
	})
}

func (s *Status) count(state pipe.State) {
	s.Staged, s.Released, s.InTransit = state.Staged, state.Released, state.InTransit()
	s.Tensed, s.UnansweredPulls = state.Tensed, state.Unanswered
}

func (t *tracker) pumped() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pumping, t.level, t.trouble = true, false, nil
	t.settle()
}

func (t *tracker) settle() {
	switch {
	case !t.pumping, t.refused && !t.level:
	case !t.level:
		t.change(CatchingUp, nil)
	case t.trouble != nil:
		t.change(Degraded, t.trouble)
	default:
		t.change(Running, nil)
	}
}

// Flushed implements [pipe.Observer].
func (t *tracker) Flushed(batch pipe.Batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	status, totals := &t.status, &t.status.Totals
	for i := range batch.Inputs {
		switch in := &batch.Inputs[i]; in.Kind {
		case input.LocalProposalStaged:
			totals.Staged++
		case input.LocalProposalAccepted:
			totals.Released++
		case input.ConsensusReached:
			totals.Pulled++
		case input.Unreadable:
			totals.Unreadable++
			t.logger.Warn("not counted: its route tests a body that is not a JSON object", "stream", in.Origin.Stream, "revision", in.Origin.Revision)
		}
	}
	t.counts = batch.State.Counts
	totals.Conflicts += uint64(batch.Conflicts)
	if totals.Outputs += uint64(len(batch.Outputs)); batch.Last != nil {
		status.LastTensed = &Output{*batch.Last, time.Now()}
	}
	wasStuck := t.level && status.UnansweredPulls >= StuckPulls
	if status.count(batch.State); batch.Level && !wasStuck && status.UnansweredPulls >= StuckPulls {
		t.warn("the count may be stuck", stuck(*status))
	}
	if batch.Level && !t.level {
		t.level = true
		t.lag(time.Time{})
		t.settle()
	}
	for _, watcher := range t.watchers {
		watcher.Flushed(batch)
	}
}

// Waiting implements [pipe.Observer].
func (t *tracker) Waiting(since time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lag(since)
}

func (t *tracker) lag(since time.Time) {
	switch {
	case !since.IsZero():
		t.status.LagSeconds = new(max(0, time.Since(since).Seconds()))
	case t.status.Source.ReadsAll:
		t.status.LagSeconds = new(0.0)
	default:
		t.status.LagSeconds = nil // An empty input stream may be a stalled junction.
	}
}

// Noticed implements [pipe.Observer] and [junction.Observer]. A notice stays
// until the process ends or newer ones push it out, and is logged once.
func (t *tracker) Noticed(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if notice := explain(err); !slices.Contains(t.status.Notices, notice) {
		t.status.Notices = append(t.status.Notices[max(0, len(t.status.Notices)-keptNotices+1):], notice)
		t.warn("notice", notice)
	}
}

// Reported implements [junction.Observer].
func (t *tracker) Reported(report junction.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.pumping {
		return
	}
	source := &t.status.Source
	why := explain(report.Why).Cause
	if source.Reading != "" && source.Reading != report.Reading {
		t.logger.Info("changing source", "reading", report.Reading, "why", cmp.Or(why, "the projection is level"))
	}
	source.Reading, source.Why, source.ProjectionStatus = report.Reading, why, report.Projection
	if t.trouble = nil; report.Degraded {
		t.trouble = report.Why
	}
	if report.Degraded || report.Projection != "" {
		t.board.Record(checkProjection, t.trouble)
	}
	t.settle()
}
