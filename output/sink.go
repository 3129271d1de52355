package output

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// ErrMoved is an output stream that another writer has appended to.
var ErrMoved = errors.New("another writer has appended to the output stream")

// ErrUnaccounted is an output stream whose events are gone, and were not the
// ones that this service computes.
var ErrUnaccounted = errors.New("its last outputs are deleted or have expired, and neither a checkpoint nor upstream accounts for them")

// Sink appends outputs exactly once, among any number of other sinks that
// compute the same ones. Each output has a fixed id, and each append insists on
// a revision: so of all the attempts at one revision one is written, and the
// rest are told either that theirs is there, or [ErrMoved].
//
// A Sink is not safe for concurrent use.
type Sink struct {
	store  Store
	stream Stream
	tail   Tail
	// next is the revision of the caller's next output. It is below tail.Next while
	// the caller computes again outputs that were written and can no longer be read.
	next uint64
	// established is a writer that has seen its own fingerprint in the stream.
	established bool
}

// OpenSink reads the stream's tail, and refuses a stream that is not this service's to write.
// A process gives each sink the [Sink.Established] of its last, and the first false.
func OpenSink(ctx context.Context, store Store, stream Stream, established bool) (*Sink, error) {
	sink := &Sink{store: store, stream: stream, established: established}
	tail, err := sink.readTail(ctx)
	if err != nil {
		return nil, err
	}
	sink.tail, sink.next = tail, tail.Next
	return sink, nil
}

// Tail is the end of the stream as last read, at the opening or at [ErrMoved].
func (s *Sink) Tail() Tail { return s.tail }

// Established reports whether the stream has been seen to hold an output of this
// fingerprint. From then on a stray event in it stands for no output that is owed.
func (s *Sink) Established() bool { return s.established }

// Next is the revision of the caller's next output.
func (s *Sink) Next() uint64 { return s.next }

// Rewind says that the caller's next output is the one at an earlier revision.
// The sink passes over those that were written, and has the store confirm the last.
func (s *Sink) Rewind(revision uint64) { s.next = revision }

// Settled is nil unless the sink is still passing over outputs after a Rewind.
func (s *Sink) Settled() error {
	if s.next < s.tail.Next {
		return s.unaccounted()
	}
	return nil
}

// Append writes the outputs in as few appends as the size limit allows, and
// returns those of them that are new to the stream. After [ErrMoved] the caller goes on from [Sink.Tail].
func (s *Sink) Append(ctx context.Context, outputs []Tensed) ([]Tensed, error) {
	for ; len(outputs) > 0 && s.next < s.tail.Next; outputs = outputs[1:] {
		// At revision 0 a deleted stream would take the probe for a new event.
		if s.next+1 == s.tail.Next && s.next > 0 {
			if err := s.confirm(ctx, outputs[0]); err != nil {
				return nil, err
			}
		}
		s.next++
	}
	for done := 0; done < len(outputs); {
		events := s.batch(outputs[done:])
		if err := s.append(ctx, events); err != nil {
			return outputs[:done], err
		}
		done += len(events)
		s.next, s.established = s.next+uint64(len(events)), true
	}
	return outputs, nil
}

func (s *Sink) batch(outputs []Tensed) []eventlog.Event {
	events, size := make([]eventlog.Event, 0, len(outputs)), 0
	for _, tensed := range outputs {
		event := s.stream.Encode(tensed)
		if size += event.Size(); size > eventlog.MaxAppendSize && len(events) > 0 {
			break
		}
		events = append(events, event)
	}
	return events
}

// confirm repeats the append of the stream's last output, which succeeds only if the ids agree.
func (s *Sink) confirm(ctx context.Context, last Tensed) error {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	_, err := s.store.Append(ctx, s.stream.Name, eventlog.ExpectNext(s.next), s.stream.Encode(last))
	if errors.Is(err, eventlog.ErrConflict) {
		return s.unaccounted()
	}
	return s.explain(err)
}

// EventStoreDB does not answer an append whose twin, from another replica, is
// still under way. So the sink soon stops waiting and looks at the tail, and if
// that has not moved it tries again and waits twice as long.
const (
	firstWait   = 250 * time.Millisecond
	longestWait = 5 * time.Second
)

func (s *Sink) append(ctx context.Context, events []eventlog.Event) error {
	if s.next == 0 {
		// A stream that was written and deleted since the opening accepts NoStream too.
		if err := s.Look(ctx); err != nil {
			return err
		}
	}
	for wait := firstWait; ; wait *= 2 {
		attempt, cancel := context.WithTimeout(ctx, wait+time.Duration(len(events))*time.Millisecond)
		_, err := s.store.Append(attempt, s.stream.Name, eventlog.ExpectNext(s.next), events...)
		cancel()
		unanswered := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, eventlog.ErrTimeout)
		if ctx.Err() != nil || !unanswered && !errors.Is(err, eventlog.ErrConflict) {
			return s.explain(err)
		}
		next := s.next
		moved := s.Look(ctx)
		if last := s.tail.Last; errors.Is(moved, ErrMoved) && last != nil &&
			last.Revision+1 == next+uint64(len(events)) && last.ID == events[len(events)-1].ID {
			s.next = next
			return nil
		}
		if moved != nil {
			return moved
		}
		if !unanswered || 2*wait > longestWait {
			return s.explain(err)
		}
	}
}

// Look reads the tail, and gives [ErrMoved] if it is not where the sink left it.
func (s *Sink) Look(ctx context.Context) error {
	tail, err := s.readTail(ctx)
	if err != nil || tail.Next == s.next {
		return err
	}
	if tail.Next < s.next {
		return fmt.Errorf("output stream %q has gone back from %d events to %d", s.stream.Name, s.next, tail.Next)
	}
	s.tail, s.next = tail, tail.Next
	return ErrMoved
}

func (s *Sink) unaccounted() error {
	return eventlog.Problemf(fmt.Sprintf("append one %q event to it by hand to go on from now, or choose another --output-stream", s.stream.Type),
		"output stream %q: %w", s.stream.Name, ErrUnaccounted)
}

func (s *Sink) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, eventlog.ErrTombstoned):
		return eventlog.Problemf("choose another --output-stream, and point its consumers there", "output stream %q: %w", s.stream.Name, eventlog.ErrTombstoned)
	case errors.Is(err, eventlog.ErrDenied):
		return eventlog.Problemf("give this account the rights to read and write it", "output stream %q: %w", s.stream.Name, err)
	}
	return fmt.Errorf("output stream %q at revision %d: %w", s.stream.Name, s.next, err)
}
