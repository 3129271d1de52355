package check

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// newServedFleet has served the world's node, which has an output and has been idle since.
func newServedFleet(t *testing.T) *world {
	w := newWorld(t)
	w.useFleet()
	w.append("staging-"+w.Node, "LocalProposalStaged", "{}")
	w.Play("RP")
	w.serve(isRunning)
	return w
}

// scavengeAllButLast removes all but the last event of a stream.
func (w *world) scavengeAllButLast(stream string) {
	require.NoError(w.t, eventlog.SetRetention(w.t.Context(), w.Log, stream, eventlog.Any, eventlog.Retention{MaxCount: 1}))
	w.store.Scavenge(w.t)
}

// block is one of the consensus streams.
func (w *world) block() string { return strings.Replace(w.Consensus, "*", "block", 1) }

func (w *world) pullInBlock() {
	for range 4 {
		w.append(w.block(), "ConsensusReached", "{}")
	}
}

// reshard takes the half of the fleet that holds the world's node.
func (w *world) reshard() {
	w.config.Fleet.Shard = pipe.Shard{Count: 2}
	if !w.config.Fleet.Shard.Holds(w.Node) {
		w.config.Fleet.Shard.Index = 1
	}
}

func hasParked(status supervisor.Status) bool { return status.Fleet != nil && status.Fleet.Parked == 1 }

func TestANewShardFailsForALossAfterItsNodesOutputs(t *testing.T) {
	w := newServedFleet(t)
	w.pullInBlock()
	w.scavengeAllButLast(w.block())
	w.reshard()
	w.expect(false, `^FAIL +output +node .* were scavenged.* correct --in-transit`, `^FAIL +nodes +1 of 1 node`)
	w.serve(hasParked)
	w.expect(false, `^FAIL +nodes +1 of 1 node`)

	require.NoError(t, junction.SetInTransit(t.Context(), w.Log, w.Node, input.Correction{}))
	assert.NotContains(t, w.expect(true, `nodes +1 node can go on`), "may be wrong")
}

func TestANewNodeDoesNotHideAnothersLoss(t *testing.T) {
	w := newServedFleet(t)
	w.pullInBlock()
	w.scavengeAllButLast(w.block())
	w.config.Fleet.AllNodes = false
	w.config.Fleet.Nodes = []string{w.Node, "new"}
	w.expect(false, `^note +count +node "new": the count may be wrong`, `^FAIL +nodes +1 of 2 nodes`)
	w.serve(hasParked)
}

func TestANodeThatLostInputsBeforeItTurnedUpFails(t *testing.T) {
	w := newServedFleet(t)
	for range 4 {
		w.append("staging-late", "LocalProposalStaged", "{}")
	}
	w.scavengeAllButLast("staging-late")
	w.expect(false, `^FAIL +output +node "late": .* were scavenged`, `^FAIL +nodes +1 of 2 nodes`)
	w.serve(hasParked)
}

func TestANodeThatTurnsUpGoesOnFromItsOldOutput(t *testing.T) {
	w := newServedFleet(t)
	w.pullInBlock()
	w.scavengeAllButLast(w.block())
	w.reshard()
	w.config.Start = pipe.StartAt{Now: true, InTransit: new(uint64)}
	w.serve(isRunning)
	w.append("staging-"+w.Node, "LocalProposalStaged", "{}")
	w.expect(false, `^FAIL +output +node .* were scavenged`)
	w.serve(hasParked)
}

func TestTheFleetThatANodeLeavesRescuesIt(t *testing.T) {
	w := newServedFleet(t)
	w.pullInBlock()
	w.append("staging-"+w.Node, "LocalProposalStaged", "{}")
	w.serve(isRunning)
	w.scavengeAllButLast(w.block())
	w.reshard()
	assert.NotContains(t, w.expect(true, `^ok +nodes +1 node can go on`), "may be wrong")

	fleet := w.config.Fleet
	flow, err := fleet.NodeFlow(w.Node)
	require.NoError(t, err)
	w.config.Fleet = pipe.Fleet{Flow: flow}
	w.expect(true, `^ok +count +2 staged, 1 released, 1 in transit`)
}

func TestTheInputStreamIsAWayOutForANewShard(t *testing.T) {
	w := newServedFleet(t)
	w.reshard()
	w.config.Junction = junction.Projection
	projection := w.config.Fleet.Flow.Projection()
	require.NoError(t, projection.Install(t.Context(), w.Log))
	w.pullInBlock()
	require.Eventually(t, func() bool { return len(w.Records(projection.Target)) == 7 }, waitLimit, 5*time.Millisecond)
	w.scavengeAllButLast(w.block())
	w.expect(true, `^ok +nodes +1 node can go on`)
	w.config.Junction = junction.Direct
	w.expect(false, `^FAIL +output .* were scavenged`)
}
