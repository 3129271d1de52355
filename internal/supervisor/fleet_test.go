package supervisor_test

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// fleetWorld is several nodes that share a consensus. A node's id is the world's, and one letter.
type fleetWorld struct {
	*world
	fleet pipe.Fleet
}

func eachFleet(t *testing.T, rule statemachine.Rule, test func(*testing.T, *fleetWorld)) {
	t.Helper()
	t.Parallel()
	for _, mode := range []junction.Mode{junction.Projection, junction.Direct} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			test(t, newFleetWorld(t, teststore.Serve(t), mode, rule))
		})
	}
}

func newFleetWorld(t *testing.T, store teststore.Store, mode junction.Mode, rule statemachine.Rule) *fleetWorld {
	t.Helper()
	w := newWorld(t, store)
	w.mode = mode
	routes, err := junction.NewFleetTable(junction.DefaultRoutes([]string{w.Staging + "-{node}"}, []string{w.Node + "_blocks"}))
	require.NoError(t, err)
	template := pipe.Flow{Routes: routes, Rule: rule, OutputStream: w.Output + "-{node}", OutputType: "Tensed"}
	t.Cleanup(func() { w.Uninstall(template) })
	return &fleetWorld{world: w, fleet: pipe.Fleet{Flow: template, AllNodes: true}}
}

func serving(fleet pipe.Fleet) option {
	return func(config *supervisor.Config) { config.Fleet = fleet }
}

// play takes words such as "Sa Ra P": node a stages, its proposal is accepted, and the consensus pulls.
func (w *fleetWorld) play(words string) {
	for word := range strings.FieldsSeq(words) {
		node := w.Node + word[1:]
		switch word[0] {
		case 'S':
			byHand(w.t, w.world, w.Staging+"-"+node, "LocalProposalStaged", "{}")
		case 'H':
			byHand(w.t, w.world, w.Staging+"-"+node, "Hello", "{}")
		case 'R':
			byHand(w.t, w.world, w.Node+"_blocks", "ProposalAccepted", fmt.Sprintf(`{"byProposer":{"proposerId":%q}}`, node))
		case 'P':
			byHand(w.t, w.world, w.Node+"_blocks", "ConsensusReached", "{}")
		}
	}
}

func (w *fleetWorld) outputOf(letter string) string { return w.Output + "-" + w.Node + letter }

// await waits until a node's outputs are these, each as the number of its pull and its counts.
func (w *fleetWorld) await(letter string, want ...string) {
	w.t.Helper()
	pulls := map[uint64]int{}
	for _, record := range w.Records(w.Node + "_blocks") {
		if record.Type == "ConsensusReached" {
			pulls[record.Revision] = len(pulls) + 1
		}
	}
	var got []string
	assert.Eventually(w.t, func() bool {
		got = nil
		for _, record := range w.Records(w.outputOf(letter)) {
			var body struct {
				Staged, Released int
				Cause            struct{ Revision uint64 }
			}
			if json.Unmarshal(record.Data, &body) == nil && record.Type == "Tensed" {
				got = append(got, fmt.Sprintf("P%d %d-%d", pulls[body.Cause.Revision], body.Staged, body.Released))
			}
		}
		return len(got) >= len(want)
	}, flowtest.Timeout, 25*time.Millisecond)
	require.Equal(w.t, want, got, "node %s", letter)
}

func TestANodeBeginsAtItsFirstEventWithTheCountThatItsOwnProcessWouldHave(t *testing.T) {
	eachFleet(t, pull, func(_ *testing.T, w *fleetWorld) {
		s := w.start(serving(w.fleet))
		w.play("P Sa P Ra Rb Rx P")
		w.await("a", "P3 1-1")
		s.stop()

		// b was released before it was staged, and c only says hello.
		w.play("Sb Hc P")
		s = w.start(serving(w.fleet))
		w.play("Sa P")
		w.await("a", "P3 1-1", "P4 1-1")
		w.await("b", "P4 1-1", "P5 1-1")
		w.await("c", "P4 0-0", "P5 0-0")
		s.await("serving three", func(status supervisor.Status) bool { return status.Fleet.Running == 3 && status.Fleet.Nodes == 3 })
		w.await("x")
	})
}

