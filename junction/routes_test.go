package junction_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

func defaults(node string) *junction.Table {
	table, err := junction.NewTable(node, junction.DefaultRoutes([]string{junction.DefaultStagingStream}, []string{junction.DefaultConsensusStream}))
	if err != nil {
		panic(err)
	}
	return table
}

func record(stream, kind, body string) eventlog.Record {
	return eventlog.Record{Stream: stream, Event: eventlog.Event{Type: kind, Data: []byte(body)}}
}

func TestEveryFaultOfTheRoutesIsNamed(t *testing.T) {
	_, err := junction.NewTable("n", []junction.Route{
		{Stream: "$ce-maestro_output", Type: "T", Input: input.ConsensusReached},
		{Stream: "$et-T", Input: input.Unreadable},
		{Stream: "*", Type: "T", Where: map[string]string{"a..b": ""}, Input: input.ConsensusReached},
	})
	for _, part := range []string{`write "maestro_output-*"`, "streams that hold the T events", `type ""`, `input "Unreadable"`, "give a prefix", `"a..b"`} {
		require.ErrorContains(t, err, part)
	}
}

// A release that changed this hash would take over every stream, and count it anew.
func TestTheHashIsTheSameInEveryRelease(t *testing.T) {
	routes := junction.DefaultRoutes([]string{junction.DefaultStagingStream}, []string{junction.DefaultConsensusStream})
	routes[0].Key = ""
	table, err := junction.NewTable("node_1", routes)
	require.NoError(t, err)
	assert.Equal(t, "10099cc45889449c", table.Hash())
	assert.NotEqual(t, table.Hash(), defaults("node_1").Hash())
}

func TestARouteThatCanNeverMatchIsRefused(t *testing.T) {
	route := func(change func(*junction.Route)) junction.Route {
		route := junction.Route{Stream: "s", Type: "T", Input: input.LocalProposalStaged}
		change(&route)
		return route
	}
	for path, hint := range map[string]string{
		"$.a": `leave out "$."`, "a[0]": "cannot index", "a.*.b": "cannot index", "/a/b": "join the names with dots", "a.": "a name is missing",
		"$metadata": "$metadata.NAME", "$Metadata.a": "$metadata.NAME", "a. b": "a space", "a ": "a space", "by.{node}": "placeholder", ".": "an element",
	} {
		assert.ErrorContains(t, route(func(r *junction.Route) { r.Where = map[string]string{path: "x"} }).Validate(), hint, path)
		assert.ErrorContains(t, route(func(r *junction.Route) { r.Key = path }).Validate(), hint, path)
		assert.ErrorContains(t, route(func(r *junction.Route) { r.Each = path }).Validate(), hint, path)
	}
	for _, text := range []string{"{nod}", "a-{Node}", "{ node }", "{node-id}", "{{node}}", "{node}-{tenant}"} {
		assert.ErrorContains(t, route(func(r *junction.Route) { r.Stream = text }).Validate(), "unknown placeholder", text)
		assert.ErrorContains(t, route(func(r *junction.Route) { r.Where = map[string]string{"a": text} }).Validate(), "unknown placeholder", text)
	}
	assert.ErrorContains(t, route(func(r *junction.Route) { r.Type = "Staged-{node}" }).Validate(), "placeholder")
	assert.ErrorContains(t, junction.Route{Stream: "s", Type: "T", Key: "k", Input: input.ConsensusReached}.Validate(), "is no proposal")

	ordinary := map[string]string{"$type": "{ab0c5c1e-7f0e-4f6b-9d53-0d7a3c1b2e44}", "first name": "{}", "$metadata.$causedBy": "n-{node}", "a/b": `{"a":1}`}
	assert.NoError(t, route(func(r *junction.Route) { r.Where = ordinary }).Validate())
}

func fleetOf(t *testing.T, streams ...string) *junction.Table {
	var routes []junction.Route
	for _, stream := range streams {
		routes = append(routes, junction.Route{Stream: stream, Type: "T", Input: input.LocalProposalStaged})
	}
	table, err := junction.NewFleetTable(routes)
	require.NoError(t, err)
	return table
}

func TestAFleetRefusesWhatItCannotTell(t *testing.T) {
	for _, stream := range []string{"{node}*", "a-{node}*", "a-{node}{node}-*"} {
		_, err := junction.NewFleetTable([]junction.Route{{Stream: stream, Type: "T", Input: input.LocalProposalStaged}})
		assert.ErrorContains(t, err, "where the node's id ends", stream)
	}
	table := fleetOf(t, "a-{node}--*", "{node}_*")
	for id, cause := range map[string]string{
		"": "empty", strings.Repeat("n", 513): "longer than 512", "a\nb": "control", "\xff": "UTF-8",
		"x--y": `ends at the first "--"`, "x-": `ends at the first "--"`, "$x": "cannot be told", "detecting": "cannot be told",
	} {
		assert.ErrorContains(t, table.ValidateNode(id), cause, id)
	}
	assert.NoError(t, table.ValidateNode("x-y"))
}

func TestWhomAStreamConcerns(t *testing.T) {
	table := fleetOf(t, "a-{node}", "a-b-{node}", "shared-*", "{node}_in")
	for stream, want := range map[string]string{"a-1": "1", "1_in": "1", "a-b-1": "", "shared-1": "", junction.CorrectionsStream("1"): "1"} {
		node, ok := table.Reader(stream)
		assert.True(t, ok, stream)
		assert.Equal(t, want, node, stream)
	}
	for _, stream := range []string{"a-", "b", "$$1_in", "detecting_tension_input-1_in"} {
		assert.False(t, table.Reads(stream), stream)
	}
	assert.Equal(t, []string{""}, table.Prefixes())
	assert.Equal(t, []string{"a-", "detecting_tension_corrections-", "shared-"}, fleetOf(t, "shared-*", "a-{node}.in").Prefixes())
}

func TestEveryNodeAndFlowHasItsOwnJunction(t *testing.T) {
	fleet := fleetOf(t, "a-{node}")
	assert.Regexp(t, `^detecting_tension_junction-n-[0-9a-f]{8}$`, defaults("n").Projection("").Name)
	assert.Regexp(t, `^detecting_tension_input-n-[0-9a-f]{8}$`, defaults("n").Projection("").Target)
	assert.Regexp(t, `^detecting_tension_fleet_junction-[0-9a-f]{8}$`, fleet.Projection("").Name)
	assert.Regexp(t, `^detecting_tension_fleet_input-[0-9a-f]{8}$`, fleet.Projection("").Target)

	families := map[string]bool{}
	for _, table := range []*junction.Table{fleet, defaults("b"), defaults("a-b"), defaults("b-a"), defaults("a-b-b"), defaults("_a-b")} {
		for _, flow := range []string{"", "a", "b", "a-b"} {
			name := table.Projection(flow).Name
			family := name[:strings.LastIndex(name, "-")]
			assert.NotContains(t, families, family)
			families[family] = true
		}
	}
}
