package pipe

import (
	"cmp"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

// This file finds a fleet's new nodes, and keeps count of them.

// maxRejected is how many ids that cannot be used are each given a notice.
const maxRejected = 100

// census counts a fleet's nodes.
type census struct {
	begun, dormant int
	// rejected holds ids that have had their notice.
	rejected map[string]bool
}

func (r *Run) addNode(flow Flow, dormant bool) *node {
	stream := flow.Output()
	n := &node{stream: stream, standing: r.pipe.standings[stream.Node]}
	n.saved = n.blankCheckpoint(eventlog.Position{})
	r.nodes[stream.Node] = n
	if dormant {
		r.census.dormant++
	} else {
		r.census.begun++
	}
	return n
}

// nodeFor returns the node that an input names. If all nodes are served and this one
// is new, it is made from the template, which has counted all that was for every node.
func (r *Run) nodeFor(lane *lane, id string, in *input.Input) *node {
	if n := r.nodes[id]; n != nil {
		return n
	}
	template := r.template
	if template == nil || template.lane != lane || !in.Origin.After(template.machine.position()) || !r.fleet.Shard.Holds(id) {
		return nil
	}
	isOwner := id == in.Owner
	flow, err := r.fleet.NodeFlow(id)
	switch {
	case err != nil && isOwner:
		r.reject(id, eventlog.Problemf("rename its streams, or narrow the route", "stream %q is not served: %w", in.Origin.Stream, err))
		return nil
	case err != nil, isOwner && r.isFull():
		return nil
	case !isOwner && r.census.dormant >= MaxNodes:
		r.reject("", eventlog.Problemf("split the fleet with --shard",
			"more than %d ids are named upstream and have no stream of their own; if another of them gets one, its count may be wrong", MaxNodes))
		return nil
	}
	return r.copyTemplate(flow)
}

// copyTemplate makes a dormant node, in the template's lane.
func (r *Run) copyTemplate(flow Flow) *node {
	lane := r.template.lane
	from := r.template.checkpoint()
	from.AssumesEmpty = true
	n := r.addNode(flow, true)
	n.machine = newMachine(flow, from, n.standing.claim)
	n.caughtUp = lane.caughtUp // It has no backlog then, and would never be found to have written it.
	lane.add(n)
	return n
}

// begin makes a node owe outputs, from the first event in a stream of its own.
func (r *Run) begin(lane *lane, in *input.Input) {
	n := r.nodeFor(lane, in.Owner, in)
	if n == nil || n.lane != lane || !n.isDormant() || !in.Origin.After(n.machine.position()) || r.isFull() {
		return
	}
	r.endDormancy(n, in.Origin.Position)

	if !r.templateCounts(n, in.Origin) {
		r.recoverAgain(n)
		n.saved = n.blankCheckpoint(n.saved.Floor)
		return
	}
	// Its releases may be among the inputs that every node has lost.
	if loss, found := lane.losses[""]; found {
		r.suffer(n, loss)
	}
}

// templateCounts reports whether a node that turns up at the event can go on with the count that it has from the template.
func (r *Run) templateCounts(n *node, first eventlog.Locator) bool {
	if _, hasOwnStart := r.loader.starts.ofNode[n.stream.Name]; hasOwnStart {
		return false
	}
	// The node's earlier events may lie in a gap of the input stream, which the template has passed with only a notice.
	mayFollowGap := !r.source.ReadsAll() && first.Revision > 0 && r.fleet.junctionStart(r.loader.starts) == eventlog.Locator{}
	return !mayFollowGap
}

func (r *Run) endDormancy(n *node, at eventlog.Position) {
	r.census.dormant--
	r.census.begun++
	n.machine.begin(at)
	r.touch(n)
}

// nodeThatLost returns the node whose stream has lost events, if it is served. One that has
// not turned up yet begins here: it would otherwise do so later, with a count that lacks them.
func (r *Run) nodeThatLost(lane *lane, loss junction.Loss) *node {
	n := r.nodes[loss.Node]
	template := r.template
	if n == nil && template != nil && template.lane == lane && r.fleet.Shard.Holds(loss.Node) {
		flow, err := r.fleet.NodeFlow(loss.Node)
		if err != nil || !loss.Before.After(template.machine.position()) || r.isFull() {
			return nil
		}
		n = r.copyTemplate(flow)
	}
	if n == nil || n.lane != lane || !n.isDormant() {
		return n
	}
	if loss.Before.After(n.machine.position()) && !loss.Since(n.machine.since).Beginning && !r.isFull() {
		r.endDormancy(n, cmp.Or(loss.After, lane.cursor.Position))
	}
	return n
}

// isFull reports, with a notice, that no more nodes may begin.
func (r *Run) isFull() bool {
	if r.census.begun < MaxNodes {
		return false
	}
	r.reject("", eventlog.Problemf("split the fleet with --shard", "more than %d nodes have turned up, and the later ones are not served", MaxNodes))
	return true
}

func (r *Run) reject(id string, why error) {
	if r.census.rejected[id] || len(r.census.rejected) >= maxRejected && id != "" {
		return
	}
	if r.census.rejected == nil {
		r.census.rejected = map[string]bool{}
	}
	r.census.rejected[id] = true
	r.notice(Notice{Kind: NoticeUnserved, Problem: why})
}
