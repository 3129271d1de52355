package junction_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

func ExampleTable_MatchOne() {
	table := defaults("node_1")
	for _, proposer := range []string{"node_1", "node_2"} {
		in, ok := table.MatchOne(record("maestro_output-block_7", "ProposalAccepted", `{"byProposer":{"proposerId":"`+proposer+`"}}`))
		fmt.Printf("%q %v\n", in.Kind, ok)
	}
	// Output:
	// "LocalProposalAccepted" true
	// "" false
}

func TestMatch(t *testing.T) {
	const block = "maestro_output-block_7"
	by := func(id string) eventlog.Record {
		return record(block, "ProposalAccepted", `{"byProposer":{"proposerId":`+id+`}}`)
	}
	for name, test := range map[string]struct {
		node   string
		record eventlog.Record
		want   input.Kind
	}{
		"no body needed":           {"n", record(block, "ConsensusReached", ""), input.ConsensusReached},
		"an exact name":            {"n", record("proposing_staging_output_v2", "LocalProposalStaged", ""), ""},
		"a type in another stream": {"n", record(block, "LocalProposalStaged", ""), ""},
		"a correction":             {"n*", record("detecting_tension_corrections-n*", "LocalProposalAccepted", ""), input.LocalProposalAccepted},
		"a star in an id is text":  {"n*", record("detecting_tension_corrections-n2", "LocalProposalAccepted", ""), ""},
		"a number as text":         {"7", by("7"), input.LocalProposalAccepted},
		"as it is written":         {"7", by("7.0"), ""},
		"past 2^53":                {"9007199254740992", by("9007199254740993"), ""},
		"escapes":                  {"é", by(`"\u00e9"`), input.LocalProposalAccepted},
		"null is no text":          {"null", by("null"), ""},
		"a missing field":          {"n", record(block, "ProposalAccepted", "{}"), ""},
		"an unreadable body":       {"n", by("n"), input.Unreadable},
	} {
		in, _ := defaults(test.node).MatchOne(test.record)
		assert.Equal(t, test.want, in.Kind, name)
	}
}

func TestKeysAndElements(t *testing.T) {
	type where = map[string]string
	const staged = input.LocalProposalStaged
	for name, test := range map[string]struct {
		route          junction.Route
		body, metadata string
		kind           input.Kind
		keys           []string
	}{
		"a number as written":     {route: junction.Route{Key: "k"}, body: `{"k":1.50}`, kind: staged, keys: []string{"1.50"}},
		"another letter case":     {route: junction.Route{Key: "é.k"}, body: `{"É":{"K":true}}`, kind: staged, keys: []string{"true"}},
		"the exact spelling":      {route: junction.Route{Key: "id"}, body: `{"ID":1,"id":2,"Id":3}`, kind: staged, keys: []string{"2"}},
		"no key":                  {route: junction.Route{Key: "k"}, body: `{"k":{}}`, kind: staged},
		"a key needs no JSON":     {route: junction.Route{Key: "k"}, body: "\x08\x01", kind: staged},
		"the metadata":            {route: junction.Route{Key: "$metadata.k", Where: where{"$metadata.by": "{node}"}}, body: "\x08", metadata: `{"by":"n","k":4}`, kind: staged, keys: []string{"4"}},
		"no metadata":             {route: junction.Route{Where: where{"$metadata.by": "{node}"}}, body: `{"$metadata":{"by":"n"}}`},
		"unreadable metadata":     {route: junction.Route{Where: where{"$metadata.by": "{node}"}}, metadata: "n", kind: input.Unreadable},
		"elements":                {route: junction.Route{Each: "all", Key: "k", Where: where{"by": "{node}"}}, body: `{"all":[{"by":"n","k":1},{"by":"m","k":2},3,{"by":"n"}]}`, kind: staged, keys: []string{"1", ""}},
		"elements that are keys":  {route: junction.Route{Each: "all", Key: "."}, body: `{"all":[1,"b"]}`, kind: staged, keys: []string{"1", "b"}},
		"one element without key": {route: junction.Route{Each: "all"}, body: `{"all":[1]}`, kind: staged},
		"no element":              {route: junction.Route{Each: "all"}, body: `{"all":[]}`},
		"no array":                {route: junction.Route{Each: "all"}, body: `{"all":{"a":1}}`},
		"the longest array":       {route: junction.Route{Each: "all"}, body: `{"all":[` + strings.Repeat("1,", junction.MaxEach-1) + `1]}`, kind: staged, keys: make([]string, junction.MaxEach)},
		"too long an array":       {route: junction.Route{Each: "all"}, body: `{"all":[` + strings.Repeat("1,", junction.MaxEach) + `1]}`, kind: input.Unreadable},
	} {
		test.route.Stream = "s"
		test.route.Type = "T"
		test.route.Input = staged
		table, err := junction.NewTable("n", []junction.Route{test.route})
		require.NoError(t, err, name)
		event := record("s", "T", test.body)
		event.Metadata = []byte(test.metadata)
		in, _ := table.MatchOne(event)
		assert.Equal(t, test.kind, in.Kind, name)
		assert.Equal(t, test.keys, in.Keys, name)
	}
}

func TestDistinctTextsGiveDistinctKeys(t *testing.T) {
	long := strings.Repeat("é", 200)
	seen := map[string]bool{}
	for _, value := range []string{long + "a", long + "b", input.Key(long + "a"), `\ud800`, `\ud801`, "\xfe", "\xff", "\ufffd"} {
		in, _ := defaults("n").MatchOne(record(junction.DefaultStagingStream, "LocalProposalStaged", `{"localOffset":"`+value+`"}`))
		stored, err := json.Marshal(in.Keys[0])
		require.NoError(t, err)
		assert.LessOrEqual(t, len(in.Keys[0]), input.MaxKey)
		assert.NotContains(t, seen, string(stored))
		seen[string(stored)] = true
	}
}

