package purge

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/projections"
)

// Scope says which of a node's flows are purged.
type Scope int

const (
	// OneFlow is the flow to the output stream of the settings.
	OneFlow Scope = iota
	// EveryFlow is all of a single node's.
	EveryFlow
)

// Find works out what the store holds for the fleet's nodes, of every version.
// With AllNodes, those are the nodes in the checkpoints of any fleet with its output stream.
// What they share with other nodes, or with flows outside the scope, stays. The account must read $all.
func Find(ctx context.Context, log eventlog.Log, fleet pipe.Fleet, scope Scope) (Plan, error) {
	surveyed, err := surveyStore(ctx, log, fleet)
	if err != nil {
		return Plan{}, err
	}
	starts, err := pipe.ReadStarts(ctx, log)
	if err != nil {
		return Plan{}, err
	}
	flows, err := flowsOf(fleet, nodesOf(fleet, surveyed))
	if err != nil {
		return Plan{}, err
	}
	f := &finder{log: log, fleet: fleet, scope: scope, survey: surveyed, starts: starts, flows: flows, hasOtherFlow: set{}}
	steps := []func(context.Context) error{f.findFleets, f.findJunctions, f.findOwnStreams, f.findOutputs, f.findSharedByFlows}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return Plan{}, err
		}
	}
	slices.Sort(f.plan.Projections)
	slices.Sort(f.plan.Streams)
	slices.SortFunc(f.plan.Kept, func(a, b Kept) int { return cmp.Compare(a.Name, b.Name) })
	return f.plan, nil
}

func nodesOf(fleet pipe.Fleet, surveyed survey) set {
	nodes := set{}
	for _, node := range fleet.Named() {
		nodes[node] = true
	}
	for _, past := range surveyed.fleets {
		if !fleet.AllNodes || past.outputStream != fleet.Flow.OutputStream {
			continue
		}
		for node := range past.nodes {
			if fleet.Shard.Holds(node) {
				nodes[node] = true
			}
		}
	}
	return nodes
}

// flowsOf gives each node's flow without routes, since only its names are needed.
// The routes may have changed so that they no longer fit a node that they once served.
func flowsOf(fleet pipe.Fleet, nodes set) (map[string]pipe.Flow, error) {
	flows := map[string]pipe.Flow{}
	for node := range nodes {
		routes, err := junction.NewTable(node, nil)
		if err != nil {
			return nil, err
		}
		flows[node] = pipe.Flow{Routes: routes, OutputStream: junction.ForNode(fleet.Flow.OutputStream, node)}
	}
	return flows, nil
}

type finder struct {
	log    eventlog.Log
	fleet  pipe.Fleet
	scope  Scope
	survey survey
	starts pipe.Starts
	// flows has one for each node to purge.
	flows map[string]pipe.Flow

	// installed names all of the server's projections.
	installed []string
	// hasOtherFlow holds the nodes of which something stays, as that of a flow outside the scope.
	hasOtherFlow set
	// takesShared is set if the fleet's junction and its input streams serve no other node.
	takesShared bool
	plan        Plan
}

func (f *finder) purges(node string) bool {
	_, found := f.flows[node]
	return found
}

// staysWithOtherFlow is given something of a purged node, and whether it is of the flow
// of the settings. It reports whether that must stay, and if so lists it as kept.
func (f *finder) staysWithOtherFlow(node, name string, isOfFlow bool) bool {
	if isOfFlow || f.scope == EveryFlow {
		return false
	}
	f.hasOtherFlow[node] = true
	f.keep(name, "it is another flow's, and goes with one --node and no --output-stream")
	return true
}

// findFleets takes the checkpoint stream of each fleet that has this one's output stream, and no other nodes.
func (f *finder) findFleets(ctx context.Context) error {
	streams, err := f.existing(ctx, slices.Collect(maps.Keys(f.survey.fleets)))
	if err != nil {
		return err
	}
	f.takesShared = !f.fleet.IsSingle()
	for _, stream := range streams {
		past := f.survey.fleets[stream]
		purged := 0
		for node := range past.nodes {
			if !f.purges(node) {
				continue
			}
			purged++
			if f.scope == OneFlow && junction.ForNode(past.outputStream, node) != f.flows[node].OutputStream {
				f.hasOtherFlow[node] = true
			}
		}
		sharesJunction := !f.fleet.IsSingle() && past.outputStream == f.fleet.Flow.OutputStream
		isOnlyTheirs := purged == len(past.nodes) && (purged > 0 || stream == f.fleet.CheckpointStream())
		if sharesJunction && isOnlyTheirs {
			f.plan.Streams = append(f.plan.Streams, stream)
			continue
		}
		if purged > 0 {
			f.keep(stream, "it is a fleet's, which goes on serving a node until its settings leave that node out")
		}
		if sharesJunction {
			f.takesShared = false
		}
	}
	f.findStartOfAllNodes()
	return nil
}

