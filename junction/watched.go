package junction

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// answerTimeout is how long the store has for a read of one small event.
	answerTimeout = 3 * time.Second
	// searchTimeout is how long it has for a read that may be large, or to filter
	// $all, which may be long and full of other people's events.
	searchTimeout = time.Minute
)

// watchedLog puts the watchdog on its subscriptions to $all.
type watchedLog struct {
	eventlog.Log
	// scavenges is kept up to date while a subscription is quiet. It may be nil.
	scavenges *scavengeWatch
}

func (l watchedLog) SubscribeAll(ctx context.Context, after eventlog.Position, prefixes []string) iter.Seq2[eventlog.Message, error] {
	var (
		mu       sync.Mutex
		reached  = after
		caughtUp bool
	)
	subscribe := func(ctx context.Context) iter.Seq2[eventlog.Message, error] {
		return func(yield func(eventlog.Message, error) bool) {
			for message, err := range l.Log.SubscribeAll(ctx, after, prefixes) {
				mu.Lock()
				if message.Position.After(reached) {
					reached = message.Position
				}
				caughtUp = caughtUp || message.Kind == eventlog.CaughtUp
				mu.Unlock()
				if !yield(message, err) {
					return
				}
			}
		}
	}
	overdue := func(ctx context.Context) (bool, error) {
		mu.Lock()
		position := reached
		owesCaughtUp := !caughtUp
		mu.Unlock()
		found, err := l.holdsMore(ctx, position, prefixes)
		return found || owesCaughtUp, err
	}
	return eventlog.Watched(ctx, subscribe, overdue)
}

func (l watchedLog) holdsMore(ctx context.Context, after eventlog.Position, prefixes []string) (bool, error) {
	// This short read tells a dead connection from a search that takes long.
	scavenges := l.scavenges
	if scavenges == nil {
		scavenges = newScavengeWatch(l.Log, eventlog.Position{})
	}
	if err := scavenges.refresh(ctx, answerTimeout); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	_, found, err := l.FirstAfter(ctx, after, prefixes)
	return found, unanswered(err)
}

// unanswered gives a remedy to a call that ran out of time.
func unanswered(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return eventlog.Problemf("the service connects again; if this recurs, look at the network and the server's load",
			"the store does not answer: %w", context.DeadlineExceeded)
	}
	return err
}
