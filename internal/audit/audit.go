// Package audit is the batch lane: [Verify], [Replay] and [Check]. They share
// the service's routes and fold, write nothing to the store, and work up to a
// position fixed at their start, so they are right while the service runs.
package audit

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Store is the part of a log engine that verify and replay use. It cannot write.
type Store interface {
	eventlog.Reader
	eventlog.AllReader
}

// Progress is how far a job has come, in bytes of the log or the file. The job
// moves it, and a display may look at it from any goroutine.
type Progress struct {
	// Total is zero while it is not known.
	Done, Total atomic.Int64
}

// newest returns the store's last record, or the zero record if it is empty.
func newest(ctx context.Context, log Store) (eventlog.Record, error) {
	record, _, err := eventlog.First(log.Recent(ctx, 1))
	if errors.Is(err, eventlog.ErrDenied) {
		err = eventlog.Problemf("use an account in $admins", "this account may not read $all, which alone has upstream in commit order: %w", eventlog.ErrDenied)
	}
	return record, err
}

// count writes a number with its noun.
func count(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
