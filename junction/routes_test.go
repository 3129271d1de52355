package junction_test

import (
	"encoding/json"
	"fmt"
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
	var outer, inner map[string]json.RawMessage
	if json.Unmarshal([]byte(strings.TrimPrefix(body, "\ufeff")), &outer) != nil || outer == nil {
		return input.Unreadable
	}
	var id string
	if json.Unmarshal(outer["byProposer"], &inner) == nil && json.Unmarshal(inner["proposerId"], &id) == nil && id == "n" {
		return input.LocalProposalAccepted
	}
	return ""
}
