package history

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// fleet has nodes named from "0" on, which all have one count.
type fleet struct {
	nodes   int
	history *History
	// afterReading runs once a node's status has been read.
	afterReading func()

	mu     sync.Mutex
	status supervisor.Status
}

func newFleet(nodes int) *fleet {
	status := supervisor.Status{State: supervisor.Running, Count: supervisor.Count{Counted: true}, Fleet: &supervisor.Fleet{Nodes: nodes}}
	return &fleet{nodes: nodes, history: New(), afterReading: func() {}, status: status}
}

func (f *fleet) Status() supervisor.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.status
}

func (f *fleet) NodeStatus(string) (supervisor.Status, bool) {
	defer f.afterReading()
	return f.Status(), true
}

func (f *fleet) Nodes(_ string, limit int) (nodes []supervisor.NodeSummary, matches int) {
	for i := range min(limit, f.nodes) {
		nodes = append(nodes, supervisor.NodeSummary{Node: strconv.Itoa(i)})
	}
	return nodes, f.nodes
}

func (f *fleet) enter(state supervisor.State) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.status.State = state
	f.history.Changed(f.status)
}

func (f *fleet) count(inTransit int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.status.InTransit = inTransit
	folded := pipe.Folded{Node: "0", Input: &input.Input{}, InTransit: inTransit, Live: f.status.State == supervisor.Running}
	f.history.Reported(&pipe.Report{Inputs: []pipe.Folded{folded}})
}

func (f *fleet) sampleInBackground(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	go f.history.Run(ctx, f)
	synctest.Wait()
}

// spans views a node, and gives each span as its ages and counts.
func (f *fleet) spans(node string) []string {
	view, _ := f.history.View(f, node)
	var lines []string
	for _, s := range view.Spans {
		lines = append(lines, fmt.Sprintf("%d-%d: %d..%d, then %d", s.FromMillis, s.ToMillis, s.Low, s.High, s.Last))
	}
	return lines
}

func TestAnOutageAndItsBacklogAreAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(1)
		f.sampleInBackground(t)
		time.Sleep(5500 * time.Millisecond)
		f.count(3)
		f.count(1)
		time.Sleep(time.Second)
		f.enter(supervisor.Checking)
		time.Sleep(time.Second)
		f.enter(supervisor.CatchingUp)
		f.count(9)
		f.count(2)
		f.enter(supervisor.Running)
		time.Sleep(2 * time.Second)
		assert.Equal(t, []string{"9500-4000: 0..0, then 0", "4000-3500: 1..3, then 1", "1500-0: 2..2, then 2"}, f.spans("0"))
	})
}

func TestATimeInWhichTheProcessWasFrozenIsAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(1)
		f.spans("0")
		time.Sleep(10 * time.Second)
		assert.Equal(t, []string{"10000-10000: 0..0, then 0", "0-0: 0..0, then 0"}, f.spans("0"))
	})
}

func TestAStatusThatAnInputHasOvertakenIsNotRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(1)
		f.afterReading = func() { f.count(5) }
		assert.Equal(t, []string{"0-0: 5..5, then 5"}, f.spans("0"))
	})
}

func TestAFastFlowsHistoryIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(1)
		f.spans("0")
		for i := range int64(10_000) {
			f.count(i)
			time.Sleep(10 * time.Millisecond)
		}
		kept := f.history.kept()["0"]
		assert.InDelta(t, int(window/resolution), len(kept.spans), 2)
		require.Len(t, kept.events, maxEvents)
		assert.EqualValues(t, 9999, kept.events[maxEvents-1].Input.InTransit)
	})
}

func TestANodeThatIsViewedTakesThePlaceOfOneThatIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(10_000)
		f.sampleInBackground(t)
		time.Sleep(5 * time.Second)
		assert.Equal(t, []string{"5000-0: 0..0, then 0"}, f.spans("0"))
		assert.Equal(t, []string{"0-0: 0..0, then 0"}, f.spans("9999"))
		time.Sleep(5 * time.Second)
		assert.Equal(t, []string{"10000-0: 0..0, then 0"}, f.spans("0"))
		assert.Equal(t, []string{"5000-0: 0..0, then 0"}, f.spans("9999"))
		assert.Len(t, f.history.kept(), maxNodes)
	})
}
