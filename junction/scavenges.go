package junction

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// scavengeCheckInterval is how long a reader that has caught up goes by what it last
// heard of scavenges. Asking before every input would add a round trip to each output.
const scavengeCheckInterval = 2500 * time.Millisecond

var errScavenged = errors.New("a scavenge may have removed events that were not yet read")

// scavengeWatch notices a scavenge that begins while upstream is being read.
//
// A process that is frozen, or busy with a backlog, reads on afterwards as if
// nothing had happened, since a subscription does not say that events are gone.
type scavengeWatch struct {
	log eventlog.Reader
	// surveyed is the scavenge point that the reader's survey knew of.
	surveyed eventlog.Position

	mu      sync.Mutex
	newest  eventlog.Position
	askedAt time.Time
}

func newScavengeWatch(log eventlog.Reader, surveyed eventlog.Position) *scavengeWatch {
	return &scavengeWatch{log: log, surveyed: surveyed, newest: surveyed, askedAt: time.Now()}
}

// check is called between the reading of steps and their delivery. It gives
// errScavenged if a new scavenge may have removed something after the position.
func (w *scavengeWatch) check(ctx context.Context, delivered eventlog.Position, caughtUp bool) error {
	if _, askedAt := w.last(); !caughtUp || time.Since(askedAt) > scavengeCheckInterval {
		if err := w.refresh(ctx, searchTimeout); err != nil {
			return err
		}
	}
	if newest, _ := w.last(); newest != w.surveyed && newest.After(delivered) {
		return errScavenged
	}
	return nil
}

func (w *scavengeWatch) last() (newest eventlog.Position, askedAt time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.newest, w.askedAt
}

func (w *scavengeWatch) refresh(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	askedAt := time.Now()
	point, err := eventlog.LastScavenge(ctx, w.log)
	if err != nil && !errors.Is(err, eventlog.ErrDenied) {
		return unanswered(err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.askedAt = askedAt
	if point.After(w.newest) {
		w.newest = point
	}
	return nil
}
