package purge_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/purge"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/projections"
	"github.com/detecting-tension/detecting-tension/settings"
)

// world is a store of its own, since the tests look at all of its streams.
type world struct {
	t     *testing.T
	store teststore.Store
	log   eventlog.Log
}

func newWorld(t *testing.T) world {
	t.Parallel()
	store := teststore.Embedded(t)
	return world{t, store, store.Log(t)}
}

// fleet reads settings such as "node=a node=b".
func (w world) fleet(pairs string) pipe.Fleet {
	flags := map[string][]string{"staging-stream": {"staging-{node}"}}
	for pair := range strings.FieldsSeq(pairs) {
		key, value, _ := strings.Cut(pair, "=")
		flags[key] = append(flags[key], value)
	}
	loaded, err := settings.Load(settings.Use{Takes: settings.All}, flags, nil)
	require.NoError(w.t, err)
	return loaded.Fleet()
}

func (w world) append(stream, eventType string) {
	_, err := w.log.Append(w.t.Context(), stream, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: eventType, JSON: true, Data: []byte("{}")})
	require.NoError(w.t, err)
}

func (w world) has(stream string) bool {
	_, found, err := eventlog.Last(w.t.Context(), w.log, stream)
	require.NoError(w.t, err)
	return found
}

// serve gives the nodes a start point, a junction, inputs, a correction, an output and a checkpoint.
func (w world) serve(pairs string, nodes ...string) {
	fleet := w.fleet(pairs)
	projection, _, err := fleet.PrepareJunction(w.t.Context(), w.log, pipe.StartAt{Now: true})
	require.NoError(w.t, err)
	require.NoError(w.t, projection.Install(w.t.Context(), w.log))
	streams := []string{projection.Target}
	for _, node := range nodes {
		w.append("staging-"+node, "LocalProposalStaged")
		w.append(junction.CorrectionsStream(node), "LocalProposalAccepted")
		streams = append(streams, junction.ForNode(fleet.Flow.OutputStream, node))
	}
	w.append("maestro_output-1", "ConsensusReached")

	ctx, stop := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	config := supervisor.Config{Dial: w.store.Dial, Fleet: fleet, Junction: junction.Direct, Logger: slog.New(slog.DiscardHandler)}
	running.Go(func() { supervisor.New(config).Run(ctx) })
	isMissing := func(stream string) bool { return !w.has(stream) }
	require.Eventually(w.t, func() bool { return !slices.ContainsFunc(streams, isMissing) }, time.Minute, 10*time.Millisecond)

	// A stop writes the checkpoint at once.
	stop()
	running.Wait()
	require.True(w.t, w.has(fleet.CheckpointStream()))
}

