package esdb

import (
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/google/uuid"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/internal/wire"
)

// The numbers of the fields that are written, from streams.proto. decode.go has those of the shared messages.
const (
	requestCorrelationID = 1
	requestOptions       = 2
	requestProposed      = 3
	requestIsFinal       = 4

	optionsStream   = 1
	optionsRevision = 2
	optionsNoStream = 3
	optionsAny      = 4

	proposedID             = 1
	proposedSystemMetadata = 2
	proposedMetadata       = 3
	proposedData           = 4
)

// framingBytes is more than the encoding adds to an event, or to a request.
const framingBytes = 128

// encodeAppend makes a streams.BatchAppendReq straight from the events. The generated
// encoder goes through reflection for each map and id, which costs several times as much.
func encodeAppend(id uuid.UUID, stream string, expected eventlog.Expected, events []eventlog.Event) (encoded, error) {
	size := 0
	for _, event := range events {
		if !utf8.ValidString(event.Type) {
			return nil, fmt.Errorf("the event type %q is not UTF-8", event.Type)
		}
		size += event.Size()
	}
	if size > eventlog.MaxAppendSize {
		return nil, fmt.Errorf("%w: it has %d bytes, and the limit is 1 MiB", eventlog.ErrTooLarge, size)
	}

	request := make([]byte, 0, len(stream)+size+framingBytes*(1+len(events)))
	request = appendID(request, requestCorrelationID, id)
	request = appendField(request, requestOptions, encodeOptions(stream, expected))
	var proposed []byte
	for _, event := range events {
		proposed = appendProposed(proposed[:0], event)
		request = appendField(request, requestProposed, proposed)
	}
	request = appendNumber(request, requestIsFinal, protowire.EncodeBool(true))
	// A message that the server does not take in would end the call for everyone.
	if len(request) > wire.MaxRequestSize {
		return nil, fmt.Errorf("%w: it has %d events", eventlog.ErrTooLarge, len(events))
	}
	return request, nil
}

func encodeOptions(stream string, expected eventlog.Expected) []byte {
	options := appendField(nil, optionsStream, appendField(nil, streamIdentifierName, []byte(stream)))
	switch expected {
	case eventlog.Any:
		return appendField(options, optionsAny, nil)
	case eventlog.NoStream:
		return appendField(options, optionsNoStream, nil)
	default:
		return appendNumber(options, optionsRevision, uint64(expected))
	}
}

func appendProposed(data []byte, event eventlog.Event) []byte {
	data = slices.Grow(data, event.Size()+framingBytes)
	data = appendID(data, proposedID, event.ID)
	data = appendSystemMetadata(data, wire.TypeKey, event.Type)
	data = appendSystemMetadata(data, wire.ContentTypeKey, wire.ContentType(event.JSON))
	data = appendField(data, proposedMetadata, event.Metadata)
	return appendField(data, proposedData, event.Data)
}

func appendID(data []byte, field protowire.Number, id uuid.UUID) []byte {
	var halvesRoom, idRoom [32]byte
	high, low := wire.SplitUUID(id)
	halves := appendNumber(halvesRoom[:0], halvesHigh, high)
	halves = appendNumber(halves, halvesLow, low)
	return appendField(data, field, appendField(idRoom[:0], uuidHalves, halves))
}

func appendSystemMetadata(data []byte, key, value string) []byte {
	var room [64]byte
	entry := appendField(room[:0], entryKey, []byte(key))
	entry = appendField(entry, entryValue, []byte(value))
	return appendField(data, proposedSystemMetadata, entry)
}

func appendField(data []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(data, field, protowire.BytesType), value)
}

func appendNumber(data []byte, field protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(data, field, protowire.VarintType), value)
}
