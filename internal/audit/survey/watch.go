package survey

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

const (
	// countInterval is the pause between two looks at the service's counts, which cost the store nothing.
	countInterval = 250 * time.Millisecond
	// The pause after a survey doubles from the first to the last.
	firstSurveyDelay = 2 * time.Second
	lastSurveyDelay  = 5 * time.Minute
	surveyTimeout    = 30 * time.Second
)

// Service is what a [Watch] gives its hints to.
type Service interface {
	// Counted returns what the service has counted, and whether it has caught up.
	Counted() (counts Counts, caughtUp bool)
	Noticed(hint error)
	// Withdrawn tells of a hint that no longer holds.
	Withdrawn(hint error)
}

// Watch gives a running service the likely hints, for as long as a kind of input
// or a route's key has never been seen. It is kept from one connection to the next.
type Watch struct {
	Routes *junction.Table

	shown []Hint
	// latest is nil before the first survey.
	latest *Survey
}

// Run returns when there is nothing left to doubt, or the context ends. It
// waits for the service to catch up, so it delays no output that is owed.
func (w *Watch) Run(ctx context.Context, log Store, service Service) {
	var surveyor sync.WaitGroup
	defer surveyor.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	surveys := make(chan *Survey)
	startSurveys := sync.OnceFunc(func() {
		surveyor.Go(func() { surveyOnChange(ctx, log, w.Routes, surveys) })
	})

	ticks := time.Tick(countInterval)
	for {
		select {
		case <-ctx.Done():
			return
		case w.latest = <-surveys:
		case <-ticks:
		}
		counts, caughtUp := service.Counted()
		if !caughtUp {
			continue
		}
		if w.latest != nil {
			w.update(counts, service)
		}
		if w.isSettled(counts) {
			return
		}
		startSurveys()
	}
}

func (w *Watch) isSettled(counts Counts) bool {
	isMissing := func(kind input.Kind) bool { return !counts.has(kind) }
	if len(w.shown) > 0 || slices.ContainsFunc(input.Kinds(), isMissing) {
		return false
	}
	asksForKey := func(entry junction.Entry) bool { return entry.Key != nil && !hasDefaultKey(&entry) }
	return w.latest != nil || !slices.ContainsFunc(w.Routes.Given(), asksForKey)
}

// update withdraws the hints whose cause has gone, and gives the new ones. A hint
// that stands keeps its first words, or the log would get it again with each new stream that it lists.
func (w *Watch) update(counts Counts, service Service) {
	fresh := w.latest.Hints(counts)
	isAnswered := func(hint Hint) bool { return hint.topic.cause != wrongKey && counts.has(hint.Input) }

	var standing []Hint
	for _, hint := range w.shown {
		if isAnswered(hint) || w.isRefuted(hint, fresh) {
			service.Withdrawn(hint.Problem)
		} else {
			standing = append(standing, hint)
		}
	}
	for _, hint := range fresh {
		if hint.Likely && !isAnswered(hint) && !slices.ContainsFunc(standing, hint.sameTopic) {
			standing = append(standing, hint)
			service.Noticed(hint.Problem)
		}
	}
	w.shown = standing
}

// isRefuted reports whether the latest survey says something else of the hint's kind of
// input. If it says nothing, the events behind the hint are merely no longer recent.
func (w *Watch) isRefuted(hint Hint, fresh []Hint) bool {
	if slices.ContainsFunc(fresh, hint.sameTopic) {
		return false
	}
	sameInput := func(other Hint) bool { return other.Input == hint.Input }
	return w.latest.Matched(hint.Input) || slices.ContainsFunc(fresh, sameInput)
}

func (h Hint) sameTopic(other Hint) bool { return h.topic == other.topic }

// surveyOnChange surveys the store, and again after a pause if another program has written
// to it. A failure is only tried again, since the pipeline reports what is wrong with the store.
func surveyOnChange(ctx context.Context, log Store, routes *junction.Table, surveys chan<- *Survey) {
	delays := backoff.ExponentialBackOff{InitialInterval: firstSurveyDelay, MaxInterval: lastSurveyDelay, Multiplier: 2}
	for ctx.Err() == nil {
		seen, err := surveyInTime(ctx, log, routes)
		if err == nil {
			select {
			case surveys <- seen:
			case <-ctx.Done():
			}
		}
		if eventlog.Sleep(ctx, delays.NextBackOff()) != nil {
			return
		}
		if err == nil {
			awaitEvent(ctx, log, seen.head)
		}
	}
}

func surveyInTime(ctx context.Context, log Store, routes *junction.Table) (*Survey, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	return Recent(ctx, log, routes, Events)
}

// awaitEvent returns when another program has written after the position, or on a failure.
// It subscribes, since to ask for the store's newest event would download that event each time.
func awaitEvent(ctx context.Context, log eventlog.AllReader, after eventlog.Position) {
	for message, err := range log.SubscribeAll(ctx, after, []string{""}) {
		if err != nil || message.Kind == eventlog.Appeared && !isInternal(message.Record) {
			return
		}
	}
}
