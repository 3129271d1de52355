package pipe

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// load makes the run's nodes. Those in the fleet's own snapshot go on from it with no
// look at their streams, since a write that is out of date is told so by the store.
func (r *Run) load(ctx context.Context) error {
	checkpoints, err := r.fleet.ReadCheckpoints(ctx, r.log)
	if err != nil {
		return err
	}
	// A replica stores the start point before its first checkpoint. Read in the other order,
	// the checkpoint might be found without the start point, and the history be counted after all.
	r.loader.starts, err = ReadStarts(ctx, r.log)
	if err != nil {
		return err
	}
	trustsSnapshot, err := r.trustsSnapshot(ctx, checkpoints)
	if err != nil {
		return err
	}
	ids := r.fleet.Named()
	if r.fleet.AllNodes {
		ids = slices.Sorted(maps.Keys(checkpoints))
	}
	for _, id := range ids {
		flow, err := r.fleet.NodeFlow(id)
		if err != nil {
			continue // The template's, or one that other routes allowed.
		}
		own, found := ownCheckpoint(flow, checkpoints[id])
		switch {
		case found && trustsSnapshot && !own.Parked && !own.Recovering:
			n := r.addNode(flow, own.Dormant)
			n.standing.claim = n.standing.claim.bySnapshots(own.Fingerprint, checkpoints[id])
			r.attach(n, newMachine(flow, own, n.standing.claim))
		case slices.ContainsFunc(checkpoints[id], func(c Checkpoint) bool { return !c.Dormant }), !r.fleet.AllNodes:
			n := r.addNode(flow, false)
			n.keep(checkpoints[id])
			r.recovering = append(r.recovering, n)
			r.unsaved.isNew = r.unsaved.isNew || !found && !r.fleet.IsSingle()
		}
	}
	if r.fleet.AllNodes {
		if err := r.loadTemplate(ctx, checkpoints, trustsSnapshot); err != nil {
			return err
		}
	}

	began := time.Now()
	attempts := r.takeAttempts()
	if err := r.loader.readAll(ctx, attempts, checkpoints); err != nil {
		return err
	}
	if err := r.startNewFlows(ctx, attempts); err != nil {
		return err
	}
	if err := r.loader.recoverAll(ctx, r.source, attempts); err != nil {
		return err
	}
	r.takeOutcomes(attempts, began)
	return nil
}

func ownCheckpoint(flow Flow, checkpoints []Checkpoint) (Checkpoint, bool) {
	own := flow.Output().Fingerprint
	for _, checkpoint := range checkpoints {
		if checkpoint.Fingerprint == own {
			return checkpoint, true
		}
	}
	return Checkpoint{}, false
}

// trustsSnapshot checks the checkpoint that has counted furthest against the log, for them all.
func (r *Run) trustsSnapshot(ctx context.Context, checkpoints Checkpoints) (bool, error) {
	if r.fleet.IsSingle() {
		return false, nil
	}
	var furthest Checkpoint
	for _, ofNode := range checkpoints {
		for _, checkpoint := range ofNode {
			if checkpoint.Cursor.Position.After(checkpoint.Written.Position) {
				return false, nil
			}
			if checkpoint.Last.After(furthest.Last.Position) && !checkpoint.Parked && !checkpoint.Recovering {
				furthest = checkpoint
			}
		}
	}
	err := r.loader.check(ctx, r.fleet.Flow, furthest)
	if errors.Is(err, ErrContradiction) {
		return false, nil
	}
	return err == nil, err
}

// loadTemplate makes the stand-in for the nodes that have not turned up yet.
func (r *Run) loadTemplate(ctx context.Context, checkpoints Checkpoints, trustsSnapshot bool) error {
	flow := r.fleet.Flow
	if len(checkpoints) == 0 {
		if err := r.startFlows(ctx, []newFlow{{flow: flow}}); err != nil {
			return err
		}
	}
	from, found := ownCheckpoint(flow, checkpoints[""])
	if !found || !trustsSnapshot {
		start := r.loader.starts.Of(flow)
		from = Checkpoint{Floor: start.Event.Position, State: start.State(), Dormant: true}
	}
	r.template = &node{stream: flow.Output()}
	r.attach(r.template, newMachine(flow, from, Claim{}))
	return nil
}

// startNewFlows stores a start point, if one was asked for, for each flow that has no saved state.
func (r *Run) startNewFlows(ctx context.Context, attempts []*attempt) error {
	var flows []newFlow
	for _, a := range attempts {
		// A stream that may not be read yet counts as empty. The flow would otherwise get outputs for all history once it may.
		tail := a.saved.Tail
		if tail.Last != nil || len(a.saved.Checkpoints) > 0 {
			continue
		}
		started := newFlow{flow: a.flow}
		if tail.Strays == 0 {
			started.deleted = tail.Next // As after a purge.
		}
		flows = append(flows, started)
	}
	err := r.startFlows(ctx, flows)
	for _, a := range attempts {
		a.saved.Start = r.loader.starts.Of(a.flow)
	}
	return err
}

func (r *Run) startFlows(ctx context.Context, flows []newFlow) (err error) {
	start := r.startAt
	flows = slices.DeleteFunc(flows, func(started newFlow) bool { return r.loader.starts.Of(started.flow) != Start{} })
	if start.Now && len(flows) > 0 {
		r.loader.starts, err = storeStarts(ctx, r.log, flows, start.InTransit)
	}
	return err
}
