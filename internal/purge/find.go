package purge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/projections"
)

// Find works out what the store holds for the fleet's nodes, of every flow and version.
// With AllNodes, those are the nodes in the checkpoints of any fleet with its output stream.
// What they share with other nodes stays. The account must read $all.
func Find(ctx context.Context, log eventlog.Log, fleet pipe.Fleet) (Plan, error) {
	surveyed, err := surveyStore(ctx, log, fleet)
	if err != nil {
		return Plan{}, err
	}
	starts, err := pipe.ReadStarts(ctx, log)
	if err != nil {
		return Plan{}, err
	}
	f := &finder{log: log, fleet: fleet, survey: surveyed, starts: starts, nodes: nodesOf(fleet, surveyed)}
	for _, step := range []func(context.Context) error{f.findFleets, f.findProjections, f.findOwnStreams, f.findOutputs} {
		if err := step(ctx); err != nil {
			return Plan{}, err
		}
	}
	slices.Sort(f.plan.Projections)
	slices.Sort(f.plan.Streams)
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

type finder struct {
	log    eventlog.Log
	fleet  pipe.Fleet
	survey survey
	starts pipe.Starts
	// nodes are the ones to purge.
	nodes set
	// takesShared is set if the fleet's junction and its input streams serve no other node.
	takesShared bool
	plan        Plan
}

// findFleets takes the checkpoint stream of each fleet that has no other nodes.
func (f *finder) findFleets(ctx context.Context) error {
	streams, err := f.existing(ctx, slices.Sorted(maps.Keys(f.survey.fleets)))
	if err != nil {
		return err
	}
	f.takesShared = !f.fleet.IsSingle()
	for _, stream := range streams {
		past := f.survey.fleets[stream]
		purged := 0
		for node := range past.nodes {
			if f.nodes[node] {
				purged++
			}
		}
		isOnlyTheirs := purged == len(past.nodes) && (purged > 0 || stream == f.fleet.CheckpointStream())
		if isOnlyTheirs && !f.fleet.IsSingle() {
			f.plan.Streams = append(f.plan.Streams, stream)
			continue
		}
		if purged > 0 {
			f.keep(stream, "it is a fleet's, which goes on serving a node until its settings leave that node out")
		}
		if past.outputStream == f.fleet.Flow.OutputStream {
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

func (f *finder) findProjections(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	shared := f.fleet.Flow.Projection()
	installed, err := shared.Installed(ctx, f.log)
	if err != nil && !errors.Is(err, eventlog.ErrNoProjections) {
		return err
	}
	for _, name := range installed {
		isTheirs := f.nodes[projections.JunctionOwner(name)] || f.nodes[projections.StagingOwner(name)]
		if isTheirs || f.takesShared && shared.IsVersion(name) {
			f.plan.Projections = append(f.plan.Projections, name)
		} else if shared.IsVersion(name) {
			f.keep(name, "another fleet or shard with this output stream has left checkpoints, and may need it and its input stream")
		}
	}
	return nil
}

// findOwnStreams takes the streams whose names say whose they are.
func (f *finder) findOwnStreams(ctx context.Context) error {
	shared := f.fleet.Flow.Projection()
	var candidates []string
	for stream := range f.survey.streams {
		isTheirs := f.nodes[projections.InputOwner(stream)] || f.nodes[checkpointOwner(stream)]
		if isTheirs || f.takesShared && shared.IsTargetVersion(stream) {
			candidates = append(candidates, stream)
		}
	}
	for node := range f.nodes {
		candidates = append(candidates, junction.CorrectionsStream(node), projections.Ledger(node))
	}
	streams, err := f.existing(ctx, candidates)
	f.plan.Streams = append(f.plan.Streams, streams...)
	return err
}

// findOutputs takes the output streams and their start points.
//
// An output stream may have any name, and settings may name the wrong one: another
// node's, or upstream. So a stream goes only if it ends in an output that says it is this node's.
// After a rollback it ends in strays, and the earlier program and its consumers depend on it.
func (f *finder) findOutputs(ctx context.Context) error {
	flows, err := f.possibleFlows()
	if err != nil {
		return err
	}
	tails, err := each(ctx, flows, func(ctx context.Context, flow pipe.Flow) (output.Tail, error) {
		tail, err := flow.Output().ReadTail(ctx, f.log)
		if errors.Is(err, eventlog.ErrTombstoned) {
			return output.Tail{}, nil
		}
		return tail, err
	})
	if err != nil {
		return err
	}
	for i, flow := range flows {
		f.takeOutputs(flow, tails[i])
	}
	return nil
}

func (f *finder) takeOutputs(flow pipe.Flow, tail output.Tail) {
	stream := flow.OutputStream
	switch {
	case tail.Last != nil && tail.Last.Node != flow.Routes.Node():
		f.keep(stream, fmt.Sprintf("it holds the outputs of node %q", tail.Last.Node))
		return
	case tail.Last != nil && tail.Strays > 0:
		f.keep(stream, "another program has written to it since the last output")
	case tail.Last != nil:
		f.plan.Streams = append(f.plan.Streams, stream)
	case tail.Strays > 0:
		f.keep(stream, "the service wrote none of its events")
	}
	if !f.starts.HasOwn(flow) {
		return
	}
	// A start point names only its stream. With no output there, only the checkpoints say whose it is.
	if tail.Last == nil && f.isAnotherNodes(stream) {
		f.keep("start point of "+stream, "another node's checkpoints name that stream")
		return
	}
	f.plan.Starts = append(f.plan.Starts, flow)
}

// isAnotherNodes reports whether the checkpoints of a node that stays name the output stream.
func (f *finder) isAnotherNodes(stream string) bool {
	for node, streams := range f.survey.outputs {
		if streams[stream] && !f.nodes[node] {
			return true
		}
	}
	return false
}

// possibleFlows has one for each stream that a node may have written outputs to.
func (f *finder) possibleFlows() ([]pipe.Flow, error) {
	var flows []pipe.Flow
	for _, node := range slices.Sorted(maps.Keys(f.nodes)) {
		streams := set{output.StreamOf(node): true, junction.ForNode(f.fleet.Flow.OutputStream, node): true}
		maps.Copy(streams, f.survey.outputs[node])
		for _, past := range f.survey.fleets {
			if past.nodes[node] {
				streams[junction.ForNode(past.outputStream, node)] = true
			}
		}
		routes, err := junction.NewTable(node, nil)
		if err != nil {
			return nil, err
		}
		for _, stream := range slices.Sorted(maps.Keys(streams)) {
			flows = append(flows, pipe.Flow{Routes: routes, OutputStream: stream})
		}
	}
	return flows, nil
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
