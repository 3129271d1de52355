package web_test

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/internal/web"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// service is a real supervisor behind a real server.
type service struct {
	t    *testing.T
	url  string
	stop func()
}

func start(t *testing.T, dial eventlog.Dialer, flow pipe.Flow, token string) service {
	t.Helper()
	return startFleet(t, dial, pipe.Fleet{Flow: flow}, token)
}

func startFleet(t *testing.T, dial eventlog.Dialer, fleet pipe.Fleet, token string) service {
	t.Helper()
	logger := slog.New(slog.DiscardHandler)
	server := web.New(token, "v1.2.3", logger)
	flowing := supervisor.New(supervisor.Config{Dial: dial, Fleet: fleet, Junction: junction.Direct, Logger: logger, Watchers: server.Watchers()})
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	running, stopFlow := context.WithCancel(t.Context())
	serving, stopServer := context.WithCancel(context.WithoutCancel(running))
	var both sync.WaitGroup
	both.Go(func() { assert.NoError(t, server.Serve(serving, listener, flowing)) })
	both.Go(func() {
		flowing.Run(running)
		stopServer()
	})
	stop := func() {
		stopFlow()
		both.Wait()
	}
	t.Cleanup(stop)
	return service{t, "http://" + listener.Addr().String(), stop}
}

func startWorld(t *testing.T, token, backlog string) (*flowtest.World, service) {
	t.Helper()
	store := teststore.Embedded(t)
	world := flowtest.New(t, store)
	world.Play(backlog)
	s := start(t, store.Dial, world.Flow(statemachine.Pull), token)
	s.await("/readyz", "running")
	return world, s
}

func (s service) open(method, path, authorization string) *http.Response {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, nil)
	require.NoError(s.t, err)
	request.Close = true
	request.Header.Set("Authorization", authorization)
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	return response
}

func (s service) call(method, path, authorization string) (int, string) {
	s.t.Helper()
	response := s.open(method, path, authorization)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return response.StatusCode, string(body)
}

func (s service) code(method, path, authorization string) int {
	s.t.Helper()
	code, _ := s.call(method, path, authorization)
	return code
}

