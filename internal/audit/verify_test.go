package audit

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const pull, once, eager = statemachine.Pull, statemachine.Once, statemachine.Eager

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type world struct {
	*flowtest.World
	t     *testing.T
	store teststore.Store
}

func newWorld(t *testing.T, store teststore.Store) world {
	return world{flowtest.New(t, store), t, store}
}

func each(t *testing.T, test func(*testing.T, world)) {
	t.Parallel()
	teststore.Each(t, func(t *testing.T, store teststore.Store) { test(t, newWorld(t, store)) })
}

// scavengeable gives a world on an embedded store, and the call that scavenges it.
func scavengeable(t *testing.T) (world, func()) {
	t.Parallel()
	store, err := embedded.Open(t.TempDir(), embedded.WithoutSync())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return newWorld(t, teststore.Store{Dial: store.Dial}), func() { require.NoError(t, store.Scavenge(t.Context())) }
}

// start runs the real service.
func (w world) start(config supervisor.Config) (_ *supervisor.Supervisor, stop func()) {
	config.Dial = w.store.Dial
	config.Junction = junction.Direct
	config.Logger = slog.New(slog.DiscardHandler)
	service := supervisor.New(config)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { service.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	w.t.Cleanup(stop)
	return service, stop
}

// serveWith runs the real service until it has caught up.
func (w world) serveWith(config supervisor.Config) {
	w.t.Helper()
	service, stop := w.start(config)
	require.Eventually(w.t, func() bool { return service.Status().State == supervisor.Running }, flowtest.Timeout, time.Millisecond)
	stop()
}

func (w world) serve(flow pipe.Flow) {
	w.t.Helper()
	w.serveWith(supervisor.Config{Fleet: pipe.Fleet{Flow: flow}})
}

func (w world) verifyWith(log eventlog.Log, flow pipe.Flow, options Options) Result {
	w.t.Helper()
	result, err := Verify(w.t.Context(), log, pipe.Fleet{Flow: flow}, options, new(Progress))
	require.NoError(w.t, err)
	return result
}

// verify gives the result that every cut of the stream into stretches agrees on.
func (w world) verify(flow pipe.Flow) Result {
	w.t.Helper()
	var results []Result
	for _, options := range []Options{{}, {Workers: 3, stretch: 1}, {Workers: 8, stretch: 3}} {
		result := w.verifyWith(w.Log, flow, options)
		if lag := result.Nodes[0].Lag; lag != nil {
			assert.Positive(w.t, lag.Age)
			lag.Age = 0
		}
		results = append(results, result)
		require.Equal(w.t, results[0], result)
	}
	return results[0]
}

// expect holds a result to the counts, and to whether it passes.
func (w world) expect(result Result, passes bool, want Report) {
	w.t.Helper()
	want.Node = w.Node
	want.Stream = w.Output
	want.Pulled = result.Nodes[0].Pulled
	assert.Equal(w.t, []Report{want}, result.Nodes)
	assert.Equal(w.t, passes, result.OK(), result)
	assert.Equal(w.t, passes, strings.Contains(result.String(), "ok: "), result)
}

func (w world) append(stream, eventType, body string) {
	_, err := w.Log.Append(w.t.Context(), stream, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: eventType, JSON: true, Data: []byte(body)})
	require.NoError(w.t, err)
}

// owed gives the outputs that the history owes.
func (w world) owed(flow pipe.Flow) (outputs []output.Tensed) {
	head, err := eventlog.Head(w.t.Context(), w.Log)
	require.NoError(w.t, err)
	fold := flow.Fold(pipe.State{})
	for record, err := range eventlog.ReadAll(w.t.Context(), w.Log, eventlog.Position{}, head, flow.Routes.Prefixes()) {
		require.NoError(w.t, err)
		in, _ := flow.Routes.MatchOne(record)
		if outcome, _ := fold.Apply(&in); outcome.Tensed {
			outputs = append(outputs, fold.Output(&in, outcome))
		}
	}
	return outputs
}

