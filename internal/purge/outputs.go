package purge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// findOutputs takes the output streams and their start points.
func (f *finder) findOutputs(ctx context.Context) error {
	flows := f.possibleFlows()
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
		f.takeStart(flow, tails[i])
	}
	return nil
}

// possibleFlows has one for each stream that a node may have written outputs to.
func (f *finder) possibleFlows() []pipe.Flow {
	var flows []pipe.Flow
	for _, node := range slices.Sorted(maps.Keys(f.flows)) {
		flow := f.flows[node]
		streams := set{output.StreamOf(node): true, flow.OutputStream: true}
		maps.Copy(streams, f.survey.outputs[node])
		for _, stream := range slices.Sorted(maps.Keys(streams)) {
			flows = append(flows, pipe.Flow{Routes: flow.Routes, OutputStream: stream})
		}
	}
	return flows
}

// takeOutputs takes a stream only if it ends in an output that says it is this node's.
//
// An output stream may have any name, and settings may name the wrong one: another node's, or
// upstream. After a rollback it ends in strays, and the earlier program and its consumers depend on it.
func (f *finder) takeOutputs(flow pipe.Flow, tail output.Tail) {
	node := flow.Routes.Node()
	stream := flow.OutputStream
	switch {
	case tail.Last == nil && tail.Strays == 0:
		// There is nothing to delete.
	case tail.Last == nil:
		f.keep(stream, "the service wrote none of its events")
	case tail.Last.Node != node:
		f.keep(stream, fmt.Sprintf("it holds the outputs of node %q", tail.Last.Node))
	case f.staysWithOtherFlow(node, stream, stream == f.flows[node].OutputStream):
	case tail.Strays > 0:
		f.keep(stream, "another program has written to it since the last output")
	default:
		f.plan.Streams = append(f.plan.Streams, stream)
	}
}

// takeStart takes the flow's start point. That names only a stream,
// so the last output there, or else the checkpoints, must say whose it is.
func (f *finder) takeStart(flow pipe.Flow, tail output.Tail) {
	node := flow.Routes.Node()
	stream := flow.OutputStream
	name := "start point of " + stream
	switch {
	case !f.starts.HasOwn(flow), tail.Last != nil && tail.Last.Node != node:
		// The node has none.
	case tail.Last == nil && f.isAnotherNodes(stream):
		f.keep(name, "another node's checkpoints name that stream")
	case !f.staysWithOtherFlow(node, name, stream == f.flows[node].OutputStream):
		f.plan.Starts = append(f.plan.Starts, flow)
	}
}

// isAnotherNodes reports whether the checkpoints of a node that stays name the output stream.
func (f *finder) isAnotherNodes(stream string) bool {
	return slices.ContainsFunc(f.survey.writers[stream], func(node string) bool { return !f.purges(node) })
}
