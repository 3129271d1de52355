package check

import (
	"context"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// This file finds where each node would go on, by the service's own recovery.

const (
	// maxInspected is how many nodes have their streams read. Each takes about five calls.
	maxInspected = 1000
	// parallelInspections is how many are read at once.
	parallelInspections = 32
)

// node is what a check knows of one node.
type node struct {
	flow pipe.Flow
	// fold is nil for a node that is refused, or whose count is not known.
	fold *pipe.Fold
	// begun is false for an id that upstream names, but that has no stream of its own.
	begun bool
	// isNew is a flow with no saved state.
	isNew bool

	// inspection is nil unless the node's streams have been read.
	inspection *pipe.Inspection
	// recomputing is set while outputs that were deleted are being computed again.
	recomputing *pipe.Machine
	refusal     error
	notices     []pipe.Notice
	// advanced is a count that has moved on from the saved state.
	advanced bool
	// lacksHistory is a count that began after upstream was scavenged.
	lacksHistory bool
	// loss is the last that the count has met, until it is known what the service would do about it.
	loss *junction.Loss
	// isRecovered is a node that has been recovered after a reading, and needsCount one that has yet to be counted from there.
	isRecovered, needsCount bool
	// outputs is how many the count has met. In a fleet it leaves out those of a node that stays idle.
	outputs int
}

func (n *node) refuse(refusal error) {
	n.refusal = refusal
	n.fold = nil
}

// roster is the nodes of a fleet, and what the store holds for them all.
type roster struct {
	fleet       pipe.Fleet
	log         eventlog.Log
	start       pipe.StartAt
	starts      pipe.Starts
	checkpoints pipe.Checkpoints

	nodes map[string]*node
	// template stands in for the nodes that have not turned up. It is nil unless all nodes are served.
	template *node
	// unusable holds why an id that has a stream is not served.
	unusable  map[string]error
	inspected int
	// isCounted is set once upstream has been read.
	isCounted bool
}

func readRoster(ctx context.Context, log eventlog.Log, config Config) (*roster, error) {
	fleet := config.Fleet
	starts, err := pipe.ReadStarts(ctx, log)
	if err != nil {
		return nil, err
	}
	checkpoints, err := fleet.ReadCheckpoints(ctx, log)
	if err != nil {
		return nil, err
	}
	r := &roster{fleet: fleet, log: log, start: config.Start, starts: starts, checkpoints: checkpoints, nodes: map[string]*node{}, unusable: map[string]error{}}

	ids := fleet.Named()
	if fleet.AllNodes {
		ids = slices.Collect(maps.Keys(checkpoints))
		r.template = r.fromCheckpoints(fleet.Flow)
	}
	for _, id := range ids {
		flow, err := fleet.NodeFlow(id)
		if err == nil {
			r.nodes[id] = r.fromCheckpoints(flow)
		}
	}
	return r, r.inspectSome(ctx)
}

// fromCheckpoints makes a node without reading its streams, as a fleet does when it starts again.
func (r *roster) fromCheckpoints(flow pipe.Flow) *node {
	saved := r.checkpoints[flow.Routes.Node()]
	start := r.starts.Of(flow)
	n := &node{
		flow:  flow,
		begun: !r.fleet.AllNodes || slices.ContainsFunc(saved, pipe.Checkpoint.IsServed),
		isNew: len(saved) == 0 && start == pipe.Start{},
	}
	state := start.State()
	if len(saved) > 0 {
		state = saved[0].State
	}
	r.countFrom(n, state)
	return n
}

// countFrom gives the node its fold, unless the service would be told the count and read no history.
func (r *roster) countFrom(n *node, state pipe.State) {
	n.fold = nil
	if !n.isNew || r.start.InTransit == nil {
		n.fold = n.flow.Fold(state)
	}
}

// begun lists the nodes that are served, by id.
func (r *roster) begun() []*node {
	var nodes []*node
	for _, id := range slices.Sorted(maps.Keys(r.nodes)) {
		if r.nodes[id].begun {
			nodes = append(nodes, r.nodes[id])
		}
	}
	return nodes
}

// inspectSome inspects the nodes that have not been, as far as the limit allows: first those that were parked or stuck.
// The limit does not hold for one whose own streams have lost inputs, since it is likely to be refused.
func (r *roster) inspectSome(ctx context.Context) error {
	var bereft, suspect, others []*node
	for _, n := range r.begun() {
		wasParked := slices.ContainsFunc(r.checkpoints[n.flow.Routes.Node()], func(c pipe.Checkpoint) bool { return c.Parked })
		switch {
		case n.inspection != nil, n.refusal != nil:
		case n.isStranded() && n.loss.Node != "":
			bereft = append(bereft, n)
		case wasParked, n.fold != nil && n.fold.Count().Stuck():
			suspect = append(suspect, n)
		default:
			others = append(others, n)
		}
	}
	chosen := slices.Concat(suspect, others)
	room := max(0, maxInspected-r.inspected)
	chosen = slices.Concat(bereft, chosen[:min(len(chosen), room)])
	r.inspected += len(chosen)
	return eachNode(ctx, chosen, r.inspect)
}

// eachNode does a step for several nodes at once. A refusal ends only its own node's.
func eachNode(ctx context.Context, nodes []*node, step func(context.Context, *node) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelInspections)
	for _, n := range nodes {
		group.Go(func() error { return n.unlessRefusal(step(ctx, n)) })
	}
	return group.Wait()
}

