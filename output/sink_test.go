package output_test

import (
	"context"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/output"
)

func outputsOf(stream output.Stream, n int) []output.Tensed {
	outputs := make([]output.Tensed, n)
	for i := range outputs {
		outputs[i] = stream.Tensed(eventlog.Locator{Stream: "blocks", Revision: uint64(i)}, 0, 0)
	}
	return outputs
}

func openSink(t *testing.T, store output.Store, stream output.Stream) *output.Sink {
	t.Helper()
	sink, err := output.OpenSink(t.Context(), store, stream, false)
	require.NoError(t, err)
	return sink
}

// Every release must write this id for this output, and read this event.
func TestFormat1(t *testing.T) {
	stream := output.Stream{Name: "detecting_tension_output-node_1", Type: "Tensed", Node: "node_1", Fingerprint: "0123456789abcdef-pull"}
	tensed := stream.Tensed(eventlog.Locator{Stream: "maestro_output-block_9", Revision: 4, Position: eventlog.Position{Commit: 900, Prepare: 800}}, 12, 13)
	tensed.CausationID, tensed.CorrelationID = uuid.MustParse("5b0c5c1e-7f0e-4f6b-9d53-0d7a3c1b2e44"), "order-17"
	stored := eventlog.Event{
		ID: uuid.MustParse("3f5f536a-718c-5b4f-8c2d-a843a9c05925"), Type: "Tensed", JSON: true,
		Data: []byte(`{"tag":"Tensed","node":"node_1","staged":12,"released":13,` +
			`"cause":{"stream":"maestro_output-block_9","revision":4,"commit":900,"prepare":800},"fingerprint":"0123456789abcdef-pull","format":1}`),
		Metadata: []byte(`{"$causationId":"5b0c5c1e-7f0e-4f6b-9d53-0d7a3c1b2e44","$correlationId":"order-17"}`),
	}
	assert.Equal(t, stored, stream.Encode(tensed))
	assert.Equal(t, tensed, output.Decode(eventlog.Record{Event: stored}).Tensed)
}

func TestTwoSinksWriteEachOutputOnce(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		log, stream := store.Log(t), output.Stream{Name: teststore.Name(t), Type: "Tensed"}
		outputs := outputsOf(stream, 6000) // More than one append holds.
		first := openSink(t, log, stream)
		_, err := first.Append(t.Context(), outputs[:1])
		require.NoError(t, err)
		second := openSink(t, log, stream)
		_, err = first.Append(t.Context(), outputs[1:3])
		require.NoError(t, err)

		_, err = second.Append(t.Context(), outputs[1:2])
		require.NoError(t, err, "the same append again")
		_, err = second.Append(t.Context(), outputs[2:4])
		require.ErrorIs(t, err, output.ErrMoved, "an append that overlaps")
		assert.Equal(t, outputs[2], second.Tail().Last.Tensed)
		_, err = second.Append(t.Context(), outputs[3:])
		require.NoError(t, err)

		var held []output.Tensed
		for record, err := range log.Read(t.Context(), stream.Name, eventlog.Range{}) {
			require.NoError(t, err)
			held = append(held, output.Decode(record).Tensed)
		}
		assert.Equal(t, outputs, held)
	})
}

// unanswering writes, and never says so.
type unanswering struct{ eventlog.Log }

func (u unanswering) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	if _, err := u.Log.Append(ctx, stream, expected, events...); err != nil {
		return 0, err
	}
	<-ctx.Done()
	return 0, ctx.Err()
}

func TestAnAppendThatIsNeverAnsweredIsFoundInTheStream(t *testing.T) {
	stream := output.Stream{Name: "outputs", Type: "Tensed"}
	sink := openSink(t, unanswering{teststore.Embedded(t).Log(t)}, stream)
	written, err := sink.Append(t.Context(), outputsOf(stream, 2))
	require.NoError(t, err)
	assert.Len(t, written, 2)
	assert.EqualValues(t, 2, sink.Next())
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"tag":"Tensed","staged":1,"cause":{"stream":"s","commit":5,"prepare":5},"fingerprint":"a-pull"}`, `{"$correlationId":"c"}`)
	f.Add(`{"tag":"LocalProposalFlowTensed"}`, "")
	f.Fuzz(func(t *testing.T, body, metadata string) {
		record := eventlog.Record{Event: eventlog.Event{Type: "Tensed", Data: []byte(body), Metadata: []byte(metadata)}, Position: eventlog.Position{Commit: 1}}
		decoded := output.Decode(record)
		require.NotZero(t, decoded.Covers())
		record.Event = output.Stream{}.Encode(decoded.Tensed)
		require.Equal(t, decoded.Tensed, output.Decode(record).Tensed)
	})
}
