package survey

import (
	"context"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

const (
	// glance is the pause between two looks at the service's counts, which cost the store nothing.
	glance = 250 * time.Millisecond
	// The pause between two surveys doubles from the first to the last.
	firstPause, lastPause = 2 * time.Second, 5 * time.Minute
	// patience is how long one may take.
	patience = 5 * time.Second
)

// Service is what a [Watch] gives its hints to.
type Service interface {
	// Counted returns what the service has counted, and whether it has caught up.
	Counted() (counts Counts, level bool)
	Noticed(hint error)
	// Withdrawn tells of a hint that no longer holds.
	Withdrawn(hint error)
}

// Watch gives a running service the likely hints, for as long as one of the
// three kinds of input has never been seen. It is kept from one connection to the next.
type Watch struct {
	Routes *junction.Table

	shown []Hint
	// head is where the last survey began, and due when the store may be asked again.
	head  eventlog.Position
	due   time.Time
	pause time.Duration
}

// Run returns when every kind of input has been seen, or the context ends. It
// waits for the service to catch up, so it delays no output that is owed.
func (w *Watch) Run(ctx context.Context, log eventlog.AllReader, service Service) {
	for ticks := time.Tick(glance); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		counts, level := service.Counted()
		if !level {
			continue
		}
		hints := slices.DeleteFunc(slices.Clone(w.shown), func(hint Hint) bool { return Seen(counts, hint.Input) })
		complete := !slices.ContainsFunc(input.Kinds(), func(kind input.Kind) bool { return !Seen(counts, kind) })
		if !complete && !time.Now().Before(w.due) {
			// A hint stands until its input comes, even if the events behind it are no longer recent.
			standing := len(hints)
			for _, hint := range w.look(ctx, log, counts) {
				if hint.Likely && !slices.ContainsFunc(hints[:standing], func(h Hint) bool { return h.Input == hint.Input }) {
					hints = append(hints, hint)
					service.Noticed(hint.Problem)
				}
			}
		}
		for _, hint := range w.shown {
			if Seen(counts, hint.Input) {
				service.Withdrawn(hint.Problem)
			}
		}
		if w.shown = hints; complete {
			return
		}
	}
}

// look surveys the store, unless it has stood still. A failure gives no hints: the pipeline tells of those itself.
func (w *Watch) look(ctx context.Context, log eventlog.AllReader, counts Counts) []Hint {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	w.due = time.Now().Add(max(w.pause, firstPause))
	head, err := eventlog.Head(ctx, log)
	if err != nil || head == w.head {
		return nil
	}
	w.pause = min(max(2*w.pause, firstPause), lastPause)
	seen, err := Recent(ctx, log, w.Routes, Events)
	if err != nil {
		return nil
	}
	w.head = head
	return seen.Hints(counts)
}
