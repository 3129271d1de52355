package junction_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/projections"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const scriptTimeout = time.Minute

// scriptRun is a junction in a store. Its streams' names begin with base.
type scriptRun struct {
	t          *testing.T
	ctx        context.Context
	log        eventlog.Log
	base       string
	table      *junction.Table
	projection projections.Definition
	// read is how much of the input stream has been returned.
	read uint64
}

func newScriptRun(t *testing.T, store teststore.Store) *scriptRun {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), scriptTimeout)
	t.Cleanup(cancel)
	return &scriptRun{t: t, ctx: ctx, log: store.Log(t), base: teststore.Name(t)}
}

// install starts the junction of a node, or of a fleet if node is empty. It emits nothing for what the store holds.
func (r *scriptRun) install(node string, routes ...junction.Route) {
	routes = append(routes, junction.Route{Stream: "end_of_" + r.base + ".", Type: "End", Input: input.ConsensusReached})
	var err error
	r.table, err = junction.NewFleetTable(routes)
	if node != "" {
		r.table, err = junction.NewTable(node, routes)
	}
	require.NoError(r.t, err)
	starts := "starts_of_" + r.base + "."
	r.projection = r.table.Projection(r.base).After(starts, r.append(starts, upstream("Start", "")))
	require.NoError(r.t, r.projection.Install(r.ctx, r.log))
	r.t.Cleanup(func() {
		_, err := r.projection.Uninstall(r.ctx, r.log)
		require.NoError(r.t, err)
	})
}

func upstream(kind, body string) eventlog.Event {
	return eventlog.Event{ID: uuid.New(), Type: kind, Data: []byte(body)}
}

// hiddenUpstream is an event that the server shows to no projection.
func hiddenUpstream() eventlog.Event {
	return eventlog.Event{ID: uuid.New(), Type: "A", JSON: true, Data: []byte("{broken")}
}

func (r *scriptRun) append(stream string, events ...eventlog.Event) uint64 {
	last, err := r.log.Append(r.ctx, stream, eventlog.Any, events...)
	require.NoError(r.t, err)
	return last
}

// emitted appends an event that marks the end, and returns what is emitted up to and including that.
func (r *scriptRun) emitted() []input.Emitted {
	end := "end_of_" + r.base + "."
	r.append(end, upstream("End", ""))
	var all []input.Emitted
	for record, err := range r.log.Subscribe(r.ctx, r.projection.Target, r.read) {
		require.NoError(r.t, err)
		emitted, err := input.Decode(record)
		require.NoError(r.t, err)
		require.Equal(r.t, record.Revision == 0, emitted.First)
		r.read++
		// In a shared store, a fleet also routes the corrections of other tests.
		if strings.Contains(emitted.Origin.Stream, r.base) {
			all = append(all, emitted)
		}
		if emitted.Origin.Stream == end {
			break
		}
	}
	return all
}

// restart makes the server load the script anew, and go on from its checkpoint.
func (r *scriptRun) restart() {
	require.NoError(r.t, r.log.CommandProjection(r.ctx, r.projection.Name, eventlog.Disable))
	require.Eventually(r.t, func() bool {
		listed, err := r.log.Projections(r.ctx)
		for _, projection := range listed {
			if projection.Name == r.projection.Name {
				return err == nil && projection.Stopped()
			}
		}
		return false
	}, scriptTimeout, 10*time.Millisecond)
	require.NoError(r.t, r.log.CommandProjection(r.ctx, r.projection.Name, eventlog.Enable))
}

// compare holds what the script emits for the events after a position against what Go makes of them.
func (r *scriptRun) compare(after eventlog.Position) (agreed, deferred int) {
	byOrigin := map[eventlog.Locator]input.Emitted{}
	all := r.emitted()
	missed := missedIn(all)
	for _, emitted := range all {
		require.NotContains(r.t, byOrigin, emitted.Origin)
		byOrigin[emitted.Origin] = emitted
	}
	head, err := eventlog.Head(r.ctx, r.log)
	require.NoError(r.t, err)
	for record, err := range eventlog.ReadAll(r.ctx, r.log, after, head, r.table.Prefixes()) {
		require.NoError(r.t, err)
		if !strings.Contains(record.Stream, r.base) {
			continue
		}
		got := byOrigin[record.Locator()]
		delete(byOrigin, record.Locator())
		if got.Deferred || slices.Contains(missed, input.Missed{Stream: record.Stream, From: record.Revision, To: record.Revision, Certain: true}) {
			deferred++
			continue
		}
		want := r.table.Match(nil, record)
		for i := range got.Inputs {
			got.Inputs[i].Created = record.Created
		}
		require.Equal(r.t, want, got.Inputs, "%s %s\nbody %.2000q\nmetadata %.2000q", record.Locator(), record.Type, record.Data, record.Metadata)
		agreed += min(1, len(want))
	}
	require.Empty(r.t, byOrigin)
	return agreed, deferred
}

