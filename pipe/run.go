package pipe

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
)

const (
	// tickInterval is the pause between two rounds of the run's chores.
	tickInterval = time.Second
	// stopTimeout is how long a stop may take to write what is owed.
	stopTimeout = 3 * time.Second
)

// Run is a pipe on one connection. It may end at any moment, since nothing is
// saved of a node before the outputs owed up to there are in its stream.
//
// One goroutine, the loop, owns every node and lane, and never waits for the
// store. Each call to the store is a job on a goroutine of its own.
type Run struct {
	pipe    *Pipe
	fleet   Fleet
	startAt StartAt
	log     eventlog.Log
	source  *junction.Source
	sink    *output.Sink
	loader  loader

	nodes map[string]*node
	// template stands in for the nodes that have not turned up. It is nil unless all nodes are served.
	template *node
	census   census
	lanes    []*lane
	// These hold the nodes in the conditions of the same names. A recovery takes its nodes out when it begins.
	recovering, homeless, parked []*node
	recoveryUnderWay             bool
	// retryAt is when parked nodes are next tried.
	retryAt time.Time

	turns   turns
	unsaved unsaved
	// inputsRetainedAt is when the input stream's $maxCount was last seen to.
	inputsRetainedAt time.Time

	// lastPull is the furthest pull that any lane has read.
	lastPull eventlog.Position
	// report gathers what the turn has done, and changed the nodes whose status it will give.
	report  Report
	changed []*node

	deliveries chan delivery
	finished   chan func() error
	// jobs is the context of the jobs, and running counts their goroutines.
	jobs    context.Context
	running sync.WaitGroup
}

// job runs beside the loop. It must touch no node or lane, but the function that it returns runs on the loop.
type job func(context.Context) (finish func() error)

// spawn runs a job, and has the loop finish it.
func (r *Run) spawn(ctx context.Context, work job) {
	r.running.Go(func() {
		finish := work(ctx)
		select {
		case r.finished <- finish:
		case <-r.jobs.Done():
		}
	})
}

// Pump follows upstream and writes the outputs, until something fails or the
// context ends. In both cases it first writes what is owed, if it can. It returns
// nil after a clean stop.
func (r *Run) Pump(ctx context.Context) error {
	defer r.keepStandings()
	defer r.running.Wait()
	jobs, endJobs := context.WithCancel(context.WithoutCancel(ctx))
	defer endJobs()
	r.jobs = jobs
	r.placeHomeless()
	r.unsaved.position = r.furthest().Position
	r.unsaved.savedAt = time.Now()
	r.unsaved.heardAt = time.Now()

	keeping, endKeeping := context.WithCancel(jobs)
	defer endKeeping()
	r.spawn(keeping, func(ctx context.Context) func() error {
		err := r.source.Keep(ctx)
		return func() error { return unlessCancelled(ctx, err) }
	})

	failure := r.loop(ctx)
	endKeeping()
	if errors.Is(failure, eventlog.ErrUnavailable) || errors.Is(failure, context.DeadlineExceeded) {
		return failure // Nothing more can be written on this connection.
	}
	stopErr := r.stop()
	if failure != nil {
		return failure
	}
	return stopErr
}

func (r *Run) loop(ctx context.Context) error {
	ticks := time.NewTicker(tickInterval)
	defer ticks.Stop()
	for {
		r.placeHomeless()
		r.foldDeliveries()
		r.mergeLanes()
		r.startWrites()
		if len(r.recovering) > 0 && !r.recoveryUnderWay {
			r.spawn(r.jobs, r.beginRecovery())
		}
		r.saveIfDue()
		r.publish()

		select {
		case <-ctx.Done():
			return nil
		case delivered := <-r.deliveries:
			delivered.lane.accept(delivered.steps)
		case finish := <-r.finished:
			if err := finish(); err != nil {
				return err
			}
		case <-ticks.C:
			r.tick()
		case <-r.holdTimer():
		}
	}
}

func (r *Run) tick() {
	if time.Now().After(r.retryAt) {
		r.retryParked()
	}
	r.startLooks()
	r.retainInputs()
	r.report.Lag = &Lag{Since: r.oldestUnanswered()}
}

// oldestUnanswered is when the oldest input was written whose outputs may still be owed, or zero.
func (r *Run) oldestUnanswered() (oldest time.Time) {
	consider := func(written time.Time) {
		if !written.IsZero() && (oldest.IsZero() || written.Before(oldest)) {
			oldest = written
		}
	}
	for _, lane := range r.lanes {
		consider(lane.takeLag())
	}
	for _, n := range r.nodes {
		if n.owes() {
			consider(n.machine.owed.causedAt[0])
		}
	}
	return oldest
}

// stop reads no more, writes what is owed, and then a checkpoint. What it leaves, the next run makes up.
func (r *Run) stop() error {
	for _, lane := range r.lanes {
		lane.stop()
		r.releaseHeld(lane)
	}
	timeout := time.After(stopTimeout)
	for {
		r.startWrites()
		if r.turns.load == 0 && !r.unsaved.underWay && !r.saveAtStop() {
			r.publish()
			return nil
		}
		select {
		case finish := <-r.finished:
			if err := finish(); err != nil {
				return err
			}
		case <-timeout:
			return errors.New("the store did not take the last writes in time")
		}
	}
}

func (r *Run) keepStandings() {
	for id, n := range r.nodes {
		if n.machine != nil {
			n.standing.claim = n.machine.claim
		}
		r.pipe.standings[id] = n.standing
	}
}

// unlessCancelled drops the error of a job that the loop has ended itself.
func unlessCancelled(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return nil
}

// touch notes that a node's status is to be reported.
func (r *Run) touch(n *node) {
	if !n.changed && !n.isTemplate() && !n.isDormant() {
		n.changed = true
		r.changed = append(r.changed, n)
	}
}

func (r *Run) notice(notices ...Notice) { r.report.Notices = append(r.report.Notices, notices...) }

// publish gives out the report, and begins the next.
func (r *Run) publish() {
	report := &r.report
	for _, n := range r.changed {
		n.changed = false
		// A node keeps its last status during a recovery.
		if n.machine != nil || n.refusal != nil {
			report.Nodes = append(report.Nodes, n.status())
		}
	}
	r.changed = r.changed[:0]
	isEmpty := len(r.nodes) == 0 && r.template == nil
	report.CaughtUp = report.CaughtUp || isEmpty || slices.ContainsFunc(r.lanes, (*lane).hasWrittenBacklog)
	r.pipe.config.Report(report)

	clear(report.Inputs)
	clear(report.Outputs)
	*report = Report{Inputs: report.Inputs[:0], Outputs: report.Outputs[:0], Nodes: report.Nodes[:0], CaughtUp: report.CaughtUp}
}