// unlessRefusal keeps an error that would park only this node, and returns any other.
func (n *node) unlessRefusal(err error) error {
	if !pipe.IsRefusal(err) {
		return err
	}
	n.refuse(err)
	return nil
}

func (r *roster) inspect(ctx context.Context, n *node) error {
	found, err := r.fleet.Inspect(ctx, r.log, n.flow.Routes.Node(), r.starts, r.checkpoints)
	if err != nil {
		return err
	}
	if found.Tail.Next > 0 {
		// For an empty stream the inspection has needed this right already.
		if err := r.mayWrite(ctx, n.flow.OutputStream); err != nil {
			return err
		}
	}
	n.inspection = &found
	n.notices = append(n.notices, found.Notices...)
	// A start point accounts for outputs that were deleted before it.
	n.isNew = n.isNew && found.Tail.Last == nil && (found.Tail.Gone() == 0 || r.start.Now) && found.From.Cursor == junction.Cursor{}
	// A node that has turned up during the count is further than its saved state.
	if r.isCounted {
		return nil
	}
	r.countFrom(n, found.From)
	if !n.mayRecompute() {
		return nil
	}
	saved, err := r.readSaved(ctx, n, nil)
	if err != nil {
		return err
	}
	n.recomputing, err = pipe.Recover(n.flow, saved, pipe.Claim{})
	return err
}

// mayRecompute reports whether an inspected node may have deleted outputs to account for.
func (n *node) mayRecompute() bool { return n.inspection.Tail.Gone() > 0 && !n.isNew }

func (r *roster) mayWrite(ctx context.Context, stream string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	_, err := r.log.Next(ctx, stream)
	if errors.Is(err, eventlog.ErrDenied) {
		return eventlog.Problemf("give this account the right to write it", "stream %q: %w", stream, eventlog.ErrDenied)
	}
	return err
}

// readSaved gathers all that the service could go on from. rescues are the node's checkpoints in other fleets.
func (r *roster) readSaved(ctx context.Context, n *node, rescues []pipe.Checkpoint) (pipe.Saved, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	id := n.flow.Routes.Node()
	saved := pipe.Saved{Checkpoints: slices.Concat(r.checkpoints[id], rescues), Start: r.starts.Of(n.flow)}
	if !r.fleet.IsSingle() {
		own, err := pipe.Fleet{Flow: n.flow}.ReadCheckpoints(ctx, r.log)
		if err != nil {
			return pipe.Saved{}, err
		}
		saved.Checkpoints = slices.Concat(saved.Checkpoints, own[id])
	}
	correction, found, err := junction.LastInTransitSet(ctx, r.log, id, n.flow.OutputStream)
	if err != nil && !pipe.IsRefusal(err) {
		return pipe.Saved{}, err
	}
	if found {
		saved.Correction = &correction
	}
	// A running service may have stored a checkpoint that knows of more outputs than the inspection saw.
	saved.Tail, err = n.flow.Output().ReadTail(ctx, r.log)
	return saved, err
}
