package notify

import (
	"context"
	"slices"
	"sync"
)

// maxWaiting is how many notifications may wait about the process, and how many about single nodes.
// The two have a bound each: under a common one, a store that denies 10,000 output
// streams at once would push out the news that the process is no longer ready.
const maxWaiting = 64

// queue numbers the notifications, and holds them in order until they are sent.
type queue struct {
	added chan struct{}

	mu           sync.Mutex
	waiting      []notification
	waitingAbout map[subject]int
	lastSequence uint64
}

func newQueue() *queue {
	return &queue{added: make(chan struct{}, 1), waitingAbout: map[subject]int{}}
}

// addProcess makes room by dropping the oldest notification about the process, since the newest says how it stands.
func (q *queue) addProcess(change notification) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waitingAbout[aboutProcess] == maxWaiting {
		q.remove(q.firstAbout(aboutProcess))
	}
	q.add(change)
}

// addNode adds the change, or the summary in its place if there is no room.
//
// While a summary waits, it takes every change, even if there is room again. Otherwise
// "parked" could be queued behind the summary, and the recovery be counted in the summary.
// The last that the receiver heard of a healthy node would then be that it is parked.
func (q *queue) addNode(change, summary notification) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.waitingAbout[aboutNodes] > 0:
		q.waiting[q.firstAbout(aboutNodes)].LeftOut++
	case q.waitingAbout[aboutNode] == maxWaiting:
		q.add(summary)
	default:
		q.add(change)
	}
}

// skipToProcess drops what waits in front of the next notification about the process.
// A stop has time for only a few, and the one that tells of the stop comes last.
func (q *queue) skipToProcess() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.firstAbout(aboutProcess) > 0 {
		q.remove(0)
	}
}

func (q *queue) take() (next notification, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		return notification{}, false
	}
	next = q.waiting[0]
	q.remove(0)
	return next, true
}

// wait returns once there may be something to take, or the context has ended.
func (q *queue) wait(ctx context.Context) {
	select {
	case <-q.added:
	case <-ctx.Done():
	}
}

func (q *queue) add(change notification) {
	q.lastSequence++
	change.Sequence = q.lastSequence
	q.waiting = append(q.waiting, change)
	q.waitingAbout[change.About]++
	select {
	case q.added <- struct{}{}:
	default:
	}
}

func (q *queue) remove(index int) {
	q.waitingAbout[q.waiting[index].About]--
	q.waiting = slices.Delete(q.waiting, index, index+1)
}

func (q *queue) firstAbout(about subject) int {
	return slices.IndexFunc(q.waiting, func(waiting notification) bool { return waiting.About == about })
}
