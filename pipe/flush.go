package pipe

import (
	"context"
	"errors"
	"fmt"

	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
)

// flush folds the steps and appends their outputs. If another writer got there
// first, it folds them again from what that one wrote.
func (r *Run) flush(ctx context.Context, steps []junction.Step) error {
	r.done.Store(nil)
	batch := r.fold(steps)
	for owed := r.outputs; ; {
		written, err := r.sink.Append(ctx, owed)
		if len(written) > 0 {
			batch.Outputs, r.predecessor = append(batch.Outputs, written...), ""
			batch.Last = &batch.Outputs[len(batch.Outputs)-1]
		}
		if err == nil {
			break
		}
		if !errors.Is(err, output.ErrMoved) {
			return err
		}
		if err := r.rebase(); err != nil {
			return err
		}
		// The first fold's inputs stand in the report: they are what this process has seen.
		batch.Conflicts++
		batch.Last, r.inputs = &r.sink.Tail().Last.Tensed, nil
		batch.State, owed = r.fold(steps).State, r.outputs
	}
	if r.state = batch.State; len(r.outputs) > 0 {
		r.last = r.outputs[len(r.outputs)-1]
		r.floor, r.started = r.last.Cause.Position, r.started || r.sink.Settled() == nil
	}
	if r.unsaved += len(batch.Inputs); len(batch.Outputs) > 0 {
		r.unsaved = 0
	}
	if steps[len(steps)-1].Level || r.level.Load() {
		r.level.Store(true)
		if err := r.sink.Settled(); err != nil {
			return err
		}
	}
	batch.Level = r.level.Load()
	r.done.Store(new(r.state.Cursor))
	r.observer.Flushed(batch)
	return nil
}

// fold works out what the steps would do to the state, and leaves the outputs owed in r.outputs.
func (r *Run) fold(steps []junction.Step) Batch {
	state, fold := r.state, r.flow.Fold(r.state.Counts)
	r.inputs, r.outputs = r.inputs[:0], r.outputs[:0]
	for _, step := range steps {
		folded, tensed, fresh := state.advance(fold, step)
		if fresh {
			r.inputs = append(r.inputs, folded)
		}
		if folded.Tensed && tensed.Cause.After(r.floor) {
			r.outputs = append(r.outputs, tensed)
		}
	}
	return Batch{Inputs: r.inputs, State: state}
}

// compare looks for outputs that this run has not come to. A run whose count is
// too high owes none, so no append of its own would ever tell it.
func (r *Run) compare(ctx context.Context) error {
	if !r.level.Load() {
		return nil
	}
	if err := r.sink.Look(ctx); !errors.Is(err, output.ErrMoved) {
		return err
	}
	if err := r.rebase(); err != nil {
		return err
	}
	r.observer.Flushed(Batch{Last: &r.sink.Tail().Last.Tensed, State: r.state, Level: true})
	return nil
}

// rebase goes on from another writer's last output. Its counts are trusted
// over this run's, which may have slept through a scavenge.
func (r *Run) rebase() error {
	last := r.tail().Last
	if last == nil {
		return fmt.Errorf("%w, and the stream was then deleted", output.ErrMoved)
	}
	if err := r.meet(last.Fingerprint); err != nil {
		return err
	}
	known := r.stream.ID(r.last) == last.ID
	r.floor, r.last = last.Covers(), last.Tensed
	if last.Fingerprint.SameRoutes(r.stream.Fingerprint) && r.floor.After(r.state.Position) {
		r.state = stateAt(last.Tensed)
	} else if last.Fingerprint == r.stream.Fingerprint && !known {
		return fmt.Errorf("a replica found the flow tensed at %s, and this one did not: going on from its count", last.Cause)
	}
	return nil
}
