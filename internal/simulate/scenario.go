// Package simulate plays the service's neighbours as a closed loop: requests
// arrive, staging packs them into proposals, and a consensus takes one a block.
//
// The model keeps its own time, and every step but a Tensed happens on schedule.
// So a slow machine or store can only make Tensed look worse.
package simulate

import "time"

// Load is how many requests arrive, against the one full proposal that a block can take.
type Load string

// The loads.
const (
	Sparse        Load = "sparse"
	Undersupplied Load = "undersupplied"
	Bursts        Load = "bursts"
	Overflowing   Load = "overflowing"
)

// Loads lists the loads, lightest first.
func Loads() []Load { return []Load{Sparse, Undersupplied, Bursts, Overflowing} }

// Bursts repeats a lull and then a burst.
const (
	lullBlocks  = 16
	burstBlocks = 8
)

// share is the mean of the arrivals during a block, in full proposals.
func (l Load) share(block int) float64 {
	switch {
	case l == Sparse:
		return 0.01
	case l == Overflowing:
		return 1.2
	case l == Bursts && block%(lullBlocks+burstBlocks) >= lullBlocks:
		return 1.5
	}
	return 0.1
}

// Scenario is all that decides when requests arrive and blocks are made.
type Scenario struct {
	Load Load
	Seed uint64
	// Size is how many requests fill a proposal.
	Size int
	// Block is the time from one consensus to the next.
	Block time.Duration
	Mess  Mess
}

// Mess is how often upstream misbehaves. Each field is a share from 0 to 1.
type Mess struct {
	// Repeated proposals are written a second time, with the same localOffset, up to three blocks later.
	Repeated float64
	// Lost proposals are staged, and never reach the consensus.
	Lost float64
	// Skipped blocks take no proposal of the node, even if one is in transit.
	Skipped float64
}

// Policy is when staging cuts a proposal that is not full. The zero value never does.
type Policy struct {
	// Timer is how long after a proposal's first request, if it is not zero.
	Timer time.Duration
	// Tensed is at each Tensed that is not stale.
	Tensed bool
}
