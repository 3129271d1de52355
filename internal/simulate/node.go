package simulate

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// never is later than any step.
	never time.Duration = math.MaxInt64
	// longestRetryBlocks lets a repeat come after its proposal's release and the next Tensed.
	longestRetryBlocks = 3
)

// member says which requests arrive at one node.
type member struct {
	id   string
	load Load
	// phase is how many blocks the node is ahead in the cycle of [Bursts].
	phase int
	// scale multiplies the load.
	scale float64
}

// proposal holds its requests' times of arrival.
type proposal []time.Duration

// retry is a Staged event that staging is going to write again.
type retry struct {
	due    time.Duration
	offset uint64
}

// node is one node's staging, and its proposals on their way to the consensus.
type node struct {
	member
	scenario Scenario
	timer    time.Duration
	// The mess has a source of its own, so that it leaves the arrivals as they are.
	arrivalSource, messSource *rand.Rand

	nextArrival time.Duration
	nextOffset  uint64
	retries     []retry
	// lastStaged is where the newest proposal was first written.
	lastStaged eventlog.Locator
	// owesCut is a Tensed that found staging empty, and that will not be said again.
	owesCut bool

	holding   proposal
	inTransit []proposal
	// taken is in the block that is under way.
	taken proposal
}

func newNode(who member, index uint64, scenario Scenario, timer time.Duration) *node {
	n := &node{
		member:        who,
		scenario:      scenario,
		timer:         timer,
		arrivalSource: rand.New(rand.NewPCG(scenario.Seed, index)),
		messSource:    rand.New(rand.NewPCG(scenario.Seed, ^index)),
	}
	n.drawArrival()
	return n
}

// arriving is the mean of the requests that arrive during a block.
func (n *node) arriving(block int) float64 {
	return n.load.share(block+n.phase) * float64(n.scenario.Size) * n.scale
}

// drawArrival moves on to the next arrival of a Poisson process. As that has no
// memory, a gap that crosses into another block is drawn again at that block's rate.
func (n *node) drawArrival() {
	length := n.scenario.Block
	for {
		block := n.nextArrival / length
		n.nextArrival += time.Duration(n.arrivalSource.ExpFloat64() * float64(length) / n.arriving(int(block)))
		if n.nextArrival/length == block {
			return
		}
		n.nextArrival = (block + 1) * length
	}
}

// due is the time of the node's next step.
func (n *node) due() time.Duration { return min(n.nextArrival, n.timerDue(), n.retryDue()) }

func (n *node) timerDue() time.Duration {
	if n.timer == 0 || len(n.holding) == 0 {
		return never
	}
	return n.holding[0] + n.timer
}

func (n *node) retryDue() time.Duration {
	if len(n.retries) == 0 {
		return never
	}
	return n.retries[0].due
}

// advance takes the step that is due.
func (n *node) advance() step {
	now := n.due()
	switch now {
	case n.retryDue():
		offset := n.retries[0].offset
		n.retries = n.retries[1:]
		return step{kind: repeated, node: n, offset: offset}
	case n.timerDue():
		return n.cut(now)
	}
	n.holding = append(n.holding, now)
	n.drawArrival()
	if n.owesCut || len(n.holding) == n.scenario.Size {
		return n.cut(now)
	}
	return step{kind: held}
}

// cut stages whatever staging holds, which must be something.
func (n *node) cut(now time.Duration) step {
	cut := step{kind: staged, node: n, offset: n.nextOffset, requests: n.holding}
	n.nextOffset++
	n.holding = nil
	n.owesCut = false

	if n.happens(n.scenario.Mess.Repeated) {
		delay := time.Duration(n.messSource.Int64N(int64(longestRetryBlocks * n.scenario.Block)))
		n.retries = append(n.retries, retry{due: now + delay, offset: cut.offset})
		slices.SortFunc(n.retries, func(a, b retry) int { return cmp.Compare(a.due, b.due) })
	}
	cut.lost = n.happens(n.scenario.Mess.Lost)
	if !cut.lost {
		n.inTransit = append(n.inTransit, cut.requests)
	}
	return cut
}

// offer gives the consensus the oldest proposal in transit, unless the block skips the node.
func (n *node) offer() {
	if len(n.inTransit) == 0 || n.happens(n.scenario.Mess.Skipped) {
		return
	}
	n.taken = n.inTransit[0]
	n.inTransit = n.inTransit[1:]
}

func (n *node) happens(share float64) bool { return n.messSource.Float64() < share }
