package pipe

import (
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
)

// node is one flow in a run. It is in one of five conditions, each of which is a place:
//
//	condition   place           machine  it                                 it becomes
//	recovering  Run.recovering  no       has its saved state read           homeless or parked
//	homeless    Run.homeless    yes      waits for one turn of the loop     following
//	following   a lane          yes      is given its inputs                halted, recovering or parked
//	halted      none            yes      writes what it owed before a loss  recovering or parked
//	parked      Run.parked      no       is refused, and waits for a retry  recovering
//
// conditions.go has the moves between them, and lane.go those into a lane.
type node struct {
	stream  output.Stream
	machine *Machine
	lane    *lane
	// joinedAt is when it was last given a lane.
	joinedAt time.Time

	// What the node's next recovery starts with. saved is its last checkpoint while it has no machine.
	saved    Checkpoint
	standing standing
	findings findings

	// What its status shows. caughtUp stays set through a recovery that succeeds, and
	// refusal until the node is known to be past it. changed is a status that is still to be reported.
	caughtUp bool
	refusal  error
	changed  bool

	// Its turns at the store. busy is a write or a look under way, and queued a write that waits for its turn.
	busy, queued bool
	lookedAt     time.Time
	// retainAt is the revision from which the output stream's $maxCount is next seen to.
	retainAt uint64
}

// findings are the faults that show only when upstream is read or an output is appended, so that a recovery must be told of them.
type findings struct {
	// loss is [Saved.Loss], and lossRetryAt when it is next put to the test.
	loss        *junction.Loss
	lossRetryAt time.Time
	// unaccounted is [Saved.Unaccounted].
	unaccounted bool
	// appendRefused keeps the refusal on show until an append is taken, or none is owed.
	appendRefused bool
}

func (n *node) isFollowing() bool { return n.lane != nil }

func (n *node) isHalted() bool { return n.machine != nil && n.machine.halted }

// isTemplate reports the stand-in for the nodes that have not turned up yet.
func (n *node) isTemplate() bool { return n.stream.Node == "" }

func (n *node) isDormant() bool { return n.machine != nil && n.machine.dormant }

func (n *node) owes() bool { return n.machine != nil && n.machine.owed.len() > 0 }

// blankCheckpoint has no count, and says only that no output is owed up to the floor.
func (n *node) blankCheckpoint(floor eventlog.Position) Checkpoint {
	return Checkpoint{Node: n.stream.Node, Fingerprint: n.stream.Fingerprint, Floor: floor, AssumesEmpty: true}
}

// keep makes a node that has no machine yet hold on to what the fleet has stored of it.
// If it is parked at once, the next snapshot would otherwise forget its count and where it began.
func (n *node) keep(stored []Checkpoint) {
	for _, checkpoint := range stored {
		if checkpoint.Fingerprint == n.stream.Fingerprint {
			n.saved = checkpoint
			return
		}
		n.saved.Floor = later(n.saved.Floor, checkpoint.Floor)
	}
}

// checkpoint returns one that is true now.
func (n *node) checkpoint() Checkpoint {
	if n.machine == nil {
		saved := n.saved
		saved.Parked = isFault(n.refusal)
		saved.Recovering = !saved.Parked
		return saved
	}
	if n.isFollowing() {
		n.machine.Reach(n.lane.cursor)
	}
	return n.machine.Checkpoint()
}

// advance gives the machine a result, and keeps the lane's view of the node true.
func (n *node) advance(result Result) error {
	if !n.isFollowing() {
		return n.machine.Advance(result)
	}
	// An idle node has been left out of the last pulls, so it cannot go on from another writer's output before them.
	n.machine.Reach(n.lane.cursor)
	owedBefore := n.machine.owed.bytes
	err := n.machine.Advance(result)
	n.lane.owedBytes += n.machine.owed.bytes - owedBefore
	if result.Tail != nil {
		n.lane.awake[n] = struct{}{} // It may have taken on another writer's state.
	}
	return err
}

func (n *node) status() NodeStatus {
	status := NodeStatus{Stream: n.stream, CaughtUp: n.caughtUp, Refusal: n.refusal}
	if n.machine == nil || n.refusal != nil {
		return status
	}
	fold := n.machine.fold
	status.Last = n.machine.last
	status.Count = new(CountOf(fold.Count()))
	// Under the eager rule an output need not be a pull's.
	if status.Last != nil && fold.last.Position != (eventlog.Position{}) && status.Last.Cause == fold.last {
		status.Count.Tensed = true
	}
	return status
}
