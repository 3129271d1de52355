package simulate

import (
	"context"
	"fmt"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const (
	// busyNodes have the loads in turn. All the others are quiet.
	busyNodes = 12
	// quietLoads is how many sparse loads the quiet nodes share at most, so
	// that a large fleet writes no more events a second than a small one.
	quietLoads = 50
	// phaseStep keeps the busy nodes' bursts from coming together.
	phaseStep = 5
	// smallestTroubledFleet leaves two healthy nodes beside the stuck one and the parked one.
	smallestTroubledFleet = 4
)

// Fleet is a number of nodes round one consensus, under varied loads.
type Fleet int

// Node is the id of the node at an index, from 0.
func (Fleet) Node(index int) string { return fmt.Sprintf("node_%d", index+1) }

// Troubled names the node that has lost a proposal, and the node whose output stream is tombstoned. A small fleet has neither.
func (f Fleet) Troubled() (stuck, parked string, found bool) {
	if f < smallestTroubledFleet {
		return "", "", false
	}
	return f.Node(int(f) - 2), f.Node(int(f) - 1), true
}

// members gives the first node the scenario's load.
func (f Fleet) members(scenario Scenario) []member {
	busyLoads := []Load{Bursts, Undersupplied, Sparse}
	members := []member{scenario.alone(f.Node(0))}
	for i := 1; i < int(f); i++ {
		who := member{id: f.Node(i), load: busyLoads[i%len(busyLoads)], phase: i * phaseStep, scale: 1}
		if i >= busyNodes {
			who.load = Sparse
			who.scale = min(1, quietLoads/float64(f-busyNodes))
		}
		members = append(members, who)
	}
	return members
}

// openFleet makes every node turn up, and gives the troubled ones their trouble.
func (p *player) openFleet(ctx context.Context, log eventlog.Log) error {
	fleet := p.simulation.Fleet
	stuck, parked, troubled := fleet.Troubled()
	if troubled {
		if err := log.Tombstone(ctx, junction.ForNode(p.simulation.Flow.OutputStream, parked)); err != nil {
			return fmt.Errorf("closing the output stream of %s: %w", parked, err)
		}
	}
	// A quiet node may stage nothing for minutes, and begins at the first event in a stream of its own.
	for _, n := range p.model.nodes {
		if _, err := p.upstream.writeBodies(ctx, p.upstream.stagingStream(n.id), time.Now(), body{Tag: "StagingStarted"}); err != nil {
			return err
		}
	}
	if !troubled {
		return nil
	}
	return p.loseProposal(ctx, p.model.byID[stuck])
}

// loseProposal writes a proposal that is never accepted, and as many blocks as it takes to be reported.
func (p *player) loseProposal(ctx context.Context, loser *node) error {
	steps := []step{{kind: staged, node: loser, offset: loser.nextOffset}}
	loser.nextOffset++
	for range statemachine.StuckCharges {
		steps = append(steps, step{kind: reached})
	}
	for _, taken := range steps {
		if err := p.upstream.write(ctx, taken, p.model.nodes, time.Now()); err != nil {
			return err
		}
	}
	return nil
}
