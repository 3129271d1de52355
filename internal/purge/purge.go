// Package purge removes what the service keeps in a store for some nodes, or for one flow of theirs.
// [Find] changes nothing, so that its [Plan] can be shown before it is carried out.
package purge

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/projections"
)

const (
	// callTimeout is how long the store has for one stream or projection.
	callTimeout = 30 * time.Second
	// parallelCalls is how many streams are dealt with at once.
	parallelCalls = 32
)

// Plan is what a purge removes.
type Plan struct {
	Projections []string
	Streams     []string
	// Starts are the flows whose start points are forgotten.
	Starts []pipe.Flow
	// Kept is what an operator might expect to go, and does not.
	Kept []Kept
}

// Kept is a stream, a projection or a start point that stays.
type Kept struct{ Name, Why string }

// Size counts the things that the plan removes.
func (p Plan) Size() int { return len(p.Projections) + len(p.Streams) + len(p.Starts) }

// Apply carries out the plan. After a failure, find and apply what is left.
//
// The projections go first, or one would emit to its stream again. Streams are
// deleted and not tombstoned, so that their names can be used again.
func (p Plan) Apply(ctx context.Context, log eventlog.Log) error {
	for _, name := range p.Projections {
		bounded, cancel := context.WithTimeout(ctx, callTimeout)
		err := projections.Remove(bounded, log, name)
		cancel()
		if err != nil {
			return err
		}
	}
	if err := pipe.ClearStart(ctx, log, p.Starts...); err != nil {
		return err
	}
	_, err := each(ctx, p.Streams, func(ctx context.Context, stream string) (struct{}, error) {
		return struct{}{}, log.Delete(ctx, stream)
	})
	if err != nil {
		return fmt.Errorf("the purge is not complete: %w", err)
	}
	return nil
}

// each makes a call for every item, several at once, and returns the results in order.
func each[Item, Result any](ctx context.Context, items []Item, call func(context.Context, Item) (Result, error)) ([]Result, error) {
	results := make([]Result, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCalls)
	for i, item := range items {
		group.Go(func() (err error) {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			results[i], err = call(ctx, item)
			return err
		})
	}
	return results, group.Wait()
}
