package output

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// dialTimeout leaves room for the discovery of a cluster with a node down.
const dialTimeout = 15 * time.Second

// cursor is how far one pass over a [Follower]'s sequence has come. It outlives its connections.
type cursor struct {
	stream     string
	newestOnly bool

	// mu guards place against the watchdog. The caller's goroutine alone moves it, and so may read it freely.
	mu    sync.Mutex
	place Start
}

func (c *cursor) moveTo(place Start) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.place = place
}

func (c *cursor) currentPlace() Start {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.place
}

// followOnce delivers outputs over one connection. It returns nil when deliver has returned false.
func (c *cursor) followOnce(ctx context.Context, dial eventlog.Dialer, deliver func(Recorded) bool) error {
	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	log, err := dial(dialing)
	if err != nil {
		return err
	}
	defer log.Close() //nolint:errcheck // The connection is given up either way.

	from, err := c.firstWanted(ctx, log)
	if err != nil {
		return err
	}
	subscribe := func(ctx context.Context) iter.Seq2[eventlog.Record, error] { return log.Subscribe(ctx, c.stream, from) }
	overdue := func(ctx context.Context) (bool, error) {
		last, found, err := c.readLast(ctx, log)
		return found && last.Revision >= c.currentPlace().next(), err
	}
	for record, err := range eventlog.Watched(ctx, subscribe, overdue) {
		if err != nil {
			return err
		}
		// A subscription may hold events that it read before the context ended.
		if err := ctx.Err(); err != nil {
			return err
		}
		if record.Revision < c.place.next() {
			continue
		}
		record, err = c.choose(ctx, log, record)
		if err != nil {
			return err
		}
		c.moveTo(After(record.Revision))
		if !deliver(Decode(record)) {
			return nil
		}
	}
	return errors.New("the subscription has ended")
}

// firstWanted checks the caller's place against the stream's end, and gives the revision to subscribe from.
func (c *cursor) firstWanted(ctx context.Context, log eventlog.Log) (uint64, error) {
	last, found, length, err := ReadEnd(ctx, log, c.stream)
	if errors.Is(err, eventlog.ErrDenied) {
		// An account that may not write cannot ask how long a stream with no events is.
		// It takes the stream to end where it was left. The next event shows whether that
		// was so, and the subscription is denied in its turn if the account may not read.
		length = c.place.next()
	} else if err != nil {
		return 0, err
	}
	if err := c.place.checkWithin(length); err != nil {
		return 0, err
	}
	switch {
	case c.place.end && found:
		c.moveTo(After(last.Revision))
	case c.place.end:
		c.moveTo(FromStart()) // Nothing can be read, so all that comes is new.
	case c.newestOnly && found:
		return max(c.place.next(), last.Revision), nil
	case !c.newestOnly && !found:
		return c.place.next(), c.place.checkNoGapBefore(length)
	}
	return c.place.next(), nil
}

// choose gives the event to deliver, now that the subscription has brought a new one.
func (c *cursor) choose(ctx context.Context, log eventlog.Reader, arrived eventlog.Record) (eventlog.Record, error) {
	if !c.newestOnly {
		return arrived, c.place.checkNoGapBefore(arrived.Revision)
	}
	last, found, err := c.readLast(ctx, log)
	if found {
		return last, err
	}
	return arrived, err
}

// readLast reads the stream's last event, apart from the subscription.
func (c *cursor) readLast(ctx context.Context, log eventlog.Reader) (eventlog.Record, bool, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	// The place is taken before the read. Taken after it, it might have
	// moved on to a newer output, and would seem to lie past the end.
	place := c.currentPlace()
	last, found, err := eventlog.Last(ctx, log, c.stream)
	if !found {
		return eventlog.Record{}, false, err
	}
	return last, true, place.checkWithin(last.Revision + 1)
}
