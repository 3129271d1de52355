package simulate

import (
	"math"
	"slices"
	"time"
)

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
	return Spread{Count: len(sorted), Median: rank(0.5), P99: rank(0.99)}
}

// Result is what came of a run. For a fleet it is of the first node.
type Result struct {
	Elapsed time.Duration
	// Wait is from a request's arrival to the consensus on its block. Left of the
	// requests were still waiting at the end, and count with their wait so far.
	// The requests of lost proposals do not count.
	Wait Spread
	Left int
	// Light is the Wait of those that arrived while the load was less than the consensus can take.
	Light Spread
	// Proposals were staged, and Fill is their mean share of a full one.
	Proposals int
	Fill      float64
	// Repeated and Lost count proposals, and WrittenOff those that the service gave up on.
	Repeated, Lost int
	WrittenOff     uint64
	// Dry blocks ended with nothing in transit.
	Dry int
	// Delay is from when a cause was due to when its Tensed reached staging.
	Delay Spread
}

// tally gathers one node's figures.
type tally struct {
	proposals, packedRequests int
	repeated, lost            int
	writtenOff                uint64
	dryBlocks                 int
	agreed                    []request
}

type request struct{ arrived, waited time.Duration }

func (t *tally) addProposal(taken step) {
	if taken.kind == repeated {
		t.repeated++
		return
	}
	t.proposals++
	t.packedRequests += len(taken.requests)
	if taken.lost {
		t.lost++
	}
}

func (t *tally) addBlock(agreed proposal, now time.Duration, inTransit int) {
	for _, arrived := range agreed {
		t.agreed = append(t.agreed, request{arrived: arrived, waited: now - arrived})
	}
	if inTransit == 0 {
		t.dryBlocks++
	}
}

// waits gives how long the requests have waited by now.
func (p proposal) waits(now time.Duration) []time.Duration {
	waits := make([]time.Duration, len(p))
	for i, arrived := range p {
		waits[i] = now - arrived
	}
	return waits
}

func (m *model) result() Result {
	n := m.first()
	waiting := slices.Concat(n.taken, slices.Concat(n.inTransit...), n.holding)
	requests := slices.Clone(m.tally.agreed)
	for _, arrived := range waiting {
		requests = append(requests, request{arrived: arrived, waited: m.now - arrived})
	}

	var waits, lightWaits []time.Duration
	for _, r := range requests {
		waits = append(waits, r.waited)
		if n.arriving(int(r.arrived/m.block)) < float64(n.scenario.Size) {
			lightWaits = append(lightWaits, r.waited)
		}
	}
	return Result{
		Elapsed:    m.now,
		Wait:       spread(waits),
		Left:       len(waiting),
		Light:      spread(lightWaits),
		Proposals:  m.tally.proposals,
		Fill:       float64(m.tally.packedRequests) / float64(max(1, m.tally.proposals*n.scenario.Size)),
		Repeated:   m.tally.repeated,
		Lost:       m.tally.lost,
		WrittenOff: m.tally.writtenOff,
		Dry:        m.tally.dryBlocks,
	}
}
