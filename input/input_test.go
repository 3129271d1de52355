package input_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// An event of format 1, which every release must read.
const (
	body  = `{"format":1,"stream":"maestro_output-block_9","revision":4,"correlationId":"order-17"}`
	stamp = `{"$v":"4:-1:1:4","$c":900,"$p":800,"$causedBy":"5b0c5c1e-7f0e-4f6b-9d53-0d7a3c1b2e44"}`
)

func record(data, metadata string) eventlog.Record {
	return eventlog.Record{Stream: "inputs", Event: eventlog.Event{Type: "ConsensusReached", Data: []byte(data), Metadata: []byte(metadata)}}
}

func ExampleDecode() {
	emitted, err := input.Decode(record(body, stamp))
	in := emitted.Inputs[0]
	fmt.Println(in.Kind, in.Origin, in.Origin.Position, in.ID, in.CorrelationID, err)
	// Output: ConsensusReached 4@maestro_output-block_9 C:900/P:800 5b0c5c1e-7f0e-4f6b-9d53-0d7a3c1b2e44 order-17 <nil>
}

func TestWhatTheJunctionDidNotEmitIsNoInput(t *testing.T) {
	for _, foreign := range []eventlog.Record{record(body, ""), record(body, "{}"), record("{}", stamp), record(`{"format":2}`, stamp), record(`{"format":3,"stream":"s"}`, stamp)} {
		_, err := input.Decode(foreign)
		require.EqualError(t, err, "event 0@inputs was not emitted by the junction")
	}
}

// An event of format 2, which every release must read.
const listBody = `{"format":2,"stream":"s-1","revision":4,"owner":"1","first":true,"trace":{"$spanId":"span"},
	"inputs":[{"kind":"LocalProposalAccepted","node":"2","keys":["7",""]},{"kind":"LocalProposalStaged","keys":[""]}],
	"missed":[{"stream":"s-2","from":1,"to":3,"certain":true}]}`

func TestDecodingAListOfInputs(t *testing.T) {
	emitted, err := input.Decode(record(listBody, stamp))
	require.NoError(t, err)
	origin := eventlog.Locator{Stream: "s-1", Revision: 4, Position: eventlog.Position{Commit: 900, Prepare: 800}}
	id := uuid.MustParse("5b0c5c1e-7f0e-4f6b-9d53-0d7a3c1b2e44")
	trace := input.Trace{SpanID: "span"}
	require.Equal(t, input.Emitted{
		Origin: origin,
		First:  true,
		Inputs: []input.Input{
			{Kind: input.LocalProposalAccepted, Node: "2", Owner: "1", Keys: []string{"7", ""}, Origin: origin, ID: id, Trace: trace},
			{Kind: input.LocalProposalStaged, Owner: "1", Origin: origin, ID: id, Trace: trace},
		},
		Missed: []input.Missed{{Stream: "s-2", From: 1, To: 3, Certain: true}},
	}, emitted)
	require.Equal(t, 2, emitted.Inputs[0].Proposals())
	require.Equal(t, 1, emitted.Inputs[1].Proposals())
}

func TestEqualLooksAtAllButTheTime(t *testing.T) {
	same := input.Input{Correction: &input.Correction{InTransit: 1}, Keys: []string{""}, Created: time.Now()}
	require.True(t, same.Equal(input.Input{Correction: &input.Correction{InTransit: 1}}))
	require.False(t, same.Equal(input.Input{Correction: &input.Correction{InTransit: 2}}))
	for _, other := range []input.Input{
		{Kind: input.Unrouted}, {Node: "n"}, {Owner: "n"}, {Keys: []string{"", ""}}, {Correction: &input.Correction{}},
		{Origin: eventlog.Locator{Revision: 1}}, {ID: uuid.New()}, {CorrelationID: "c"}, {Trace: input.Trace{SpanID: "s"}},
	} {
		require.False(t, other.Equal(input.Input{}), "%+v", other)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(body, stamp)
	f.Add(listBody, stamp)
	f.Fuzz(func(t *testing.T, data, metadata string) {
		emitted, _ := input.Decode(record(data, metadata))
		for _, in := range emitted.Inputs {
			require.True(t, in.Origin.After(eventlog.Position{}))
			require.LessOrEqual(t, len(in.CorrelationID), input.MaxCorrelationID)
			require.Equal(t, in.Kind == input.InTransitSet, in.Correction != nil)
		}
	})
}

func TestSizeCountsEveryTextOfACorrection(t *testing.T) {
	empty := input.Input{Correction: &input.Correction{}}
	full := input.Input{Correction: &input.Correction{Reason: "1", OutputStream: "22", Seen: input.StreamEnd{Stream: "4444"}}}
	require.Equal(t, empty.Size()+7, full.Size())
}
