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

const pull, eager = statemachine.Pull, statemachine.Eager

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
func (w world) start(flow pipe.Flow) (_ *supervisor.Supervisor, stop func()) {
	service := supervisor.New(supervisor.Config{Dial: w.store.Dial, Fleet: pipe.Fleet{Flow: flow}, Junction: junction.Direct, Logger: slog.New(slog.DiscardHandler)})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { service.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	w.t.Cleanup(stop)
	return service, stop
}

// serve runs the real service until it has caught up.
func (w world) serve(flow pipe.Flow) {
	service, stop := w.start(flow)
	require.Eventually(w.t, func() bool { return service.Status().State == supervisor.Running }, flowtest.Patience, time.Millisecond)
	stop()
}

// verify gives the report that every cut of the stream into stretches agrees on.
func (w world) verify(flow pipe.Flow) Report {
	w.t.Helper()
	var reports []Report
	for _, options := range []Options{{}, {Workers: 3, stretch: 1}, {Workers: 8, stretch: 3}} {
		report, err := Verify(w.t.Context(), w.Log, flow, options, new(Progress))
		require.NoError(w.t, err)
		if report.Lag != nil {
			assert.Positive(w.t, report.Lag.Age)
			report.Lag.Age = 0
		}
		reports = append(reports, report)
		require.Equal(w.t, reports[0], report)
	}
	return reports[0]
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
				assert.Equal(t, Report{Stream: w.Output, Next: n, Verified: n}, w.verify(w.Flow(rule)))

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
			"id":          {events: func(e []eventlog.Event) { e[3].ID = uuid.New() }, kind: Different, why: "id"},
			"type":        {events: func(e []eventlog.Event) { e[3].Type = "Other" }, kind: Different, why: "type"},
			"metadata":    {events: func(e []eventlog.Event) { e[3].Metadata = nil }, kind: Different, why: "metadata"},
			"by hand":     {events: func(e []eventlog.Event) { e[3].Data = []byte("\x1b[2J") }, kind: Extra, why: "another program"},
			"fingerprint": {events: func(e []eventlog.Event) { e[3].Data = bytes.Replace(e[3].Data, []byte("-pull"), []byte("x-pull"), 1) }, kind: Extra, why: "its id"},
		} {
			flow := w.Flow(pull)
			flow.OutputStream += name
			owed := w.owed(flow)
			if test.outputs != nil {
				owed = test.outputs(owed)
			}
			w.forge(flow, owed, test.events)
			report := w.verify(flow)
			require.NotNil(t, report.Difference, name)
			assert.False(t, report.OK(), name)
			assert.Contains(t, report.String(), fmt.Sprintf("3 outputs verified\n%s output at revision 3", test.kind), name)
			assert.Contains(t, report.Difference.Why, test.why, name)
			assert.NotContains(t, report.String(), "\x1b")
		}
	})
}

func TestVerifyFollowsTakeovers(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.Play("SRPP")
		_, err := w.Log.Append(t.Context(), w.Output, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "Tensed", JSON: true, Data: []byte(`{"tag":"Tensed"}`)})
		require.NoError(t, err)
		wider := w.Flow(pull, junction.Route{Stream: w.Consensus, Type: "ProposalAccepted", Input: input.LocalProposalAccepted})
		for _, flow := range []pipe.Flow{w.Flow(eager), w.Flow(pull), wider, w.Flow(pull)} {
			w.Play("SRoPSRP")
			w.serve(flow)
		}
		assert.Equal(t, Report{Stream: w.Output, Next: 11, Verified: 8, OtherRule: 4, OtherRoutes: 2, OtherProgram: 1}, w.verify(w.Flow(pull)))

		report := w.verify(wider)
		assert.Equal(t, Report{Stream: w.Output, Next: 11, Verified: 2, OtherRoutes: 8, OtherProgram: 1}, report)
		w.Play("P")
		assert.Contains(t, w.verify(wider).String(), "no service with these routes and this rule")
	})
}

func TestVerifyPassesOverExpiredOutputs(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.Play(strings.Repeat("SRP", 8))
		w.serve(w.Flow(pull))
		w.retain(w.Output, eventlog.Retention{MaxCount: 3})
		assert.Equal(t, Report{Stream: w.Output, Next: 8, Verified: 3, Expired: 5}, w.verify(w.Flow(pull)))

		require.NoError(t, w.Log.Delete(t.Context(), w.Output))
		assert.Equal(t, Report{Stream: w.Output, Next: 8, Expired: 8}, w.verify(w.Flow(pull)))
		w.Play("SRPP")
		assert.Contains(t, w.verify(w.Flow(pull)).String(), "stopped: 2 outputs owed")
		w.serve(w.Flow(pull))
		assert.Equal(t, Report{Stream: w.Output, Next: 10, Verified: 2, Expired: 8}, w.verify(w.Flow(pull)))
	})
}