func TestAnInputOutlivesTheBytesOfItsRecord(t *testing.T) {
	table, err := junction.NewFleetTable([]junction.Route{{Stream: "s", Type: "T", Where: map[string]string{"by": "{node}"}, Key: "k", Input: input.LocalProposalStaged}})
	require.NoError(t, err)
	event := record("s", "T", `{"by":"n","k":7}`)
	event.Metadata = []byte(`{"$correlationId":"c","traceparent":"p","tracestate":"s","$traceId":"t","$spanId":"i"}`)
	got := table.Match(nil, event)
	clear(event.Data)
	clear(event.Metadata)
	assert.Equal(t, []input.Input{{
		Kind: input.LocalProposalStaged, Node: "n", Keys: []string{"7"}, Origin: event.Locator(),
		CorrelationID: "c", Trace: input.Trace{TraceParent: "p", TraceState: "s", TraceID: "t", SpanID: "i"},
	}}, got)
}

func TestANodeBeginsAtAnyEventOfItsOwnStream(t *testing.T) {
	table := fleetOf(t, "a-{node}", "a-b-{node}", "shared")
	for _, test := range []struct{ stream, kind, want string }{
		{"a-1", "T", `LocalProposalStaged for "1" of "1";`},
		{"a-1", "Other", `Unrouted for "1" of "1";`},
		{"a-b-1", "Other", `Unrouted for "1" of "1";`},
		{"a-1", "$streamDeleted", ""},
		{"shared", "T", `LocalProposalStaged for "" of "";`},
		{"shared", "Other", ""},
		{junction.CorrectionsStream("1"), "LocalProposalAccepted", `LocalProposalAccepted for "1" of "";`},
		{junction.CorrectionsStream("1"), "Other", ""},
	} {
		var got strings.Builder
		for _, in := range table.Match(nil, record(test.stream, test.kind, "")) {
			fmt.Fprintf(&got, "%s for %q of %q;", in.Kind, in.Node, in.Owner)
		}
		assert.Equal(t, test.want, got.String(), "%s in %s", test.kind, test.stream)
	}
}

func TestAFleetGivesEachNodeWhatItsOwnTableGives(t *testing.T) {
	matched := 0
	for seed := range uint64(100) {
		odd := newOddities(seed, "base")
		routes := odd.routes()
		fleet, err := junction.NewFleetTable(routes)
		require.NoError(t, err)
		var tables []*junction.Table
		for _, node := range append(odd.nodes, "b-7", "true", "x7", "absent") {
			if fleet.ValidateNode(node) == nil {
				table, err := junction.NewTable(node, routes)
				require.NoError(t, err)
				tables = append(tables, table)
			}
		}
		// The input of an earlier event must not decide anything.
		inputs := []input.Input{{Kind: input.ConsensusReached}}
		for range 100 {
			event := eventlog.Record{Stream: odd.stream(), Event: odd.event()}
			if odd.random.IntN(20) == 0 {
				event.Stream = ""
			}
			inputs = fleet.Match(inputs[:1], event)
			for _, table := range tables {
				want, routed := table.MatchOne(event)
				got := takenBy(table.Node(), inputs[1:])
				require.True(t, want.Equal(got), "seed %d, node %q, %s in %q: %q\nwant %+v\ngot  %+v", seed, table.Node(), event.Type, event.Stream, event.Data, want, got)
				if routed {
					matched++
				}
			}
		}
	}
	require.Greater(t, matched, 2000)
}

// takenBy is the input that a node of a fleet takes, in the form of one node's table.
func takenBy(node string, inputs []input.Input) input.Input {
	first := slices.IndexFunc(inputs, func(in input.Input) bool { return in.Node == node || in.Node == "" })
	if first < 0 || inputs[first].Kind == input.Unrouted {
		return input.Input{}
	}
	in := inputs[first]
	in.Node = ""
	in.Owner = ""
	return in
}

func FuzzMatch(f *testing.F) {
	f.Add(`{"byProposer":{"proposerId":"n"}}`, `{"$correlationId":"c"}`)
	f.Add("\ufeff{\"byProposer\":[1,{}],\"byProposer\":{\"proposerId\":\"\\u006e\"}}", "[")
	table := defaults("n")
	f.Fuzz(func(t *testing.T, body, metadata string) {
		event := record("maestro_output-block_1", "ProposalAccepted", body)
		event.Metadata = []byte(metadata)
		in, _ := table.MatchOne(event)
		require.Equal(t, plainMatch(body), in.Kind)
		require.LessOrEqual(t, len(in.CorrelationID), input.MaxCorrelationID)
	})
}

// plainMatch is the default route of node n's proposals, by the standard library.
func plainMatch(body string) input.Kind {
	body = strings.TrimPrefix(body, "\ufeff")
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(body), &fields) != nil || fields == nil {
		return input.Unreadable
	}
	var id string
	if json.Unmarshal(plainMember(plainMember([]byte(body), "byProposer"), "proposerId"), &id) == nil && id == "n" {
		return input.LocalProposalAccepted
	}
	return ""
}

func plainMember(object json.RawMessage, name string) json.RawMessage {
	var fields map[string]json.RawMessage
	if json.Unmarshal(object, &fields) != nil {
		return nil
	}
	if exact, ok := fields[name]; ok {
		return exact
	}
	// A struct takes the last field that has its name in any letter case.
	var folded struct{ ByProposer, ProposerID json.RawMessage }
	_ = json.Unmarshal(object, &folded)
	if name == "byProposer" {
		return folded.ByProposer
	}
	return folded.ProposerID
}
