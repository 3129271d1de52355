package survey

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

// history is a log whose events are written as "STREAM TYPE [BODY [METADATA]]".
type history struct {
	Store
	mu     sync.Mutex
	events []string
	// grown is closed by the next append, and reads counts the reads of $all.
	grown chan struct{}
	reads int
}

func newHistory(events ...string) *history {
	return &history{events: events, grown: make(chan struct{})}
}

func (h *history) append(events ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, events...)
	close(h.grown)
	h.grown = make(chan struct{})
}

func (h *history) records() (records []eventlog.Record, grown chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i, event := range h.events {
		fields := append(strings.Split(event, " "), "", "")
		records = append(records, eventlog.Record{
			Stream:   fields[0],
			Position: eventlog.Position{Commit: uint64(i + 1)},
			Event:    eventlog.Event{Type: fields[1], Data: []byte(fields[2]), Metadata: []byte(fields[3])},
		})
	}
	return records, h.grown
}

func (h *history) newest(limit int, wanted func(eventlog.Record) bool) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		records, _ := h.records()
		records = slices.DeleteFunc(records, func(record eventlog.Record) bool { return !wanted(record) })
		for _, record := range slices.Backward(records[max(0, len(records)-limit):]) {
			if !yield(record, nil) {
				return
			}
		}
	}
}

func (h *history) Recent(_ context.Context, limit int) iter.Seq2[eventlog.Record, error] {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reads++
	return h.newest(limit, func(eventlog.Record) bool { return true })
}

func (h *history) Read(_ context.Context, stream string, within eventlog.Range) iter.Seq2[eventlog.Record, error] {
	return h.newest(within.Limit, func(record eventlog.Record) bool { return record.Stream == stream })
}

func (h *history) SubscribeAll(ctx context.Context, after eventlog.Position, _ []string) iter.Seq2[eventlog.Message, error] {
	return func(yield func(eventlog.Message, error) bool) {
		for next := int(after.Commit); ; {
			records, grown := h.records()
			for _, record := range records[next:] {
				if !yield(eventlog.Message{Record: record}, nil) {
					return
				}
			}
			next = len(records)
			select {
			case <-grown:
			case <-ctx.Done():
				yield(eventlog.Message{}, ctx.Err())
				return
			}
		}
	}
}

const (
	staged = "staging-n1 LocalProposalStaged"
	pulled = "block-1 ConsensusReached"
	ours   = `{"byProposer":{"proposerId":"n1"}}`
	theirs = `{"byProposer":{"proposerId":"n2"}}`
)

func accepted(body string) string { return "block-1 ProposalAccepted " + body }

func blocks(n int) []string { return slices.Repeat([]string{accepted(theirs), pulled}, n) }

func defaultRoutes() []junction.Route {
	return junction.DefaultRoutes([]string{"staging-{node}"}, []string{"block-*"})
}

func tableOf(t *testing.T, node string, routes []junction.Route) *junction.Table {
	t.Helper()
	table, err := junction.NewTable(node, routes)
	if node == "" {
		table, err = junction.NewFleetTable(routes)
	}
	require.NoError(t, err)
	return table
}

// withRoute puts a route in place of the default ones for its kind of input.
func withRoute(route junction.Route) []junction.Route {
	sameInput := func(other junction.Route) bool { return other.Input == route.Input }
	return append(slices.DeleteFunc(defaultRoutes(), sameInput), route)
}

type hintCase struct {
	events []string
	routes []junction.Route
	fleet  bool
	counts Counts
	// want has a pattern for each hint, which begins with whether it is likely.
	want []string
	// mends is set if the routes that the hints give must leave no likely hint.
	mends bool
}

