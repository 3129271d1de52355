package esdb

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/internal/wire"
)

// decodeGenerated is what decode must agree with.
func decodeGenerated(data []byte) (readResponse, error) {
	var response streams.ReadResp
	if err := proto.Unmarshal(data, &response); err != nil {
		return readResponse{}, err
	}
	var message eventlog.Message
	switch content := response.GetContent().(type) {
	case *streams.ReadResp_Event:
		message.Record = recordOf(content.Event.GetEvent())
	case *streams.ReadResp_Checkpoint_:
		message.Kind = eventlog.Scanned
		message.Position = eventlog.Position{Commit: content.Checkpoint.GetCommitPosition(), Prepare: content.Checkpoint.GetPreparePosition()}
	case *streams.ReadResp_CaughtUp_:
		message.Kind = eventlog.CaughtUp
	default:
		return readResponse{}, nil
	}
	return readResponse{message: message, hasMessage: true}, nil
}

func recordOf(event *streams.ReadResp_ReadEvent_RecordedEvent) eventlog.Record {
	record := eventlog.Record{
		Event: eventlog.Event{
			ID:       wire.ParseUUID(event.GetId()),
			Type:     event.GetMetadata()["type"],
			JSON:     event.GetMetadata()["content-type"] == "application/json",
			Data:     event.GetData(),
			Metadata: event.GetCustomMetadata(),
		},
		Stream:   string(event.GetStreamIdentifier().GetStreamName()),
		Revision: event.GetStreamRevision(),
	}
	if event.GetCommitPosition() != math.MaxUint64 {
		record.Position = eventlog.Position{Commit: event.GetCommitPosition(), Prepare: event.GetPreparePosition()}
	}
	ticks, err := strconv.ParseInt(event.GetMetadata()["created"], 10, 64)
	if err == nil {
		record.Created = time.Unix(0, ticks*100).UTC()
	}
	return record
}

// responses makes up what a server may send, with fields that later servers may add.
type responses struct{ random *rand.Rand }

func pick[T any](r responses, choices ...T) T { return choices[r.random.IntN(len(choices))] }

func (r responses) number() uint64 {
	return pick(r, 0, 1, math.MaxUint64, r.random.Uint64()>>r.random.IntN(64))
}

func (r responses) bytes() []byte {
	made := make([]byte, pick(r, 0, 1, 127, 128, 300))
	for i := range made {
		made[i] = byte(r.random.Uint32())
	}
	return made
}

func withUnknownField[M proto.Message](r responses, message M) M {
	const id = 99
	message.ProtoReflect().SetUnknown(pick(r,
		nil,
		protowire.AppendVarint(protowire.AppendTag(nil, id, protowire.VarintType), r.number()),
		protowire.AppendFixed32(protowire.AppendTag(nil, id, protowire.Fixed32Type), 7),
		protowire.AppendFixed64(protowire.AppendTag(nil, id, protowire.Fixed64Type), 7),
		protowire.AppendBytes(protowire.AppendTag(nil, id, protowire.BytesType), r.bytes()),
	))
	return message
}

func (r responses) event() *streams.ReadResp {
	id := wire.JoinUUID(r.number(), r.number())
	metadata := map[string]string{
		"type":         pick(r, "", "Tensed", "世界"),
		"content-type": pick(r, "application/json", "application/octet-stream"),
		"created":      pick(r, "soon", strconv.FormatInt(r.random.Int64N(1<<55), 10)),
		"schema":       "type",
	}
	delete(metadata, pick(r, "type", "content-type", "created", "schema", ""))
	recorded := &streams.ReadResp_ReadEvent_RecordedEvent{
		Id:               pick(r, nil, withUnknownField(r, wire.UUID(id)), &shared.UUID{Value: &shared.UUID_String_{String_: id.String()}}),
		StreamIdentifier: withUnknownField(r, &shared.StreamIdentifier{StreamName: r.bytes()}),
		StreamRevision:   r.number(),
		PreparePosition:  r.number(),
		CommitPosition:   r.number(),
		Metadata:         metadata,
		CustomMetadata:   r.bytes(),
		Data:             r.bytes(),
	}
	return &streams.ReadResp{Content: &streams.ReadResp_Event{Event: withUnknownField(r, &streams.ReadResp_ReadEvent{
		Event:    withUnknownField(r, recorded),
		Position: &streams.ReadResp_ReadEvent_CommitPosition{CommitPosition: r.number()},
	})}}
}

func (r responses) next() *streams.ReadResp {
	return withUnknownField(r, pick(r,
		r.event(), r.event(), r.event(),
		checkpoint(r.number(), r.number()),
		&streams.ReadResp{Content: &streams.ReadResp_CaughtUp_{CaughtUp: withUnknownField(r, &streams.ReadResp_CaughtUp{})}},
		&streams.ReadResp{Content: &streams.ReadResp_FellBehind_{}},
		&streams.ReadResp{Content: &streams.ReadResp_Confirmation{}},
		&streams.ReadResp{Content: &streams.ReadResp_StreamNotFound_{}},
		&streams.ReadResp{Content: &streams.ReadResp_LastStreamPosition{LastStreamPosition: r.number()}},
		&streams.ReadResp{},
	))
}

func TestDecodeAgreesWithTheGeneratedDecoder(t *testing.T) {
	r := responses{rand.New(rand.NewPCG(1, 2))}
	var got readResponse
	for range 3000 {
		whole, err := proto.MarshalOptions{Deterministic: true}.Marshal(r.next())
		require.NoError(t, err)
		cutShort := whole[:r.random.IntN(len(whole)+1)]
		for _, data := range [][]byte{whole, cutShort} {
			want, err := decodeGenerated(data)
			if err != nil {
				require.Error(t, got.decode(data), "%x", data)
				continue
			}
			require.NoError(t, got.decode(data), "%x", data)
			require.Equal(t, want, got, "%x", data)
		}
	}
}

func typicalResponse(t testing.TB) []byte {
	t.Helper()
	response := event(7, 123_456_789)
	recorded := response.GetEvent().GetEvent()
	recorded.Id = wire.UUID(uuid.New())
	recorded.Metadata = map[string]string{"type": "Staged", "content-type": "application/json", "created": "17988930000000000"}
	recorded.CustomMetadata = []byte(`{"$correlationId":"c"}`)
	recorded.Data = make([]byte, 200)
	data, err := proto.Marshal(response)
	require.NoError(t, err)
	return data
}

func TestDecodedFieldsCannotGrowIntoEachOther(t *testing.T) {
	var response readResponse
	require.NoError(t, response.decode(typicalResponse(t)))
	response.message.Metadata = append(response.message.Metadata, "written over the data"...)
	require.Equal(t, make([]byte, 200), response.message.Data)
}

// FuzzDecode holds decode to the generated decoder on whatever that one accepts, written out again as a server would.
func FuzzDecode(f *testing.F) {
	f.Add(typicalResponse(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		var got readResponse
		_ = got.decode(data) // It must not panic.
		var response streams.ReadResp
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, &response) != nil {
			return
		}
		data, err := proto.Marshal(&response)
		require.NoError(t, err)
		want, err := decodeGenerated(data)
		require.NoError(t, err)
		require.NoError(t, got.decode(data))
		require.Equal(t, want, got)
	})
}

func BenchmarkDecode(b *testing.B) {
	data := typicalResponse(b)
	b.Run("own", func(b *testing.B) {
		var response readResponse
		for b.Loop() {
			_ = response.decode(data)
		}
	})
	b.Run("generated", func(b *testing.B) {
		for b.Loop() {
			_, _ = decodeGenerated(data)
		}
	})
}
