package pipe

import (
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
)

// node is one flow in a run. Whether it has a machine and a lane gives its condition:
//
//	condition   machine  lane  it is                                       it becomes
//	recovering  no       no    in Run.waiting, or in a recovery            homeless or parked
//	homeless    yes      no    in Run.homeless, for one turn of the loop   following
//	following   yes      yes   given its inputs                            halted, recovering or parked
//	halted      yes      no    writing what it owed before a loss          recovering
//	parked      no       no    refused, and waits for Run.retryAt          recovering
//
// Only the functions in nodes.go and lane.go move a node between them.
type node struct {
	stream  output.Stream
	machine *Machine
	lane    *lane
	// saved is the node's last checkpoint while it has no machine.
	saved    Checkpoint
	standing standing

	// caughtUp stays set through a recovery that succeeds.
	caughtUp bool
	parked   bool
	// refusal is shown until the node is known to be past it.
	refusal error
	// loss and unaccounted are what the node's next recovery must reckon with.
	loss        *junction.Loss
	unaccounted bool
	// joinedAt is when it was last given a lane, and lossRetryAt when a loss is next put to the test.
	joinedAt, lossRetryAt time.Time

	// busy is a node with a write or a look under way, and queued one that waits for its turn to write.
	busy, queued bool
	// changed is a node whose status is still to be reported.
	changed  bool
	lookedAt time.Time
	// retainAt is the revision from which the output stream's $maxCount is next seen to.
	retainAt uint64
}

// isTemplate reports the stand-in for the nodes that have not turned up yet.
func (n *node) isTemplate() bool { return n.stream.Node == "" }

func (n *node) isDormant() bool { return n.machine != nil && n.machine.dormant }

func (n *node) owes() bool { return n.machine != nil && n.machine.owed.len() > 0 }

// blankCheckpoint has no count, and says only that no output is owed up to the floor.
func (n *node) blankCheckpoint(floor eventlog.Position) Checkpoint {
	return Checkpoint{Node: n.stream.Node, Fingerprint: n.stream.Fingerprint, Floor: floor, Unverified: true}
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
		saved.Parked = n.refusal != nil
		saved.Recovering = n.refusal == nil
		return saved
	}
	if n.lane != nil {
		n.machine.Reach(n.lane.cursor)
	}
	return n.machine.Checkpoint()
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