func (c hintCase) run(t *testing.T) {
	node := "n1"
	if c.fleet {
		node = ""
	}
	routes := c.routes
	if routes == nil {
		routes = defaultRoutes()
	}
	seen, err := Recent(t.Context(), newHistory(c.events...), tableOf(t, node, routes), 100)
	require.NoError(t, err)
	hints := seen.Hints(c.counts)
	require.Len(t, hints, len(c.want), "%v", hints)
	for i, hint := range hints {
		assert.Regexp(t, c.want[i], fmt.Sprint(hint.Likely, " ", hint.Problem))
	}
	if !c.mends {
		return
	}

	var file struct {
		Routes []junction.Route `yaml:"extra-routes"`
	}
	require.NoError(t, yaml.Unmarshal([]byte(ExtraRoutes(hints)), &file))
	seen, err = Recent(t.Context(), newHistory(c.events...), tableOf(t, node, slices.Concat(routes, file.Routes)), 100)
	require.NoError(t, err)
	assert.False(t, slices.ContainsFunc(seen.Hints(c.counts), IsLikely), "%v", seen.Hints(c.counts))
}

func TestHealthyFlowsGetNoLikelyHint(t *testing.T) {
	eachRoute := junction.Route{Stream: "block-*", Type: "Sealed", Each: "taken", Where: map[string]string{"by": "{node}"}, Input: input.LocalProposalAccepted}
	for name, test := range map[string]hintCase{
		"empty":                      {},
		"the service's own streams":  {events: []string{"detecting_tension_input-n2-1234 ConsensusReached", "detecting_tension_corrections-n2 LocalProposalStaged"}},
		"quiet of late":              {events: append([]string{"other LocalProposalStaged"}, blocks(3)...), counts: Counts{Staged: 1, Released: 1}},
		"a first proposal waits":     {events: append([]string{staged}, blocks(many-1)...), want: []string{`^false .*seen are "n2";`}},
		"a new node among others":    {events: append([]string{"staging-n2 LocalProposalStaged"}, blocks(30)...), want: []string{`^false .*"staging-n2"`, `^false .*"n2"`}},
		"idle since before the rest": {events: append([]string{staged, accepted(ours)}, blocks(60)...), want: []string{`^false .*"n2"`}},
		"a shared store": {
			events: append([]string{"shop LocalProposalStaged", "shop LocalProposalAccepted", "shop ConsensusReached"}, blocks(3)...),
			want:   []string{`^false LocalProposalStaged .*"shop"`, `^false .*"n2"`},
		},
		"one bad body among good ones": {events: append([]string{staged, accepted("oops")}, blocks(1)...), want: []string{`^false .*"n2"`}},
		"a type that only begins alike": {
			events: []string{"staging-n1 LocalProposalStagedTooLate", "staging-n1 local-proposal-staged-late", pulled},
			want:   []string{`^false no LocalProposalStaged event .* have the types`},
		},
		"a producer that writes both types": {events: slices.Repeat([]string{pulled, "block-1 V2.ConsensusReached"}, 5)},
		"blocks that take nothing":          {events: []string{`block-1 Sealed {"taken":[]}`, pulled}, routes: withRoute(eachRoute)},
		"a fleet":                           {events: append([]string{"staging-n2 LocalProposalStaged"}, blocks(30)...), fleet: true},
	} {
		t.Run(name, test.run)
	}
}

