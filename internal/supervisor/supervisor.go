// Package supervisor keeps one flow's pipeline running: it starts it when its
// dependencies are healthy, starts it again after any error, and keeps the status.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/healthcheck"
	"github.com/detecting-tension/detecting-tension/internal/audit/survey"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// The checks, in the order of a start.
const (
	checkStore      = "store"
	checkUpstream   = "upstream"
	checkOutput     = "output"
	checkProjection = "projection"
)

const (
	// checkLimit is how long one check may take.
	checkLimit = 5 * time.Second
	// The pause before another start doubles from the first to the last. A run
	// that has lasted steady starts it afresh.
	firstPause, lastPause = 50 * time.Millisecond, 2 * time.Second
	steady                = 2 * time.Second
)

// Config is what a supervisor needs.
type Config struct {
	Dial     eventlog.Dialer
	Flow     pipe.Flow
	Junction junction.Mode
	Logger   *slog.Logger
	Watchers []Watcher
}

// Supervisor runs one flow. Its methods may be called from any goroutine.
type Supervisor struct {
	*tracker
	dial     eventlog.Dialer
	pipe     *pipe.Pipe
	junction *junction.Junction
	installs bool
	hints    survey.Watch

	control sync.Mutex
	// held is closed once a suspension has taken effect, and is nil while none is asked for.
	held chan struct{}
	// interrupt ends the present spell of running or of being suspended.
	interrupt context.CancelFunc
}

// New returns a supervisor that has not started.
func New(config Config) *Supervisor {
	stream := config.Flow.Output()
	t := &tracker{logger: config.Logger, watchers: config.Watchers, status: Status{
		Node: stream.Node, Rule: config.Flow.Rule, OutputStream: stream.Name, Fingerprint: stream.Fingerprint,
		State: Checking, Since: time.Now(), Source: Source{Junction: config.Junction},
	}}
	checks := []string{checkStore, checkUpstream, checkOutput}
	if config.Junction == junction.Projection {
		checks, t.status.Source.Projection = append(checks, checkProjection), config.Flow.Routes.Projection("").Name
	}
	t.board = healthcheck.NewBoard(checks...)
	return &Supervisor{
		tracker: t, dial: config.Dial, installs: config.Junction == junction.Projection, interrupt: func() {},
		pipe: pipe.New(config.Flow, t), junction: junction.New(config.Flow.Routes, config.Junction, t),
		hints: survey.Watch{Routes: config.Flow.Routes},
	}
}

// Run keeps the pipeline going until the context ends, then flushes and returns.
// Nothing else ends it: a process that exits is restarted, and one that had
// been replaced would then take the output stream back.
func (s *Supervisor) Run(ctx context.Context) {
	var announce sync.WaitGroup
	defer announce.Wait()
	announce.Go(func() {
		<-ctx.Done()
		s.enter(Stopping, nil)
	})
	for ctx.Err() == nil {
		spell, interrupt := context.WithCancel(ctx)
		s.control.Lock()
		held := s.held
		s.interrupt = interrupt
		s.control.Unlock()

		if held == nil {
			s.enter(Checking, nil)
			s.retry(spell, Checking, s.pump)
		} else {
			s.enter(Suspended, nil)
			close(held)
			s.retry(spell, Suspended, func(ctx context.Context, run *pipe.Run, source *junction.Source) error {
				s.enter(Suspended, nil)
				return run.Hold(ctx, source)
			})
		}
		interrupt()
	}
}

type work func(context.Context, *pipe.Run, *junction.Source) error

// retry does the work on one connection after another, and waits in the given state between them.
func (s *Supervisor) retry(ctx context.Context, waiting State, do work) {
	pauses := backoff.ExponentialBackOff{InitialInterval: firstPause, MaxInterval: lastPause, Multiplier: 2, RandomizationFactor: 0.3}
	for {
		began := time.Now()
		err := s.connect(ctx, do)
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, eventlog.ErrUnavailable) {
			s.board.Record(checkStore, err)
		}
		s.enter(waiting, err)
		var least time.Duration
		if lasted := time.Since(began); refusedMidway(err) {
			least = min(lasted, time.Minute)
		} else if lasted > steady {
			pauses.Reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(least, pauses.NextBackOff())):
		}
	}
}

// refusedMidway is a refusal that no check finds: each attempt reads up to it again, which may take long.
func refusedMidway(err error) bool {
	return errors.Is(err, output.ErrUnaccounted) || errors.Is(err, junction.ErrGap)
}

// connect passes the checks in order, none of which writes, and then does the work.
func (s *Supervisor) connect(ctx context.Context, do work) error {
	var (
		log    eventlog.Log
		source *junction.Source
		run    *pipe.Run
	)
	err := s.board.Check(ctx, checkStore, checkLimit, func(ctx context.Context) (err error) {
		log, err = s.dial(ctx)
		return err
	})
	if err != nil {
		return err
	}
	defer log.Close() //nolint:errcheck // The connection is given up either way.
	err = s.board.Check(ctx, checkUpstream, checkLimit, func(ctx context.Context) (err error) {
		source, err = s.junction.Open(ctx, log)
		return err
	})
	if err != nil {
		return err
	}
	err = s.board.Check(ctx, checkOutput, checkLimit, func(ctx context.Context) (err error) {
		run, err = s.pipe.Resume(ctx, log)
		return err
	})
	if err != nil {
		return err
	}
	s.resumed(run, source.ReadsAll())
	if source.ReadsAll() {
		defer s.hint(ctx, log)()
	}
	return do(ctx, run, source)
}

func (s *Supervisor) pump(ctx context.Context, run *pipe.Run, source *junction.Source) error {
	if s.installs {
		// While the last attempt's trouble stands, another adds nothing to the log.
		if s.Status().Cause == "" {
			s.enter(Installing, nil)
		}
		if err := source.Install(ctx, run.State().Cursor); err != nil {
			s.board.Record(checkProjection, err)
			return err
		}
	}
	s.pumped()
	err := run.Pump(ctx, source)
	if ctx.Err() == nil {
		s.update(func(status *Status) { status.Totals.Restarts++ })
	} else if err != nil {
		s.warn("the last flush failed, and the next start will make it up", explain(err))
	}
	return err
}

// ErrNotSuspended is a resume with nothing suspended.
var ErrNotSuspended = errors.New("the service is not suspended")

// Suspend flushes and holds this process. It returns once nothing more will be
// written; if the context ends first, the suspension still takes effect.
func (s *Supervisor) Suspend(ctx context.Context) error {
	s.control.Lock()
	if s.held == nil {
		s.held = make(chan struct{})
		s.interrupt()
	}
	held := s.held
	s.control.Unlock()
	select {
	case <-held:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for the flush: %w", ctx.Err())
	}
}

// Resume goes on from where Suspend left off.
func (s *Supervisor) Resume() error {
	s.control.Lock()
	defer s.control.Unlock()
	select {
	case <-s.held:
		s.held = nil
		s.interrupt()
		return nil
	default:
		return ErrNotSuspended
	}
}