func (r *scriptRun) head() eventlog.Position {
	head, err := eventlog.Head(r.ctx, r.log)
	require.NoError(r.t, err)
	return head
}

func TestTheScriptAndTheGoRoutesAgree(t *testing.T) {
	const seeds = 8
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		var agreed, deferred int
		for seed := range uint64(seeds) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				run := newScriptRun(t, store)
				odd := newOddities(seed, run.base)
				fleetOrNode := []string{"", odd.nodes[seed/2%3]}
				run.install(fleetOrNode[seed%2], odd.routes()...)
				start := run.head()
				for range 50 {
					events := make([]eventlog.Event, 10)
					for i := range events {
						events[i] = odd.event()
					}
					run.append(odd.stream(), events...)
				}
				same, left := run.compare(start)
				agreed += same
				deferred += left
			})
		}
		t.Logf("%d agreed, %d deferred", agreed, deferred)
		require.Greater(t, agreed, 50*seeds)
		require.Greater(t, agreed, deferred)
	})
}

func TestTheScriptDefersWhatIsLargeOrOddAndNothingOrdinary(t *testing.T) {
	numbers := func(n int) string { return `{"n":7,"list":[` + strings.Repeat("7,", n) + `0.5]}` }
	nested := func(n int) string { return `{"n":7,"deep":` + strings.Repeat("[", n) + strings.Repeat("]", n) + `}` }
	var names strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&names, `"k%d":0,`, i)
	}
	cases := []struct {
		name, kind, body, metadata string
		deferred                   bool
	}{
		{name: "a date, a GUID and a price", kind: "Tested", body: `{"at":"2024-01-02T03:04:05.678Z","id":"5b0c5c1e-0f0e","price":1.50,"N":7}`},
		{name: "a large body that no route reads", kind: "Plain", body: numbers(450_000)},
		{name: "a large body that is no JSON", kind: "Keyed", body: strings.Repeat("\x08\xff", 450_000)},
		{name: "the most that is parsed", kind: "Tested", body: `{"n":7,"text":"` + strings.Repeat("x", 55_000) + `","list":[` + strings.Repeat("7,", 4000) + `7]}`},
		{name: "many numbers that are quoted", kind: "Tested", body: numbers(2000)},
		{name: "many names", kind: "Tested", body: `{` + names.String() + `"N":7}`},
		{name: "a block of 150 proposals", kind: "Listed", body: `{"list":[` + strings.Repeat(`{"by":7,"n":1},`, 149) + `{"by":7}]}`},
		{name: "900 kB of numbers", kind: "Tested", body: numbers(450_000), deferred: true},
		{name: "more numbers than are quoted", kind: "Keyed", body: numbers(3500), deferred: true},
		{name: "a long array", kind: "Listed", body: numbers(1000), deferred: true},
		{name: "many names before an array", kind: "Listed", body: `{` + names.String() + `"List":[` + strings.Repeat("{},", 100) + `{}]}`, deferred: true},
		{name: "large metadata", kind: "Plain", metadata: numbers(450_000), deferred: true},
		{name: "nesting that Go refuses", kind: "Tested", body: nested(10_001), deferred: true},
		{name: "an end inside an escape", kind: "Tested", body: `{"n":"\u00`, deferred: true},
	}
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		run := newScriptRun(t, store)
		run.install("7",
			junction.Route{Stream: run.base, Type: "Plain", Input: input.ConsensusReached},
			junction.Route{Stream: run.base, Type: "Keyed", Key: "n", Input: input.LocalProposalStaged},
			junction.Route{Stream: run.base, Type: "Tested", Where: map[string]string{"n": "{node}"}, Input: input.LocalProposalAccepted},
			junction.Route{Stream: run.base, Type: "Listed", Each: "list", Where: map[string]string{"by": "{node}"}, Key: "n", Input: input.LocalProposalAccepted},
		)
		for _, test := range cases {
			event := upstream(test.kind, test.body)
			event.Metadata = []byte(test.metadata)
			run.append(run.base, event)
			emitted := run.emitted()
			require.Len(t, emitted, 2, test.name)
			assert.Equal(t, test.deferred, emitted[0].Deferred, test.name)
		}
	})
}

