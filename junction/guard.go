package junction

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// patience is how long an upstream input waits for the projection to emit it.
	patience = time.Second
	// backlog is how many waiting inputs are taken from upstream without that wait.
	backlog = 1024
)

var errBehind = errors.New("the projection is behind upstream")

// guard follows upstream beside the projection, and takes an input from the
// input stream only when it is the very next one upstream. When it is not, or is
// late, or the keeper finds the projection unwell, the guard goes on from the
// same position on upstream alone, until the keeper finds the projection level.
type guard struct {
	*Source
	send     func(Step) error
	upstream chan arrival
	// verdicts holds the keeper's latest. One whose Why is nil finds the projection level.
	verdicts chan Report
	// due is the position of the newest upstream input that the projection should emit.
	due atomic.Pointer[eventlog.Position]

	// The rest belongs to run.
	cursor Cursor
	report Report
	level  bool
}

type arrival struct {
	upstreamStep
	at time.Time
}

func newGuard(source *Source, from Cursor, send func(Step) error) *guard {
	g := &guard{Source: source, send: send, upstream: make(chan arrival, 2*backlog), verdicts: make(chan Report, 1), cursor: from}
	g.due.Store(new(eventlog.Position))
	return g
}

func (g *guard) enqueue(ctx context.Context, step upstreamStep) error {
	if step.Input.Kind != "" && !step.hidden {
		g.due.Store(new(step.Cursor.Position))
	}
	return offer(ctx, g.upstream, arrival{step, time.Now()})
}

// run starts on upstream, so that neither a backlog nor a broken projection delays the first output.
func (g *guard) run(ctx context.Context) error {
	why := errBehind
	for {
		g.read(Direct, why)
		if err := g.bypass(ctx); err != nil {
			return err
		}
		g.read(Projection, nil)
		var err error
		if why, err = g.follow(ctx); err != nil {
			return err
		}
	}
}

func (g *guard) read(from Mode, why error) {
	g.report.Reading, g.report.Why = from, why
	g.observer.Reported(g.report)
}

// bypass takes upstream's steps until the projection is level.
func (g *guard) bypass(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case next := <-g.upstream:
			if err := g.take(next.Step); err != nil {
				return err
			}
		case g.report = <-g.verdicts:
			if g.report.Why == nil && g.level && len(g.upstream) < backlog {
				return nil
			}
			if g.report.Why == nil {
				g.report.Why = errBehind
			}
			g.read(Direct, g.report.Why)
		}
	}
}

// follow takes the projection's inputs, until it has a reason not to.
func (g *guard) follow(ctx context.Context) (why, err error) {
	emitted := make(chan Step, backlog)
	reading, stop := context.WithCancelCause(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer stop(nil)
	from := g.cursor
	reader.Go(func() {
		stop(g.readInputs(reading, from, func(step Step) error {
			if step.Input.Kind == "" {
				return nil
			}
			return offer(reading, emitted, step)
		}))
	})
	for why == nil && err == nil {
		select {
		case <-reading.Done():
			return context.Cause(reading), ctx.Err()
		case g.report = <-g.verdicts:
			if why = g.report.Why; why == nil {
				g.read(Projection, nil)
			}
		case next := <-g.upstream:
			step := next.Step
			if step.Input.Kind != "" && !next.hidden {
				step, why = g.twin(reading, next, emitted)
			}
			err = g.take(step)
		}
	}
	return why, err
}

// twin waits for the projection's copy of an upstream input. Failing that, it
// returns the input itself, and says why.
func (g *guard) twin(ctx context.Context, want arrival, emitted <-chan Step) (Step, error) {
	if len(g.upstream) >= backlog {
		return want.Step, errBehind
	}
	late := time.After(time.Until(want.at.Add(patience)))
	for {
		select {
		case <-ctx.Done():
			return want.Step, context.Cause(ctx)
		case <-late:
			return want.Step, errBehind
		case got := <-emitted:
			if !got.Input.Origin.After(g.cursor.Position) {
				continue
			}
			// The delay of detection counts from the upstream write.
			if got.Input.Created = want.Input.Created; !got.Input.Equal(want.Input) {
				return want.Step, fmt.Errorf("the projection skipped or misread %s", want.Input.Origin)
			}
			g.cursor = got.Cursor
			return got, nil
		}
	}
}

func (g *guard) take(step Step) error {
	g.cursor.Position, g.level = step.Cursor.Position, g.level || step.Level
	step.Cursor = g.cursor
	return g.send(step)
}
