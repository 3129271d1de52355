package simulate

import (
	"maps"
	"time"
)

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
	// waits are of the requests that have been agreed on, and lightWaits of those among them that came under a light load.
	waits, lightWaits histogram
}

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

// addWaits counts how long some requests of the node have waited by now.
func (t *tally) addWaits(n *node, requests proposal, now time.Duration) {
	for _, arrived := range requests {
		t.waits.add(now - arrived)
		if n.arriving(int(arrived/n.scenario.Block)) < float64(n.scenario.Size) {
			t.lightWaits.add(now - arrived)
		}
	}
}

// wait sums up how long the requests have waited by now.
func (p proposal) wait(now time.Duration) Spread {
	waits := histogram{}
	for _, arrived := range p {
		waits.add(now - arrived)
	}
	return waits.spread()
}

func (m *model) result() Result {
	n := m.first()
	all := tally{waits: maps.Clone(m.tally.waits), lightWaits: maps.Clone(m.tally.lightWaits)}
	left := 0
	for _, requests := range append([]proposal{n.taken, n.holding}, n.inTransit...) {
		all.addWaits(n, requests, m.now)
		left += len(requests)
	}
	return Result{
		Elapsed:    m.now,
		Wait:       all.waits.spread(),
		Left:       left,
		Light:      all.lightWaits.spread(),
		Proposals:  m.tally.proposals,
		Fill:       float64(m.tally.packedRequests) / float64(max(1, m.tally.proposals*n.scenario.Size)),
		Repeated:   m.tally.repeated,
		Lost:       m.tally.lost,
		WrittenOff: m.tally.writtenOff,
		Dry:        m.tally.dryBlocks,
	}
}