// contents names the projections, and the streams that have an event to read.
func (w world) contents() []string {
	var names []string
	for record, err := range w.log.Recent(w.t.Context(), 10_000) {
		require.NoError(w.t, err)
		if !strings.HasPrefix(record.Stream, "$") && w.has(record.Stream) {
			names = append(names, record.Stream)
		}
	}
	listed, err := w.log.Projections(w.t.Context())
	require.NoError(w.t, err)
	for _, projection := range listed {
		names = append(names, projection.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (w world) purge(scope purge.Scope, pairs string) purge.Plan {
	plan, err := purge.Find(w.t.Context(), w.log, w.fleet(pairs), scope)
	require.NoError(w.t, err)
	require.NoError(w.t, plan.Apply(w.t.Context(), w.log))
	return plan
}

func (w world) hasStart(pairs string) bool {
	starts, err := pipe.ReadStarts(w.t.Context(), w.log)
	require.NoError(w.t, err)
	return starts.Of(w.fleet(pairs).Flow) != pipe.Start{}
}

func (w world) installStaging(node string) {
	staging := projections.Staging{Node: node, Outputs: "none", OutputType: "Tensed", Requests: "requests", Target: "packages-" + node}
	require.NoError(w.t, staging.Install(w.t.Context(), w.log))
}

func TestEveryFlowAndVersionGoesAndNothingElse(t *testing.T) {
	w := newWorld(t)
	// One id looks like the other's with a version after it.
	for _, neighbour := range []string{"a-0123abcd", "ab"} {
		w.serve("node="+neighbour, neighbour)
		w.serve("output-stream=second-{node} node="+neighbour, neighbour)
		w.installStaging(neighbour)
	}
	w.append("staging-a", "Other")
	before := w.contents()

	w.serve("node=a", "a")
	w.serve("node=a consensus-stream=maestro_*", "a")
	_, err := w.fleet("node=a").Flow.Projection().Uninstall(t.Context(), w.log)
	require.NoError(t, err)
	w.serve("node=a output-stream=anything", "a")
	w.installStaging("a")

	assert.Empty(t, w.purge(purge.EveryFlow, "node=a").Kept)
	assert.Equal(t, before, w.contents())
	assert.False(t, w.hasStart("node=a"))
	assert.False(t, w.hasStart("node=a output-stream=anything"))
	assert.True(t, w.hasStart("node=ab"))
	assert.Zero(t, w.purge(purge.EveryFlow, "node=a").Size())
}

func TestAPurgeOfOneFlowLeavesTheNodesOthers(t *testing.T) {
	for name, test := range map[string]struct{ kept, purged string }{
		"the default flow stays":  {"node=a", "node=a output-stream=second"},
		"the default flow goes":   {"node=a output-stream=second", "node=a"},
		"a fleet stays":           {"all-nodes=true", "node=a output-stream=second"},
		"a fleet goes":            {"node=a output-stream=second", "all-nodes=true"},
		"another fleet stays":     {"all-nodes=true output-stream=second-{node}", "all-nodes=true"},
		"the default fleet stays": {"all-nodes=true", "all-nodes=true output-stream=second-{node}"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.serve(test.kept, "a")
			w.installStaging("a")
			before := w.contents()
			w.serve(test.purged, "a")

			assert.NotEmpty(t, w.purge(purge.OneFlow, test.purged).Kept)
			assert.Equal(t, before, w.contents())
			assert.True(t, w.hasStart(test.kept))
			assert.False(t, w.hasStart(test.purged))

			// What the flows shared goes with the last of them.
			assert.Empty(t, w.purge(purge.OneFlow, test.kept).Kept)
			assert.ElementsMatch(t, []string{pipe.StartsStream, "maestro_output-1", "staging-a"}, w.contents())
		})
	}
}

func TestAnOutputStreamThatIsNotTheNodesStays(t *testing.T) {
	w := newWorld(t)
	w.serve("node=b output-stream=shared", "b")
	w.append("orders", "Ordered")
	before := w.contents()
	for _, stream := range []string{"shared", "orders"} {
		plan := w.purge(purge.OneFlow, "node=a output-stream="+stream)
		require.Len(t, plan.Kept, 1)
		assert.Equal(t, stream, plan.Kept[0].Name)
	}
	assert.Equal(t, before, w.contents())
	assert.True(t, w.hasStart("node=b output-stream=shared"))
}

func TestAFleetsJunctionGoesWithItsLastNode(t *testing.T) {
	const all = "all-nodes=true output-stream=out-{node}"
	w := newWorld(t)
	w.serve(all, "a", "b", "c", "d")
	fleet := w.fleet(all)

	w.purge(purge.EveryFlow, "node=a")
	w.purge(purge.OneFlow, "node=b node=c output-stream=out-{node}")
	shared := fleet.Flow.Projection()
	upstream := []string{pipe.StartsStream, "maestro_output-1", "staging-a", "staging-b", "staging-c", "staging-d"}
	ofFleet := []string{shared.Name, shared.Target, fleet.CheckpointStream(), "out-d", junction.CorrectionsStream("d")}
	assert.ElementsMatch(t, slices.Concat(upstream, ofFleet), w.contents())
	assert.True(t, w.hasStart(all))

	w.purge(purge.OneFlow, all)
	assert.ElementsMatch(t, upstream, w.contents())
	assert.False(t, w.hasStart(all))
}

func TestAnOutputStreamThatAnotherProgramHasTakenBackStays(t *testing.T) {
	const flow = "node=a output-stream=signals"
	w := newWorld(t)
	w.serve(flow, "a")
	w.append("signals", "Tensed")

	plan := w.purge(purge.OneFlow, flow)
	assert.True(t, w.has("signals"))
	require.Len(t, plan.Kept, 1)
	assert.Equal(t, "signals", plan.Kept[0].Name)
}

func TestTheStartPointOfAllNodesOutlivesAPurgeOfSome(t *testing.T) {
	const all = "all-nodes=true"
	w := newWorld(t)
	_, _, err := w.fleet(all).PrepareJunction(t.Context(), w.log, pipe.StartAt{Now: true})
	require.NoError(t, err)
	for _, some := range []string{"node=a node=b", all + " shard=0/2"} {
		w.purge(purge.OneFlow, some)
		assert.True(t, w.hasStart(all), some)
	}
	w.purge(purge.OneFlow, all)
	assert.False(t, w.hasStart(all))
}

func TestAnotherNodesStartPointStaysThoughItsOutputsAreGone(t *testing.T) {
	const flow = "node=b output-stream=out-b"
	for _, other := range []string{flow, "node=b node=c output-stream=out-{node}"} {
		t.Run(other, func(t *testing.T) {
			w := newWorld(t)
			w.serve(other, "b")
			require.NoError(t, w.log.Delete(t.Context(), "out-b"))

			w.purge(purge.OneFlow, "node=a output-stream=out-b")
			assert.True(t, w.hasStart(flow))
			w.purge(purge.OneFlow, other)
			assert.False(t, w.hasStart(flow))
		})
	}
}