func missedIn(all []input.Emitted) (missed []input.Missed) {
	for _, emitted := range all {
		missed = append(missed, emitted.Missed...)
	}
	return missed
}

func TestTheScriptReportsTheEventsThatItWasNotShown(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		run := newScriptRun(t, store)
		a, b := run.base+"-a", run.base+"-b"
		run.append(a, upstream("A", ""))
		run.install("n", junction.Route{Stream: run.base + "-*", Type: "A", Input: input.LocalProposalStaged})

		run.append(a, upstream("A", ""), upstream("Other", ""))
		run.append(b, upstream("A", ""))
		emitted := run.emitted()
		require.Len(t, emitted, 3, "nothing is emitted for the event before the start")
		assert.Equal(t, []input.Missed{{Stream: a, From: 0, To: 0}}, missedIn(emitted), "a stream that is met in the middle")

		run.append(a, hiddenUpstream(), hiddenUpstream(), upstream("Other", ""))
		run.append("unrouted_"+run.base, upstream("A", ""), hiddenUpstream(), upstream("A", ""))
		require.NoError(t, run.log.Tombstone(run.ctx, b))
		assert.Equal(t, []input.Missed{{Stream: a, From: 3, To: 4, Certain: true}}, missedIn(run.emitted()), "a jump at an event that is not emitted")

		run.restart()
		run.append(a, hiddenUpstream(), upstream("A", ""))
		emitted = run.emitted()
		require.Len(t, emitted, 2)
		assert.Equal(t, []input.Missed{{Stream: a, From: 6, To: 6}}, emitted[0].Missed, "a restart forgets the revisions")

		for range 40 {
			run.append(a, hiddenUpstream(), upstream("Other", ""))
		}
		emitted = run.emitted()
		assert.Len(t, emitted[0].Missed, 32)
		assert.True(t, emitted[0].MissedMore)
		assert.False(t, run.emitted()[0].MissedMore)
	})
}

func TestMetadataThatIsCutShortDoesNotFaultTheJunction(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		run := newScriptRun(t, store)
		run.install("n", junction.Route{Stream: run.base, Type: "A", Input: input.ConsensusReached})
		appendWith := func(metadata string) uint64 {
			return run.append(run.base, eventlog.Event{ID: uuid.New(), Type: "A", JSON: true, Data: []byte("{}"), Metadata: []byte(metadata)})
		}
		for _, metadata := range []string{"{", ` {"a":1,`, `{"a":"b"`, `{"a":{"b":"}"}`} {
			revision := appendWith(metadata)
			emitted := run.emitted()
			require.Len(t, emitted, 1, metadata)
			assert.Equal(t, []input.Missed{{Stream: run.base, From: revision, To: revision, Certain: true}}, emitted[0].Missed, metadata)
		}
		for _, metadata := range []string{`{"a":{"b":"\"{"}} `, "text", `{"a":[` + strings.Repeat(`"",{},`, 10_000) + `{}]}`} {
			appendWith(metadata)
			require.Len(t, run.emitted(), 2, metadata)
		}
	})
}

func TestAJunctionWithoutAStartEmitsThePast(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		run := newScriptRun(t, store)
		body, _ := json.Marshal(map[string]int{"localOffset": 41})
		run.append(run.base, upstream("LocalProposalStaged", string(body)))
		table, err := junction.NewTable(run.base, junction.DefaultRoutes([]string{"{node}"}, nil))
		require.NoError(t, err)
		projection := table.Projection("")
		require.NoError(t, projection.Install(run.ctx, run.log))
		record, _, err := eventlog.First(run.log.Subscribe(run.ctx, projection.Target, 0))
		require.NoError(t, err)
		assert.Equal(t, "LocalProposalStaged", record.Type)
		assert.JSONEq(t, `{"format":2,"stream":"`+run.base+`","revision":0,"first":true,"inputs":[{"kind":"LocalProposalStaged","keys":["41"]}]}`, string(record.Data))
		_, err = projection.Uninstall(run.ctx, run.log)
		require.NoError(t, err)
	})
}
