package explain

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

type world struct {
	*flowtest.World
	store teststore.Store
	fleet pipe.Fleet
	// read counts the records of upstream that Explain has been given.
	read int
}

func newWorld(t *testing.T, rule statemachine.Rule) *world {
	t.Parallel()
	store := teststore.Embedded(t)
	w := &world{World: flowtest.New(t, store), store: store}
	w.fleet.Flow = w.Flow(rule)
	return w
}

// serve runs the real service until it has caught up.
func (w *world) serve(start pipe.StartAt) {
	service := supervisor.New(supervisor.Config{Dial: w.store.Dial, Fleet: w.fleet, Start: start, Junction: junction.Direct, Logger: slog.New(slog.DiscardHandler)})
	ctx, cancel := context.WithCancel(w.T.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { service.Run(ctx) })
	require.Eventually(w.T, func() bool { return service.Status().State == supervisor.Running }, flowtest.Timeout, time.Millisecond)
}

type counting struct {
	eventlog.Log
	read *int
}

func (c counting) SubscribeAll(ctx context.Context, after eventlog.Position, prefixes []string) iter.Seq2[eventlog.Message, error] {
	return func(yield func(eventlog.Message, error) bool) {
		for message, err := range c.Log.SubscribeAll(ctx, after, prefixes) {
			*c.read++
			if !yield(message, err) {
				return
			}
		}
	}
}

func (w *world) explain(span Span, around int) Explanation {
	w.read = 0
	explanation, err := Explain(w.T.Context(), counting{w.Log, &w.read}, w.fleet, w.Node, span, Options{Around: around, Zone: time.UTC})
	require.NoError(w.T, err)
	return explanation
}

func (w *world) all() []Line {
	return w.explain(Span{To: Moment{Time: time.Now().Add(time.Hour)}}, 0).Inputs
}

func (w *world) verdicts() (verdicts []Verdict) {
	for _, line := range w.all() {
		if line.Kind == input.ConsensusReached {
			verdicts = append(verdicts, line.Verdict)
		}
	}
	return verdicts
}

func at(moment Moment) Span { return Span{From: moment, To: moment} }

func TestEachPullHasItsReason(t *testing.T) {
	w := newWorld(t, statemachine.Once)
	w.fleet.Flow.LostAfter = 2
	w.Play("P")
	w.serve(pipe.StartAt{Now: true})
	w.Play("SPRPP" + "SPP")
	w.serve(pipe.StartAt{})
	w.Play("SRP")
	assert.Equal(t, []Verdict{BeforeStart, InTransit, Written, AlreadyTold, InTransit, Written, NotYetWritten}, w.verdicts())
	lines := w.all()
	assert.Contains(t, lines[7].Why, "passed by 1 time, and written off at 2")
	assert.EqualValues(t, 1, lines[8].WrittenOff)

	w.fleet.Flow.Rule = statemachine.Pull
	assert.Equal(t, AlreadyTold, w.verdicts()[3], "the rule of that time counts, not that of the settings")
	assert.Contains(t, w.explain(at(Moment{Time: time.Now()}), 20).String(), "as the service did, under --rule once --lost-after 2)")
	require.NoError(t, eventlog.SetRetention(t.Context(), w.Log, w.Output, eventlog.Any, eventlog.Retention{MaxCount: 1}))
	assert.Equal(t, Expired, w.verdicts()[2])
}

func TestAnOutputThatWasLeftOut(t *testing.T) {
	w := newWorld(t, statemachine.Pull)
	w.Play("P")
	_, err := w.Log.Append(t.Context(), w.Output, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "Tensed"})
	require.NoError(t, err)
	w.Play("P")
	w.serve(pipe.StartAt{})
	w.Play("PP")
	stream := w.fleet.Flow.Output()
	_, err = w.Log.Append(t.Context(), w.Output, eventlog.Any, stream.Encode(stream.Tensed(w.all()[3].Event, 0, 0), 2))
	require.NoError(t, err)
	assert.Equal(t, []Verdict{BeforeTakeover, Written, NeverWritten, Written}, w.verdicts())
}

func TestAStrayDoesNotExcuseTheFirstOutput(t *testing.T) {
	w := newWorld(t, statemachine.Pull)
	w.Play("SP")
	w.serve(pipe.StartAt{})
	w.Play("RP")
	_, err := w.Log.Append(t.Context(), w.Output, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "Tensed"})
	require.NoError(t, err)
	assert.Equal(t, []Verdict{InTransit, NotYetWritten}, w.verdicts())
}

func TestANodeOfAFleetOwesNothingBeforeItBegan(t *testing.T) {
	w := newWorld(t, statemachine.Pull)
	routes, err := junction.NewFleetTable(junction.DefaultRoutes([]string{"{node}_staging"}, []string{w.Consensus}))
	require.NoError(t, err)
	w.fleet = pipe.Fleet{AllNodes: true, Flow: pipe.Flow{Routes: routes, Rule: statemachine.Pull, OutputStream: "out-{node}", OutputType: "Tensed"}}
	w.Play("PSoPRP")
	w.serve(pipe.StartAt{})
	assert.Equal(t, []Verdict{BeforeBeginning, InTransit, Written}, w.verdicts())
}

