package junction

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

const (
	// twinTimeout is the longest that an upstream event waits for the projection to emit its twin.
	twinTimeout = 2 * time.Millisecond
	// twinBuffer is how many of the input stream's events may wait for their upstream event.
	twinBuffer = 64
)

// guard takes an event's inputs from the input stream, if the projection is healthy
// and emits them within twinTimeout, and only if they are what upstream says. Otherwise
// it takes them from upstream. So a projection cannot falsify an output, and can hardly delay one.
//
// The inputs are the same either way. Reading the copy proves, event by event, that the
// input stream can be relied on: by accounts without $all, and after a scavenge.
type guard struct {
	source *Source

	// twins is nil unless the input stream is being followed.
	twins    chan twin
	stop     context.CancelFunc
	follower sync.WaitGroup
	// overdue is the last event whose twin was late. Until that twin has come, none is waited for.
	overdue eventlog.Position
	// deadline is shared by the events that come before it. A block's events
	// arrive together, and its pull would otherwise wait for each of them in turn.
	deadline time.Time
}

// twin is an event of the input stream.
type twin struct {
	input.Emitted
	revision uint64
}

// exchange returns the step to deliver for one that was read upstream. before is the cursor before it.
func (g *guard) exchange(ctx context.Context, upstream Step, before Cursor, caughtUp bool) Step {
	keeper := g.source.keeper
	if healthy := keeper.expect(upstream.Cursor.Position); !healthy || !caughtUp {
		g.stopFollowing()
		return upstream
	}
	if g.twins == nil {
		g.follow(ctx, before)
	}
	emitted, came := g.await(upstream.Cursor.Position)
	if !came {
		return upstream
	}
	isTwin := emitted.Origin.Position == upstream.Cursor.Position
	if !isTwin || !emitted.Deferred && !slices.EqualFunc(emitted.Inputs, upstream.Inputs, input.Input.Equal) {
		keeper.doubt(fmt.Errorf("the projection skipped or misread %s", upstream.Inputs[0].Origin))
		return upstream
	}

	step := upstream
	step.Cursor.InputStream = g.source.projection.Target
	step.Cursor.InputNext = emitted.revision + 1
	if !emitted.Deferred {
		step.Inputs = emitted.Inputs
		for i := range step.Inputs {
			step.Inputs[i].Created = upstream.Inputs[i].Created // An output's delay counts from the upstream write.
		}
	}
	return step
}

// await returns the first event of the input stream whose origin is not before the position.
func (g *guard) await(position eventlog.Position) (twin, bool) {
	if !time.Now().Before(g.deadline) {
		g.deadline = time.Now().Add(twinTimeout)
	}
	timeout := time.NewTimer(time.Until(g.deadline))
	defer timeout.Stop()
	for {
		if g.overdue != (eventlog.Position{}) && len(g.twins) == 0 {
			g.overdue = position
			return twin{}, false
		}
		select {
		case <-timeout.C:
			g.overdue = position
			return twin{}, false
		case emitted, open := <-g.twins:
			if !open {
				g.stopFollowing()
				return twin{}, false
			}
			if !g.overdue.After(emitted.Origin.Position) {
				g.overdue = eventlog.Position{}
			}
			if !position.After(emitted.Origin.Position) {
				return emitted, true
			}
		}
	}
}

func (g *guard) follow(ctx context.Context, from Cursor) {
	ctx, g.stop = context.WithCancel(ctx)
	twins := make(chan twin, twinBuffer)
	g.twins = twins
	g.follower.Go(func() {
		defer close(twins)
		if err := g.readTwins(ctx, from, twins); ctx.Err() == nil {
			g.source.keeper.doubt(fmt.Errorf("following the input stream: %w", err))
		}
	})
}

func (g *guard) readTwins(ctx context.Context, from Cursor, twins chan<- twin) error {
	next, _, err := g.source.seekInputStream(ctx, from)
	if err != nil {
		return err
	}
	for record, err := range g.source.log.Subscribe(ctx, g.source.projection.Target, next) {
		if err != nil {
			return err
		}
		emitted, err := input.Decode(record)
		if err != nil {
			continue // The keeper reports a stranger's event.
		}
		select {
		case twins <- twin{Emitted: emitted, revision: record.Revision}:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (g *guard) stopFollowing() {
	if g.twins == nil {
		return
	}
	g.stop()
	g.follower.Wait()
	g.twins = nil
	g.overdue = eventlog.Position{}
}
