// Package wire holds what both ends of EventStoreDB's gRPC API must spell alike.
package wire

import (
	"encoding/binary"
	"time"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/google/uuid"
)

// The keys of an event's system metadata.
const (
	TypeKey        = "type"
	ContentTypeKey = "content-type"
	CreatedKey     = "created"
)

// JSONContent is the content type of an event that claims to be JSON.
const JSONContent = "application/json"

// Tick is the unit of time. An event's time is a count of them since 1970.
const Tick = 100 * time.Nanosecond

// MaxRequestSize is the largest message that a server takes in.
const MaxRequestSize = 16<<20 - 10_000

// ContentType gives the value for [ContentTypeKey].
func ContentType(isJSON bool) string {
	if isJSON {
		return JSONContent
	}
	return "application/octet-stream"
}

// Stream gives a stream's name as a message.
func Stream(name string) *shared.StreamIdentifier {
	return &shared.StreamIdentifier{StreamName: []byte(name)}
}

// UUID gives an id as two numbers, which is cheaper for both ends than text.
func UUID(id uuid.UUID) *shared.UUID {
	high, low := SplitUUID(id)
	halves := &shared.UUID_Structured{MostSignificantBits: int64(high), LeastSignificantBits: int64(low)}
	return &shared.UUID{Value: &shared.UUID_Structured_{Structured: halves}}
}

// SplitUUID gives the two halves of an id.
func SplitUUID(id uuid.UUID) (high, low uint64) {
	return binary.BigEndian.Uint64(id[:8]), binary.BigEndian.Uint64(id[8:])
}

// ParseUUID reads an id in either form. One that is missing or malformed gives the nil id.
func ParseUUID(id *shared.UUID) uuid.UUID {
	if halves := id.GetStructured(); halves != nil {
		return JoinUUID(uint64(halves.GetMostSignificantBits()), uint64(halves.GetLeastSignificantBits()))
	}
	parsed, err := uuid.Parse(id.GetString_())
	if err != nil {
		return uuid.Nil
	}
	return parsed
}

// JoinUUID makes an id of its two halves.
func JoinUUID(high, low uint64) uuid.UUID {
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:8], high)
	binary.BigEndian.PutUint64(id[8:], low)
	return id
}
