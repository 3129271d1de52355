package pipe

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/output"
)

const (
	// In a backlog, outputs are held back so that each append takes many: for
	// holdInterval, and as long again for each holdNodes nodes, up to a most.
	holdInterval    = 40 * time.Millisecond
	holdNodes       = 32
	maxHoldInterval = 5 * time.Second
	// lookInterval is the least pause between two looks at one output stream, and
	// looksPerTick the most streams that are looked at again in a tick.
	lookInterval = 5 * time.Second
	looksPerTick = 4
)

// owe is for a node whose machine has come to owe another output.
func (r *Run) owe(n *node) {
	l := n.lane
	if l.caughtUp {
		r.queue(n)
		return
	}
	if len(l.held) == 0 {
		l.heldSince = time.Now()
	}
	if n.machine.owed.len() == 1 {
		l.held = append(l.held, n)
	}
}

func (l *lane) isDueToWrite() bool {
	if len(l.held) == 0 {
		return false
	}
	interval := min(holdInterval*time.Duration(1+len(l.nodes)/holdNodes), maxHoldInterval)
	// The rest of the backlog may be other people's events, so that no more outputs will join these.
	hasPaused := time.Since(l.lastInputAt) >= holdInterval/2
	return hasPaused || l.owedBytes >= l.budget() || time.Since(l.heldSince) >= interval
}

// holdTimer wakes the loop while outputs are held, in case nothing else does. Otherwise it is nil.
func (r *Run) holdTimer() <-chan time.Time {
	if slices.ContainsFunc(r.lanes, func(l *lane) bool { return len(l.held) > 0 }) {
		return time.After(holdInterval)
	}
	return nil
}

func (r *Run) releaseHeld(l *lane) {
	for _, n := range l.held {
		r.queue(n)
	}
	l.held = nil
}

func (r *Run) queue(n *node) {
	if n.queued || n.busy {
		return
	}
	n.queued = true
	if n.caughtUp {
		r.turns.live = append(r.turns.live, n)
	} else {
		r.turns.backlog = append(r.turns.backlog, n)
	}
}

func (r *Run) startWrites() {
	for _, queue := range []*[]*node{&r.turns.live, &r.turns.backlog} {
		for len(*queue) > 0 && r.turns.load < maxLoad {
			n := (*queue)[0]
			*queue = (*queue)[1:]
			n.queued = false
			if n.owes() && !n.busy {
				r.startWrite(n)
			}
		}
	}
	r.source.GiveWay(r.turns.noteBurst())
	for len(r.turns.looks) > 0 && r.turns.load < maxLoad/2 {
		n := r.turns.looks[0]
		r.turns.looks = r.turns.looks[1:]
		if n.isFollowing() && !n.busy && !n.owes() {
			r.startLook(n)
		}
	}
}

func (r *Run) startWrite(n *node) {
	ready := n.machine.Ready()
	stream := n.stream
	r.exchange(n, loadOfAppend(len(ready.Outputs)), func(ctx context.Context) (result Result, err error) {
		if !ready.Confirm {
			result.Written, result.Tail, err = r.sink.Append(ctx, stream, ready.Revision, ready.Outputs)
			return result, err
		}
		holds, err := r.sink.Holds(ctx, stream, ready.Revision, ready.Outputs[0])
		if holds {
			result.Written = 1
		}
		return result, err
	}, func(result Result) {
		if !ready.Confirm {
			r.reportWrite(n, ready.Outputs, result)
		}
	})
}

// startLooks has some output streams read. A node whose count is too high owes
// nothing, so no write of its own would show it a replica's outputs, or a rival's.
func (r *Run) startLooks() {
	if len(r.turns.looks) > 0 {
		return
	}
	var overdue []*node
	for _, n := range r.nodes {
		switch {
		case !n.isFollowing() || !n.lane.caughtUp || n.isDormant():
		case n.machine.assumesEmpty:
			r.turns.looks = append(r.turns.looks, n)
		case time.Since(n.lookedAt) >= lookInterval && len(overdue) < looksPerTick:
			overdue = append(overdue, n) // A map's order is random, so each gets its turn.
		}
	}
	r.turns.looks = append(r.turns.looks, overdue...)
}

func (r *Run) startLook(n *node) {
	stream := n.stream
	r.exchange(n, heavyLoad, func(ctx context.Context) (Result, error) {
		tail, err := stream.ReadTail(ctx, r.log)
		return Result{Tail: &tail}, err
	}, func(Result) {})
}

// exchange makes a node's one call to the store, and gives its machine the result.
func (r *Run) exchange(n *node, load int, call func(context.Context) (Result, error), report func(Result)) {
	machine := n.machine
	n.busy = true
	end := r.turns.begin(load, !n.caughtUp)
	r.spawn(r.jobs, func(ctx context.Context) func() error {
		result, err := call(ctx)
		return func() error {
			n.busy = false
			end()
			if err != nil && !IsRefusal(err) {
				return err
			}
			if n.machine != machine {
				// The node has been recovered again meanwhile, and its new machine has had to wait.
				r.endHalt(n)
				r.queue(n)
				return nil
			}
			if err == nil {
				report(result)
				err = r.advance(n, result)
			}
			return r.proceed(n, err)
		}
	})
}

func (r *Run) reportWrite(n *node, tried []output.Tensed, result Result) {
	if result.Tail != nil {
		r.report.Conflicts++
	}
	causedAt := n.machine.owed.causedAt
	for i := range min(result.Written, len(causedAt)) {
		r.report.Outputs = append(r.report.Outputs, Written{Tensed: &tried[i], CausedAt: causedAt[i], Live: n.caughtUp})
	}
	if result.Written > 0 && mayShowOnlyInAppend(n.refusal) {
		r.setRefusal(n, nil)
	}
	if result.Written > 0 && r.fleet.IsSingle() {
		r.unsaved.coveredByOutput()
	}
}

func (r *Run) advance(n *node, result Result) error {
	err := n.advance(result)
	n.lookedAt = time.Now()
	r.notice(n.machine.TakeNotices()...)
	r.touch(n)
	return err
}

// proceed decides what a node does after an exchange with the store.
func (r *Run) proceed(n *node, err error) error {
	switch {
	case mayShowOnlyInAppend(err):
		r.parkForAppend(n, err)
		return nil
	case IsRefusal(err):
		r.park(n, err)
		return nil
	case errors.Is(err, ErrStale):
		r.recoverAgain(n)
		return nil
	case err != nil:
		return err
	}
	if r.endHalt(n) {
		return nil
	}
	r.retainOutputs(n)
	if n.owes() {
		r.queue(n)
	}
	if n.isFollowing() && n.lane.caughtUp {
		r.nodeCaughtUp(n)
	}
	return nil
}
