package output

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// beat is how long a subscription may be quiet before the follower looks at the stream itself.
	beat = time.Second
	// dialLimit leaves room for the discovery of a cluster with a node down.
	dialLimit = 15 * time.Second
	// The pause before another connection doubles from the first to the last.
	firstPause, lastPause = 50 * time.Millisecond, 2 * time.Second
)

// ErrPastEnd is a revision that the stream has not reached: it comes from
// another stream or store, or this one was restored from a backup.
var ErrPastEnd = errors.New("the revision lies past the stream's end")

var errSilent = errors.New("the subscription is silent, though the stream has grown")

// GapError is outputs that retention or a deletion removed before the follower
// could give them. To go on without them, follow from After(Last).
type GapError struct {
	// First and Last are the revisions that are gone.
	First, Last uint64
}

func (e *GapError) Error() string {
	return fmt.Sprintf("revisions %d to %d have expired or were deleted", e.First, e.Last)
}

// Start is where following begins. The zero value is [FromStart].
type Start struct {
	end bool
	// last is the revision that the caller has had, if known is set.
	last  uint64
	known bool
}

// FromStart begins with the oldest output that the stream still holds.
func FromStart() Start { return Start{} }

// FromEnd begins with the first output written after the follower first connects.
func FromEnd() Start { return Start{end: true} }

// After begins with the output after a saved [Recorded.Revision].
func After(revision uint64) Start { return Start{last: revision, known: true} }

// next is the first revision that the caller has not had.
func (s Start) next() uint64 {
	if s.known {
		return s.last + 1
	}
	return 0
}

// StreamOf is the name of a node's output stream, unless --output-stream changes it.
func StreamOf(node string) string { return strings.ReplaceAll(DefaultStream, "{node}", node) }

// Follower reads an output stream for a consumer, over a connection of its own
// that it replaces when it fails or falls silent. It needs only the right to read the stream.
//
// Its sequences end with one error: the context's, or one that no retry mends.
// Those wrap [eventlog.ErrCredentials], [eventlog.ErrDenied],
// [eventlog.ErrTombstoned], [ErrPastEnd] or a [*GapError].
type Follower struct {
	Dial   eventlog.Dialer
	Stream string
	// Retrying is told of each error that the follower will retry, on the
	// caller's goroutine. If it is nil they go to [slog.Default] as warnings.
	Retrying func(error)
}

// All yields every output from the start given, in order, with no gap and no repeat.
func (f Follower) All(ctx context.Context, from Start) iter.Seq2[Recorded, error] {
	return func(yield func(Recorded, error) bool) {
		(&following{Follower: f, Start: from, yield: yield}).run(ctx)
	}
}

// Latest yields the newest output whenever there is one that the caller has not
// had. Those that it superseded while the caller was away or busy are passed over.
func (f Follower) Latest(ctx context.Context, from Start) iter.Seq2[Recorded, error] {
	return func(yield func(Recorded, error) bool) {
		(&following{Follower: f, Start: from, yield: yield, latest: true}).run(ctx)
	}
}

// following is one pass over a sequence. Its Start moves on with each output yielded.
type following struct {
	Follower
	Start
	latest bool
	yield  func(Recorded, error) bool
}

func (f *following) run(ctx context.Context) {
	if f.Dial == nil || f.Stream == "" {
		f.yield(Recorded{}, errors.New("a Follower needs a Dial and a Stream"))
		return
	}
	pauses := backoff.ExponentialBackOff{InitialInterval: firstPause, MaxInterval: lastPause, Multiplier: 2, RandomizationFactor: 0.3}
	for ctx.Err() == nil {
		before := f.Start
		err := f.connect(ctx)
		if err == nil {
			return
		} else if ctx.Err() != nil {
			break
		}
		err = fmt.Errorf("output stream %q: %w", f.Stream, err)
		switch {
		case hopeless(err):
			f.yield(Recorded{}, err)
			return
		case f.Retrying != nil:
			f.Retrying(err)
		default:
			slog.WarnContext(ctx, "reconnecting", "cause", err)
		}
		if f.Start != before {
			pauses.Reset()
		}
		select {
		case <-ctx.Done():
		case <-time.After(pauses.NextBackOff()):
		}
	}
	f.yield(Recorded{}, ctx.Err())
}