func TestAnIdleNodeIsTensedOnce(t *testing.T) {
	eachFleet(t, statemachine.Once, func(_ *testing.T, w *fleetWorld) {
		s := w.start(serving(w.fleet))
		w.play("Sa Sb Ra P P Rb P P")
		w.await("b", "P3 1-1")
		s.stop()
		w.start(serving(w.fleet))
		w.play("P Sa P Ra Sb Rb P P")
		w.await("b", "P3 1-1", "P7 2-2")
		w.await("a", "P1 1-1", "P7 2-2")
	})
}

func TestARefusalParksOneNode(t *testing.T) {
	eachFleet(t, pull, func(t *testing.T, w *fleetWorld) {
		require.NoError(t, w.Log.Tombstone(t.Context(), w.outputOf("a")))
		s := w.start(serving(w.fleet))
		w.play("Sa Sb Ra Rb P H\x01")
		s.awaitNotice("tombstoned", "--output-stream")
		s.awaitNotice("is not served", "rename")
		w.play("P")
		w.await("b", "P1 1-1", "P2 1-1")

		status := s.await("ready", func(status supervisor.Status) bool { return status.State.Ready() })
		assert.Equal(t, 1, status.Fleet.Parked)
		nodes, _ := s.Nodes("", 10)
		assert.Equal(t, []supervisor.State{supervisor.Parked, supervisor.Running}, []supervisor.State{nodes[0].State, nodes[1].State})
	})
}

func TestANodeMovesIntoTheFleetAndBack(t *testing.T) {
	eachFleet(t, pull, func(t *testing.T, w *fleetWorld) {
		own, err := w.fleet.NodeFlow(w.Node + "a")
		require.NoError(t, err)
		s := w.start(flow(own), direct)
		w.play("P Sa Ra P Sa P")
		w.await("a", "P1 0-0", "P2 1-1")
		s.stop()

		w.play("Ra P")
		s = w.start(serving(w.fleet))
		w.await("a", "P1 0-0", "P2 1-1", "P4 2-2")
		s.stop()

		w.play("P")
		w.start(flow(own), direct)
		w.await("a", "P1 0-0", "P2 1-1", "P4 2-2", "P5 2-2")
	})
}

func TestShardsAndNamedNodesMayOverlap(t *testing.T) {
	eachFleet(t, pull, func(t *testing.T, w *fleetWorld) {
		var shards []*service
		for index := range uint32(2) {
			shard := w.fleet
			shard.Shard = pipe.Shard{Index: index, Count: 2}
			shards = append(shards, w.start(serving(shard)))
		}
		w.start(serving(pipe.Fleet{Flow: w.fleet.Flow, Nodes: []string{w.Node + "a", w.Node + "b"}}))
		letters := strings.Split("abcdef", "")
		for _, letter := range letters {
			w.play("S" + letter + " R" + letter)
		}
		w.play("P P")
		for _, letter := range letters {
			w.await(letter, "P1 1-1", "P2 1-1")
		}
		assert.Eventually(t, func() bool {
			return shards[0].Status().Fleet.Nodes+shards[1].Status().Fleet.Nodes == len(letters)
		}, flowtest.Timeout, 25*time.Millisecond)
	})
}

