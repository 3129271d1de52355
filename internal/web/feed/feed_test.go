package feed

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

type listener struct {
	StatusCode int
	Body       io.ReadCloser
}

func running() (supervisor.Status, bool) { return supervisor.Status{State: supervisor.Running}, true }

func serve(t testing.TB) (feed *Feed, listen func(query string) listener) {
	t.Helper()
	feed = New()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		feed.Serve(w, r, r.URL.Query().Get("node"), running)
	}))
	t.Cleanup(server.Close)
	return feed, func(query string) listener {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+query, nil)
		require.NoError(t, err)
		response, err := server.Client().Do(request) //nolint:bodyclose // The cleanup does.
		require.NoError(t, err)
		t.Cleanup(func() { _ = response.Body.Close() })
		return listener{response.StatusCode, response.Body}
	}
}

// pulls are numbered by their revisions.
func pulls(from, n int) *pipe.Report {
	batch := &pipe.Report{Inputs: make([]pipe.Folded, n)}
	for i := range batch.Inputs {
		at := uint64(from + i)
		origin := eventlog.Locator{Stream: "a\n\nevent: b", Revision: at, Position: eventlog.Position{Commit: at + 1}}
		batch.Inputs[i].Node = "a"
		batch.Inputs[i].Input = &input.Input{Kind: input.ConsensusReached, Origin: origin, Created: time.Now()}
	}
	return batch
}

// account reads until every one of the pulls is either received in its place or declared missed.
func account(t *testing.T, body io.Reader, total uint64) (missed uint64) {
	t.Helper()
	lines := bufio.NewScanner(body)
	for next := uint64(0); next < total; {
		require.True(t, lines.Scan(), "the stream ended at %d", next)
		name, named := strings.CutPrefix(lines.Text(), "event: ")
		if !named || name == "state" {
			continue
		}
		var data struct{ Revision, Count uint64 }
		require.True(t, lines.Scan())
		require.NoError(t, json.Unmarshal(lines.Bytes()[len("data: "):], &data))
		if name == "missed" {
			next += data.Count
			missed += data.Count
			continue
		}
		require.Equal(t, next, data.Revision)
		next++
	}
	return missed
}

func TestABurstThatFitsTheQueueIsSentWhole(t *testing.T) {
	feed, listen := serve(t)
	client := listen("")
	feed.Reported(pulls(0, maxBehind))
	assert.Zero(t, account(t, client.Body, maxBehind))
}

func TestAStalledClientHoldsUpNothingAndIsToldWhatItMissed(t *testing.T) {
	feed, listen := serve(t)
	client := listen("")
	feed.Reported(pulls(0, 100))
	for from := 100; from < 100+5*maxBehind; from += maxBehind + maxBehind/4 {
		feed.Reported(pulls(from, maxBehind+maxBehind/4))
	}
	assert.GreaterOrEqual(t, account(t, client.Body, 100+5*maxBehind), uint64(maxBehind))
}

func TestNewestSkipsAhead(t *testing.T) {
	feed, listen := serve(t)
	client := listen("?newest=10")
	feed.Reported(pulls(0, 1000))
	assert.Equal(t, uint64(990), account(t, client.Body, 1000))
	for _, bad := range []string{"0", "-1", "many"} {
		assert.Equal(t, http.StatusBadRequest, listen("?newest="+bad).StatusCode)
	}
}

func TestClientsAreCapped(t *testing.T) {
	_, listen := serve(t)
	var last listener
	for range maxClients {
		last = listen("")
		require.Equal(t, http.StatusOK, last.StatusCode)
	}
	assert.Equal(t, http.StatusServiceUnavailable, listen("").StatusCode)
	require.NoError(t, last.Body.Close())
	assert.Eventually(t, func() bool { return listen("").StatusCode == http.StatusOK }, time.Minute, 10*time.Millisecond)
}

func TestABusyFleetDoesNotPushOutAQuietNodesEvents(t *testing.T) {
	feed, listen := serve(t)
	listen("")
	client := listen("?node=quiet")
	report := pulls(0, 2*maxBehind)
	report.Inputs[0].Node = "quiet"
	feed.Reported(report)
	last := pulls(1, 1)
	last.Inputs[0].Node = "quiet"
	feed.Reported(last)
	assert.Zero(t, account(t, client.Body, 2))
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryIsBoundedByBytesAndFreedWithTheLastClient(t *testing.T) {
	const margin = 1 << 20
	for _, nameLength := range []int{1, 4000} {
		feed := New()
		before := liveHeap()
		cursors := []*cursor{feed.join(allNodes, maxBehind, running), feed.join("a", maxBehind, running)}
		for from := 0; from < 30_000; from += 1000 {
			report := pulls(from, 1000)
			for _, folded := range report.Inputs {
				in := folded.Input
				in.Origin.Stream = strings.Repeat("s", nameLength)
				in.CorrelationID = strings.Repeat("c", 1000)
				tensed := &output.Tensed{Node: "a", Cause: in.Origin, CorrelationID: in.CorrelationID}
				report.Outputs = append(report.Outputs, pipe.Written{Tensed: tensed})
			}
			feed.Reported(report)
		}
		assert.Less(t, liveHeap()-before, int64(maxQueuedBytes+margin))
		for _, c := range cursors {
			feed.leave(c)
		}
		assert.Less(t, liveHeap()-before, int64(margin))
		runtime.KeepAlive(feed)
	}
}

func TestAnEventThatNobodyListensToAllocatesNothing(t *testing.T) {
	feed := New()
	report := pulls(0, 10_000)
	assert.Zero(t, testing.AllocsPerRun(10, func() { feed.Reported(report) }))
	feed.join("another", maxBehind, running)
	assert.Zero(t, testing.AllocsPerRun(10, func() { feed.Reported(report) }))
}

// BenchmarkFeed flushes 100,000 inputs a second, one in ten tensed, and reports
// the median time that the pipeline spends in the feed. Of 100 clients, one never reads.
func BenchmarkFeed(b *testing.B) {
	batch := pulls(0, 1000)
	for i := 0; i < len(batch.Inputs); i += 10 {
		batch.Outputs = append(batch.Outputs, pipe.Written{Tensed: &output.Tensed{Tag: output.DefaultType, Node: "a", Cause: batch.Inputs[i].Input.Origin}})
	}
	for name, clients := range map[string]int{"nobody": 0, "one": 1, "hundred": 100} {
		b.Run(name, func(b *testing.B) {
			var reading sync.WaitGroup
			b.Cleanup(reading.Wait)
			feed, listen := serve(b)
			var received atomic.Int64
			for i := range clients {
				body := listen("").Body
				if i == 1 {
					continue // This client stalls.
				}
				reading.Go(func() {
					for {
						n, err := io.CopyN(io.Discard, body, 8<<10)
						received.Add(n)
						if err != nil {
							return
						}
					}
				})
			}
			var held []time.Duration
			for tick := time.Tick(10 * time.Millisecond); b.Loop(); <-tick {
				began := time.Now()
				feed.Reported(batch)
				held = append(held, time.Since(began))
			}
			slices.Sort(held)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(held[len(held)/2])/float64(len(batch.Inputs)), "ns/input")
			b.ReportMetric(float64(received.Load())/1e6/b.Elapsed().Seconds(), "sent-MB/s")
		})
	}
}
