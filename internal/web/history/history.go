// Package history keeps the recent counts and events that the page draws.
//
// Inputs say when a count changes. Only the status can say that a count still holds,
// so it is read every second. Where neither has spoken, the history has a gap.
package history

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/web/feed"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const (
	// maxNodes is how many nodes have a history: at first any, and then those that were viewed last.
	maxNodes       = 64
	sampleInterval = time.Second
	// wholeFleet names the track of the sum over a fleet's nodes.
	wholeFleet = ""
)

// Service is what a history is kept of. It is a [supervisor.Supervisor].
type Service interface {
	Status() supervisor.Status
	NodeStatus(node string) (status supervisor.Status, isServed bool)
	Nodes(search string, limit int) (nodes []supervisor.NodeSummary, matches int)
}

// View is all that the page shows of a node or a fleet.
type View struct {
	// Now is the service's clock, against which the times in the status are to be read.
	Now    time.Time         `json:"now"`
	Status supervisor.Status `json:"status"`
	Past
}

// History is a [supervisor.Watcher]. Since the supervisor calls it under a lock, it never calls the service under its own.
type History struct {
	mu    sync.Mutex
	fleet *track
	nodes *simplelru.LRU[string, *track]
}

// New returns an empty history.
func New() *History {
	nodes, _ := simplelru.NewLRU[string, *track](maxNodes, nil) // It fails only for a size below 1.
	return &History{fleet: &track{began: time.Now()}, nodes: nodes}
}

// isMeasuring is false while a backlog is read too, since those counts belong to another time.
func isMeasuring(state supervisor.State) bool {
	return state == supervisor.Running || state == supervisor.Degraded
}

// Changed implements [supervisor.Watcher].
func (h *History) Changed(status supervisor.Status) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if status.Node != wholeFleet {
		h.keep(status.Node)
	}
	for _, t := range append(h.nodes.Values(), h.fleet) {
		t.list(Event{At: status.Since, State: string(status.State), Cause: status.Cause})
		if !isMeasuring(status.State) {
			t.interrupt()
		}
	}
}

// NodeChanged implements [supervisor.Watcher].
func (h *History) NodeChanged(summary supervisor.NodeSummary) {
	h.mu.Lock()
	defer h.mu.Unlock()
	event := Event{At: time.Now(), Node: summary.Node, State: string(summary.State), Cause: summary.Cause}
	if summary.Stuck && summary.State != supervisor.Parked {
		event.State = string(supervisor.NoticeStuck)
	}
	h.fleet.list(event)

	t, isKept := h.nodes.Peek(summary.Node)
	if !isKept {
		return
	}
	t.list(event)
	if !isMeasuring(summary.State) {
		t.interrupt()
	}
}

// Reported implements [supervisor.Watcher].
func (h *History) Reported(report *pipe.Report) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	for i := range report.Inputs {
		folded := &report.Inputs[i]
		t, isKept := h.nodes.Peek(folded.Node)
		if !isKept {
			continue
		}
		t.list(Event{At: folded.Input.Created, Input: feed.InputOf(folded)})
		if folded.Live {
			t.measure(now, folded.InTransit, folded.Tensed)
		} else {
			t.interrupt()
		}
	}
}

// Run reads the counts every second, until the context ends.
func (h *History) Run(ctx context.Context, service Service) {
	for {
		h.sampleAll(service)
		if eventlog.Sleep(ctx, sampleInterval) != nil {
			return
		}
	}
}

// View gives the present and the past of a node that is served, or of the fleet if node is empty.
// The node has a history from then on.
func (h *History) View(service Service, node string) (view View, isServed bool) {
	h.mu.Lock()
	t := h.keep(node)
	h.mu.Unlock()
	status, isServed := h.sample(service, node, t)

	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	return View{Now: now, Status: status, Past: t.past(now)}, isServed
}

// keep returns a node's track, which takes the place of the one viewed longest ago if it is new.
func (h *History) keep(node string) *track {
	if node == wholeFleet {
		return h.fleet
	}
	t, isKept := h.nodes.Get(node)
	if !isKept {
		t = &track{began: time.Now()}
		h.nodes.Add(node, t)
	}
	return t
}

func (h *History) sampleAll(service Service) {
	status, _ := h.sample(service, wholeFleet, h.fleet)
	served := 1
	if status.Fleet != nil {
		served = status.Fleet.Nodes
	}
	if len(h.kept()) < min(served, maxNodes) {
		nodes, _ := service.Nodes("", maxNodes)
		h.fill(nodes)
	}
	for node, t := range h.kept() {
		h.sample(service, node, t)
	}
}

// fill gives the nodes what room is left.
func (h *History) fill(nodes []supervisor.NodeSummary) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, summary := range nodes {
		if h.nodes.Len() < maxNodes {
			h.keep(summary.Node)
		}
	}
}

func (h *History) kept() map[string]*track {
	h.mu.Lock()
	defer h.mu.Unlock()
	tracks := map[string]*track{}
	for _, node := range h.nodes.Keys() {
		tracks[node], _ = h.nodes.Peek(node)
	}
	return tracks
}

// sample reads a status, and records its count.
//
// An input may be reported between the reading and the recording. The status is then the
// older of the two, and recording it would draw a step back that never happened.
func (h *History) sample(service Service, node string, t *track) (status supervisor.Status, isServed bool) {
	h.mu.Lock()
	versionBefore := t.version
	h.mu.Unlock()
	status, isServed = StatusOf(service, node)

	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case !isServed:
		h.nodes.Remove(node)
	case t.version != versionBefore:
		// The track knows something newer.
	case status.Counted && isMeasuring(status.State):
		t.measure(time.Now(), status.InTransit, false)
	default:
		t.interrupt()
	}
	return status, isServed
}

// StatusOf gives the status of a node, or of the whole process if node is empty.
func StatusOf(service Service, node string) (status supervisor.Status, isServed bool) {
	if node == wholeFleet {
		return service.Status(), true
	}
	return service.NodeStatus(node)
}
