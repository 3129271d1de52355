package output

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// EventStoreDB does not answer an append whose twin, from another replica, is
// still under way. So the sink soon stops waiting and looks at the tail, and if
// that has not moved it tries again and waits twice as long.
const (
	firstAppendTimeout = 250 * time.Millisecond
	lastAppendTimeout  = 5 * time.Second
	// timeoutPerEvent is added for the size of the append.
	timeoutPerEvent = time.Millisecond
)

// Sink appends outputs to any stream of one store, and reports what happened. It
// decides nothing. It is safe for concurrent use.
//
// Each output has a fixed id, and each append insists on a revision. So of all
// the attempts at one revision, by any number of processes, one is written. The
// others are told that theirs is there, or that the stream has moved.
type Sink struct {
	store Store
	// sizeLimit falls when the server refuses an append for its size.
	sizeLimit atomic.Int64
}

// NewSink returns a sink for the store.
func NewSink(store Store) *Sink {
	sink := &Sink{store: store}
	sink.sizeLimit.Store(eventlog.MaxAppendSize)
	return sink
}

// Append tries to write the first outputs at a revision, as many as fit into one
// append. It returns how many are now there, or else the tail that the stream has moved to.
func (s *Sink) Append(ctx context.Context, stream Stream, revision uint64, outputs []Tensed) (written int, moved *Tail, err error) {
	if revision == 0 {
		// A stream that has been written and then deleted would accept this append too.
		if next, err := s.next(ctx, stream); err != nil || next > 0 {
			return s.moved(ctx, stream, err)
		}
	}
	for timeout := firstAppendTimeout; ; {
		events := s.fit(stream, revision, outputs)
		err := s.try(ctx, stream, revision, events, timeout)
		switch {
		case err == nil:
			return len(events), nil, nil
		case errors.Is(err, eventlog.ErrTooLarge) && len(events) > 1:
			s.sizeLimit.Store(sizeOf(events) / 2)
			continue
		case errors.Is(err, eventlog.ErrConflict):
			return s.moved(ctx, stream, nil)
		case !isUnanswered(err) || ctx.Err() != nil:
			return 0, nil, stream.explain(err)
		}

		tail, readErr := stream.ReadTail(ctx, s.store)
		switch {
		case readErr != nil:
			return 0, nil, readErr
		case tail.Last != nil && tail.Strays == 0 && tail.Last.ID == events[len(events)-1].ID && tail.Next == revision+uint64(len(events)):
			return len(events), nil, nil
		case tail.Next != revision:
			return 0, &tail, nil
		case 2*timeout > lastAppendTimeout:
			return 0, nil, stream.explain(err)
		}
		timeout *= 2
	}
}

// Holds reports whether the stream was given this output at a revision, even if
// it can no longer be read. It repeats the append, which succeeds only if the
// ids agree. The stream must have had that revision. If that is 0, it must not be deleted.
func (s *Sink) Holds(ctx context.Context, stream Stream, revision uint64, tensed Tensed) (bool, error) {
	err := s.try(ctx, stream, revision, []eventlog.Event{stream.Encode(tensed, revision)}, lastAppendTimeout)
	if errors.Is(err, eventlog.ErrConflict) {
		return false, nil
	}
	return err == nil, stream.explain(err)
}

func (s *Sink) next(ctx context.Context, stream Stream) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, lastAppendTimeout)
	defer cancel()
	return s.store.Next(ctx, stream.Name)
}

func (s *Sink) moved(ctx context.Context, stream Stream, err error) (int, *Tail, error) {
	if err != nil {
		return 0, nil, stream.explain(err)
	}
	tail, err := stream.ReadTail(ctx, s.store)
	return 0, &tail, err
}

func (s *Sink) try(ctx context.Context, stream Stream, revision uint64, events []eventlog.Event, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout+time.Duration(len(events))*timeoutPerEvent)
	defer cancel()
	_, err := s.store.Append(ctx, stream.Name, eventlog.ExpectNext(revision), events...)
	return err
}

// fit encodes as many outputs as one append holds, and at least one.
func (s *Sink) fit(stream Stream, revision uint64, outputs []Tensed) []eventlog.Event {
	var events []eventlog.Event
	room := s.sizeLimit.Load()
	for i, tensed := range outputs {
		event := stream.Encode(tensed, revision+uint64(i))
		room -= int64(event.Size())
		if room < 0 && i > 0 {
			break
		}
		events = append(events, event)
	}
	return events
}

func sizeOf(events []eventlog.Event) int64 {
	var size int64
	for _, event := range events {
		size += int64(event.Size())
	}
	return size
}

func isUnanswered(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, eventlog.ErrTimeout)
}

func (s Stream) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, eventlog.ErrTombstoned):
		return eventlog.Problemf("serve this node with another --output-stream, in a process of its own if it is in a fleet, and point its consumers there", "output stream %q: %w", s.Name, eventlog.ErrTombstoned)
	case errors.Is(err, eventlog.ErrDenied):
		return eventlog.Problemf("give this account the rights to read and write it", "output stream %q: %w", s.Name, err)
	case errors.Is(err, eventlog.ErrTooLarge):
		return eventlog.Problemf("raise the server's MaxAppendSize", "output stream %q: %w", s.Name, err)
	}
	return fmt.Errorf("output stream %q: %w", s.Name, err)
}