func hopeless(err error) bool {
	_, gap := errors.AsType[*GapError](err)
	return gap || errors.Is(err, ErrPastEnd) ||
		errors.Is(err, eventlog.ErrCredentials) || errors.Is(err, eventlog.ErrDenied) || errors.Is(err, eventlog.ErrTombstoned)
}

// connect follows on one connection. It returns nil when the caller has left.
func (f *following) connect(ctx context.Context) error {
	dialing, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	log, err := f.Dial(dialing)
	if err != nil {
		return err
	}
	defer log.Close() //nolint:errcheck // The connection is given up either way.

	tail, err := tailOf(ctx, readOnly{log, f.next()}, f.Stream)
	if err == nil {
		err = f.within(tail.Next)
	}
	switch {
	case err != nil:
		return err
	case f.end && tail.Last != nil:
		f.Start = After(tail.Last.Revision)
	case f.end:
		f.Start = FromStart() // Nothing can be read, so all that comes is new.
	case f.latest && tail.Last != nil:
		return f.subscribe(ctx, log, max(f.next(), tail.Last.Revision))
	case tail.Last == nil:
		err = f.unbroken(tail.Next)
	}
	if err != nil {
		return err
	}
	return f.subscribe(ctx, log, f.next())
}

// readOnly lets an account that may not write take a stream that reads as empty
// to end where it was left. Its next event shows whether that was so.
type readOnly struct {
	Store
	left uint64
}

func (r readOnly) Next(ctx context.Context, stream string) (uint64, error) {
	next, err := r.Store.Next(ctx, stream)
	if errors.Is(err, eventlog.ErrDenied) {
		return r.left, nil
	}
	return next, err
}

// within fails if the caller has had more than a stream of this length holds.
func (f *following) within(length uint64) error {
	if f.known && f.last >= length {
		return eventlog.Problemf("check the store and the stream; after a restore, follow from the end",
			"%w: it is %d, and the stream has had %d events", ErrPastEnd, f.last, length)
	}
	return nil
}

// unbroken fails if the caller is owed outputs before this revision.
func (f *following) unbroken(revision uint64) error {
	if f.known && !f.latest && revision > f.next() {
		return &GapError{First: f.next(), Last: revision - 1}
	}
	return nil
}

func (f *following) subscribe(ctx context.Context, log eventlog.Reader, from uint64) error {
	var reader sync.WaitGroup
	defer reader.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	records := make(chan eventlog.Record)
	reader.Go(func() {
		for record, err := range log.Subscribe(ctx, f.Stream, from) {
			if err != nil {
				stop(err)
				return
			}
			select {
			case records <- record:
			case <-ctx.Done():
			}
		}
	})

	// The timer starts anew after each yield, so a slow caller is no silence.
	for overdue := false; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case record := <-records:
			overdue = false
			if more, err := f.deliver(ctx, log, record); !more {
				return err
			}
		case <-time.After(beat):
			if overdue {
				return errSilent
			}
			last, found, err := f.look(ctx, log)
			if err != nil {
				return err
			}
			overdue = found && last.Revision >= f.next()
		}
	}
	return context.Cause(ctx)
}

func (f *following) deliver(ctx context.Context, log eventlog.Reader, record eventlog.Record) (more bool, err error) {
	if record.Revision < f.next() {
		return true, nil
	}
	if f.latest {
		last, found, err := f.look(ctx, log)
		if err != nil {
			return false, err
		} else if found {
			record = last
		}
	}
	if err := f.unbroken(record.Revision); err != nil {
		return false, err
	}
	f.Start = After(record.Revision)
	return f.yield(Decode(record), nil), nil
}

// look reads the stream's last event, apart from the subscription.
func (f *following) look(ctx context.Context, log eventlog.Reader) (eventlog.Record, bool, error) {
	bounded, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	last, found, err := eventlog.Last(bounded, log, f.Stream)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if found {
		err = f.within(last.Revision + 1)
	}
	return last, found, err
}
