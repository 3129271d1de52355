package esdb

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/internal/wire"
)

func generatedOptions(stream string, expected eventlog.Expected) *streams.BatchAppendReq_Options {
	options := &streams.BatchAppendReq_Options{StreamIdentifier: wire.Stream(stream)}
	switch expected {
	case eventlog.Any:
		options.ExpectedStreamPosition = &streams.BatchAppendReq_Options_Any{Any: &emptypb.Empty{}}
	case eventlog.NoStream:
		options.ExpectedStreamPosition = &streams.BatchAppendReq_Options_NoStream{NoStream: &emptypb.Empty{}}
	default:
		options.ExpectedStreamPosition = &streams.BatchAppendReq_Options_StreamPosition{StreamPosition: uint64(expected)}
	}
	return options
}

func TestEncodeAgreesWithTheGeneratedDecoder(t *testing.T) {
	r := responses{rand.New(rand.NewPCG(3, 4))}
	for range 1000 {
		id := wire.JoinUUID(r.number(), r.number())
		stream := string(r.bytes())
		expected := pick(r, eventlog.Any, eventlog.NoStream, 0, 1<<40)
		want := &streams.BatchAppendReq{CorrelationId: wire.UUID(id), Options: generatedOptions(stream, expected), IsFinal: true}
		var events []eventlog.Event
		for range r.random.IntN(4) {
			event := eventlog.Event{
				ID:       wire.JoinUUID(r.number(), r.number()),
				Type:     pick(r, "", "Tensed", "世界", strings.Repeat("long", 100)),
				JSON:     pick(r, true, false),
				Data:     r.bytes(),
				Metadata: r.bytes(),
			}
			events = append(events, event)
			want.ProposedMessages = append(want.ProposedMessages, &streams.BatchAppendReq_ProposedMessage{
				Id:             wire.UUID(event.ID),
				Metadata:       map[string]string{"type": event.Type, "content-type": wire.ContentType(event.JSON)},
				CustomMetadata: event.Metadata,
				Data:           event.Data,
			})
		}

		data, err := encodeAppend(id, stream, expected, events)
		require.NoError(t, err)
		got := &streams.BatchAppendReq{}
		require.NoError(t, proto.Unmarshal(data, got))
		require.True(t, proto.Equal(want, got), "want %v, got %v", want, got)
	}
}

// A server that cannot decode one append ends the call that carries them all.
func TestEncodeRefusesATypeThatIsNotText(t *testing.T) {
	_, err := encodeAppend(uuid.New(), "stream", eventlog.Any, []eventlog.Event{{Type: "Tensed\xff"}})
	require.ErrorContains(t, err, "not UTF-8")
}