func (w world) forge(flow pipe.Flow, outputs []output.Tensed, edit func([]eventlog.Event)) {
	var events []eventlog.Event
	next, err := w.Log.Next(w.t.Context(), flow.OutputStream)
	require.NoError(w.t, err)
	for i, tensed := range outputs {
		events = append(events, flow.Output().Encode(tensed, next+uint64(i)))
	}
	if edit != nil {
		edit(events)
	}
	for _, event := range events { // One by one, as ids may repeat.
		next, err := w.Log.Next(w.t.Context(), flow.OutputStream)
		require.NoError(w.t, err)
		_, err = w.Log.Append(w.t.Context(), flow.OutputStream, eventlog.ExpectNext(next), event)
		require.NoError(w.t, err)
	}
}

func (w world) retain(stream string, retention eventlog.Retention) {
	require.NoError(w.t, eventlog.SetRetention(w.t.Context(), w.Log, stream, eventlog.Any, retention))
}

func TestVerifyPassesTheServiceWithItsCorrections(t *testing.T) {
	for _, rule := range []statemachine.Rule{pull, eager} {
		t.Run(string(rule), func(t *testing.T) {
			each(t, func(t *testing.T, w world) {
				w.Play(flowtest.Blocks(1, 20) + "SSSP")
				require.NoError(t, junction.Correct(t.Context(), w.Log, w.Node, input.LocalProposalAccepted, 3, ""))
				w.Corrected("RRR")
				w.Play(flowtest.Blocks(2, 10))
				w.serve(w.Flow(rule))
				n := uint64(len(w.Want(rule)))
				w.expect(w.verify(w.Flow(rule)), true, Report{Next: n, Verified: n})

				var replayed, written bytes.Buffer
				_, err := Replay(t.Context(), w.Log, w.Flow(rule), &replayed, new(Progress))
				require.NoError(t, err)
				for _, record := range w.Records(w.Output) {
					fmt.Fprintf(&written, "%s\n", record.Data)
				}
				assert.Equal(t, written.String(), replayed.String())
			})
		})
	}
}

func TestVerifyFindsTheFirstDifference(t *testing.T) {
	type outputs = []output.Tensed
	each(t, func(t *testing.T, w world) {
		w.Play(strings.Repeat("SPRoP", 7))
		for name, test := range map[string]struct {
			outputs func(outputs) outputs
			events  func([]eventlog.Event)
			kind    Kind
			why     string
		}{
			"left out":       {outputs: func(o outputs) outputs { return slices.Delete(o, 3, 4) }, kind: Missing, why: "went past"},
			"doubled":        {outputs: func(o outputs) outputs { return slices.Insert(o, 3, o[2]) }, kind: Extra, why: "already covers"},
			"swapped":        {outputs: func(o outputs) outputs { o[3], o[4] = o[4], o[3]; return o }, kind: Missing, why: "went past"},
			"not tensed":     {outputs: func(o outputs) outputs { o[3].Cause.Commit--; return o }, kind: Extra, why: "not tensed"},
			"cause far away": {outputs: func(o outputs) outputs { o[3].Cause.Commit <<= 20; return o }, kind: Missing, why: "went past"},
			"higher count":   {outputs: func(o outputs) outputs { o[3].Staged++; o[3].Released++; return o }, kind: Different, why: "body"},
			"lower count":    {outputs: func(o outputs) outputs { o[3].Staged--; return o }, kind: Different, why: "body"},
			"counts from here on": {outputs: func(o outputs) outputs {
				for i := 3; i < len(o); i++ {
					o[i].Released++
				}
				return o
			}, kind: Different, why: "body"},
			"edited":   {events: func(e []eventlog.Event) { e[3].ID = uuid.New() }, kind: Missing, why: "went past"},
			"type":     {events: func(e []eventlog.Event) { e[3].Type = "\x1b[2J" }, kind: Different, why: "type"},
			"metadata": {events: func(e []eventlog.Event) { e[3].Metadata = []byte(`{"revision":3}`) }, kind: Different, why: "metadata"},
		} {
			flow := w.Flow(pull)
			flow.OutputStream += name
			owed := w.owed(flow)
			if test.outputs != nil {
				owed = test.outputs(owed)
			}
			w.forge(flow, owed, test.events)
			result := w.verify(flow)
			difference := result.Nodes[0].Difference
			require.NotNil(t, difference, name)
			assert.False(t, result.OK(), name)
			assert.EqualValues(t, 3, result.Nodes[0].Verified, name)
			assert.Contains(t, result.String(), fmt.Sprintf("%s output at revision %d", test.kind, 3+result.Nodes[0].Strays), name)
			assert.Contains(t, difference.Why, test.why, name)
			assert.NotContains(t, result.String(), "\x1b")
		}
	})
}

