package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/healthcheck"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// Watcher is told what the service does, in order, on the pipeline's own
// goroutines. It must not block, nor call the supervisor.
type Watcher interface {
	// Changed tells of a new state of the process, or a new cause for the same one.
	Changed(Status)
	// NodeChanged tells of a node that has become parked or stuck, or is so no longer.
	// A single node's refusal is the state of the process, and goes to Changed instead.
	NodeChanged(NodeSummary)
	// Reported tells of inputs and outputs. The report is valid only during the call.
	Reported(*pipe.Report)
}

// tracker keeps the status from what the pipe and the junction report, and writes the log.
type tracker struct {
	fleet    pipe.Fleet
	logger   *slog.Logger
	watchers []Watcher
	board    *healthcheck.Board

	mu        sync.Mutex
	lifecycle lifecycle
	// lastEvent gave the status its state and its explanation.
	lastEvent event
	// status holds what is the same for every node.
	status  Status
	nodes   map[string]*nodeRecord
	notices noticeBoard
	// hasNoticedShared is set by [tracker.noticeIfShared].
	hasNoticedShared bool
	// inState counts the nodes in each state, and nodesChangedState is set until the lifecycle has heard of that.
	inState           map[State]int
	nodesChangedState bool
	// connection numbers the present connection, on which the pipe has caught up or not.
	connection uint64
	caughtUp   bool
	// impairment is what is wrong with the projection, or nil.
	impairment error
}

func newTracker(config Config) *tracker {
	flow := config.Fleet.Flow
	stream := flow.Output()
	t := &tracker{
		fleet:     config.Fleet,
		logger:    config.Logger,
		watchers:  config.Watchers,
		lifecycle: newLifecycle(),
		nodes:     map[string]*nodeRecord{},
		notices:   noticeBoard{},
		inState:   map[State]int{},
		status: Status{
			Node: stream.Node, Rule: flow.Rule, LostAfter: flow.LostAfter, OutputStream: stream.Name, Fingerprint: stream.Fingerprint,
			State: Checking, Since: time.Now(), Source: Source{Junction: config.Junction},
		},
	}
	checks := []string{checkStore, checkUpstream, checkOutput}
	if config.Junction == junction.Projection {
		checks = append(checks, checkProjection)
		t.status.Source.Projection = flow.Projection().Name
	}
	t.board = healthcheck.NewBoard(checks...)
	if config.Fleet.IsSingle() {
		t.node(stream.Node).stream = stream
	}
	return t
}

func (t *tracker) node(id string) *nodeRecord {
	n := t.nodes[id]
	if n == nil {
		n = &nodeRecord{}
		t.nodes[id] = n
		t.inState[n.state()]++
	}
	return n
}

// fire is for an event after which the pipeline is not pumping.
func (t *tracker) fire(e event, why error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.lifecycle.fire(e) {
		return
	}
	t.status.Source.Reading = ""
	t.status.Source.Why = ""
	if why != nil {
		t.status.LagSeconds = nil
		t.status.Source.ProjectionStatus = ""
	}
	t.announce(e, why)
}

// connected begins a connection, before the pipe reports on it.
func (t *tracker) connected(readsAll bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.connection++
	t.caughtUp = false
	t.impairment = nil
	t.status.Source.ReadsAll = readsAll
}

// opened forgets the nodes that the store no longer knows of.
func (t *tracker) opened() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, n := range t.nodes {
		if n.connection != t.connection {
			t.inState[n.state()]--
			delete(t.nodes, id)
		}
	}
	if t.inState[Parked] == 0 || t.inState[Parked] < len(t.nodes) {
		t.board.Record(checkOutput, nil)
	}
}

func (t *tracker) pumping() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lifecycle.fire(pumps)
	t.settle()
}

func (t *tracker) restarted() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.status.Totals.Restarts++
}

// settle fires the event that the nodes and the projection add up to.
func (t *tracker) settle() {
	parked := t.inState[Parked]
	var (
		next event
		why  error
	)
	switch {
	case parked > 0 && parked == len(t.nodes):
		next = allRefused
		why = t.firstRefusal()
	case !t.caughtUp, t.inState[Running] == 0 && t.fleet.IsSingle():
		next = isBehind
	case t.impairment != nil:
		next = isImpaired
		why = t.impairment
	default:
		next = isWell
	}
	if !t.lifecycle.fire(next) {
		return
	}
	if next == allRefused {
		t.board.Record(checkOutput, why)
		t.status.LagSeconds = nil
	} else if t.status.State == Checking {
		t.board.Record(checkOutput, nil)
	}
	t.announce(next, why)
}

func (t *tracker) firstRefusal() error {
	var first *nodeRecord
	for _, n := range t.nodes {
		if first == nil || n.stream.Node < first.stream.Node {
			first = n
		}
	}
	if t.fleet.IsSingle() {
		return first.refusal
	}
	return fmt.Errorf("every node is parked, such as %q: %w", first.stream.Node, first.refusal)
}

// announce logs the state in one line and tells the watchers, if there is something new to say.
func (t *tracker) announce(fired event, why error) {
	t.lastEvent = fired
	state := t.lifecycle.shown()
	explanation := explain(why)
	if state == t.status.State && explanation == t.status.Explanation {
		return
	}
	if state != t.status.State {
		t.status.Since = time.Now()
	}
	t.status.State = state
	t.status.Explanation = explanation
	if why == nil {
		t.logger.Info(string(state))
	} else {
		t.warn(string(state), "", explanation)
	}
	status := t.snapshot()
	for _, watcher := range t.watchers {
		watcher.Changed(status)
	}
}

func (t *tracker) warn(message, node string, explanation Explanation) {
	var attrs []slog.Attr
	if node != "" && !t.fleet.IsSingle() {
		attrs = append(attrs, slog.String("node", node))
	}
	attrs = append(attrs, slog.String("cause", explanation.Cause))
	if explanation.Remedy != "" {
		attrs = append(attrs, slog.String("remedy", explanation.Remedy))
	}
	t.logger.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...)
}

func (t *tracker) post(key noticeKey, problem error) {
	if t.notices.post(key, problem) {
		t.warn("notice", key.node, explain(problem))
	}
}

// junctionReported takes the junction's report.
func (t *tracker) junctionReported(report junction.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.lifecycle.isPumping() {
		return
	}
	source := &t.status.Source
	why, _ := eventlog.Explain(report.Why)
	if source.Reading != "" && source.Reading != report.Reading {
		t.logger.Info("changing source", "reading", report.Reading, "why", cmp.Or(why, "the projection has caught up"))
	}
	source.Reading = report.Reading
	source.Why = why
	source.ProjectionStatus = report.Projection

	t.impairment = nil
	if report.Degraded {
		t.impairment = report.Why
	}
	if report.Degraded || report.Projection != "" {
		t.board.Record(checkProjection, t.impairment)
	}
	t.settle()
}
