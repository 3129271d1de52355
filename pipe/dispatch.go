package pipe

import (
	"time"

	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

const (
	// A lane folds no further while its nodes owe this much: so many bytes, and more for each node, up to a most.
	laneBytes        = 4 << 20
	laneBytesPerNode = 16 << 10
	maxLaneBytes     = 40 << 20
	// maxReportInputs bounds one report.
	maxReportInputs = 4096
	// lagThreshold is the age from which an input shows a lane to be behind, though it had caught up.
	lagThreshold = time.Second
)

func (l *lane) budget() int { return min(laneBytes+laneBytesPerNode*len(l.nodes), maxLaneBytes) }

// foldDeliveries gives the nodes the steps that their lanes hold, as far as there is room for the outputs.
func (r *Run) foldDeliveries() {
	for _, l := range r.lanes {
		hadInputs := false
		for len(l.steps) > 0 && l.owedBytes < l.budget() {
			hadInputs = hadInputs || len(l.steps[0].Inputs) > 0
			r.foldStep(l, &l.steps[0])
			l.steps = l.steps[1:]
			if len(l.steps) == 0 {
				l.steps = nil
				l.folded <- struct{}{}
			}
			if len(r.report.Inputs) >= maxReportInputs {
				r.startWrites()
				r.publish()
			}
		}
		if hadInputs {
			l.lastInputAt = time.Now()
		}
		if l.isDueToWrite() {
			r.releaseHeld(l)
		}
	}
}

func (r *Run) foldStep(l *lane, step *junction.Step) {
	for _, loss := range step.Losses {
		r.spreadLoss(l, loss)
	}
	for i := range step.Inputs {
		r.dispatch(l, &step.Inputs[i])
	}
	l.cursor = step.Cursor
	if len(step.Inputs) > 0 {
		r.unsaved.unheard = true
		created := step.Inputs[0].Created
		if !l.caughtUp || time.Since(created) > lagThreshold {
			l.behindSince = created
		}
	}
	if step.CaughtUp && !l.caughtUp {
		l.caughtUp = true
		l.caughtUpAt = l.cursor.Position
		l.behindSince = time.Time{}
		r.releaseHeld(l)
		for n := range l.nodes {
			r.nodeCaughtUp(n)
		}
	}
}

// nodeCaughtUp is for a node whose lane has caught up. The node has too, once it has written its backlog.
func (r *Run) nodeCaughtUp(n *node) {
	if err := n.machine.CaughtUp(); err != nil {
		r.park(n, err)
		return
	}
	owesBacklog := n.owes() && !n.machine.owed.outputs[0].Cause.After(n.lane.caughtUpAt)
	if !n.caughtUp && !owesBacklog {
		n.caughtUp = true
		r.setRefusal(n, nil)
		r.touch(n)
	}
}

func (r *Run) spreadLoss(l *lane, loss junction.Loss) {
	l.losses[loss.Node] = loss
	if loss.Node == "" {
		for n := range l.nodes {
			r.suffer(n, loss)
		}
		return
	}
	n := r.nodeThatLost(l, loss)
	if n != nil && n.lane == l {
		r.suffer(n, loss)
	}
}

// dispatch gives an input to the lane's nodes that it is for.
func (r *Run) dispatch(l *lane, in *input.Input) {
	if in.Owner != "" {
		r.begin(l, in)
	}
	if in.Node != "" {
		if n := r.nodeFor(l, in.Node, in); n != nil && n.lane == l {
			r.step(n, in)
		}
		if r.nodes[in.Node] == nil {
			return
		}
	} else {
		concerned := l.nodes
		if in.Kind == input.ConsensusReached {
			concerned = l.awake
		}
		for n := range concerned {
			r.step(n, in)
		}
	}
	r.tally(in)
}

// tally reports the events that are not reported for each node. Several lanes may read the same one.
func (r *Run) tally(in *input.Input) {
	switch {
	case in.Kind == input.Unreadable:
		r.report.Unreadable = append(r.report.Unreadable, in)
	case in.Kind == input.ConsensusReached && in.Origin.After(r.lastPull):
		r.lastPull = in.Origin.Position
		r.report.Pulls++
	}
}

func (r *Run) step(n *node, in *input.Input) {
	l := n.lane
	machine := n.machine
	owedBefore := machine.owed.bytes
	outcome, fresh := machine.Step(in)
	if !fresh {
		return
	}
	if machine.fold.counter.IgnoresPulls() && !r.fleet.IsSingle() {
		delete(l.awake, n)
	} else {
		l.awake[n] = struct{}{}
	}
	if machine.toRecompute == 0 {
		r.unsaved.inputs++
	}
	if machine.owed.bytes > owedBefore {
		l.owedBytes += machine.owed.bytes - owedBefore
		r.owe(n)
	}
	if machine.dormant || in.Kind == input.Unrouted {
		return
	}
	r.touch(n)
	r.report.Inputs = append(r.report.Inputs, Folded{
		Node:      n.stream.Node,
		Input:     in,
		Outcome:   outcome,
		InTransit: machine.fold.Count().InTransit(),
		Live:      n.caughtUp,
	})
}
