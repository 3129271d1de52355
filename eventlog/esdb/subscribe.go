package esdb

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"strings"

	client "github.com/EventStore/EventStore-Client-Go/v4/esdb"
	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// searchWindow is how many records the server examines for one page of a
// filtered subscription, and between two checkpoints.
const searchWindow = 2048

// errStopped ends a subscription whose caller has left.
var errStopped = errors.New("stopped")

func (c *connection) Subscribe(ctx context.Context, stream string, from uint64) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		next := from
		open := func(bound context.Context) (subscription *client.Subscription, err error) {
			options := client.SubscribeToStreamOptions{From: client.Start{}}
			if next > 0 {
				options.From = client.Revision(next - 1)
			}
			err = c.guard(ctx, func() (err error) {
				subscription, err = c.client.SubscribeToStream(bound, stream, options)
				return err
			})
			return subscription, err
		}
		deliver := func(record eventlog.Record) error {
			switch {
			case record.Revision == math.MaxInt64: // A live subscriber is sent the tombstone itself.
				return eventlog.ErrTombstoned
			case record.Revision < next:
				return nil
			}
			next = record.Revision + 1
			return stopUnless(yield(record, nil))
		}
		err := c.follow(ctx, open, func(event *client.SubscriptionEvent) error {
			if event.EventAppeared != nil {
				return deliver(toRecord(event.EventAppeared))
			}
			if event.CaughtUp == nil {
				return nil
			}
			// As it goes live, 23.10 notes the stream's end and then the log's. An
			// event committed between the two counts as neither history nor live.
			for record, err := range c.Read(ctx, stream, eventlog.Range{From: next}) {
				if err != nil {
					return errors.Unwrap(err)
				} else if err := deliver(record); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			yield(eventlog.Record{}, during("following", stream, err))
		}
	}
}

func (c *connection) SubscribeAll(ctx context.Context, after eventlog.Position, prefixes []string) iter.Seq2[eventlog.Message, error] {
	if len(prefixes) == 0 { // The client insists on one.
		prefixes = []string{uuid.NewString()}
	}
	return func(yield func(eventlog.Message, error) bool) {
		reached, caughtUp := after, false
		open := func(bound context.Context) (*client.Subscription, error) {
			return c.openAll(ctx, bound, reached, prefixes)
		}
		err := c.follow(ctx, open, func(event *client.SubscriptionEvent) error {
			var message eventlog.Message
			switch {
			case event.EventAppeared != nil:
				message.Record = toRecord(event.EventAppeared)
			case event.CheckPointReached != nil:
				message.Kind, message.Position = eventlog.Scanned, eventlog.Position(*event.CheckPointReached)
			case event.CaughtUp != nil && !caughtUp:
				caughtUp, message.Kind, message.Position = true, eventlog.CaughtUp, reached
				return stopUnless(yield(message, nil))
			}
			// The subscription starts early, and a checkpoint that was queued
			// during the switch to live can lie behind what was sent meanwhile.
			if !message.Position.Valid() || !message.Position.After(reached) {
				return nil
			}
			reached = message.Position
			return stopUnless(yield(message, nil))
		})
		if err != nil {
			yield(eventlog.Message{}, during("following", "$all", err))
		}
	}
}

// openAll subscribes from the last living record before a position. The server
// skips the first record that it finds, whichever that is, and the position may
// be a checkpoint between records or a record that was scavenged.
func (c *connection) openAll(ctx, bound context.Context, after eventlog.Position, prefixes []string) (subscription *client.Subscription, err error) {
	options := client.SubscribeToAllOptions{
		MaxSearchWindow: searchWindow, CheckpointInterval: 1,
		Filter: &client.SubscriptionFilter{Type: client.StreamFilterType, Prefixes: prefixes},
	}
	for {
		var anchor client.AllPosition = client.Start{}
		if after != (eventlog.Position{}) {
			record, found, err := eventlog.First(c.before(ctx, client.Position(after), 1))
			switch {
			case err != nil && strings.Contains(err.Error(), "ReadAllResult: Error"):
				return nil, fmt.Errorf("%s is no position in this store's log; was the store restored or replaced?", after)
			case err != nil:
				return nil, errors.Unwrap(err)
			case found:
				anchor = client.Position(record.Position)
			}
		}
		if subscription != nil {
			// An anchor that is still there was not scavenged before the server skipped it.
			if anchor == options.From {
				return subscription, nil
			}
			_ = subscription.Close()
		}
		options.From = anchor
		err = c.guard(ctx, func() (err error) {
			subscription, err = c.client.SubscribeToAll(bound, options)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
}

// follow hands on a subscription's events, and opens another whenever the
// server drops the subscriber as too slow, which it words as a timeout.
func (c *connection) follow(ctx context.Context, open func(context.Context) (*client.Subscription, error), handle func(*client.SubscriptionEvent) error) error {
	for {
		dropped, err := c.followOnce(ctx, open, handle)
		if errors.Is(err, errStopped) {
			return nil
		} else if !dropped || !errors.Is(err, eventlog.ErrTimeout) {
			return err
		}
	}
}

func (c *connection) followOnce(ctx context.Context, open func(context.Context) (*client.Subscription, error), handle func(*client.SubscriptionEvent) error) (opened bool, err error) {
	bound, release := c.bind(ctx)
	defer release()
	subscription, err := open(bound)
	for opened = err == nil; err == nil; {
		var event *client.SubscriptionEvent
		err = c.guard(ctx, func() error {
			if event = subscription.Recv(); event.SubscriptionDropped != nil {
				return event.SubscriptionDropped.Error
			}
			return nil
		})
		if err == nil {
			err = handle(event)
		}
	}
	return opened, err
}

func stopUnless(more bool) error {
	if more {
		return nil
	}
	return errStopped
}
