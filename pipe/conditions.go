package pipe

import (
	"errors"
	"time"

	"github.com/detecting-tension/detecting-tension/junction"
)

// This file moves nodes between the conditions that [node] lists.

// attach gives a node a machine, and has it wait for a lane.
func (r *Run) attach(n *node, machine *Machine) {
	n.machine = machine
	r.homeless = append(r.homeless, n)
	r.notice(machine.TakeNotices()...)
	r.touch(n)
}

// drop takes a node's machine away, with whatever it still owed.
func (r *Run) drop(n *node) {
	if n.machine == nil {
		return
	}
	n.saved = n.checkpoint()
	n.standing.claim = n.machine.claim
	if n.isFollowing() {
		n.lane.remove(n)
	}
	n.machine = nil
}

func (r *Run) recoverAgain(n *node) {
	r.drop(n)
	r.recovering = append(r.recovering, n)
}

func (r *Run) park(n *node, refusal error) {
	r.drop(n)
	r.parked = append(r.parked, n)
	r.setRefusal(n, refusal)
	n.caughtUp = false
	if errors.Is(refusal, ErrUnaccounted) {
		n.findings.unaccounted = true
	}
	r.touch(n)
}

// parkForAppend is for a node whose recovery will succeed, and so neither pauses the
// next try nor finds the refusal. It would seem mended, and be parked anew, at every tick.
func (r *Run) parkForAppend(n *node, refusal error) {
	if len(r.parked) == 0 {
		r.retryAt = time.Now().Add(retryInterval)
	}
	n.findings.appendRefused = true
	r.park(n, refusal)
}

func (r *Run) retryParked() {
	r.recovering = append(r.recovering, r.parked...)
	r.parked = nil
}

// setRefusal also has a fleet save that the node has a fault, or has none any more: `correct --parked` goes by that.
func (r *Run) setRefusal(n *node, refusal error) {
	if isFault(n.refusal) != isFault(refusal) && !r.fleet.IsSingle() {
		r.unsaved.hasNewFaults = true
	}
	n.refusal = refusal
}

// endHalt has a halted node recovered again, once it has written what it owed before the loss. It reports whether it did.
func (r *Run) endHalt(n *node) bool {
	if !n.isHalted() || n.owes() || n.busy {
		return false
	}
	r.recoverAgain(n)
	return true
}

// suffer acts on inputs that a node's lane cannot give it.
func (r *Run) suffer(n *node, loss junction.Loss) {
	machine := n.machine
	if !loss.Before.After(machine.position()) {
		return
	}
	if !machine.hasFallback {
		loss = loss.Since(machine.since)
	}
	if machine.dormant {
		r.notice(historyNotice(r.template.stream, loss.Cause))
		return
	}
	if loss.Beginning && !machine.hasFallback {
		r.notice(historyNotice(n.stream, loss.Cause))
		return
	}

	n.findings.loss = &loss
	n.findings.lossRetryAt = nextTry(n.joinedAt, maxLossRetryInterval)
	r.releaseHeld(n.lane)
	n.lane.remove(n)
	machine.Halt(loss.After)
	// The junction tells of a missed event late. A checkpoint from after that event lacks
	// it, and a replica that reads $all would go on from there and never find the loss.
	if !r.source.ReadsAll() && machine.saved.Cursor.Position.After(loss.After) {
		machine.saved = n.blankCheckpoint(machine.saved.Floor)
	}
	r.endHalt(n)
}
