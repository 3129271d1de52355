package settings_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const ownStaging = " staging-stream=s-{node}"

func TestOneNodeIsNoFleet(t *testing.T) {
	for _, c := range []call{
		{flags: "node=a,b"},
		{flags: "node=a,b node=a,b"},
		{environ: "TENSION_NODE=a,b"},
		{file: "node: a,b"},
		{file: `node: ["a,b"]`},
		{flags: "node=a,b", file: "node: [c, d]"},
		{flags: "node=a,b", environ: "TENSION_ALL_NODES=true"},
		{flags: "all-nodes=false", file: "node: a,b\nall-nodes: true"},
	} {
		s := c.must(t)
		assert.Equal(t, "a,b", s.Node, c)
		assert.True(t, s.Fleet().IsSingle(), c)
		assert.Equal(t, "detecting_tension_checkpoint-a,b", s.Fleet().CheckpointStream(), c)
	}
}

func TestFleets(t *testing.T) {
	routes, err := junction.NewFleetTable(junction.DefaultRoutes([]string{"s-{node}"}, []string{junction.DefaultConsensusStream}))
	require.NoError(t, err)
	flow := pipe.Flow{Routes: routes, Rule: "pull", OutputStream: "detecting_tension_output-{node}", OutputType: "Tensed"}
	named := pipe.Fleet{Flow: flow, Nodes: []string{"a", "b"}}
	all := pipe.Fleet{Flow: flow, AllNodes: true}
	for c, want := range map[call]pipe.Fleet{
		{flags: "node=a node=b node=a"}:                 named,
		{environ: "TENSION_NODES=a,b"}:                  named,
		{file: "node: [a, b]"}:                          named,
		{file: "all-nodes: yes"}:                        all,
		{flags: "all-nodes=true", file: "node: [a, b]"}: all,
		{flags: "node=a shard=1/2"}:                     {Flow: flow, Nodes: []string{"a"}, Shard: pipe.Shard{Index: 1, Count: 2}},
	} {
		c.flags += ownStaging
		s := c.must(t)
		assert.Equal(t, want, s.Fleet(), c)
		assert.Empty(t, s.Node, c)
	}
}

func TestTheLongestListOfNodes(t *testing.T) {
	var file strings.Builder
	file.WriteString("node:\n")
	for i := range pipe.MaxNodes {
		fmt.Fprintf(&file, "  - 00000000-0000-0000-0000-%012d\n", i)
	}
	assert.Len(t, call{flags: ownStaging, file: file.String()}.must(t).Fleet().Named(), pipe.MaxNodes)

	_, err := call{flags: ownStaging, file: file.String() + "  - more"}.load(t)
	assert.ErrorContains(t, err, "must be a list of 1 to 20000 items")
}

func TestStartAndRetention(t *testing.T) {
	s := call{flags: "start=NOW in-transit=0 retain=100 lost-after=3 rule=once"}.must(t)
	assert.Equal(t, pipe.StartAt{Now: true, InTransit: new(uint64(0))}, s.Start)
	assert.Equal(t, uint64(100), s.Retain)
	assert.Equal(t, uint64(3), s.Flow().LostAfter)
	assert.Equal(t, pipe.StartAt{Now: true}, call{flags: "start=now"}.must(t).Start)
	assert.Equal(t, pipe.StartAt{}, call{}.must(t).Start)
}

func TestExtraRoutesComeLast(t *testing.T) {
	const extra = `extra-routes: [{stream: drops, type: Dropped, each: ids, key: ., input: LocalProposalAccepted}]` + "\n"
	dropped := junction.Route{Stream: "drops", Type: "Dropped", Each: "ids", Key: ".", Input: "LocalProposalAccepted"}
	want, err := junction.NewTable("n", []junction.Route{dropped})
	require.NoError(t, err)
	for _, others := range []string{"", routes} {
		without := call{flags: "node=n", file: others}.must(t).Flow().Routes
		with := call{flags: "node=n", file: extra + others}.must(t).Flow().Routes
		last := len(without.Given())
		assert.Equal(t, without.Given(), with.Given()[:last])
		assert.Equal(t, want.Given(), with.Given()[last:])
	}
}

// The names come from the code that makes them, so a new kind of stream must be refused too.
func TestNoRouteReadsAStreamOfTheService(t *testing.T) {
	streams := []string{pipe.StartsStream, junction.CorrectionsStream("other"), "detecting_tension_staging-other", "detecting_tension_lease-other"}
	for _, flags := range []string{"node=other", "node=other output-stream=o", "all-nodes=true", "all-nodes=true output-stream=o-{node}"} {
		fleet := call{flags: flags + ownStaging}.must(t).Fleet()
		streams = append(streams, fleet.CheckpointStream(), fleet.Flow.Projection().Target)
	}
	for _, stream := range streams {
		for _, flags := range []string{"node=n consensus-stream=" + stream, "node=a node=b consensus-stream=" + stream[:20] + "*", "node=n output-stream=" + stream} {
			_, err := call{flags: flags + ownStaging}.load(t)
			assert.ErrorContains(t, err, "the service's", flags)
		}
	}
	call{flags: "node=n consensus-stream=detecting_tension_input staging-stream=detecting_tension_output-other"}.must(t)
}
