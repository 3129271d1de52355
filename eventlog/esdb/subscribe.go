package esdb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// tombstoneRevision is that of the event which closes a stream. A live subscriber is sent it.
const tombstoneRevision = math.MaxInt64

var (
	// errStopped ends a subscription whose caller has left.
	errStopped = errors.New("stopped")
	errEnded   = fmt.Errorf("%w: it ended the subscription", eventlog.ErrUnavailable)
)

// subscriber knows where a subscription stands, across the calls that carry it.
type subscriber interface {
	// open subscribes from where the subscription stands.
	open(ctx context.Context) (*readCall, error)
	// handle fails with errStopped once the caller has left.
	handle(ctx context.Context, message eventlog.Message) error
}

// follow hands on a subscription's messages, and opens another whenever the
// server drops the subscriber as too slow, which it words as a timeout.
func (c *connection) follow(ctx context.Context, s subscriber) error {
	for {
		call, err := s.open(ctx)
		if err != nil {
			return err
		}
		err = drain(ctx, call, s)
		switch {
		case errors.Is(err, errStopped):
			return nil
		case errors.Is(err, io.EOF):
			return c.settle(ctx, errEnded)
		case !errors.Is(err, eventlog.ErrTimeout):
			return err
		}
	}
}

func drain(ctx context.Context, call *readCall, s subscriber) error {
	defer call.close()
	for {
		message, err := call.next()
		if err != nil {
			return err
		}
		if err := s.handle(ctx, message); err != nil {
			return err
		}
	}
}

// subscribe returns once the server has confirmed the subscription.
func (c *connection) subscribe(ctx context.Context, request *readRequest) (*readCall, error) {
	call, err := c.openRead(ctx, request)
	if err != nil {
		return nil, err
	}
	err = call.receive()
	if errors.Is(err, io.EOF) {
		err = c.settle(ctx, errEnded)
	}
	if err != nil {
		call.close()
		return nil, err
	}
	return call, nil
}

func (c *connection) Subscribe(ctx context.Context, stream string, from uint64) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		err := c.follow(ctx, &streamSubscriber{connection: c, stream: stream, next: from, yield: yield})
		if err != nil {
			yield(eventlog.Record{}, during("following", stream, err))
		}
	}
}

type streamSubscriber struct {
	connection *connection
	stream     string
	// next is the first revision that has not been yielded.
	next  uint64
	yield func(eventlog.Record, error) bool
}

func (s *streamSubscriber) open(ctx context.Context) (*readCall, error) {
	return s.connection.subscribe(ctx, subscribeStreamRequest(s.stream, s.next))
}

func (s *streamSubscriber) handle(ctx context.Context, message eventlog.Message) error {
	switch message.Kind {
	case eventlog.Appeared:
		return s.deliver(message.Record)
	case eventlog.CaughtUp:
		return s.closeGap(ctx)
	case eventlog.Scanned:
	}
	return nil
}

// closeGap reads what the server may have skipped. As it goes live, 23.10 notes
// the stream's end and then the log's. An event that is committed between the
// two counts as neither history nor live.
func (s *streamSubscriber) closeGap(ctx context.Context) error {
	for record, err := range s.connection.read(ctx, readStreamRequest(s.stream, eventlog.Range{From: s.next})) {
		if err != nil {
			return err
		}
		if err := s.deliver(record); err != nil {
			return err
		}
	}
	return nil
}

func (s *streamSubscriber) deliver(record eventlog.Record) error {
	if record.Revision == tombstoneRevision {
		return eventlog.ErrTombstoned
	}
	if record.Revision < s.next {
		return nil
	}
	s.next = record.Revision + 1
	return stopUnless(s.yield(record, nil))
}

func (c *connection) SubscribeAll(ctx context.Context, after eventlog.Position, prefixes []string) iter.Seq2[eventlog.Message, error] {
	return func(yield func(eventlog.Message, error) bool) {
		err := after.Validate()
		if err == nil {
			err = c.follow(ctx, &allSubscriber{connection: c, prefixes: prefixes, reached: after, yield: yield})
		}
		if err != nil {
			yield(eventlog.Message{}, during("following", "$all", err))
		}
	}
}

type allSubscriber struct {
	connection *connection
	prefixes   []string
	// reached is the position of the last message that was yielded.
	reached  eventlog.Position
	caughtUp bool
	yield    func(eventlog.Message, error) bool
}

// open subscribes from the last living record before the position reached. The
// server skips the first record that it finds, whichever that is. So from a
// checkpoint between records, or from a record that was scavenged, it would skip
// one that is owed.
func (s *allSubscriber) open(ctx context.Context) (*readCall, error) {
	anchor, err := s.findAnchor(ctx)
	if err != nil {
		return nil, err
	}
	for {
		call, err := s.connection.subscribe(ctx, subscribing(filtered(fromAll(anchor), s.prefixes)))
		if err != nil {
			return nil, err
		}
		// An anchor that is still there was not scavenged before the server skipped it.
		current, err := s.findAnchor(ctx)
		if err == nil && current == anchor {
			return call, nil
		}
		call.close()
		if err != nil {
			return nil, err
		}
		anchor = current
	}
}

// findAnchor returns zero if no record lies before the position reached.
func (s *allSubscriber) findAnchor(ctx context.Context) (eventlog.Position, error) {
	if s.reached == (eventlog.Position{}) {
		return eventlog.Position{}, nil
	}
	// A read backwards leaves out the record at its position.
	record, _, err := eventlog.First(s.connection.read(ctx, limited(backwards(fromAll(s.reached)), 1)))
	if err != nil {
		return eventlog.Position{}, s.connection.explainPosition(ctx, s.reached, err)
	}
	return record.Position, nil
}

func (s *allSubscriber) handle(_ context.Context, message eventlog.Message) error {
	switch {
	case message.Kind == eventlog.CaughtUp && !s.caughtUp:
		s.caughtUp = true
		message.Position = s.reached
	case !message.Position.Valid():
		// From 24.2 to 24.10.4, a subscription from the start of a short log in which
		// nothing matches gets a checkpoint at 2^64-1. Every record would lie before it.
		return nil
	case !message.Position.After(s.reached):
		// The subscription starts early, and a checkpoint that was queued
		// during the switch to live can lie behind what was sent meanwhile.
		return nil
	}
	s.reached = message.Position
	return stopUnless(s.yield(message, nil))
}

func stopUnless(wantsMore bool) error {
	if wantsMore {
		return nil
	}
	return errStopped
}
