package esdb

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/internal/wire"
)

// The numbers of the fields that are read, from streams.proto and shared.proto.
const (
	responseEvent      = 1
	responseCheckpoint = 3
	responseCaughtUp   = 8

	checkpointCommit  = 1
	checkpointPrepare = 2

	readEventRecorded = 1

	recordedID             = 1
	recordedStream         = 2
	recordedRevision       = 3
	recordedPrepare        = 4
	recordedCommit         = 5
	recordedSystemMetadata = 6
	recordedMetadata       = 7
	recordedData           = 8

	streamIdentifierName = 3

	uuidHalves = 1
	uuidText   = 2
	halvesHigh = 1
	halvesLow  = 2

	entryKey   = 1
	entryValue = 2
)

// readResponse is a streams.ReadResp, decoded straight into what the caller
// gets. The generated decoder builds a tree of messages and a map for each
// event, which costs several times as much.
type readResponse struct {
	message eventlog.Message
	// hasMessage is false for a confirmation, a missing stream, and any kind that a later server adds.
	hasMessage bool
	// err is the first fault in the encoding.
	err error
}

// field is one field of a message. It has a number or bytes, as its wire type says.
type field struct {
	id     protowire.Number
	number uint64
	bytes  []byte
}

// decode leaves the record pointing into data.
func (r *readResponse) decode(data []byte) error {
	*r = readResponse{}
	for len(data) > 0 {
		f := r.cutField(&data)
		switch f.id {
		case responseEvent:
			r.decodeEvent(f.bytes)
		case responseCheckpoint:
			r.decodeCheckpoint(f.bytes)
		case responseCaughtUp:
			r.message.Kind = eventlog.CaughtUp
			r.hasMessage = true
		}
	}
	return r.err
}

// cutField takes the first field off data. At a fault it empties data, and returns a field with no id.
func (r *readResponse) cutField(data *[]byte) field {
	id, kind, size := protowire.ConsumeTag(*data)
	if size < 0 {
		return r.giveUp(data, size)
	}
	rest := (*data)[size:]
	f := field{id: id}
	switch kind {
	case protowire.VarintType:
		f.number, size = protowire.ConsumeVarint(rest)
	case protowire.BytesType:
		f.bytes, size = protowire.ConsumeBytes(rest)
	default:
		size = protowire.ConsumeFieldValue(id, kind, rest)
	}
	if size < 0 {
		return r.giveUp(data, size)
	}
	*data = rest[size:]
	return f
}

func (r *readResponse) giveUp(data *[]byte, code int) field {
	r.err = protowire.ParseError(code)
	*data = nil
	return field{}
}

// find returns a message's field, which is zero if it is absent.
func (r *readResponse) find(data []byte, id protowire.Number) field {
	for len(data) > 0 {
		f := r.cutField(&data)
		if f.id == id {
			return f
		}
	}
	return field{}
}

func (r *readResponse) decodeCheckpoint(data []byte) {
	r.hasMessage = true
	r.message.Kind = eventlog.Scanned
	r.message.Position.Commit = r.find(data, checkpointCommit).number
	r.message.Position.Prepare = r.find(data, checkpointPrepare).number
}

func (r *readResponse) decodeEvent(readEvent []byte) {
	r.hasMessage = true
	r.message.Kind = eventlog.Appeared
	record := &r.message.Record
	data := r.find(readEvent, readEventRecorded).bytes
	for len(data) > 0 {
		f := r.cutField(&data)
		switch f.id {
		case recordedID:
			record.ID = r.decodeUUID(f.bytes)
		case recordedStream:
			record.Stream = string(r.find(f.bytes, streamIdentifierName).bytes)
		case recordedRevision:
			record.Revision = f.number
		case recordedPrepare:
			record.Position.Prepare = f.number
		case recordedCommit:
			record.Position.Commit = f.number
		case recordedSystemMetadata:
			r.decodeSystemMetadata(f.bytes)
		case recordedMetadata:
			record.Metadata = slices.Clip(f.bytes)
		case recordedData:
			record.Data = slices.Clip(f.bytes)
		}
	}
	// For an event of an old TCP transaction, a read of its stream gives the end of $all.
	if record.Position.Commit == math.MaxUint64 {
		record.Position = eventlog.Position{}
	}
}

func (r *readResponse) decodeUUID(data []byte) uuid.UUID {
	if text := r.find(data, uuidText).bytes; text != nil {
		id, err := uuid.ParseBytes(text)
		if err != nil {
			return uuid.Nil
		}
		return id
	}
	halves := r.find(data, uuidHalves).bytes
	return wire.JoinUUID(r.find(halves, halvesHigh).number, r.find(halves, halvesLow).number)
}

func (r *readResponse) decodeSystemMetadata(entry []byte) {
	value := r.find(entry, entryValue).bytes
	switch string(r.find(entry, entryKey).bytes) {
	case wire.TypeKey:
		r.message.Type = string(value)
	case wire.ContentTypeKey:
		r.message.JSON = string(value) == wire.JSONContent
	case wire.CreatedKey:
		ticks, err := strconv.ParseInt(string(value), 10, 64)
		if err == nil {
			r.message.Created = time.Unix(0, ticks*int64(wire.Tick)).UTC()
		}
	}
}
