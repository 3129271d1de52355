package eventlog

import (
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// quietInterval is how long a subscription may be quiet before the watchdog asks the store.
	quietInterval = time.Second
	// silenceTimeout is how long a subscription has to deliver what the store is known to hold.
	silenceTimeout = 2 * time.Second
)

// ErrSilent is a subscription that stays open, and gives nothing of what the store holds.
var ErrSilent = errors.New("the subscription is silent")

// Watched yields what a subscription yields, and ends it with [ErrSilent] if it falls silent.
//
// A subscription can stay open and deliver nothing, which looks like an idle
// store. So whenever it has been quiet for a second, overdue is called, on another
// goroutine, to ask the store whether the subscription should have delivered more.
// An error from overdue ends the subscription too. Time that the caller spends on
// an element never counts as silence.
func Watched[T Record | Message](
	ctx context.Context,
	subscribe func(context.Context) iter.Seq2[T, error],
	overdue func(context.Context) (bool, error),
) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var watching sync.WaitGroup
		defer watching.Wait()
		ctx, stop := context.WithCancelCause(ctx)
		defer stop(nil)

		dog := &watchdog{overdue: overdue}
		watching.Go(func() { stop(dog.watch(ctx)) })

		for element, err := range subscribe(ctx) {
			if err != nil && ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			dog.activity.Add(1)
			if !yield(element, err) {
				return
			}
			dog.activity.Add(1)
		}
	}
}

type watchdog struct {
	overdue func(context.Context) (bool, error)
	// activity grows before and after each element, so it is odd while the caller has one.
	activity atomic.Uint64
}

// watch returns once the subscription is silent, the store fails, or the context ends.
func (w *watchdog) watch(ctx context.Context) error {
	for {
		before := w.activity.Load()
		if err := Sleep(ctx, quietInterval); err != nil {
			return err
		}
		if w.activeSince(before) {
			continue
		}
		overdue, err := w.overdue(ctx)
		if w.activeSince(before) {
			continue
		}
		if err != nil {
			return err
		}
		if !overdue {
			continue
		}
		if err := Sleep(ctx, silenceTimeout); err != nil {
			return err
		}
		if !w.activeSince(before) {
			return ErrSilent
		}
	}
}

func (w *watchdog) activeSince(before uint64) bool {
	now := w.activity.Load()
	return now != before || now%2 == 1
}

// Sleep waits for the given time, unless the context ends first.
func Sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}
