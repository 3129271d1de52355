package output

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// The pause before another connection doubles from the first to the longest.
const (
	firstReconnectPause   = 50 * time.Millisecond
	longestReconnectPause = 2 * time.Second
)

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
		f.follow(ctx, &cursor{stream: f.Stream, place: from}, yield)
	}
}

// Latest yields the newest output whenever there is one that the caller has not
// had. Those that it superseded while the caller was away or busy are passed over.
func (f Follower) Latest(ctx context.Context, from Start) iter.Seq2[Recorded, error] {
	return func(yield func(Recorded, error) bool) {
		f.follow(ctx, &cursor{stream: f.Stream, place: from, newestOnly: true}, yield)
	}
}

// follow makes one connection after another, until the caller leaves or no retry can help.
func (f Follower) follow(ctx context.Context, cursor *cursor, yield func(Recorded, error) bool) {
	if f.Dial == nil || f.Stream == "" {
		yield(Recorded{}, errors.New("a Follower needs a Dial and a Stream"))
		return
	}
	pauses := backoff.ExponentialBackOff{
		InitialInterval: firstReconnectPause, MaxInterval: longestReconnectPause, Multiplier: 2, RandomizationFactor: 0.3,
	}
	for ctx.Err() == nil {
		before := cursor.place
		err := cursor.followOnce(ctx, f.Dial, func(output Recorded) bool { return yield(output, nil) })
		if err == nil {
			return
		}
		if ctx.Err() != nil {
			break
		}
		err = fmt.Errorf("output stream %q: %w", f.Stream, err)
		if noRetryMends(err) {
			yield(Recorded{}, err)
			return
		}
		f.reportRetry(ctx, err)
		if cursor.place != before {
			pauses.Reset()
		}
		if eventlog.Sleep(ctx, pauses.NextBackOff()) != nil {
			break
		}
	}
	yield(Recorded{}, ctx.Err())
}

func (f Follower) reportRetry(ctx context.Context, err error) {
	if f.Retrying == nil {
		slog.WarnContext(ctx, "reconnecting", "cause", err)
		return
	}
	f.Retrying(err)
}

func noRetryMends(err error) bool {
	_, gap := errors.AsType[*GapError](err)
	return gap ||
		errors.Is(err, ErrPastEnd) ||
		errors.Is(err, eventlog.ErrCredentials) ||
		errors.Is(err, eventlog.ErrDenied) ||
		errors.Is(err, eventlog.ErrTombstoned)
}
