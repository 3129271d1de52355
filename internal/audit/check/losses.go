package check

import (
	"context"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// This file does as the service does with a loss: it goes on from later saved state or a correction, or refuses.
//
// One reading of upstream is not always enough. A new shard has no checkpoint, so it reads
// from the beginning, where it learns that history is missing but not where. Its nodes
// then go on from their last outputs, and only a reading from there shows that they cannot.

// countAll brings every count up to date, and returns the counter of the first reading.
// The nodes that must be counted again share each further one.
func (r *roster) countAll(ctx context.Context, source *junction.Source, timeout time.Duration) (*counter, error) {
	first, err := count(ctx, r, source, timeout)
	if err != nil {
		return nil, err
	}
	r.isCounted = true
	if err := r.inspectSome(ctx); err != nil {
		return nil, err
	}

	for last := first; last.read; {
		moved, err := r.recoverUnsettled(ctx, last)
		if err != nil {
			return nil, err
		}
		last, err = count(ctx, &roster{fleet: r.fleet, nodes: moved}, source, timeout)
		if err != nil {
			return nil, err
		}
		first.caughtUp = first.caughtUp && (last.caughtUp || !last.read)
	}

	for _, n := range r.nodes {
		if first.caughtUp && n.recomputing != nil && n.refusal == nil {
			_ = n.unlessRefusal(n.recomputing.CaughtUp()) // It gives nothing but a refusal.
		}
	}
	return first, nil
}

func (n *node) meetLoss(loss junction.Loss) {
	if n.fold == nil || !loss.Before.After(n.fold.State().Cursor.Position) {
		return
	}
	n.lacksHistory = true
	if n.isStranded() && (loss.Beginning || n.loss.Before.After(loss.Before)) {
		return
	}
	n.loss = &loss
	// The service begins a node whose own stream has lost inputs, though it has not turned up.
	n.begun = n.begun || n.isStranded() && loss.Node != ""
}

// isStranded reports a loss that the node cannot pass with only a notice.
func (n *node) isStranded() bool { return n.loss != nil && !n.loss.Beginning }

// begin is for an event in a stream of the node's own. One that turns up after a loss is not refused for it.
func (n *node) begin(event eventlog.Locator) {
	if !n.begun && n.isStranded() && event.After(n.loss.Before) {
		n.loss = nil
	}
	n.begun = true
}

// recoverUnsettled recovers the nodes whose counts the reading could not settle, and returns those that need another.
func (r *roster) recoverUnsettled(ctx context.Context, reading *counter) (map[string]*node, error) {
	var unsettled []*node
	var stranded []pipe.Stranded
	for _, n := range reading.roster.begun() {
		if n.inspection == nil || n.fold == nil {
			continue
		}
		if n.isStranded() {
			stranded = append(stranded, pipe.Stranded{Flow: n.flow, Loss: *n.loss})
		}
		// A node that has turned up may have outputs from before the reading began, and goes on from the last.
		saved := n.inspection.From.Cursor.Position
		isBehind := !n.isRecovered && saved != eventlog.Position{} && reading.from.After(saved)
		if n.loss != nil || isBehind {
			unsettled = append(unsettled, n)
		}
	}
	rescues, err := r.starts.ReadRescues(ctx, r.log, r.fleet, stranded)
	if err != nil {
		return nil, err
	}
	err = eachNode(ctx, unsettled, func(ctx context.Context, n *node) error {
		return r.recover(ctx, n, rescues[n.flow.Routes.Node()], reading.from)
	})

	moved := map[string]*node{}
	for _, n := range unsettled {
		if n.needsCount {
			moved[n.flow.Routes.Node()] = n
		}
		n.needsCount = false
	}
	return moved, err
}

// recover puts the node at the state that the service would go on from, unless it has just been counted from there.
func (r *roster) recover(ctx context.Context, n *node, rescues []pipe.Checkpoint, countedFrom eventlog.Position) error {
	saved, err := r.readSaved(ctx, n, rescues)
	if err != nil {
		return err
	}
	saved.Loss = n.loss
	n.loss = nil
	n.isRecovered = true
	machine, err := recoverPastLoss(n.flow, saved)
	if err != nil {
		return err
	}
	n.notices = append(n.notices, machine.TakeNotices()...)
	state := machine.Checkpoint().State
	if state.Cursor.Position == (eventlog.Position{}) {
		return nil
	}
	n.lacksHistory = false
	if state.Cursor.Position == countedFrom {
		return nil
	}

	n.needsCount = true
	n.fold = n.flow.Fold(state)
	n.advanced = false
	n.outputs = 0
	n.recomputing = nil
	if n.mayRecompute() {
		n.recomputing = machine
	}
	return nil
}

// recoverPastLoss takes a missing beginning for a loss, if the node was waiting for its first input during the scavenge.
func recoverPastLoss(flow pipe.Flow, saved pipe.Saved) (*pipe.Machine, error) {
	machine, err := pipe.Recover(flow, saved, pipe.Claim{})
	if err != nil || saved.Loss == nil {
		return machine, err
	}
	saved.Loss = new(saved.Loss.Since(machine.Checkpoint().Since))
	return pipe.Recover(flow, saved, pipe.Claim{})
}
