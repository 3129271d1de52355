package pipe

import (
	"context"
	"iter"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
)

const (
	// queued bounds the steps between the source and the sink, and so one batch.
	queued = 8192
	// linger is how long a batch may wait to fill while there is a backlog.
	linger = 40 * time.Millisecond
	// grace is how long a stop may take to flush.
	grace = 3 * time.Second
	// glance is the pause between two looks at what other writers have appended.
	glance = 5 * time.Second
)

// Source gives a run its inputs. It is a [junction.Source].
type Source interface {
	Run(ctx context.Context, from junction.Cursor, send func(junction.Step) error) error
	Pending(ctx context.Context, after junction.Cursor) (time.Time, bool, error)
}

// Batch is what one turn of the pipe has done. Its slices are valid only during the call.
type Batch struct {
	Inputs []Folded
	// Outputs are those that this process appended, or found that a replica just had.
	Outputs []output.Tensed
	// Last is the stream's last output if the batch moved it, whoever wrote it.
	Last *output.Tensed
	// Conflicts counts the appends that lost to another writer.
	Conflicts int
	State     State
	// Level is set once the run has caught up.
	Level bool
}

// All gives each input with the one of Outputs that it caused, or nil.
func (b Batch) All() iter.Seq2[*Folded, *output.Tensed] {
	return func(yield func(*Folded, *output.Tensed) bool) {
		outputs := b.Outputs
		for i := range b.Inputs {
			var caused *output.Tensed
			if len(outputs) > 0 && outputs[0].Cause.Position == b.Inputs[i].Origin.Position {
				caused, outputs = &outputs[0], outputs[1:]
			}
			if !yield(&b.Inputs[i], caused) {
				return
			}
		}
	}
}

// Observer hears from a run, on any goroutine. It must not block.
type Observer interface {
	// Flushed tells of a batch whose outputs are in the stream.
	Flushed(Batch)
	// Waiting gives when the oldest input that is not flushed was written, or the zero time if there is none.
	Waiting(since time.Time)
	// Noticed tells of something that does not stop the flow, but needs a look.
	Noticed(error)
}

// Run is a pipe on one connection. Its state moves only when the outputs owed
// up to there are in the stream, so it may end at any moment.
type Run struct {
	*Pipe
	log output.Store

	state State
	// floor is the position up to which the stream owes nothing, whatever the fold says.
	floor eventlog.Position
	// last is the output that set the floor.
	last  output.Tensed
	level atomic.Bool
	// saved is the state in the last checkpoint, and unsaved counts the inputs that no output or checkpoint covers.
	saved   State
	savedAt time.Time
	unsaved int

	// Kept between batches for their memory.
	steps   []junction.Step
	inputs  []Folded
	outputs []output.Tensed

	// done is the state's cursor for the heartbeat, and nil while a batch is being written.
	done atomic.Pointer[junction.Cursor]
}

// State is where the run will start, or where it ended.
func (r *Run) State() State { return r.state }

// LastOutput is the output that the run was resumed after, or nil.
func (r *Run) LastOutput() *output.Recorded { return r.sink.Tail().Last }

// Pump runs source, fold and sink until something fails or the context ends. In
// both cases it first flushes what it has taken from the source, if it can. It
// returns nil after a clean stop.
func (r *Run) Pump(ctx context.Context, source Source) error {
	from := r.state.Cursor
	r.done.Store(&from)
	steps := make(chan junction.Step, queued)
	group, reading := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(steps)
		return source.Run(reading, from, func(step junction.Step) error {
			select {
			case steps <- step:
				return nil
			case <-reading.Done():
				return reading.Err()
			}
		})
	})
	group.Go(func() error { return r.heartbeat(reading, source, &from) })

	writing, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	group.Go(func() error {
		<-reading.Done()
		select {
		case <-time.After(grace):
			abandon()
		case <-writing.Done():
		}
		return nil
	})
	var flushed error
	group.Go(func() error {
		defer abandon()
		flushed = r.drain(writing, steps)
		return flushed
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return flushed
}

// drain flushes batch after batch, until steps is closed and empty.
func (r *Run) drain(ctx context.Context, steps <-chan junction.Step) error {
	var due <-chan time.Time
	glances := time.NewTicker(glance)
	defer glances.Stop()
	for {
		select {
		case <-glances.C:
			if err := r.compare(ctx); err != nil {
				return err
			}
		case <-due:
			due = nil
		case step, open := <-steps:
			if !open {
				return r.checkpoint(ctx)
			}
			if err := r.flush(ctx, r.gather(step, steps)); err != nil {
				return err
			}
		}
		if wait, owed := r.checkpointDue(); owed && wait <= 0 {
			if err := r.checkpoint(ctx); err != nil {
				return err
			}
		} else if owed && (due == nil || wait < checkpointBurst) {
			due = time.After(wait)
		}
	}
}

// gather makes a batch of the first step and those behind it. Once level it
// never waits: an append is made at once, and the next batch forms meanwhile.
func (r *Run) gather(first junction.Step, steps <-chan junction.Step) []junction.Step {
	r.steps = append(r.steps[:0], first)
	var full <-chan time.Time
	if !r.level.Load() {
		full = time.After(linger)
	}
	for len(r.steps) < queued && !r.steps[len(r.steps)-1].Level && (!r.level.Load() || len(steps) > 0) {
		select {
		case step, open := <-steps:
			if !open {
				return r.steps
			}
			r.steps = append(r.steps, step)
		case <-full:
			return r.steps
		}
	}
	return r.steps
}