func TestANodeThatIsFarBehindCatchesUpBesideTheOthers(t *testing.T) {
	eachFleet(t, pull, func(t *testing.T, w *fleetWorld) {
		named := pipe.Fleet{Flow: w.fleet.Flow, Nodes: []string{w.Node + "a", w.Node + "b"}}
		w.play("Sb Rb P")
		s := w.start(serving(named))
		w.await("b", "P1 1-1")
		s.stop()
		for range 5 {
			_, err := w.Log.Append(t.Context(), w.Node+"_filler", eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "Filler", Data: make([]byte, 1_000_000)})
			require.NoError(t, err)
		}
		w.play("P")
		s = w.start(serving(pipe.Fleet{Flow: w.fleet.Flow, Nodes: named.Nodes[:1]}))
		w.await("a", "P1 0-0", "P2 0-0")
		s.stop()

		// a goes on from the head, b from 5 MB before it, and c from the beginning.
		named.Nodes = append(named.Nodes, w.Node+"c")
		s = w.start(serving(named))
		s.await("caught up", func(status supervisor.Status) bool { return status.Fleet.Running == 3 })
		w.play("Sa P")
		w.await("a", "P1 0-0", "P2 0-0")
		w.await("b", "P1 1-1", "P2 1-1", "P3 1-1")
		w.await("c", "P1 0-0", "P2 0-0", "P3 0-0")
	})
}

// gate holds back the appends to a stream until it is opened.
type gate struct {
	eventlog.Log
	stream string
	opened <-chan struct{}
}

