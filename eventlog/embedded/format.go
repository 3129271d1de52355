package embedded

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/google/uuid"
	"go.etcd.io/bbolt"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// formatVersion covers the buckets below, and all that is encoded in them.
const formatVersion = 2

// firstPosition is that of a new store's first record. Zero lies before every event.
const firstPosition = 1

const (
	// formatBucket is empty. Its sequence is the file's format version.
	formatBucket = "format"
	// logBucket maps a position to a record. Its sequence is the position of the
	// next record: they lie as far apart as on a real server. In format 1 it was
	// that of the last record, and they lay closer.
	logBucket = "log"
	// indexBucket maps a stream and a revision to a position.
	indexBucket = "index"
	// projectionBucket maps a name to a [definition]. Its sequence gives out ids.
	projectionBucket = "projections"
	// checkpointBucket maps a projection's name to a [checkpoint].
	checkpointBucket = "checkpoints"
)

// maxName keeps the name of a stream, or of a projection, within bbolt's limit on a key.
const maxName = 32000

func prepareFormat(tx *bbolt.Tx) error {
	format := tx.Bucket([]byte(formatBucket))
	switch {
	case format == nil:
		return createFormat(tx)
	case format.Sequence() > formatVersion:
		return fmt.Errorf("it has format %d, and this release reads up to %d: use a newer release", format.Sequence(), formatVersion)
	case format.Sequence() < formatVersion:
		return upgradeFormat(tx)
	}
	return nil
}

func createFormat(tx *bbolt.Tx) error {
	if foreign, _ := tx.Cursor().First(); foreign != nil {
		return fmt.Errorf("%s is some other program's database", fileName)
	}
	for _, name := range []string{formatBucket, logBucket, indexBucket, projectionBucket, checkpointBucket} {
		if _, err := tx.CreateBucket([]byte(name)); err != nil {
			return err
		}
	}
	return upgradeFormat(tx)
}

// upgradeFormat takes a file that is new, or of format 1, to the present format. No record moves.
func upgradeFormat(tx *bbolt.Tx) error {
	log := tx.Bucket([]byte(logBucket))
	next := uint64(firstPosition)
	if key, value := log.Cursor().Last(); key != nil {
		next = ordinal(key) + decode(key, value).StoredSize()
	}
	if err := log.SetSequence(next); err != nil {
		return err
	}
	return tx.Bucket([]byte(formatBucket)).SetSequence(formatVersion)
}

func logKey(position uint64) []byte { return binary.BigEndian.AppendUint64(nil, position) }

// indexPrefix leads with the length, so that no stream's keys fall among another's.
func indexPrefix(stream string) []byte { return appendField(make([]byte, 0, len(stream)+12), stream) }

func indexKey(stream string, revision uint64) []byte {
	return binary.BigEndian.AppendUint64(indexPrefix(stream), revision)
}

// ordinal is the position in a key of the log, or the revision in one of the index.
func ordinal(key []byte) uint64 { return binary.BigEndian.Uint64(key[len(key)-8:]) }

func at(position uint64) eventlog.Position {
	return eventlog.Position{Commit: position, Prepare: position}
}

func appendField[T string | []byte](to []byte, field T) []byte {
	return append(binary.AppendUvarint(to, uint64(len(field))), field...)
}

func cutField(from []byte) (field, rest []byte) {
	size, n := binary.Uvarint(from)
	return from[n:][:size], from[n:][size:]
}

// A record begins with its id, and these are the offsets of what follows. After
// them come the stream, the type and the metadata, each behind its length, and then the data.
const (
	revisionOffset = 16
	createdOffset  = 24
	isJSONOffset   = 32
	fixedSize      = 33
)

func encode(r eventlog.Record) []byte {
	value := make([]byte, fixedSize, r.StoredSize())
	copy(value, r.ID[:])
	binary.BigEndian.PutUint64(value[revisionOffset:], r.Revision)
	binary.BigEndian.PutUint64(value[createdOffset:], uint64(r.Created.UnixNano()))
	if r.JSON {
		value[isJSONOffset] = 1
	}
	value = appendField(value, r.Stream)
	value = appendField(value, r.Type)
	value = appendField(value, r.Metadata)
	return append(value, r.Data...)
}

// decode returns a record whose bytes are good only until the transaction ends.
func decode(key, value []byte) eventlog.Record {
	stream, rest := cutField(value[fixedSize:])
	kind, rest := cutField(rest)
	metadata, data := cutField(rest)
	return eventlog.Record{
		Event:    eventlog.Event{ID: uuid.UUID(value), Type: string(kind), JSON: value[isJSONOffset] == 1, Data: data, Metadata: metadata},
		Stream:   string(stream),
		Revision: binary.BigEndian.Uint64(value[revisionOffset:]),
		Position: at(ordinal(key)),
		Created:  time.Unix(0, int64(binary.BigEndian.Uint64(value[createdOffset:]))).UTC(),
	}
}

// seekBack moves to the greatest key that is not above the given one.
func seekBack(cursor *bbolt.Cursor, key []byte) (found, value []byte) {
	found, value = cursor.Seek(key)
	if found == nil {
		return cursor.Last()
	}
	if bytes.Equal(found, key) {
		return found, value
	}
	return cursor.Prev()
}
