package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// conn is a connection in process. The gRPC server and each projection have their own.
type conn struct {
	store *Store
	life  context.Context
	end   context.CancelFunc
}

// Dial is an [eventlog.Dialer]. Closing the connection ends only its own calls.
func (s *Store) Dial(ctx context.Context) (eventlog.Log, error) {
	c := s.connect()
	if err := c.alive(ctx); err != nil {
		c.end()
		return nil, err
	}
	return c, nil
}

func (s *Store) connect() conn {
	life, end := context.WithCancel(s.life)
	return conn{store: s, life: life, end: end}
}

func (c conn) Close() error {
	c.end()
	return nil
}

func (c conn) alive(ctx context.Context) error {
	if ctx.Err() == nil && c.life.Err() != nil {
		return errClosed
	}
	return ctx.Err()
}

// inTxn runs one step of a call, through the store's view or update.
func inTxn[T any](ctx context.Context, c conn, transact func(func(*txn) error) error, step func(*txn) (T, error)) (T, error) {
	var result T
	if err := c.alive(ctx); err != nil {
		return result, err
	}
	err := transact(func(t *txn) error {
		var err error
		result, err = step(t)
		return err
	})
	return result, err
}

func (c conn) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	if len(events) == 0 {
		return 0, fmt.Errorf("%w: there are no events to append to %q", errInvalid, stream)
	}
	pending := pendingAppend{stream: stream, expected: expected}
	if err := pending.add(c.store.appendLimit, events...); err != nil {
		return 0, err
	}
	result, err := c.append(ctx, pending)
	return uint64(result.revision), err
}

// pendingAppend is an append that keeps to the size limit as it is put together.
type pendingAppend struct {
	stream   string
	expected eventlog.Expected
	events   []eventlog.Event
	size     int
}

func (p *pendingAppend) add(limit int, events ...eventlog.Event) error {
	for _, event := range events {
		p.size += event.Size()
	}
	if p.size > limit {
		return fmt.Errorf("%w: the limit is %d bytes", eventlog.ErrTooLarge, limit)
	}
	p.events = append(p.events, events...)
	return nil
}

func (c conn) append(ctx context.Context, p pendingAppend) (written, error) {
	return inTxn(ctx, c, c.store.update, func(t *txn) (written, error) { return t.append(p.stream, p.expected, p.events...) })
}

func (c conn) Next(ctx context.Context, name string) (uint64, error) {
	return inTxn(ctx, c, c.store.view, func(t *txn) (uint64, error) {
		s := t.stream(name)
		return uint64(s.last + 1), cmp.Or(validate(name, nil), s.usable())
	})
}

func (c conn) delete(ctx context.Context, stream string, expected eventlog.Expected, how deletion) (written, error) {
	return inTxn(ctx, c, c.store.update, func(t *txn) (written, error) { return t.delete(stream, expected, how) })
}

func (c conn) Delete(ctx context.Context, stream string) error {
	_, err := c.delete(ctx, stream, eventlog.Any, softly)
	if errors.Is(err, eventlog.ErrConflict) { // The stream is missing.
		return nil
	}
	return err
}

func (c conn) Tombstone(ctx context.Context, stream string) error {
	_, err := c.delete(ctx, stream, eventlog.Any, forGood)
	return err
}

func (c conn) Read(ctx context.Context, stream string, within eventlog.Range) iter.Seq2[eventlog.Record, error] {
	sc := scan{stream: stream, from: within.From, backwards: within.Backwards, left: cmp.Or(uint64(within.Limit), unlimited)}
	return c.records(ctx, sc, validate(stream, nil))
}

func (c conn) Subscribe(ctx context.Context, stream string, from uint64) iter.Seq2[eventlog.Record, error] {
	return c.records(ctx, scan{stream: stream, from: from, left: unlimited, follow: true}, validate(stream, nil))
}

func (c conn) Recent(ctx context.Context, limit int) iter.Seq2[eventlog.Record, error] {
	return c.records(ctx, scan{from: eventlog.End, backwards: true, left: uint64(max(limit, 0))}, nil)
}

// records yields only the refusal, if there is one.
func (c conn) records(ctx context.Context, sc scan, refusal error) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		if refusal != nil {
			yield(eventlog.Record{}, refusal)
			return
		}
		for message, err := range c.messages(ctx, sc, eventlog.Position{}) {
			if message.Kind == eventlog.Appeared && !yield(message.Record, err) {
				return
			}
		}
	}
}

func (c conn) FirstAfter(ctx context.Context, after eventlog.Position, prefixes []string) (eventlog.Record, bool, error) {
	match := func(r eventlog.Record) bool { return hasAnyPrefix(r.Stream, prefixes) }
	return eventlog.First(c.records(ctx, scan{from: firstCommitAfter(after), left: 1, match: match}, after.Validate()))
}

func (c conn) SubscribeAll(ctx context.Context, after eventlog.Position, prefixes []string) iter.Seq2[eventlog.Message, error] {
	match := func(r eventlog.Record) bool { return hasAnyPrefix(r.Stream, prefixes) }
	if err := after.Validate(); err != nil {
		return func(yield func(eventlog.Message, error) bool) { yield(eventlog.Message{}, err) }
	}
	return c.messages(ctx, scan{from: firstCommitAfter(after), left: unlimited, match: match, follow: true, window: pageRecords}, after)
}

func hasAnyPrefix(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// messages flattens a scan that begins after the given position.
func (c conn) messages(ctx context.Context, sc scan, after eventlog.Position) iter.Seq2[eventlog.Message, error] {
	return func(yield func(eventlog.Message, error) bool) {
		position := after
		owesCaughtUp := sc.follow
		tell := func(kind eventlog.MessageKind, record eventlog.Record) bool {
			if err := c.alive(ctx); err != nil {
				yield(eventlog.Message{}, err)
				return false
			}
			position = record.Position
			return yield(eventlog.Message{Record: record, Kind: kind}, nil)
		}
		for p, err := range c.pages(ctx, sc) {
			if err != nil {
				yield(eventlog.Message{}, err)
				return
			}
			for _, record := range p.records {
				if !tell(eventlog.Appeared, record) {
					return
				}
			}
			if p.scannedTo != 0 && !tell(eventlog.Scanned, eventlog.Record{Position: at(p.scannedTo)}) {
				return
			}
			if owesCaughtUp && p.end {
				owesCaughtUp = false
				if !tell(eventlog.CaughtUp, eventlog.Record{Position: position}) {
					return
				}
			}
		}
	}
}
