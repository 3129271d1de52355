package eventlog

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"

	"github.com/google/uuid"
)

// First returns the first record of a sequence, if it has one.
func First(records iter.Seq2[Record, error]) (Record, bool, error) {
	for record, err := range records {
		return record, err == nil, err
	}
	return Record{}, false, nil
}

// Last returns a stream's last event, if any can be read.
func Last(ctx context.Context, log Reader, stream string) (Record, bool, error) {
	return First(log.Read(ctx, stream, Range{From: End, Backwards: true, Limit: 1}))
}

// Head returns the position of the newest event in the store.
func Head(ctx context.Context, log AllReader) (Position, error) {
	record, _, err := First(log.Recent(ctx, 1))
	return record.Position, err
}

// ReadAll yields the records in (after, through] whose stream begins with one
// of the prefixes, and ends. The store must have reached through already.
func ReadAll(ctx context.Context, log AllReader, after, through Position, prefixes []string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if !through.After(after) {
			return
		}
		for message, err := range log.SubscribeAll(ctx, after, prefixes) {
			if err != nil {
				yield(Record{}, err)
				return
			}
			if message.Kind == CaughtUp || message.Position.After(through) {
				return
			}
			if message.Kind == Appeared && !yield(message.Record, nil) {
				return
			}
			if message.Position == through {
				return
			}
		}
	}
}

// Retention is the part of a stream's metadata that hides its older events.
// A zero field sets no bound.
type Retention struct {
	MaxCount uint64 `json:"$maxCount,omitempty"`
	// MaxAge is in seconds.
	MaxAge uint64 `json:"$maxAge,omitempty"`
	// TruncateBefore is the first revision that stays.
	TruncateBefore uint64 `json:"$tb,omitempty"`
}

// MetadataStream names the stream whose last event is a stream's metadata.
func MetadataStream(stream string) string { return "$$" + stream }

// SetRetention replaces all of a stream's metadata, if its metadata stream is as expected.
func SetRetention(ctx context.Context, log Appender, stream string, expected Expected, retention Retention) error {
	return SetMetadata(ctx, log, stream, expected, retention)
}

// SetMetadata is [SetRetention] for metadata with any fields.
func SetMetadata[M Retention | map[string]json.RawMessage](ctx context.Context, log Appender, stream string, expected Expected, metadata M) error {
	data, err := json.Marshal(metadata)
	if err != nil {
		return fmt.Errorf("encoding the metadata of %q: %w", stream, err)
	}
	_, err = log.Append(ctx, MetadataStream(stream), expected, Event{ID: uuid.New(), Type: "$metadata", JSON: true, Data: data})
	if err != nil {
		return fmt.Errorf("setting the metadata of %q: %w", stream, err)
	}
	return nil
}