// findStartOfAllNodes takes that start point only in a purge of all nodes. It may have been
// stored for nodes that have left no checkpoint yet, which would then write outputs for all history.
func (f *finder) findStartOfAllNodes() {
	if f.fleet.IsSingle() || !f.starts.HasOwn(f.fleet.Flow) {
		return
	}
	isWholeFleet := f.fleet.AllNodes && f.fleet.Shard.Count <= 1
	if isWholeFleet && f.takesShared {
		f.plan.Starts = append(f.plan.Starts, f.fleet.Flow)
		return
	}
	f.keep("start point of "+f.fleet.Flow.OutputStream, "it is that of all nodes, and goes with --all-nodes and no --shard")
}

// findJunctions takes the nodes' own junctions, and the fleet's.
func (f *finder) findJunctions(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	shared := f.fleet.Flow.Projection()
	installed, err := shared.Installed(ctx, f.log)
	if err != nil && !errors.Is(err, eventlog.ErrNoProjections) {
		return err
	}
	f.installed = installed
	for _, name := range installed {
		node := projections.JunctionOwner(name)
		switch {
		case f.purges(node):
			if !f.staysWithOtherFlow(node, name, f.flows[node].Projection().IsVersion(name)) {
				f.plan.Projections = append(f.plan.Projections, name)
			}
		case shared.IsVersion(name) && f.takesShared:
			f.plan.Projections = append(f.plan.Projections, name)
		case shared.IsVersion(name):
			f.keep(name, "another fleet or shard with this output stream has left checkpoints, and may need it and its input stream")
		}
	}
	return nil
}

// findOwnStreams takes the input and checkpoint streams, whose names say whose they are.
func (f *finder) findOwnStreams(ctx context.Context) error {
	shared := f.fleet.Flow.Projection()
	var candidates []string
	for stream := range f.survey.streams {
		if f.purges(streamOwner(stream)) || f.takesShared && shared.IsTargetVersion(stream) {
			candidates = append(candidates, stream)
		}
	}
	streams, err := f.existing(ctx, candidates)
	if err != nil {
		return err
	}
	for _, stream := range streams {
		node := streamOwner(stream)
		if flow, isOfNode := f.flows[node]; isOfNode {
			isOfFlow := stream == flow.CheckpointStream() || flow.Projection().IsTargetVersion(stream)
			if f.staysWithOtherFlow(node, stream, isOfFlow) {
				continue
			}
		}
		f.plan.Streams = append(f.plan.Streams, stream)
	}
	return nil
}

// findSharedByFlows takes a node's corrections, its staging junction and that one's ledger, unless
// it keeps a flow. Without its corrections that flow would count wrongly, so this step comes last.
func (f *finder) findSharedByFlows(ctx context.Context) error {
	const why = "the node has another flow, which may need it"
	for _, name := range f.installed {
		node := projections.StagingOwner(name)
		if f.hasOtherFlow[node] {
			f.keep(name, why)
		} else if f.purges(node) {
			f.plan.Projections = append(f.plan.Projections, name)
		}
	}
	owners := map[string]string{}
	for node := range f.flows {
		owners[junction.CorrectionsStream(node)] = node
		owners[projections.Ledger(node)] = node
	}
	streams, err := f.existing(ctx, slices.Collect(maps.Keys(owners)))
	if err != nil {
		return err
	}
	for _, stream := range streams {
		if f.hasOtherFlow[owners[stream]] {
			f.keep(stream, why)
		} else {
			f.plan.Streams = append(f.plan.Streams, stream)
		}
	}
	return nil
}

// existing returns the streams that have an event to read.
func (f *finder) existing(ctx context.Context, streams []string) ([]string, error) {
	names, err := each(ctx, streams, func(ctx context.Context, stream string) (string, error) {
		last, _, err := eventlog.Last(ctx, f.log, stream)
		if errors.Is(err, eventlog.ErrTombstoned) {
			return "", nil
		}
		return last.Stream, err
	})
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), err
}

func (f *finder) keep(name, why string) { f.plan.Kept = append(f.plan.Kept, Kept{name, why}) }
