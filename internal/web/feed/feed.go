// Package feed sends inputs, outputs and changes of state as server-sent events.
//
// The pipeline only adds events to a queue, and only while someone listens. Each
// client reads the queue at its own pace, on its own goroutine, and is told how many
// were dropped before it got to them. So no client can hold up the pipeline, or
// make it use more memory.
package feed

import (
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const (
	// maxClients is how many may listen at once.
	maxClients = 128
	// maxBehind is how many events a queue holds.
	maxBehind = 1 << 14
	// maxQueuedBytes is shared evenly among the queues.
	maxQueuedBytes = 8 << 20
	// maxTakenBytes bounds the events that a client takes from its queue at once.
	maxTakenBytes = 32 << 10
	// allNodes names the queue that gets every node's events.
	allNodes = ""
)

// StatusFunc gives the present status of what a client listens to, if that is still served.
type StatusFunc func() (status supervisor.Status, isServed bool)

// Feed is a [supervisor.Watcher] that passes on what it is told.
type Feed struct {
	mu      sync.Mutex
	clients int
	// queues has one for each node that is listened to, so that a busy fleet cannot push out a quiet node's events.
	queues map[string]*queue
}

// New returns a feed with no clients.
func New() *Feed { return &Feed{queues: map[string]*queue{}} }

// Changed implements [supervisor.Watcher].
func (f *Feed) Changed(status supervisor.Status) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for node, q := range f.queues {
		if node == allNodes || node == status.Node {
			q.add(encodedEvent(frame("state", &status)), f.queueSize())
		} else {
			q.add(presentStateEvent(q.status), f.queueSize())
		}
	}
}

// NodeChanged implements [supervisor.Watcher].
func (f *Feed) NodeChanged(summary supervisor.NodeSummary) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.publish(summary.Node, func() event { return encodedEvent(frame("node", &summary)) })
}

// Reported implements [supervisor.Watcher].
func (f *Feed) Reported(report *pipe.Report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.clients == 0 {
		return
	}
	for i := range report.Inputs {
		folded := &report.Inputs[i]
		f.publish(folded.Node, func() event { return inputEvent(folded) })
	}
	now := time.Now()
	for _, written := range report.Outputs {
		f.publish(written.Node, func() event { return outputEvent(written, now) })
	}
}

// publish makes a node's event only for the queues that want it.
func (f *Feed) publish(node string, makeEvent func() event) {
	for _, q := range [...]*queue{f.queues[allNodes], f.queues[node]} {
		if q != nil {
			q.add(makeEvent(), f.queueSize())
		}
	}
}

func (f *Feed) queueSize() int { return maxQueuedBytes / len(f.queues) }

// cursor is one client's place in a queue.
type cursor struct {
	node string
	// next is the number of the first event that the client has not had.
	next uint64
	// newest is how far the client may be behind.
	newest uint64
}

// join returns a cursor at the present, or nil if there is no room for another client.
func (f *Feed) join(node string, newest uint64, status StatusFunc) *cursor {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.clients == maxClients {
		return nil
	}
	if f.queues[node] == nil {
		f.queues[node] = &queue{status: status}
		for _, q := range f.queues {
			q.trim(f.queueSize())
		}
	}
	q := f.queues[node]
	f.clients++
	q.clients++
	return &cursor{node: node, next: q.end(), newest: newest}
}

func (f *Feed) leave(c *cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	q := f.queues[c.node]
	f.clients--
	q.clients--
	if q.clients == 0 {
		delete(f.queues, c.node)
	}
}

// take moves the cursor past the events that are lost to it, and then past the ones that it returns.
// It returns little at a time, because a client that stalls keeps what it has taken from being freed.
func (f *Feed) take(c *cursor, limit int) (lost uint64, events []event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	q := f.queues[c.node]
	behind := min(q.end()-c.next, c.newest, uint64(len(q.events)))
	from := q.end() - behind
	lost = from - c.next
	events = q.read(from, limit, maxTakenBytes)
	c.next = from + uint64(len(events))
	return lost, events
}

// await returns a channel that is closed once there is something to take.
func (f *Feed) await(c *cursor) <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.queues[c.node].await(c.next)
}

// share is how many events one client may be sent in a turn, and how long it must then pause.
func (f *Feed) share() (events int, pause time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	events = eventsPerTurn / min(f.clients, writesPerTurn)
	pause = max(turnInterval, turnInterval*time.Duration(f.clients)/writesPerTurn)
	return events, pause
}