// await returns the first answer that holds the text.
func (s service) await(path, text string) string {
	s.t.Helper()
	deadline := time.Now().Add(flowtest.Timeout)
	for {
		_, body := s.call("GET", path, "")
		if strings.Contains(body, text) || time.Now().After(deadline) {
			require.Contains(s.t, body, text)
			return body
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func TestMetricsHaveNoCountWhileUpstreamIsNotRead(t *testing.T) {
	world, s := startWorld(t, "secret", "")
	world.Play("SS")
	s.await("/metrics", "\ntension_in_transit 2\n")
	code, _ := s.call("POST", "/suspend", "Bearer secret")
	require.Equal(t, http.StatusOK, code)
	world.Play("RR")
	assert.NotContains(t, s.await("/metrics", `tension_state{state="suspended"} 1`), "tension_in_transit")
}

func TestWithoutAStoreItIsLiveNotReadyAndHasNoLag(t *testing.T) {
	flow := flowtest.New(t, teststore.Embedded(t)).Flow(statemachine.Pull)
	s := start(t, func(context.Context) (eventlog.Log, error) { return nil, eventlog.ErrUnavailable }, flow, "")

	assert.Contains(t, s.await("/status", `"health":"unhealthy"`), `"lagSeconds":null`)
	assert.Equal(t, 200, s.code("GET", "/livez", ""))
	assert.Equal(t, 503, s.code("GET", "/readyz", ""))
	assert.NotContains(t, s.await("/metrics", "\ntension_ready 0\n"), "tension_lag_seconds")
}

func TestStatusAndMetricsCountTheFlowAndTimeOnlyLiveOutputs(t *testing.T) {
	world, s := startWorld(t, "", "PSRP")
	world.Play("SRPSSP")
	s.await("/status", `"outputs":3`) // A later pull may be counted while an output is still being written.

	var status supervisor.Status
	require.NoError(t, json.Unmarshal([]byte(s.await("/status", `"pulled":4`)), &status))
	assert.Equal(t, supervisor.Totals{Staged: 4, Released: 2, Pulled: 4, Outputs: 3}, status.Totals)
	assert.Equal(t, uint64(2), status.LastTensed.Staged)
	assert.Equal(t, 200, s.code("GET", "/readyz", ""))

	metrics := s.await("/metrics", "\ntension_lag_seconds 0\n")
	for _, line := range []string{
		`inputs_total{kind="staged"} 4`, `inputs_total{kind="released"} 2`, `inputs_total{kind="pulled"} 4`,
		"outputs_total 3", "detection_delay_seconds_count 1", "in_transit 2", "unanswered_pulls 1", "ready 1",
		`state{state="running"} 1`, `state{state="checking"} 0`, `source{source="direct"} 1`, `check_healthy{check="store"} 1`,
	} {
		assert.Contains(t, metrics, "\ntension_"+line+"\n")
	}
	assert.Contains(t, metrics, `version="v1.2.3"`)
	problems, err := promlint.New(strings.NewReader(metrics)).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestSuspendHoldsAndResumeLosesNothing(t *testing.T) {
	world, s := startWorld(t, "sesame", "SRP")
	assert.Equal(t, 409, s.code("POST", "/resume", "Bearer sesame"))
	for range 2 {
		code, body := s.call("POST", "/suspend", "bearer sesame")
		require.Equal(t, 200, code)
		assert.Contains(t, body, `"state":"suspended"`)
	}
	world.Play("SRPP")
	s.await("/metrics", "\ntension_state{state=\"suspended\"} 1\n")
	assert.Equal(t, 200, s.code("GET", "/readyz", ""))
	assert.Len(t, world.Got(), 1)

	code, body := s.call("POST", "/resume", "Bearer sesame")
	require.Equal(t, 200, code)
	assert.NotContains(t, body, `"state":"suspended"`)
	world.Await(statemachine.Pull)
	assert.Contains(t, s.await("/metrics", "\ntension_outputs_total 3\n"), "\ntension_detection_delay_seconds_count 0\n")
}

func TestControlNeedsTheToken(t *testing.T) {
	_, guarded := startWorld(t, "sesame", "")
	_, tokenless := startWorld(t, "", "")
	for _, path := range []string{"/suspend", "/resume"} {
		for _, authorization := range []string{"", "Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame", "sesame"} {
			assert.Equal(t, 401, guarded.code("POST", path, authorization), authorization)
			assert.Equal(t, 403, tokenless.code("POST", path, authorization), authorization)
		}
		assert.Equal(t, 405, guarded.code("GET", path, "Bearer sesame"))
	}
	assert.Equal(t, 404, guarded.code("GET", "/page.go", ""))
	assert.NotContains(t, guarded.await("/status", `"state":"running"`), "sesame")
}

func TestEventsTellTheFlowInOrderUpToTheStop(t *testing.T) {
	world, s := startWorld(t, "", "")
	response := s.open("GET", "/events", "")
	defer response.Body.Close()
	assert.Equal(t, "text/event-stream", response.Header.Get("Content-Type"))
	world.Play("SPRP")
	world.Await(statemachine.Pull)
	s.stop()

	var told []string
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			var event struct{ State, Kind, Tag string }
			require.NoError(t, json.Unmarshal([]byte(data), &event))
			told = append(told, event.State+event.Kind+event.Tag)
		}
	}
	require.Contains(t, told, "stopping")
	assert.Equal(t, "running LocalProposalStaged ConsensusReached LocalProposalAccepted ConsensusReached Tensed",
		strings.Replace(strings.Join(told, " "), " stopping", "", 1), "the last flush may be told of after the stop")
}

// A rolling update counts on this: a liveness probe that failed would restart the old process, which would take the stream back.
func TestAReplacedProcessIsLiveAndNotReady(t *testing.T) {
	store := teststore.Embedded(t)
	world := flowtest.New(t, store)
	old := start(t, store.Dial, world.Flow(statemachine.Pull), "")
	world.Play("SRP")
	old.await("/status", `"outputs":1`)
	fresh := start(t, store.Dial, world.Flow(statemachine.Eager), "")
	fresh.await("/readyz", "running")
	world.Play("SR")
	fresh.await("/status", `"outputs":1`)
	world.Play("P")

	old.await("/status", "has been replaced")
	assert.Equal(t, 200, old.code("GET", "/livez", ""))
	assert.Equal(t, 503, old.code("GET", "/readyz", ""))
	assert.Equal(t, 200, fresh.code("GET", "/readyz", ""))
}