// hooked does something before each read of a stream.
type hooked struct {
	eventlog.Log
	before func(stream string, within eventlog.Range)
}

func (h hooked) Read(ctx context.Context, stream string, within eventlog.Range) iter.Seq2[eventlog.Record, error] {
	h.before(stream, within)
	return h.Log.Read(ctx, stream, within)
}

// whenAwaited does something when Verify begins to wait for an output.
func (w world) whenAwaited(do func()) eventlog.Log {
	var once sync.Once
	return hooked{w.Log, func(_ string, within eventlog.Range) {
		if within.Limit == smallestPage {
			once.Do(do)
		}
	}}
}

func TestVerifyTellsLagFromAStopAndFromALoss(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		flow := w.Flow(pull)
		w.Play("SRPPP")
		owed := w.owed(flow)
		w.expect(w.verify(flow), false, Report{NeverServed: true, Lag: &Lag{Outputs: 3, First: owed[0], Stopped: true}})

		waiting := Options{Wait: flowtest.Timeout}
		skipping := flow
		skipping.OutputStream += "_skipping"
		result := w.verifyWith(w.whenAwaited(func() { w.forge(skipping, owed[1:], nil) }), skipping, waiting)
		assert.Contains(t, result.String(), "missing output at revision 0")

		result = w.verifyWith(w.whenAwaited(func() { w.serve(flow) }), flow, waiting)
		assert.Contains(t, result.String(), "live lag: 3 outputs owed")
		assert.True(t, result.OK())

		// A checkpoint past an output that is owed shows that it will never come.
		w.Play("P")
		assert.Contains(t, w.verify(flow).String(), "the service is down")
		head, err := eventlog.Head(t.Context(), w.Log)
		require.NoError(t, err)
		w.append(flow.CheckpointStream(), "Checkpoint", fmt.Sprintf(
			`{"format":1,"outputStream":%q,"fingerprint":%q,"nextOutput":3,"position":{"commit":%d,"prepare":%d}}`, w.Output, flow.Output().Fingerprint, head.Commit, head.Prepare))
		assert.Contains(t, w.verify(flow).String(), "missing output at revision 3")
	})
}

func TestVerifyBesideARunningServiceWhoseOutputsExpire(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.retain(w.Output, eventlog.Retention{MaxCount: 50})
		w.Play(strings.Repeat("P", 45))
		w.serve(w.Flow(pull))
		w.start(supervisor.Config{Fleet: pipe.Fleet{Flow: w.Flow(pull)}})
		var playing sync.WaitGroup
		defer playing.Wait()
		for seed := range uint64(8) {
			playing.Go(func() { w.Play(flowtest.Blocks(seed, 6)) })
			result := w.verifyWith(w.Log, w.Flow(pull), Options{Workers: 2, stretch: 8, Wait: flowtest.Timeout})
			require.True(t, result.OK(), result)
			report := result.Nodes[0]
			assert.Equal(t, report.Next, report.Verified+report.Expired)
			playing.Wait()
		}
	})
}

func TestVerifyGoesOnAfterAnInterrupt(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.Play(strings.Repeat("SRP", 9))
		w.serve(w.Flow(pull))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		interrupting := hooked{w.Log, func(_ string, within eventlog.Range) {
			if within.From == 5 {
				cancel()
			}
		}}
		result, err := Verify(ctx, interrupting, pipe.Fleet{Flow: w.Flow(pull)}, Options{stretch: 3}, new(Progress))
		require.ErrorIs(t, err, context.Canceled)
		w.expect(result, true, Report{Next: 6, Verified: 6})
		w.expect(w.verifyWith(w.Log, w.Flow(pull), Options{From: 6}), true, Report{Next: 9, Verified: 3})

		since := w.Records(w.Output)[8].Created.Add(time.Nanosecond)
		w.Play("SRP")
		w.serve(w.Flow(pull))
		w.expect(w.verifyWith(w.Log, w.Flow(pull), Options{Since: since}), true, Report{Next: 10, Verified: 1, Trusted: 9})
	})
}