func TestWrongTypes(t *testing.T) {
	for _, format := range []string{"V1.%s", "%s.v2", "%sV2", "%s-v1", "%sEvent", "Acme.Events.%s", "Acme.%s,Acme", "urn:acme:%s:1"} {
		t.Run(format, hintCase{
			events: []string{
				"staging-n1 " + fmt.Sprintf(format, "LocalProposalStaged"),
				"block-1 " + fmt.Sprintf(format, "ProposalAccepted") + " " + ours,
				"block-1 " + fmt.Sprintf(format, "ConsensusReached"),
			},
			want:  []string{`^true .* in place of LocalProposalStaged;`, `^true .* in place of ProposalAccepted;`, `^true .* in place of ConsensusReached;`},
			mends: true,
		}.run)
	}
	versioned := junction.Route{Stream: "block-*", Type: "V1.ConsensusReached", Input: input.ConsensusReached}
	for name, test := range map[string]hintCase{
		"snake case":          {events: []string{"block-1 consensus_reached"}, want: []string{`^true .*"consensus_reached"`}, mends: true},
		"another version":     {events: []string{"block-1 V2.ConsensusReached"}, routes: withRoute(versioned), want: []string{`^true .*"V2.ConsensusReached"`}, mends: true},
		"for a fleet":         {events: []string{"staging-a V1.LocalProposalStaged"}, fleet: true, want: []string{`^true .*stream: "staging-\{node\}"`}, mends: true},
		"behind much noise":   {events: append([]string{"staging-n1 V1.LocalProposalStaged"}, slices.Repeat([]string{"shop Sold"}, 200)...), want: []string{`^true `}, mends: true},
		"behind many outputs": {events: append([]string{"block-1 V1.ConsensusReached"}, slices.Repeat([]string{"detecting_tension_output-a Tensed"}, 200)...), want: []string{`^true `}},
		"changed of late":     {events: append([]string{pulled}, slices.Repeat([]string{"block-2 V2.ConsensusReached"}, several)...), counts: Counts{Pulled: true}, want: []string{`^true `}, mends: true},
		"nothing like it":     {events: slices.Repeat([]string{"block-1 BlockSealed"}, several), want: []string{`^true no pull is ever seen: .*"BlockSealed"`}},
		"no consensus there":  {events: []string{staged}, counts: Counts{Staged: many}, want: []string{`^true no pull is ever seen`}},
	} {
		t.Run(name, test.run)
	}
}

func TestWrongBodies(t *testing.T) {
	inBase64 := base64.StdEncoding.EncodeToString([]byte(ours))
	for body, want := range map[string]string{
		`{"payload":` + ours + `}`:                   `where: \{"payload.byProposer.proposerId": "\{node\}"\}`,
		`{"payload":` + theirs + `}`:                 `where: \{"payload.byProposer.proposerId": "\{node\}"\}`,
		`{"by_proposer":{"proposer_id":"n1"}}`:       `where: \{"by_proposer.proposer_id"`,
		`{"author":"n1"}`:                            `has the fields "author"; .* where: \{"author"`,
		`{"proposals":[` + ours + `]}`:               `each: "proposals", where: \{"byProposer.proposerId"`,
		"\xff\x00 " + `{"proposerId":"n1"}`:          `is binary; .* where: \{"\$metadata.proposerId"`,
		strconv.Quote(ours):                          `is JSON that is encoded twice; mend`,
		inBase64:                                     `is JSON in base64; mend`,
		strconv.Quote(inBase64):                      `is JSON in base64; mend`,
		`{"data":` + strconv.Quote(ours) + `}`:       `field "data" is JSON that is encoded twice; mend`,
		`{"data":"` + inBase64 + `"}`:                `field "data" is JSON in base64; mend`,
		`{"by.proposer":"n1"}`:                       `has the fields "by.proposer"; mend`,
		`{"height":4}`:                               `has the fields "height"; mend`,
		`[1]`:                                        `is JSON, but no object; mend`,
		``:                                           `is empty; mend`,
		`{"a":"` + strings.Repeat("x", 1<<20) + `"}`: `too many to search; mend`,
	} {
		t.Run(cmp.Or(body[:min(len(body), 30)], "empty"), hintCase{
			events: []string{staged, accepted(body), pulled},
			want:   []string{`^true no ProposalAccepted event has the path byProposer.proposerId: .*` + want},
			mends:  !strings.HasSuffix(want, "mend"),
		}.run)
	}

	keyed := junction.Route{Stream: "staging-{node}", Type: "LocalProposalStaged", Key: "id", Input: input.LocalProposalStaged}
	each := junction.Route{Stream: "block-*", Type: "Sealed", Each: "taken", Where: map[string]string{"by": "{node}"}, Input: input.LocalProposalAccepted}
	for name, test := range map[string]hintCase{
		"key":         {events: []string{staged + ` {"data":{"id":1}}`}, routes: withRoute(keyed), counts: Counts{Staged: 1}, want: []string{`^true .* has the key id.* key: "data.id"`}},
		"default key": {events: []string{staged + ` {"data":{"localOffset":1}}`}, want: []string{`^false .* key: "data.localOffset"`}},
		"each":        {events: []string{`block-1 Sealed {"items":[{"by":"n1"}]}`}, routes: withRoute(each), want: []string{`^true .* the path taken: .* each: "items"`}, mends: true},
	} {
		t.Run(name, test.run)
	}
}

