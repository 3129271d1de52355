package embedded

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	"go.etcd.io/bbolt"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/internal/wire"
)

// deleted is the revision of a tombstone, and the $tb of a soft-deleted stream.
const deleted = math.MaxInt64

// txn is a transaction, with one reading of the clock for all that it does.
type txn struct {
	log         *bbolt.Bucket
	index       *bbolt.Bucket
	definitions *bbolt.Bucket
	checkpoints *bbolt.Bucket
	recent      *recentIDs
	now         time.Time
}

func newTxn(tx *bbolt.Tx, recent *recentIDs) *txn {
	t := &txn{
		log:         tx.Bucket([]byte(logBucket)),
		index:       tx.Bucket([]byte(indexBucket)),
		definitions: tx.Bucket([]byte(projectionBucket)),
		checkpoints: tx.Bucket([]byte(checkpointBucket)),
		recent:      recent,
		now:         time.Now().Truncate(wire.Tick),
	}
	// Keys mostly come in order, so pages need little room to spare.
	t.log.FillPercent = 1
	t.index.FillPercent = 0.9
	return t
}

// lastRevision is -1 for a stream that was never written. No scavenge changes it.
func (t *txn) lastRevision(stream string) int64 {
	key, _ := seekBack(t.index.Cursor(), indexKey(stream, eventlog.End))
	if !bytes.HasPrefix(key, indexPrefix(stream)) {
		return -1
	}
	return int64(ordinal(key))
}

// record finds an event even if retention hides it.
func (t *txn) record(stream string, revision int64) (eventlog.Record, bool) {
	key := t.index.Get(indexKey(stream, uint64(revision)))
	if key == nil {
		return eventlog.Record{}, false
	}
	return decode(key, t.log.Get(key)), true
}

// metadata is empty for a stream that has none.
func (t *txn) metadata(stream string) []byte {
	name := eventlog.MetadataStream(stream)
	record, _ := t.record(name, t.lastRevision(name))
	if !record.JSON {
		return nil
	}
	return record.Data
}

// stream is what a transaction knows of one stream.
type stream struct {
	name string
	last int64
	// first and oldest are the least revision and time that retention lets through.
	first  int64
	oldest time.Time
}

func (t *txn) stream(name string) stream {
	s := stream{name: name, last: t.lastRevision(name)}
	if original, isMetadata := strings.CutPrefix(name, "$$"); isMetadata {
		// A metadata stream shows only its last event, and is closed with its stream.
		s.first = max(s.last, 0)
		if t.lastRevision(original) == deleted {
			s.last = deleted
		}
		return s
	}
	var retention struct {
		MaxCount       int64 `json:"$maxCount"`
		MaxAge         int64 `json:"$maxAge"`
		TruncateBefore int64 `json:"$tb"`
	}
	metadata := t.metadata(name)
	if metadata == nil || json.Unmarshal(metadata, &retention) != nil {
		return s
	}
	s.first = max(retention.TruncateBefore, 0)
	if retention.MaxCount > 0 {
		s.first = max(s.first, s.last-retention.MaxCount+1)
	}
	if retention.MaxAge > 0 {
		s.oldest = time.Unix(t.now.Unix()-retention.MaxAge, int64(t.now.Nanosecond()))
	}
	return s
}

func (s stream) softDeleted() bool { return s.first == deleted }

func (s stream) hides(r eventlog.Record) bool {
	return int64(r.Revision) < s.first || r.Created.Before(s.oldest)
}

// usable fails for a tombstoned stream.
func (s stream) usable() error {
	if s.last == deleted {
		return tombstonedError(s.name)
	}
	return nil
}

// tombstonedError is the name of the stream.
type tombstonedError string

func (e tombstonedError) Error() string { return fmt.Sprintf("%q: %v", string(e), e.Unwrap()) }
func (tombstonedError) Unwrap() error   { return eventlog.ErrTombstoned }
