package junction

import (
	"context"
	"sync"
)

// queueBytes bounds the steps that have been read and not yet delivered.
const queueBytes = 1 << 20

// queue passes steps from one goroutine to another, which takes all that have
// gathered at once. A full queue blocks the reader, back to gRPC's flow control.
type queue struct {
	mu    sync.Mutex
	steps []Step
	bytes int
	// filled and emptied each hold at most one signal.
	filled, emptied chan struct{}
}

func newQueue() *queue {
	return &queue{filled: make(chan struct{}, 1), emptied: make(chan struct{}, 1)}
}

func (q *queue) put(ctx context.Context, step Step) error {
	q.mu.Lock()
	q.steps = append(q.steps, step)
	q.bytes += step.size()
	q.mu.Unlock()
	signal(q.filled)

	for q.isFull() {
		select {
		case <-q.emptied:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (q *queue) isFull() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.bytes >= queueBytes
}

// take returns the steps that have gathered. The queue goes on in the memory of spare.
func (q *queue) take(spare []Step) []Step {
	clear(spare)
	q.mu.Lock()
	steps := q.steps
	q.steps = spare[:0]
	q.bytes = 0
	q.mu.Unlock()
	signal(q.emptied)
	return steps
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}
