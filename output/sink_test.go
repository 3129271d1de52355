package output_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/output"
)

func outputsOf(stream output.Stream, n int) []output.Tensed {
	outputs := make([]output.Tensed, n)
	for i := range outputs {
		at := uint64(i + 1)
		outputs[i] = stream.Tensed(eventlog.Locator{Stream: "blocks", Revision: at, Position: eventlog.Position{Commit: at}}, 0, 0)
	}
	return outputs
}

// appendAll writes the outputs from a revision on, in as many appends as that takes.
func appendAll(t *testing.T, sink *output.Sink, stream output.Stream, revision int, outputs []output.Tensed) {
	t.Helper()
	for len(outputs) > 0 {
		written, moved, err := sink.Append(t.Context(), stream, uint64(revision), outputs)
		require.NoError(t, err)
		require.Nil(t, moved)
		revision += written
		outputs = outputs[written:]
	}
}

func held(t *testing.T, log eventlog.Reader, stream output.Stream) (outputs []output.Tensed) {
	t.Helper()
	for record, err := range log.Read(t.Context(), stream.Name, eventlog.Range{}) {
		require.NoError(t, err)
		outputs = append(outputs, output.Decode(record).Tensed)
	}
	return outputs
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
	tensed = tensed.InFormatOf(output.Tensed{Format: 1})
	assert.Equal(t, stored, stream.Encode(tensed, 7))
	assert.Equal(t, tensed, output.Decode(eventlog.Record{Event: stored}).Tensed)
}

func TestFormat2(t *testing.T) {
	stream := output.Stream{Name: "detecting_tension_output-node_1", Type: "Tensed", Node: "node_1", Fingerprint: "0123456789abcdef-pull"}
	tensed := stream.Tensed(eventlog.Locator{Stream: "maestro_output-block_9", Revision: 4, Position: eventlog.Position{Commit: 900, Prepare: 800}}, 12, 13)
	tensed.LastStaged = output.EventRef{Stream: "staging", Revision: 11}
	tensed.WrittenOff = 2
	tensed.Memory = "AgEAAAAA"
	tensed.CausationID = uuid.MustParse("5b0c5c1e-7f0e-4f6b-9d53-0d7a3c1b2e44")
	tensed.Trace = input.Trace{TraceParent: "p", TraceState: "s", TraceID: "t", SpanID: "i"}
	stored := eventlog.Event{
		ID: uuid.MustParse("3f5f536a-718c-5b4f-8c2d-a843a9c05925"), Type: "Tensed", JSON: true,
		Data: []byte(`{"tag":"Tensed","node":"node_1","staged":12,"released":13,` +
			`"cause":{"stream":"maestro_output-block_9","revision":4,"commit":900,"prepare":800},"fingerprint":"0123456789abcdef-pull","format":2,` +
			`"lastStaged":{"stream":"staging","revision":11},"writtenOff":2,"memory":"AgEAAAAA"}`),
		Metadata: []byte(`{"$causationId":"5b0c5c1e-7f0e-4f6b-9d53-0d7a3c1b2e44","traceparent":"p","tracestate":"s","$traceId":"t","$spanId":"i","revision":7}`),
	}
	assert.Equal(t, stored, stream.Encode(tensed, 7))
	assert.Equal(t, tensed, output.Decode(eventlog.Record{Event: stored}).Tensed)
}

func TestTwoWritersWriteEachOutputOnce(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		log := store.Log(t)
		stream := output.Stream{Name: teststore.Name(t), Type: "Tensed"}
		outputs := outputsOf(stream, 6000) // More than one append holds.
		sink := output.NewSink(log)
		appendAll(t, sink, stream, 0, outputs[:1])
		appendAll(t, sink, stream, 1, outputs[1:3])

		appendAll(t, sink, stream, 1, outputs[1:2]) // The same append again.
		written, moved, err := sink.Append(t.Context(), stream, 2, outputs[2:4])
		require.NoError(t, err)
		assert.Zero(t, written, "an append that overlaps")
		assert.Equal(t, outputs[2], moved.Last.Tensed)

		appendAll(t, sink, stream, 3, outputs[3:])
		assert.Equal(t, outputs, held(t, log, stream))
	})
}

// small is a server that takes appends of at most 64 KiB.
type small struct{ eventlog.Log }

func (s small) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	if len(events)*events[0].Size() > 64<<10 {
		return 0, eventlog.ErrTooLarge
	}
	return s.Log.Append(ctx, stream, expected, events...)
}

func TestAServerWithALowSizeLimitGetsABacklog(t *testing.T) {
	log := teststore.Embedded(t).Log(t)
	stream := output.Stream{Name: "outputs", Type: "Tensed"}
	outputs := outputsOf(stream, 2000)
	appendAll(t, output.NewSink(small{log}), stream, 0, outputs)
	assert.Equal(t, outputs, held(t, log, stream))
}

func TestTheTailPassesOverStrays(t *testing.T) {
	stream := output.Stream{Name: "outputs", Type: "Tensed", Fingerprint: "a-pull"}
	for _, format := range []int{1, 2} {
		var events []eventlog.Event
		for revision, tensed := range outputsOf(stream, 5) {
			events = append(events, stream.Encode(tensed.InFormatOf(output.Tensed{Format: format}), uint64(revision)))
		}
		edited := events[4]
		edited.Data = bytes.Replace(edited.Data, []byte(`"staged":0`), []byte(`"staged":9`), 1)
		renamed := events[1]
		renamed.ID = uuid.New()
		for name, strays := range map[string][]eventlog.Event{
			"none":                   nil,
			"an empty body":          {{ID: uuid.New(), Type: "Tensed", Data: []byte("{}")}},
			"a higher format":        {{ID: uuid.New(), Type: "Tensed", Data: []byte(`{"format":9}`)}},
			"an edited copy":         {edited},
			"a copy with a new id":   {renamed},
			"exact copies":           {events[1], events[2]},
			"a copy of the last one": {events[4]},
		} {
			t.Run(fmt.Sprintf("%s after format %d", name, format), func(t *testing.T) {
				log := teststore.Embedded(t).Log(t)
				for revision, event := range slices.Concat(events, strays) {
					_, err := log.Append(t.Context(), stream.Name, eventlog.ExpectNext(uint64(revision)), event)
					require.NoError(t, err)
				}
				tail, err := stream.ReadTail(t.Context(), log)
				require.NoError(t, err)
				assert.EqualValues(t, 4, tail.Last.Revision)
				assert.EqualValues(t, len(strays), tail.Strays)
			})
		}
	}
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
	sink := output.NewSink(unanswering{teststore.Embedded(t).Log(t)})
	written, _, err := sink.Append(t.Context(), stream, 0, outputsOf(stream, 2))
	require.NoError(t, err)
	assert.Equal(t, 2, written)
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"tag":"Tensed","staged":1,"cause":{"stream":"s","commit":5,"prepare":5},"fingerprint":"a-pull"}`, `{"$correlationId":"c"}`)
	f.Add(`{"tag":"LocalProposalFlowTensed"}`, "")
	f.Fuzz(func(t *testing.T, body, metadata string) {
		record := eventlog.Record{Event: eventlog.Event{Type: "Tensed", Data: []byte(body), Metadata: []byte(metadata)}, Position: eventlog.Position{Commit: 1}}
		decoded := output.Decode(record)
		record.Event = output.Stream{}.Encode(decoded.Tensed, 0)
		require.Equal(t, decoded.Tensed, output.Decode(record).Tensed)
	})
}