func TestEveryMomentIsToldAsInAFoldFromTheStart(t *testing.T) {
	w := newWorld(t, statemachine.Pull)
	w.Play(flowtest.Blocks(3, 60))
	w.serve(pipe.StartAt{}) // So every output is later than every cause.
	all := w.all()
	const around = 2
	for i := around; i < len(all)-around; i++ {
		want := append([]Line{}, all[i-around:i+around+1]...)
		for j, place := range []Place{Before, Before, Within, After, After} {
			want[j].Place = place
		}
		event := all[i].Event
		require.Equal(t, want, w.explain(at(Moment{Stream: event.Stream, Revision: event.Revision}), around).Inputs)
		require.Contains(t, w.explain(at(Moment{Time: all[i].Time}), around).Inputs, want[around])
		require.Less(t, w.read, len(all)/2)
	}
}

func TestWhereOutputsAreRareItBeginsAtACheckpoint(t *testing.T) {
	w := newWorld(t, statemachine.Pull)
	padded := func(event *eventlog.Event) {
		event.Metadata = fmt.Appendf(nil, `{"pad":%q}`, strings.Repeat("x", 40_000))
	}
	w.Play("PS")
	for range 12 {
		w.Play(strings.Repeat("SRP", 3), padded)
		w.serve(pipe.StartAt{})
	}
	all := w.all()
	asked := all[len(all)-1]
	expectNear := func() {
		explanation := w.explain(at(Moment{Position: asked.Event.Position}), 1)
		assert.Equal(t, "checkpoint", explanation.Origin.Kind)
		assert.Contains(t, explanation.Inputs, asked)
		assert.Less(t, w.read, len(all)/2)
	}
	expectNear()

	// The checkpoints of that time are now only in $all.
	for range 16 {
		w.Play("SRP")
		w.serve(pipe.StartAt{})
	}
	expectNear()
}

func TestInputsAreListedAcrossTheJumpThatAScavengeLeaves(t *testing.T) {
	w := newWorld(t, statemachine.Pull)
	w.Play("o")
	w.store.Scavenge(t)
	w.Play("SRP")
	w.serve(pipe.StartAt{})
	explanation := w.explain(at(Moment{Time: time.Now()}), 3)
	require.Len(t, explanation.Inputs, 3)
	assert.Equal(t, Written, explanation.Inputs[2].Verdict)
	assert.Empty(t, explanation.Notes)

	w.Play("S")
	w.store.Scavenge(t)
	w.Play("RP")
	around := w.explain(at(Moment{Position: explanation.Inputs[2].Event.Position}), 3)
	assert.Len(t, around.Inputs, 2+1+3)
}

func TestThereIsNoVerdictWhereUpstreamIsLost(t *testing.T) {
	for name, test := range map[string]struct {
		history string
		want    []Verdict
	}{
		"at the beginning": {"SPRSRP", []Verdict{Unknown, Written, InTransit}},
		"after an output":  {"PSPRSRP", []Verdict{Written, Unknown, Written, InTransit}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, statemachine.Pull)
			w.Play(test.history)
			w.serve(pipe.StartAt{})
			require.NoError(t, eventlog.SetRetention(t.Context(), w.Log, w.Staging, eventlog.Any, eventlog.Retention{MaxCount: 1}))
			w.store.Scavenge(t)
			w.Play("SP")
			assert.Equal(t, test.want, w.verdicts())

			explanation := w.explain(at(Moment{Time: time.Now()}), 20)
			assert.Regexp(t, `^.*\n.*\nthe count is unknown .*scavenged\n`, explanation.String())
			assert.Regexp(t, `pull +\? .*the count here is unknown`, explanation.String())
			assert.NotContains(t, explanation.String(), "never written")
			printed, err := json.Marshal(explanation)
			require.NoError(t, err)
			assert.Contains(t, string(printed), `"inTransit":null,"tensed":null`)
		})
	}
}

func TestAnErrorNamesItsStreamOnce(t *testing.T) {
	w := newWorld(t, statemachine.Pull)
	require.NoError(t, w.Log.Tombstone(t.Context(), "closed"))
	_, err := Explain(t.Context(), w.Log, w.fleet, w.Node, at(Moment{Stream: "closed"}), Options{Zone: time.UTC})
	require.True(t, eventlog.IsBarred(err))
	assert.Equal(t, 1, strings.Count(err.Error(), `"closed"`))
}

func TestATombstonedOutputStreamHasARemedy(t *testing.T) {
	w := newWorld(t, statemachine.Pull)
	require.NoError(t, w.Log.Tombstone(t.Context(), w.Output))
	span, err := ParseSpan("now", time.Now())
	require.NoError(t, err)
	_, err = Explain(t.Context(), w.Log, w.fleet, w.Node, span, Options{Zone: time.UTC})
	require.ErrorIs(t, err, eventlog.ErrTombstoned)
	_, remedy := eventlog.Explain(err)
	assert.Contains(t, remedy, "another --output-stream")
}
