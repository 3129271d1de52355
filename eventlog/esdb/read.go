package esdb

import (
	"context"
	"errors"
	"io"
	"iter"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"google.golang.org/grpc"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

func (c *connection) Read(ctx context.Context, stream string, within eventlog.Range) iter.Seq2[eventlog.Record, error] {
	return naming(stream, c.read(ctx, readStreamRequest(stream, within)))
}

func (c *connection) Recent(ctx context.Context, limit int) iter.Seq2[eventlog.Record, error] {
	if limit <= 0 {
		return func(func(eventlog.Record, error) bool) {}
	}
	return naming("$all", c.read(ctx, readRecentRequest(uint64(limit))))
}

// naming adds to a read's error what was being read.
func naming(stream string, records iter.Seq2[eventlog.Record, error]) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		for record, err := range records {
			if !yield(record, during("reading", stream, err)) {
				return
			}
		}
	}
}

// skip says where the record at a position ends.
type skip struct {
	at  eventlog.Position
	end eventlog.Position
}

// FirstAfter has no timeout, as the server says nothing for as long as it searches.
//
// A read forwards includes the record at its position. So a caller who asks
// each second whether anything has followed a 15 MB event would download that
// event each time. The second read therefore begins where that record ends.
func (c *connection) FirstAfter(ctx context.Context, after eventlog.Position, prefixes []string) (eventlog.Record, bool, error) {
	if err := after.Validate(); err != nil {
		return eventlog.Record{}, false, during("reading", "$all", err)
	}
	known := c.lastSkip.Load()
	if known != nil && known.at == after {
		record, found, err := c.firstFrom(ctx, known.end, after, prefixes)
		if !errors.Is(err, eventlog.ErrNoSuchPosition) {
			return record, found, during("reading", "$all", err)
		}
		// The record was not of the size that it seemed. A redacted one is not.
		c.lastSkip.Store(&skip{at: after, end: after})
	}
	record, found, err := c.firstFrom(ctx, after, after, prefixes)
	return record, found, during("reading", "$all", err)
}

// firstFrom reads from one position for the first record after another.
func (c *connection) firstFrom(ctx context.Context, from, after eventlog.Position, prefixes []string) (eventlog.Record, bool, error) {
	for record, err := range c.read(ctx, limited(filtered(fromAll(from), prefixes), 2)) {
		if err != nil {
			return eventlog.Record{}, false, c.explainPosition(ctx, after, err)
		}
		if record.Position.After(after) {
			return record, true, nil
		}
		c.rememberSkip(record)
	}
	return eventlog.Record{}, false, nil
}

func (c *connection) rememberSkip(record eventlog.Record) {
	known := c.lastSkip.Load()
	isKnown := known != nil && known.at == record.Position
	isInOldTransaction := record.Position.Commit != record.Position.Prepare
	if isKnown || isInOldTransaction {
		return
	}
	end := record.Position.Commit + record.StoredSize()
	c.lastSkip.Store(&skip{at: record.Position, end: eventlog.Position{Commit: end, Prepare: end}})
}

// read yields the records of a request that has an end.
func (c *connection) read(ctx context.Context, request *readRequest) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		call, err := c.openRead(ctx, request)
		if err != nil {
			yield(eventlog.Record{}, err)
			return
		}
		defer call.close()
		for {
			message, err := call.next()
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				yield(eventlog.Record{}, err)
				return
			}
			if message.Kind == eventlog.Appeared && !yield(message.Record, nil) {
				return
			}
		}
	}
}

// readCall is a read or a subscription under way.
type readCall struct {
	connection *connection
	// ctx is the caller's context, and bound is the call's.
	ctx      context.Context
	bound    context.Context
	end      context.CancelCauseFunc
	stream   grpc.ClientStream
	response readResponse
}

// openRead returns once the server has begun to answer. The timeout covers no
// more than that, since a large event on a slow link may take any time.
func (c *connection) openRead(ctx context.Context, request *readRequest) (*readCall, error) {
	bound, end := c.bind(ctx)
	isSearch := request.GetFilter() != nil && request.GetSubscription() == nil
	if !isSearch {
		timer := c.endAfterTimeout(end)
		defer timer.Stop()
	}
	stream, err := streams.NewStreamsClient(c.grpc).Read(bound, &streams.ReadReq{Options: request})
	if err != nil {
		defer end(nil)
		return nil, c.fail(ctx, bound, err, nil)
	}
	_, _ = stream.Header() // The first receive reports a failure.
	return &readCall{connection: c, ctx: ctx, bound: bound, end: end, stream: stream}, nil
}

func (r *readCall) close() { r.end(nil) }

// next returns the next message, or [io.EOF] at the end of a read.
func (r *readCall) next() (eventlog.Message, error) {
	for {
		if err := r.receive(); err != nil {
			return eventlog.Message{}, err
		}
		if r.response.hasMessage {
			message := r.response.message
			// An idle subscription must not keep its last event alive.
			r.response = readResponse{}
			return message, nil
		}
	}
}

// receive takes the server's next response, of whatever kind.
func (r *readCall) receive() error {
	// gRPC would go on giving out what it has buffered.
	if r.ctx.Err() != nil || r.connection.life.Err() != nil {
		return r.connection.settle(r.ctx, errClosed)
	}
	err := r.stream.RecvMsg(&r.response)
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return r.connection.fail(r.ctx, r.bound, err, r.stream.Trailer())
}
