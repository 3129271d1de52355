// Package feed sends inputs, outputs and changes of state as server-sent events.
//
// The pipeline only puts events in a ring. Each client reads the ring at its own
// pace, on its own goroutine, and is told how many were overwritten before it got
// to them. So no client can hold up the pipeline, or make it use more memory.
package feed

import (
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const (
	// kept is the size of the ring: the pipe's largest batch with an output at every input.
	kept = 1 << 14
	// MaxClients is how many may listen at once.
	MaxClients = 128
	// In a turn, all clients together get at most so many events in so many writes, so
	// that many fast clients cannot take the processor from the pipeline either.
	turn, turnEvents, turnWrites = 50 * time.Millisecond, 6000, 10
)

// Input is the data of an input event.
type Input struct {
	Kind input.Kind `json:"kind"`
	eventlog.Locator
	Created time.Time `json:"created"`
	// InTransit is the count after the input, and Tensed whether the rule emits at it.
	InTransit int64 `json:"inTransit"`
	Tensed    bool  `json:"tensed"`
}

// Missed is the data of a missed event.
type Missed struct {
	Count uint64 `json:"count"`
}

// event is an output, a state or else an input. The first client to need it encodes it for all.
type event struct {
	input  Input
	output *supervisor.Output
	state  *supervisor.Status

	once  sync.Once
	frame []byte
}

func (e *event) encode() {
	switch {
	case e.output != nil:
		e.frame = frame("output", e.output)
	case e.state != nil:
		e.frame = frame("state", e.state)
	default:
		e.frame = frame("input", &e.input)
	}
}

// frame needs one data line only, since JSON escapes every line break.
func frame[T Input | Missed | supervisor.Output | supervisor.Status](name string, data *T) []byte {
	line, _ := json.Marshal(data) // Strings, finite numbers and times always encode.
	return fmt.Appendf(nil, "event: %s\ndata: %s\n\n", name, line)
}

// Feed is a [supervisor.Watcher] that passes on what it is told.
type Feed struct {
	mu      sync.Mutex
	clients int
	// ring holds event n at n%kept. It is nil while nobody listens.
	ring []*event
	next uint64
	// more is closed at the next event. It is nil while nobody waits.
	more chan struct{}
}

// New returns a feed with no clients.
func New() *Feed { return &Feed{} }

// Changed implements [supervisor.Watcher].
func (f *Feed) Changed(status supervisor.Status) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.clients > 0 {
		f.put([]event{{state: &status}})
	}
}

// NodeChanged implements [supervisor.Watcher].
func (*Feed) NodeChanged(supervisor.NodeSummary) {}

// Reported implements [supervisor.Watcher].
func (f *Feed) Reported(report *pipe.Report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.clients == 0 {
		return
	}
	now := time.Now()
	events := make([]event, 0, len(report.Inputs)+len(report.Outputs))
	for _, in := range report.Inputs {
		events = append(events, event{input: Input{in.Input.Kind, in.Input.Origin, in.Input.Created, in.InTransit, in.Tensed}})
	}
	for _, written := range report.Outputs {
		events = append(events, event{output: &supervisor.Output{Tensed: *written.Tensed, At: now}})
	}
	f.put(events)
}

func (f *Feed) put(events []event) {
	for i := range events {
		f.ring[f.next%kept] = &events[i]
		f.next++
	}
	if f.more != nil {
		close(f.more)
		f.more = nil
	}
}

// join returns the number of the next event, if there is room for another client.
func (f *Feed) join() (uint64, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.clients == MaxClients {
		return 0, false
	}
	if f.clients++; f.clients == 1 {
		f.ring = make([]*event, kept)
	}
	return f.next, true
}

func (f *Feed) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.clients--; f.clients == 0 {
		f.ring = nil
	}
}

// share is what one client is to be sent, and how long it is then to wait.
type share struct {
	missed uint64
	events []*event
	pause  time.Duration
	// more cuts the pause short. It is set only if there is nothing to send.
	more <-chan struct{}
}

// take gives the events from the given one on, less those that are more than newest behind.
func (f *Feed) take(from, newest uint64) share {
	f.mu.Lock()
	defer f.mu.Unlock()
	if from == f.next {
		if f.more == nil {
			f.more = make(chan struct{})
		}
		return share{pause: quiet, more: f.more}
	}
	behind := min(f.next-from, newest, kept)
	events := make([]*event, min(behind, uint64(turnEvents/min(f.clients, turnWrites))))
	copied := copy(events, f.ring[(f.next-behind)%kept:])
	copy(events[copied:], f.ring)
	return share{missed: f.next - from - behind, events: events, pause: max(turn, turn*time.Duration(f.clients)/turnWrites)}
}