func TestVerifyTellsAScavengeFromADifference(t *testing.T) {
	w, scavenge := scavengeable(t)
	flow := w.Flow(pull)
	w.Play(strings.Repeat("SRP", 8))
	w.serve(flow)
	// Each forgery lies where upstream is scavenged, and no scavenge could explain it.
	higher, lower := flow, flow
	higher.OutputStream, lower.OutputStream = "higher", "lower"
	forged := w.owed(flow)
	forged[3].Staged, forged[3].Released = 6, 6
	w.forge(higher, forged, nil)
	forged[3].Staged, forged[3].Released = 3, 3
	w.forge(lower, forged, nil)

	block := strings.TrimSuffix(w.Consensus, "*") + "block_"
	w.retain(w.Staging, eventlog.Retention{TruncateBefore: 2})
	require.NoError(t, w.Log.Delete(t.Context(), block+"2"))
	require.NoError(t, w.Log.Tombstone(t.Context(), block+"5"))
	assert.Equal(t, Report{Stream: w.Output, Next: 8, Verified: 8}, w.verify(flow))
	scavenge()
	assert.Equal(t, Report{Stream: w.Output, Next: 8, Verified: 4, Scavenged: 4}, w.verify(flow))
	assert.Contains(t, w.verify(higher).String(), "different output at revision 4")
	assert.Contains(t, w.verify(lower).String(), "different output at revision 3")

	// A Staged that was counted and is gone makes later pulls look tensed.
	w.Play("SPS")
	w.serve(flow)
	w.retain(w.Staging, eventlog.Retention{MaxCount: 1})
	scavenge()
	report := w.verify(flow)
	assert.True(t, report.OK() && report.EndScavenged, report)
}

func TestHorizonIsNotAStreamThatWasForgotten(t *testing.T) {
	w := newWorld(t, teststore.Embedded(t))
	w.Play("SS")
	quiet := w.Records(w.Staging)
	h := horizon{routes: w.Flow(pull).Routes, log: scripted{w.Log, func(yield func(eventlog.Message, error) bool) {
		yield(eventlog.Message{Record: quiet[0]}, nil)
		for i := range 3 * remembered {
			yield(eventlog.Message{Record: eventlog.Record{Stream: fmt.Sprint(w.Consensus, i)}}, nil)
		}
		yield(eventlog.Message{Record: quiet[1]}, nil)
	}}}
	scavenged, err := h.after(t.Context(), eventlog.Position{})
	require.NoError(t, err)
	assert.False(t, scavenged)
}

type scripted struct {
	Store
	all iter.Seq2[eventlog.Message, error]
}

func (s scripted) SubscribeAll(context.Context, eventlog.Position, []string) iter.Seq2[eventlog.Message, error] {
	return s.all
}

// awaited does something when Verify begins to wait for an output.
type awaited struct {
	Store
	do func()
}

func (a awaited) Subscribe(ctx context.Context, stream string, from uint64) iter.Seq2[eventlog.Record, error] {
	a.do()
	return a.Store.Subscribe(ctx, stream, from)
}

func TestVerifyTellsLagFromAStopAndFromALoss(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		flow := w.Flow(pull)
		w.Play("SRPPP")
		owed := w.owed(flow)
		report := w.verify(flow)
		assert.Equal(t, &Lag{Outputs: 3, First: owed[0], Stopped: true}, report.Lag)
		assert.False(t, report.OK())

		waiting := Options{Wait: flowtest.Patience}
		skipping := flow
		skipping.OutputStream += "_skipping"
		report, err := Verify(t.Context(), awaited{w.Log, func() { w.forge(skipping, owed[1:], nil) }}, skipping, waiting, new(Progress))
		require.NoError(t, err)
		assert.Contains(t, report.String(), "missing output at revision 0")

		report, err = Verify(t.Context(), awaited{w.Log, func() { w.serve(flow) }}, flow, waiting, new(Progress))
		require.NoError(t, err)
		assert.Contains(t, report.String(), "live lag: 3 outputs owed")
		assert.True(t, report.OK())

		// A checkpoint past an output that is owed shows that it will never come.
		w.Play("P")
		head, err := eventlog.Head(t.Context(), w.Log)
		require.NoError(t, err)
		_, err = w.Log.Append(t.Context(), flow.CheckpointStream(), eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "Checkpoint", JSON: true, Data: fmt.Appendf(nil,
			`{"format":1,"outputStream":%q,"fingerprint":%q,"nextOutput":3,"position":{"commit":%d,"prepare":%d}}`, w.Output, flow.Output().Fingerprint, head.Commit, head.Prepare)})
		require.NoError(t, err)
		assert.Contains(t, w.verify(flow).String(), "missing output at revision 3")
	})
}

func TestVerifyBesideARunningServiceWhoseOutputsExpire(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.retain(w.Output, eventlog.Retention{MaxCount: 5})
		w.start(w.Flow(pull))
		var playing sync.WaitGroup
		defer playing.Wait()
		for seed := range uint64(15) {
			playing.Go(func() { w.Play(flowtest.Blocks(seed, 6)) })
			report, err := Verify(t.Context(), w.Log, w.Flow(pull), Options{Workers: 2, stretch: 2, Wait: flowtest.Patience}, new(Progress))
			require.NoError(t, err)
			require.True(t, report.OK(), report)
			assert.Equal(t, report.Next, report.Verified+report.Expired)
			playing.Wait()
		}
	})
}

// interrupting ends a context when a stretch begins at a revision.
type interrupting struct {
	Store
	at     uint64
	cancel context.CancelFunc
}

func (i interrupting) Read(ctx context.Context, stream string, within eventlog.Range) iter.Seq2[eventlog.Record, error] {
	if within.From+1 == i.at {
		i.cancel()
	}
	return i.Store.Read(ctx, stream, within)
}

func TestVerifyGoesOnAfterAnInterrupt(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.Play(strings.Repeat("SRP", 9))
		w.serve(w.Flow(pull))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		report, err := Verify(ctx, interrupting{w.Log, 6, cancel}, w.Flow(pull), Options{stretch: 3}, new(Progress))
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, Report{Stream: w.Output, Next: 6, Verified: 6}, report)

		report, err = Verify(t.Context(), w.Log, w.Flow(pull), Options{From: report.Next}, new(Progress))
		require.NoError(t, err)
		assert.Equal(t, Report{Stream: w.Output, Next: 9, Verified: 3}, report)
	})
}
