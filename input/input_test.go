package input_test

import (
	"fmt"
	"testing"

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
	for _, foreign := range []eventlog.Record{record(body, ""), record(body, "{}"), record("{}", stamp), record(`{"format":2}`, stamp)} {
		_, err := input.Decode(foreign)
		require.EqualError(t, err, "event 0@inputs was not emitted by the junction")
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(body, stamp)
	f.Fuzz(func(t *testing.T, data, metadata string) {
		if in, err := input.Decode(record(data, metadata)); err == nil {
			require.True(t, in.Origin.After(eventlog.Position{}))
		}
	})
}
