package output

import (
	"context"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// readTimeout is how long the store has to say where a stream ends.
const readTimeout = 5 * time.Second

// Store is the part of a log engine that reads and writes an output stream.
type Store interface {
	eventlog.Appender
	eventlog.Reader
}

// ReadEnd returns a stream's last event, if one can be read, and the revision
// that its next event will get. A stream whose events have expired or were
// deleted has no last event, and yet a next revision above zero. Only for a
// stream with no event to read does the account need the right to write.
func ReadEnd(ctx context.Context, store Store, stream string) (last eventlog.Record, found bool, next uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()

	last, found, err = eventlog.Last(ctx, store, stream)
	if err != nil {
		return eventlog.Record{}, false, 0, err
	}
	if found {
		return last, true, last.Revision + 1, nil
	}
	next, err = store.Next(ctx, stream)
	if err != nil || next == 0 {
		return eventlog.Record{}, false, 0, err
	}

	// The stream's first event may have come between the two calls. Without
	// a second read, it would pass for an event that has been deleted.
	last, found, err = eventlog.Last(ctx, store, stream)
	if err != nil {
		return eventlog.Record{}, false, 0, err
	}
	if found {
		return last, true, last.Revision + 1, nil
	}
	return eventlog.Record{}, false, next, nil
}