func TestWrongStreamsAndIDs(t *testing.T) {
	for name, test := range map[string]hintCase{
		"one proposal waits too long": {events: append([]string{staged}, blocks(many)...), want: []string{`^true .*id "n1" in byProposer.proposerId; the ids seen are "n2";`}},
		"several wait":                {events: append([]string{staged, staged, staged}, blocks(several)...), want: []string{`^true .*"n2"`}},
		"the id spelt otherwise":      {events: []string{accepted(`{"byProposer":{"proposerId":"N-1"}}`)}, want: []string{`^true .*"N-1"`}},
		"staging under the node's id": {events: []string{"staged_n1 LocalProposalStaged"}, want: []string{`^true .* covers: "staged_n1"; .*"staged_\{node\}"`}, mends: true},
		"releases without staging":    {events: []string{"staged LocalProposalStaged", accepted(ours)}, want: []string{`^true .* covers: "staged";`}, mends: true},
		"a fleet's staging":           {events: []string{"staged-a LocalProposalStaged", accepted(ours)}, fleet: true, want: []string{`^true .*"staged-\{node\}"`}, mends: true},
		"no node turns up":            {events: slices.Repeat([]string{pulled}, many), fleet: true, want: []string{`^true no node has turned up`}},
		"the consensus": {
			events: strings.Split("b-7 ConsensusReached,b-2 ConsensusReached,b-3 ConsensusReached,b-1 ConsensusReached,b-5 ConsensusReached,b-4 ConsensusReached", ","),
			want:   []string{`^true ConsensusReached .*: "b-1", "b-2", "b-3", "b-4", "b-5" and others; .*stream: "b-\*"`},
			mends:  true,
		},
	} {
		t.Run(name, test.run)
	}
}

func TestLargeEventsEndASurveyEarly(t *testing.T) {
	const size = 15 << 20
	log := largeEvents{record: eventlog.Record{Stream: "other", Event: eventlog.Event{Type: "Large", Data: make([]byte, size)}}, Store: newHistory()}
	seen, err := Recent(t.Context(), log, tableOf(t, "n1", defaultRoutes()), Events)
	require.NoError(t, err)
	assert.Equal(t, maxBytes/size+1, seen.Events)
}

// largeEvents is a log whose recent events are all the same.
type largeEvents struct {
	Store
	record eventlog.Record
}

func (l largeEvents) Recent(context.Context, int) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		for yield(l.record, nil) {
			continue
		}
	}
}

func TestAFileShowsHowLongAProposalHasWaited(t *testing.T) {
	likelyAfter := func(events []string) bool {
		seen := New(tableOf(t, "n1", defaultRoutes()))
		records, _ := newHistory(events...).records()
		for _, record := range records {
			seen.Add(record)
		}
		return slices.ContainsFunc(seen.Hints(Counts{}), IsLikely)
	}
	assert.True(t, likelyAfter(append([]string{staged}, blocks(many)...)))
	assert.False(t, likelyAfter(append(blocks(many), staged)))
}

func TestAMisspeltNodeGetsNoRoute(t *testing.T) {
	prefixed := junction.Route{Stream: "staging-{node}-*", Type: "LocalProposalStaged", Input: input.LocalProposalStaged}
	for stream, routes := range map[string][]junction.Route{
		"staging-N1":     defaultRoutes(),
		"staging-n_1":    defaultRoutes(),
		"staging-N1-day": withRoute(prefixed),
	} {
		seen, err := Recent(t.Context(), newHistory(stream+" LocalProposalStaged"), tableOf(t, "n1", routes), 100)
		require.NoError(t, err)
		hints := seen.Hints(Counts{})
		require.Len(t, hints, 1)
		assert.True(t, hints[0].Likely)
		assert.Regexp(t, stream+`"; check --node`, hints[0].Problem.Error())
		assert.Empty(t, ExtraRoutes(hints))
	}
}