func (g gate) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	if stream == g.stream {
		select {
		case <-g.opened:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	return g.Log.Append(ctx, stream, expected, events...)
}

func gated(stream string, opened <-chan struct{}) option {
	return through(func(log eventlog.Log) eventlog.Log { return gate{Log: log, stream: stream, opened: opened} })
}

func TestAnIdThatIsOnlyNamedKeepsNoFleetFromBeingReady(t *testing.T) {
	eachFleet(t, pull, func(_ *testing.T, w *fleetWorld) {
		w.play("Sa Ra P")
		opened := make(chan struct{})
		s := w.start(serving(w.fleet), gated(w.outputOf("a"), opened))
		s.await("reading", func(status supervisor.Status) bool { return status.Totals.Pulled == 1 })
		w.play("Rx P")
		s.await("reading on", func(status supervisor.Status) bool { return status.Totals.Pulled == 2 })
		close(opened)
		s.await("ready", func(status supervisor.Status) bool { return status.State.Ready() })
	})
}

// denial refuses every read of a stream while it is set.
type denial struct {
	eventlog.Log
	stream string
	isSet  *atomic.Bool
}

func (d denial) Read(ctx context.Context, stream string, within eventlog.Range) iter.Seq2[eventlog.Record, error] {
	if stream != d.stream || !d.isSet.Load() {
		return d.Log.Read(ctx, stream, within)
	}
	return func(yield func(eventlog.Record, error) bool) { yield(eventlog.Record{}, eventlog.ErrDenied) }
}

func TestANodeThatIsParkedFromTheStartKeepsWhereItBegan(t *testing.T) {
	eachFleet(t, pull, func(_ *testing.T, w *fleetWorld) {
		var isDenied atomic.Bool
		isDenied.Store(true)
		denied := through(func(log eventlog.Log) eventlog.Log {
			return denial{Log: log, stream: w.outputOf("a"), isSet: &isDenied}
		})
		w.play("P Sa")
		for range 2 {
			s := w.start(serving(w.fleet), denied)
			s.awaitNotice("output stream", "rights")
			w.play("Sb Rb")
			s.await("up to date", func(status supervisor.Status) bool { return status.Totals.Released == 1 })
			s.stop()
		}
		isDenied.Store(false)
		w.start(serving(w.fleet))
		w.play("Ra P")
		w.await("a", "P2 1-1")
	})
}

func TestANodeWhoseFirstEventsLieInAGapOfTheInputStreamIsParked(t *testing.T) {
	eachFleet(t, pull, func(t *testing.T, w *fleetWorld) {
		w.mode = junction.Projection
		projection := w.fleet.Flow.Projection()
		require.NoError(t, projection.Install(t.Context(), w.Log))
		w.play("Sb Sb P")
		// On a shared server the junction also emits for other tests' corrections.
		var pulled eventlog.Record
		require.Eventually(t, func() bool {
			emitted := w.Records(projection.Target)
			index := slices.IndexFunc(emitted, func(record eventlog.Record) bool { return record.Type == "ConsensusReached" })
			if index >= 0 {
				pulled = emitted[index]
			}
			return index >= 0
		}, flowtest.Timeout, 25*time.Millisecond)
		require.NoError(t, eventlog.SetRetention(t.Context(), w.Log, projection.Target, eventlog.Any, eventlog.Retention{TruncateBefore: pulled.Revision}))

		s := w.start(serving(w.fleet), plain)
		w.play("Sb Rb P")
		s.awaitChange(supervisor.Checking, "the input stream has a gap")
		w.await("b")
	})
}

func TestEachNodeShowsItsOwnRefusalWhenAllAreParked(t *testing.T) {
	eachFleet(t, pull, func(t *testing.T, w *fleetWorld) {
		require.NoError(t, w.Log.Tombstone(t.Context(), w.outputOf("a")))
		byHand(t, w.world, w.outputOf("b"), "OrderPlaced", "{}")
		s := w.start(serving(pipe.Fleet{Flow: w.fleet.Flow, Nodes: []string{w.Node + "a", w.Node + "b"}}))
		s.awaitChange(supervisor.Checking, "every node is parked")

		status, _ := s.NodeStatus(w.Node + "b")
		assert.Equal(t, supervisor.Parked, status.State)
		assert.Contains(t, status.Cause, "OrderPlaced")
	})
}

func TestANodeThatIsParkedForAHiddenEventLeavesNoCountWithoutIt(t *testing.T) {
	eachFleet(t, pull, func(t *testing.T, w *fleetWorld) {
		w.mode = junction.Projection
		require.NoError(t, w.fleet.Flow.Projection().Install(t.Context(), w.Log))
		byHand(t, w.world, w.Staging+"-"+w.Node+"a", "LocalProposalStaged", "")
		w.play("P Sa")
		s := w.start(serving(w.fleet), plain)
		s.awaitChange(supervisor.Checking, "the server hid")
		s.stop()

		w.play("Ra P Ra P")
		w.start(serving(w.fleet), direct)
		w.await("a", "P3 2-2")
	})
}

func TestAFleetResumedFromItsSnapshotGivesWayToALaterVersion(t *testing.T) {
	eachFleet(t, statemachine.Once, func(t *testing.T, w *fleetWorld) {
		s := w.start(serving(w.fleet), direct)
		w.play("Sa Ra P")
		w.await("a", "P1 1-1")
		s.stop()
		old := w.start(serving(w.fleet), direct)
		old.awaitReading(junction.Direct)
		require.NoError(t, old.Suspend(t.Context()))

		later := w.fleet
		later.Flow.Rule = pull
		w.start(serving(later), direct)
		w.play("P")
		w.await("a", "P1 1-1", "P2 1-1")
		require.NoError(t, old.Resume())
		old.awaitChange(supervisor.Checking, "has been replaced")
	})
}

func TestAllNodesStartNowOnStreamsThatWerePurged(t *testing.T) {
	eachFleet(t, pull, func(t *testing.T, w *fleetWorld) {
		s := w.start(serving(w.fleet))
		w.play("Sa Ra P")
		w.await("a", "P1 1-1")
		s.stop()
		for _, stream := range []string{w.outputOf("a"), w.fleet.CheckpointStream()} {
			require.NoError(t, w.Log.Delete(t.Context(), stream))
		}

		w.play("P P")
		s = w.start(serving(w.fleet), func(config *supervisor.Config) { config.Start.Now = true })
		s.await("ready", func(status supervisor.Status) bool { return status.State.Ready() })
		w.play("P")
		w.await("a", "P1 1-1", "P4 1-1")
	})
}
