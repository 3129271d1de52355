// Package supervisor keeps a fleet's pipeline running: it starts it when its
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
	"github.com/detecting-tension/detecting-tension/internal/audit/survey"
	"github.com/detecting-tension/detecting-tension/junction"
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
	// checkTimeout is how long the store has for one check.
	checkTimeout = 5 * time.Second
	// The pause before another start doubles from the first to the last. A run
	// that has lasted steadyRun starts it afresh.
	firstRetryDelay = 50 * time.Millisecond
	lastRetryDelay  = 2 * time.Second
	steadyRun       = 2 * time.Second
)

// Config is what a supervisor needs.
type Config struct {
	Dial     eventlog.Dialer
	Fleet    pipe.Fleet
	Start    pipe.StartAt
	Retain   uint64
	Junction junction.Mode
	Logger   *slog.Logger
	Watchers []Watcher
}

// Supervisor runs one fleet. Its methods may be called from any goroutine.
type Supervisor struct {
	config   Config
	tracker  *tracker
	pipe     *pipe.Pipe
	junction *junction.Junction
	hints    survey.Watch

	control sync.Mutex
	// suspended is closed once a suspension has taken effect, and is nil while none is asked for.
	suspended chan struct{}
	// interrupt ends the present spell of running or of being suspended.
	interrupt context.CancelFunc
}

// New returns a supervisor that has not started.
func New(config Config) *Supervisor {
	t := newTracker(config)
	flow := config.Fleet.Flow
	return &Supervisor{
		config:    config,
		tracker:   t,
		pipe:      pipe.New(pipe.Config{Fleet: config.Fleet, Start: config.Start, Retain: config.Retain, Report: t.pipeReported}),
		junction:  junction.New(flow.Routes, config.Junction, flow.Projection(), t.junctionReported),
		hints:     survey.Watch{Routes: flow.Routes},
		interrupt: func() {},
	}
}

// Run keeps the pipeline going until the context ends, then flushes and returns.
// Nothing else ends it: a process that exits is restarted, and one that had
// been replaced would then take the output stream back.
func (s *Supervisor) Run(ctx context.Context) {
	var announcer sync.WaitGroup
	defer announcer.Wait()
	announcer.Go(func() {
		<-ctx.Done()
		s.tracker.fire(stops, nil)
	})
	for ctx.Err() == nil {
		spell, interrupt := context.WithCancel(ctx)
		s.control.Lock()
		suspended := s.suspended
		s.interrupt = interrupt
		s.control.Unlock()

		if suspended == nil {
			s.tracker.fire(resumes, nil)
			s.retry(spell, work{open: s.pipe.Open, do: s.pump})
		} else {
			s.tracker.fire(suspends, nil)
			close(suspended)
			s.retry(spell, work{open: s.pipe.OpenToHold, do: s.hold})
		}
		interrupt()
	}
}

// work is what is done on a connection, once the checks have passed.
type work struct {
	open func(context.Context, eventlog.Log, *junction.Source) (*pipe.Run, error)
	do   func(context.Context, *pipe.Run) error
}

// retry does the work on one connection after another.
func (s *Supervisor) retry(ctx context.Context, w work) {
	delays := backoff.ExponentialBackOff{InitialInterval: firstRetryDelay, MaxInterval: lastRetryDelay, Multiplier: 2, RandomizationFactor: 0.3}
	for {
		began := time.Now()
		err := withRemedy(s.connect(ctx, w))
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, eventlog.ErrUnavailable) {
			s.tracker.board.Record(checkStore, err)
		}
		s.tracker.fire(failed, err)
		if time.Since(began) > steadyRun {
			delays.Reset()
		}
		if eventlog.Sleep(ctx, delays.NextBackOff()) != nil {
			return
		}
	}
}

// withRemedy gives one to a store that has stopped answering, wherever that was noticed.
func withRemedy(err error) error {
	_, hasRemedy := errors.AsType[*eventlog.Problem](err)
	isSilence := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, eventlog.ErrTimeout) || errors.Is(err, eventlog.ErrSilent)
	if hasRemedy || !isSilence {
		return err
	}
	return &eventlog.Problem{Cause: err, Remedy: "the service connects again; if this recurs, look at the network, and at the server's load and its log"}
}

// connect passes the checks in order, and then does the work.
func (s *Supervisor) connect(ctx context.Context, w work) error {
	board := s.tracker.board
	var log eventlog.Log
	err := board.Check(ctx, checkStore, checkTimeout, func(ctx context.Context) (err error) {
		log, err = s.config.Dial(ctx)
		return err
	})
	if err != nil {
		return err
	}
	defer log.Close() //nolint:errcheck // The connection is given up either way.

	var source *junction.Source
	err = board.Check(ctx, checkUpstream, checkTimeout, func(ctx context.Context) (err error) {
		source, err = s.junction.Open(ctx, log)
		return err
	})
	if err != nil {
		return err
	}
	s.tracker.connected(source.ReadsAll())

	// This has no limit as a whole, since it takes longer the more nodes there are.
	run, err := w.open(ctx, log, source)
	if err != nil && ctx.Err() == nil {
		board.Record(checkOutput, err)
	}
	if err != nil {
		return err
	}
	s.tracker.opened()
	if source.ReadsAll() {
		stopHints := s.startHints(ctx, log)
		defer stopHints()
	}
	return w.do(ctx, run)
}

func (s *Supervisor) pump(ctx context.Context, run *pipe.Run) error {
	if err := run.AwaitNodes(ctx); err != nil {
		return err
	}
	// While the last attempt's trouble stands, another adds nothing to the log.
	if s.config.Junction == junction.Projection && s.Status().Cause == "" {
		s.tracker.fire(installs, nil)
	}
	if err := run.Install(ctx); err != nil {
		s.tracker.board.Record(checkProjection, err)
		return err
	}
	s.tracker.pumping()
	err := run.Pump(ctx)
	if ctx.Err() == nil {
		s.tracker.restarted()
	} else if err != nil {
		s.tracker.warn("the last flush failed, and the next start will make it up", "", explain(err))
	}
	return err
}

func (s *Supervisor) hold(ctx context.Context, run *pipe.Run) error {
	s.tracker.fire(suspends, nil) // The last connection's trouble is over.
	return run.Hold(ctx)
}

// Status returns the status of the process, without touching the store.
func (s *Supervisor) Status() Status { return s.tracker.Status() }

// NodeStatus returns the status as a process of the node's own would give it, if the node is served.
func (s *Supervisor) NodeStatus(node string) (Status, bool) { return s.tracker.NodeStatus(node) }

// Nodes lists the nodes whose id holds the text, in any letter case: parked and
// stuck ones first, and then by id. It returns at most limit of them, and how many there are.
func (s *Supervisor) Nodes(search string, limit int) (nodes []NodeSummary, matches int) {
	return s.tracker.Nodes(search, limit)
}

// ErrNotSuspended is a resume with nothing suspended.
var ErrNotSuspended = errors.New("the service is not suspended")

// Suspend flushes and holds this process. It returns once nothing more will be
// written; if the context ends first, the suspension still takes effect.
func (s *Supervisor) Suspend(ctx context.Context) error {
	s.control.Lock()
	if s.suspended == nil {
		s.suspended = make(chan struct{})
		s.interrupt()
	}
	suspended := s.suspended
	s.control.Unlock()
	select {
	case <-suspended:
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
	case <-s.suspended:
		s.suspended = nil
		s.interrupt()
		return nil
	default:
		return ErrNotSuspended
	}
}
