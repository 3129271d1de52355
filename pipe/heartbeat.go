package pipe

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/detecting-tension/detecting-tension/junction"
)

const (
	// beat is the pause between two looks for inputs that are waiting.
	beat = time.Second
	// silence is how long the pipe may stand still with an input waiting, or a look go unanswered.
	silence = 3 * time.Second
	// crawl takes its place while the store answers, but is overloaded: a restart would only add to that.
	crawl = 30 * time.Second
)

// ErrSilent is a subscription that stays open, and gives nothing of what the store holds.
var ErrSilent = errors.New("the subscription is silent")

// heartbeat measures the lag, and ends a run that has stopped moving. It leaves
// a slow append alone, since the sink has its own deadlines.
func (r *Run) heartbeat(ctx context.Context, source Source, done *junction.Cursor) error {
	// still is when the run was first found owing something at this cursor, or zero.
	var still time.Time
	for {
		since, waiting, err := r.measure(ctx, source, *done)
		if still.IsZero() {
			still = time.Now()
		}
		switch now := r.done.Load(); {
		case ctx.Err() != nil:
			return ctx.Err()
		case now == nil || *now != *done || err == nil && !waiting && r.level.Load():
			still = time.Time{}
		case errors.Is(err, junction.ErrStillLooking) && time.Since(still) < crawl:
		case err != nil:
			return err
		case time.Since(still) >= silence && !waiting:
			return fmt.Errorf("%w: it does not say that it has caught up", ErrSilent)
		case time.Since(still) >= silence:
			return fmt.Errorf("%w: an input of %s is waiting", ErrSilent, since.Format(time.RFC3339))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(beat):
		}
		if now := r.done.Load(); now != nil && *now != *done {
			done, still = now, time.Time{}
		}
	}
}

// Hold measures the lag of a run that is not pumped, until that fails or the context ends.
func (r *Run) Hold(ctx context.Context, source Source) error {
	for {
		if _, _, err := r.measure(ctx, source, r.state.Cursor); err != nil && !errors.Is(err, junction.ErrStillLooking) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(beat):
		}
	}
}

func (r *Run) measure(ctx context.Context, source Source, done junction.Cursor) (since time.Time, waiting bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	if since, waiting, err = source.Pending(ctx, done); err != nil {
		return since, false, fmt.Errorf("the heartbeat got no answer: %w", err)
	}
	r.observer.Waiting(since)
	return since, waiting, nil
}
