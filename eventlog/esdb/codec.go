package esdb

import (
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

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
		// This is the only copy of the event's bytes that is made, and the record keeps it.
		return response.decode(data.Materialize())
	}
	return encoding.GetCodecV2(grpcproto.Name).Unmarshal(data, message)
}
