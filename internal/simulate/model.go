// Package simulate plays the service's neighbours as a closed loop: requests
// arrive, staging packs them into proposals, and a consensus takes one a block.
//
// The model keeps its own time, and every step but a Tensed happens on schedule.
// So a slow machine or store can only make Tensed look worse.
package simulate

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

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

// Bursts repeats a lull and then a burst, of so many blocks.
const lull, burst = 16, 8

// share is the mean of the arrivals during a block, in full proposals.
func (l Load) share(block int) float64 {
	switch {
	case l == Sparse:
		return 0.01
	case l == Overflowing:
		return 1.2
	case l == Bursts && block%(lull+burst) >= lull:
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
}

// Policy is when staging cuts a proposal that is not full. The zero value never does.
type Policy struct {
	// Timer is how long after a proposal's first request, if it is not zero.
	Timer time.Duration
	// Tensed is at each Tensed.
	Tensed bool
}

// step is what the model did, as far as the store must hear of it.
type step int

const (
	held step = iota
	staged
	// took is half-way through a block, when the consensus stops waiting for proposals.
	took
	reached
)

// proposal holds its requests' times of arrival.
type proposal []time.Duration

// model has no I/O and no clock. Times count from its start.
type model struct {
	Scenario
	timer  time.Duration
	random *rand.Rand

	// arrival is when the next request comes, and halves how many half blocks have passed.
	arrival time.Duration
	halves  int

	holding   proposal
	inTransit []proposal
	taken     proposal

	// proposals were staged with packed requests in all, and dry blocks ended with none in transit.
	proposals, packed, dry int
	// The requests that were agreed on, oldest first: when each arrived, and how long it waited.
	arrivals, waits []time.Duration
}

func newModel(scenario Scenario, timer time.Duration) *model {
	m := &model{Scenario: scenario, timer: timer, random: rand.New(rand.NewPCG(scenario.Seed, 0))} //nolint:gosec // It must be repeatable.
	m.draw()
	return m
}

// draw moves on to the next arrival of a Poisson process. As that has no
// memory, a gap that crosses into another block is drawn again at that block's rate.
func (m *model) draw() {
	for {
		block := m.arrival / m.Block
		gap := time.Duration(m.random.ExpFloat64() * float64(m.Block) / (m.Load.share(int(block)) * float64(m.Size)))
		if m.arrival += gap; m.arrival/m.Block == block {
			return
		}
		m.arrival = (block + 1) * m.Block
	}
}

func (m *model) nextHalf() time.Duration { return time.Duration(m.halves+1) * m.Block / 2 }

// due is the time of the next step.
func (m *model) due() time.Duration {
	due := min(m.arrival, m.nextHalf())
	if m.timer > 0 && len(m.holding) > 0 {
		return min(due, m.holding[0]+m.timer)
	}
	return due
}

// advance takes the step that is due.
func (m *model) advance() step {
	switch now := m.due(); now {
	case m.nextHalf():
		if m.halves++; m.halves%2 == 0 {
			for _, arrived := range m.taken {
				m.arrivals, m.waits = append(m.arrivals, arrived), append(m.waits, now-arrived)
			}
			if m.taken = nil; len(m.inTransit) == 0 {
				m.dry++
			}
			return reached
		}
		if len(m.inTransit) > 0 {
			m.taken, m.inTransit = m.inTransit[0], m.inTransit[1:]
		}
		return took
	case m.arrival:
		m.holding = append(m.holding, now)
		if m.draw(); len(m.holding) < m.Size {
			return held
		}
	}
	return m.cut()
}

// cut stages whatever staging holds.
func (m *model) cut() step {
	if len(m.holding) == 0 {
		return held
	}
	m.proposals, m.packed = m.proposals+1, m.packed+len(m.holding)
	m.inTransit, m.holding = append(m.inTransit, m.holding), nil
	return staged
}

// Spread sums up some durations.
type Spread struct {
	Count       int
	Median, P99 time.Duration
}

func spread(durations []time.Duration) Spread {
	if len(durations) == 0 {
		return Spread{}
	}
	sorted := slices.Sorted(slices.Values(durations))
	rank := func(share float64) time.Duration { return sorted[int(math.Ceil(share*float64(len(sorted))))-1] }
	return Spread{len(sorted), rank(0.5), rank(0.99)}
}

// Result is what came of a run.
type Result struct {
	Elapsed time.Duration
	// Wait is from a request's arrival to the consensus on its block. Left of the
	// requests were still waiting at the end, and count with their wait so far.
	Wait Spread
	Left int
	// Light is the Wait of those that arrived while the load was less than the consensus can take.
	Light Spread
	// Proposals were staged, and Fill is their mean share of a full one.
	Proposals int
	Fill      float64
	// Dry blocks ended with nothing in transit.
	Dry int
	// Delay is from when a cause was due to when its Tensed reached staging.
	Delay Spread
}

func (m *model) result(end time.Duration) Result {
	var waits, light []time.Duration
	for i, arrived := range slices.Concat(m.arrivals, m.taken, slices.Concat(m.inTransit...), m.holding) {
		wait := end - arrived
		if i < len(m.waits) {
			wait = m.waits[i]
		}
		if waits = append(waits, wait); m.Load.share(int(arrived/m.Block)) < 1 {
			light = append(light, wait)
		}
	}
	return Result{
		Elapsed: end, Dry: m.dry, Wait: spread(waits), Left: len(waits) - len(m.waits), Light: spread(light),
		Proposals: m.proposals, Fill: float64(m.packed) / float64(max(1, m.proposals*m.Size)),
	}
}

// Unaided is what comes of the scenario with the size limit alone, which needs no store.
func (s Scenario) Unaided(duration time.Duration) Result {
	m := newModel(s, 0)
	for m.due() <= duration {
		m.advance()
	}
	return m.result(duration)
}
