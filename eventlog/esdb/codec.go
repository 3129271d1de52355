package esdb

import (
	"runtime"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// largeResponse is the size from which the garbage of earlier events is collected first.
const largeResponse = 4 << 20

// encoded is a request that its caller has encoded already.
type encoded []byte

// codec is gRPC's own for protocol buffers, with two short cuts: [encoded] and [readResponse].
type codec struct{}

func (codec) Name() string { return grpcproto.Name }

func (codec) Marshal(message any) (mem.BufferSlice, error) {
	if request, ok := message.(encoded); ok {
		return mem.BufferSlice{mem.SliceBuffer(request)}, nil
	}
	return encoding.GetCodecV2(grpcproto.Name).Marshal(message)
}

func (codec) Unmarshal(data mem.BufferSlice, message any) error {
	if response, ok := message.(*readResponse); ok {
		if data.Len() >= largeResponse {
			// Left alone, the heap grows to twice what is alive. With gRPC's buffers,
			// this event and the one before it, that is six times the event's size.
			runtime.GC()
		}
		// This is the only copy of the event's bytes that is made, and the record keeps it.
		return response.decode(data.Materialize())
	}
	return encoding.GetCodecV2(grpcproto.Name).Unmarshal(data, message)
}
