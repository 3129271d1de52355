package supervisor_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

func hasPulls(pulls uint64) func(supervisor.Status) bool {
	return func(status supervisor.Status) bool { return status.Totals.Pulled == pulls }
}

// awaitCounts waits until a node's last output is at the counts. Unlike await, it needs no upstream.
func (w *fleetWorld) awaitCounts(s *service, letter string, outputs int, staged uint64) {
	w.t.Helper()
	s.await("writing for "+letter, func(supervisor.Status) bool {
		status, _ := s.NodeStatus(w.Node + letter)
		return status.LastTensed != nil && status.LastTensed.Staged == staged && status.LastTensed.Released == staged
	})
	require.Len(w.t, w.Records(w.outputOf(letter)), outputs)
}

func TestAnIdleNodeMovesAfterAScavengeThatItsFleetHasCountedPast(t *testing.T) {
	moves := map[string]func(w *fleetWorld) pipe.Fleet{
		"to a shard": func(w *fleetWorld) pipe.Fleet {
			shard := w.fleet
			shard.Shard = pipe.Shard{Count: 2}
			if !shard.Shard.Holds(w.Node + "a") {
				shard.Shard.Index = 1
			}
			return shard
		},
		"to named nodes": func(w *fleetWorld) pipe.Fleet {
			return pipe.Fleet{Flow: w.fleet.Flow, Nodes: []string{w.Node + "a", w.Node + "b"}}
		},
		"to a process of its own": func(w *fleetWorld) pipe.Fleet {
			own, err := w.fleet.NodeFlow(w.Node + "a")
			require.NoError(w.t, err)
			return pipe.Fleet{Flow: own}
		},
	}
	for name, moved := range moves {
		t.Run(name, func(t *testing.T) {
			w := newFleetWorld(t, teststore.Serve(t), junction.Direct, statemachine.Once)
			s := w.start(serving(w.fleet))
			w.play("Sa Ra Sb Rb P")
			w.await("a", "P1 1-1")
			w.play("Sb Rb P Sb Rb P Sa P")
			s.await("up to date", hasPulls(4))
			s.stop()
			require.NoError(t, eventlog.SetRetention(t.Context(), w.Log, w.Node+"_blocks", eventlog.Any, eventlog.Retention{MaxCount: 1}))
			w.store.Scavenge(t)

			w.play("P Ra P")
			s = w.start(serving(moved(w)))
			w.awaitCounts(s, "a", 2, 2)
			status, _ := s.NodeStatus(w.Node + "a")
			for _, notice := range status.Notices {
				assert.Empty(t, notice.Node, notice.Cause)
			}
		})
	}
}

func TestAVersionThatComesBackTakesOverFromOneThatHasJustStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newFleetWorld(t, teststore.Embedded(t), junction.Direct, statemachine.Once)
		s := w.start(serving(w.fleet))
		w.play("Sa Ra P")
		w.await("a", "P1 1-1")
		s.stop()

		later := w.fleet
		later.Flow.Rule = pull
		w.start(serving(later))
		w.play("P")
		w.await("a", "P1 1-1", "P2 1-1")

		s = w.start(serving(w.fleet))
		time.Sleep(time.Second)
		w.play("Sa P")
		time.Sleep(time.Second)
		assert.NotContains(t, s.log(), "has been replaced")
		assert.Equal(t, 1, s.Status().Fleet.Running)
	})
}

func TestAProposalThatEveryNodeCountsGivesANotice(t *testing.T) {
	eachFleet(t, pull, func(t *testing.T, w *fleetWorld) {
		s := w.start(serving(w.fleet))
		w.play("Sa Sb")
		byHand(t, w.world, w.Node+"_blocks", "LocalProposalAccepted", "{}")
		s.awaitNotice(fmt.Sprintf("0@%s_blocks names no node", w.Node), "{node}")
	})
}
