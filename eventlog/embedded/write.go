package embedded

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// streamExists is the expectation that only the gRPC API can state.
const streamExists eventlog.Expected = -4

var errInvalid = errors.New("invalid argument")

type conflictError struct {
	stream   string
	expected eventlog.Expected
	current  int64
}

func (e conflictError) Error() string {
	return fmt.Sprintf("%q: %v: expected %d, found %d", e.stream, e.Unwrap(), e.expected, e.current)
}
func (conflictError) Unwrap() error { return eventlog.ErrConflict }

// written tells of the last event of a write. Its revision is -1 if the stream has none.
type written struct {
	revision int64
	position uint64
}

// recentIDs remembers where the latest events went, which is all that makes an
// append idempotent if it names no revision. An entry may be stale, or rolled back.
type recentIDs struct{ young, old map[uuid.UUID]int64 }

const recentGeneration = 50_000

func (r *recentIDs) add(id uuid.UUID, revision int64) {
	if r.young == nil || len(r.young) == recentGeneration {
		r.old = r.young
		r.young = map[uuid.UUID]int64{}
	}
	r.young[id] = revision
}

func (r *recentIDs) revision(id uuid.UUID) int64 {
	for _, generation := range [...]map[uuid.UUID]int64{r.young, r.old} {
		if revision, ok := generation[id]; ok {
			return revision
		}
	}
	return -1
}

func validate(stream string, events []eventlog.Event) error {
	if stream == "" || stream == "$$" || len(stream) > maxName {
		return fmt.Errorf("%w: a stream needs a name of 1 to %d bytes, other than $$", errInvalid, maxName)
	}
	for _, event := range events {
		if event.ID == uuid.Nil || event.Type == "" {
			return fmt.Errorf("%w: an event needs an id and a type", errInvalid)
		}
	}
	return nil
}

// namesNoRevision is true of the expectations that any revision meets.
func namesNoRevision(expected eventlog.Expected) bool {
	return expected == eventlog.Any || expected == streamExists
}

// exists reports whether the stream or its metadata was ever written.
func (t *txn) exists(s stream) bool {
	return s.last >= 0 || t.lastRevision(eventlog.MetadataStream(s.name)) >= 0
}

// admit decides on a write. If the stream holds the events already, it returns the last of them.
func (t *txn) admit(s stream, expected eventlog.Expected, events []eventlog.Event) (*written, error) {
	if err := errors.Join(validate(s.name, events), s.usable()); err != nil {
		return nil, err
	}
	conflict := conflictError{stream: s.name, expected: expected, current: s.last}
	switch {
	case int64(expected) == s.last:
		return nil, nil
	case expected == streamExists && s.softDeleted():
		return nil, tombstonedError(s.name)
	case expected == streamExists && !t.exists(s):
		return nil, conflict
	}
	held, last := t.countHeld(s, expected, events)
	revives := expected == eventlog.NoStream && s.softDeleted() && len(events) > 0
	switch {
	case held > 0 && held == len(events):
		return &last, nil
	case held == 0 && (namesNoRevision(expected) || revives):
		return nil, nil
	}
	return nil, conflict
}

// countHeld says how many of the first events an earlier try of this append has written, and where the last of them is.
func (t *txn) countHeld(s stream, expected eventlog.Expected, events []eventlog.Event) (int, written) {
	var last written
	for i, event := range events {
		revision := int64(expected) + 1 + int64(i)
		if namesNoRevision(expected) {
			revision = t.recent.revision(event.ID)
		}
		record, _ := t.record(s.name, revision)
		if record.ID != event.ID {
			return i, last
		}
		last = written{revision: revision, position: record.Position.Commit}
	}
	return len(events), last
}

func (t *txn) append(name string, expected eventlog.Expected, events ...eventlog.Event) (written, error) {
	s := t.stream(name)
	repeated, err := t.admit(s, expected, events)
	if err != nil {
		return written{}, err
	}
	if repeated != nil {
		return *repeated, nil
	}
	// A write to a soft-deleted stream, or to its metadata, brings it back without its past.
	subject := s
	if original, isMetadata := strings.CutPrefix(name, "$$"); isMetadata {
		subject = t.stream(original)
	}
	result, err := t.put(name, s.last, events...)
	if err != nil || !subject.softDeleted() {
		return result, err
	}
	return result, t.revive(subject)
}

// revive truncates a soft-deleted stream at its old end, and keeps the rest of its metadata.
func (t *txn) revive(s stream) error {
	var metadata map[string]json.RawMessage
	_ = json.Unmarshal(t.metadata(s.name), &metadata)
	if metadata == nil { // Metadata that is no object has lifted the deletion by itself.
		return nil
	}
	metadata["$tb"] = strconv.AppendInt(nil, s.last+1, 10)
	_, err := putMetadata(t, s.name, metadata)
	return err
}

// put writes events after the given revision, and checks nothing.
func (t *txn) put(stream string, revision int64, events ...eventlog.Event) (written, error) {
	next := t.log.Sequence()
	last := written{revision: revision, position: next}
	for _, event := range events {
		last = written{revision: last.revision + 1, position: next}
		record := eventlog.Record{Event: event, Stream: stream, Revision: uint64(last.revision), Created: t.now}
		key := logKey(last.position)
		if err := errors.Join(t.log.Put(key, encode(record)), t.index.Put(indexKey(stream, record.Revision), key)); err != nil {
			return written{}, err
		}
		t.recent.add(event.ID, last.revision)
		next += record.StoredSize()
	}
	return last, t.log.SetSequence(next)
}

// putJSON writes one of the store's own events.
func putJSON[T any](t *txn, stream, kind string, body T) (written, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return written{}, err
	}
	return t.put(stream, t.lastRevision(stream), eventlog.Event{ID: uuid.New(), Type: kind, JSON: true, Data: data})
}

func putMetadata[T any](t *txn, stream string, metadata T) (written, error) {
	return putJSON(t, eventlog.MetadataStream(stream), "$metadata", metadata)
}

// deletion says how a stream is deleted.
type deletion int

const (
	softly deletion = iota
	forGood
)

func (t *txn) delete(name string, expected eventlog.Expected, how deletion) (written, error) {
	s := t.stream(name)
	tombstone := eventlog.Event{ID: uuid.New(), Type: "$streamDeleted"}
	if _, err := t.admit(s, expected, []eventlog.Event{tombstone}); err != nil {
		return written{}, err
	}
	if how == forGood {
		return t.put(name, deleted-1, tombstone)
	}
	if !t.exists(s) {
		return written{}, conflictError{stream: name, expected: expected, current: s.last}
	}
	return putMetadata(t, name, eventlog.Retention{TruncateBefore: deleted})
}
