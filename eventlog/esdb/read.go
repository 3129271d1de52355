package esdb

import (
	"context"
	"errors"
	"io"
	"iter"
	"math"
	"slices"
	"strings"

	client "github.com/EventStore/EventStore-Client-Go/v4/esdb"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

func (c *connection) Read(ctx context.Context, stream string, within eventlog.Range) iter.Seq2[eventlog.Record, error] {
	options := client.ReadStreamOptions{Direction: client.Forwards, From: client.Revision(min(within.From, unreachable))}
	count := uint64(unreachable)
	if within.Limit > 0 {
		count = uint64(within.Limit)
	}
	if within.Backwards {
		options.Direction = client.Backwards
	}
	if within.From == eventlog.End {
		options.From, options.Direction = client.End{}, client.Backwards
		if !within.Backwards { // The server's end lies after the last event.
			count = 1
		}
	}
	return c.read(ctx, stream, func(ctx context.Context) (*client.ReadStream, error) {
		return c.client.ReadStream(ctx, stream, options, count)
	})
}

func (c *connection) Recent(ctx context.Context, limit int) iter.Seq2[eventlog.Record, error] {
	if limit <= 0 {
		return func(func(eventlog.Record, error) bool) {}
	}
	return c.before(ctx, client.End{}, uint64(limit))
}

func (c *connection) FirstAfter(ctx context.Context, after eventlog.Position, prefixes []string) (eventlog.Record, bool, error) {
	open := func(ctx context.Context) (*client.ReadStream, error) {
		return c.client.ReadAll(ctx, client.ReadAllOptions{Direction: client.Forwards, From: client.Position(after)}, unreachable)
	}
	for record, err := range c.read(ctx, "$all", open) {
		matches := slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(record.Stream, prefix) })
		if err != nil || matches && record.Position.After(after) {
			return record, err == nil, err
		}
	}
	return eventlog.Record{}, false, nil
}

// before reads $all backwards, and leaves out the record at the position itself.
func (c *connection) before(ctx context.Context, position client.AllPosition, count uint64) iter.Seq2[eventlog.Record, error] {
	return c.read(ctx, "$all", func(ctx context.Context) (*client.ReadStream, error) {
		return c.client.ReadAll(ctx, client.ReadAllOptions{Direction: client.Backwards, From: position}, count)
	})
}

func (c *connection) read(ctx context.Context, name string, open func(context.Context) (*client.ReadStream, error)) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		bound, release := c.bind(ctx)
		defer release()
		var reading *client.ReadStream
		err := c.guard(ctx, func() (err error) { reading, err = open(bound); return err })
		for err == nil {
			var event *client.ResolvedEvent
			err = c.guard(ctx, func() (err error) {
				if event, err = reading.Recv(); errors.Is(err, io.EOF) || isMissing(err) {
					return nil
				}
				return err
			})
			if err == nil && (event == nil || !yield(toRecord(event), nil)) {
				return
			}
		}
		yield(eventlog.Record{}, during("reading", name, err))
	}
}

// isMissing tells the server's word for a missing stream from a NotFound of gRPC, which may be a follower's.
func isMissing(err error) bool {
	_, transport := errors.AsType[statusError](err)
	return !transport && hasCode(err, client.ErrorCodeResourceNotFound)
}

func toRecord(resolved *client.ResolvedEvent) eventlog.Record {
	event := resolved.OriginalEvent()
	record := eventlog.Record{
		Event: eventlog.Event{
			ID: event.EventID, Type: event.EventType, JSON: event.ContentType == "application/json",
			Data: event.Data, Metadata: event.UserMetadata,
		},
		Stream: event.StreamID, Revision: event.EventNumber, Created: event.CreatedDate,
	}
	// For an event of an old TCP transaction a stream read gives the end of $all.
	if event.Position.Commit != math.MaxUint64 {
		record.Position = eventlog.Position(event.Position)
	}
	return record
}
