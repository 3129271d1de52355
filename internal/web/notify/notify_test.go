package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/settings"
)

// hangs is the code at which a receiver gives no answer.
const hangs = 0

// receiver answers with its codes in turn, and then 200.
type receiver struct {
	codes []int
	// variables are the settings of the process, if it is not that of node n1.
	variables []string

	got []notification
	log bytes.Buffer
}

func (r *receiver) RoundTrip(request *http.Request) (*http.Response, error) {
	var got notification
	if err := json.NewDecoder(request.Body).Decode(&got); err != nil {
		return nil, err
	}
	r.got = append(r.got, got)
	answer := httptest.NewRecorder()
	if len(r.codes) > 0 {
		answer.Code = r.codes[0]
		r.codes = r.codes[1:]
	}
	if answer.Code == hangs {
		<-request.Context().Done()
		return nil, io.ErrUnexpectedEOF
	}
	answer.Header().Set("Location", "/elsewhere")
	return answer.Result(), nil
}

// run makes the changes, and then lets the notifier run so long on a fake clock. It returns how long the stop took.
func (r *receiver) run(t *testing.T, duration time.Duration, changes func(*Notifier)) (stopping time.Duration) {
	t.Helper()
	if r.variables == nil {
		r.variables = []string{"TENSION_NODE=n1"}
	}
	loaded, err := settings.Load(settings.Use{Takes: settings.All}, nil, r.variables)
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		notifier := New("http://user:hunter2@hooks.test/hunter2?key=hunter2", loaded.Fleet(), slog.New(slog.NewTextHandler(&r.log, nil)))
		notifier.client.Transport = r
		changes(notifier)
		ctx, stop := context.WithTimeout(t.Context(), duration)
		defer stop()
		began := time.Now()
		notifier.Run(ctx)
		stopping = time.Since(began) - duration
	})
	assert.NotContains(t, r.log.String(), "hunter2")
	return stopping
}

func (r *receiver) sequences() []uint64 {
	var sequences []uint64
	for _, got := range r.got {
		sequences = append(sequences, got.Sequence)
	}
	return sequences
}

// body is a notification without what differs from run to run.
func (r *receiver) body(t *testing.T, index int) string {
	t.Helper()
	body, err := json.Marshal(r.got[index])
	require.NoError(t, err)
	return regexp.MustCompile(`"(host|at)":"[^"]*",`).ReplaceAllString(string(body), "")
}

func through(states ...supervisor.State) func(*Notifier) {
	return func(notifier *Notifier) {
		for _, state := range states {
			notifier.Changed(supervisor.Status{Node: "n1", State: state, Explanation: supervisor.Explanation{Cause: "why"}})
		}
	}
}

func park(notifier *Notifier, nodes int) {
	for i := range nodes {
		notifier.NodeChanged(supervisor.NodeSummary{Node: strconv.Itoa(i), State: supervisor.Parked})
	}
}

var shardOfFleet = []string{"TENSION_ALL_NODES=true", "TENSION_STAGING_STREAM=staging-{node}", "TENSION_SHARD=1/4"}

func TestRetriesKeepTheOrder(t *testing.T) {
	r := receiver{codes: []int{503, hangs, 429}}
	assert.Zero(t, r.run(t, time.Hour, through(supervisor.Running, supervisor.Stopping)))
	require.Equal(t, []uint64{1, 1, 1, 1, 2}, r.sequences())
	assert.JSONEq(t, `{"about":"process","node":"n1","sequence":2,"state":"stopping","previous":"running","ready":false,"cause":"why"}`, r.body(t, 4))
	assert.Contains(t, r.log.String(), "answered 503")
}

func TestARefusalOrARedirectIsNotRetried(t *testing.T) {
	r := receiver{codes: []int{404, 302}}
	r.run(t, time.Hour, through(supervisor.CatchingUp, supervisor.Running, supervisor.Degraded))
	assert.Equal(t, []uint64{1, 2, 3}, r.sequences())
	assert.Contains(t, r.log.String(), "answered 302")
}

func TestAFullQueueKeepsTheNewestStates(t *testing.T) {
	var r receiver
	r.run(t, 0, through(make([]supervisor.State, 1000)...))
	require.Len(t, r.got, maxWaiting)
	assert.Equal(t, uint64(1000), r.got[maxWaiting-1].Sequence)
}

func TestAHungReceiverDoesNotHoldUpTheStop(t *testing.T) {
	r := receiver{codes: []int{hangs, hangs}}
	assert.Equal(t, stopTimeout, r.run(t, time.Second, through(supervisor.Running, supervisor.Stopping)))
	assert.Contains(t, r.log.String(), "given up")
}

func TestANodeIsToldOfWhenItSticksAndWhenItRecovers(t *testing.T) {
	r := receiver{variables: shardOfFleet}
	r.run(t, time.Hour, func(notifier *Notifier) {
		notifier.NodeChanged(supervisor.NodeSummary{Node: "a", State: supervisor.Running, Count: supervisor.Count{Stuck: true}})
		notifier.NodeChanged(supervisor.NodeSummary{Node: "a", State: supervisor.Running})
	})
	require.Len(t, r.got, 2)
	assert.JSONEq(t, `{"about":"node","node":"a","shard":"1/4","sequence":1,"state":"running","ready":true,"stuck":true}`, r.body(t, 0))
	assert.JSONEq(t, `{"about":"node","node":"a","shard":"1/4","sequence":2,"state":"running","ready":true}`, r.body(t, 1))
}

func TestAFloodOfNodesIsSummedUpAndLosesNoStateOfTheProcess(t *testing.T) {
	r := receiver{variables: shardOfFleet}
	r.run(t, time.Hour, func(notifier *Notifier) {
		notifier.Changed(supervisor.Status{State: supervisor.Running})
		park(notifier, 10_000)
		notifier.Changed(supervisor.Status{State: supervisor.Checking})
	})
	require.Len(t, r.got, 1+maxWaiting+2)
	assert.JSONEq(t, `{"about":"process","node":"","shard":"1/4","sequence":1,"state":"running","previous":"checking","ready":true}`, r.body(t, 0))
	summary := r.got[1+maxWaiting]
	assert.Equal(t, aboutNodes, summary.About)
	assert.Equal(t, 10_000-maxWaiting, summary.LeftOut)
	assert.JSONEq(t, `{"about":"process","node":"","shard":"1/4","sequence":67,"state":"checking","previous":"running","ready":false}`, r.body(t, 1+maxWaiting+1))
}

func TestNoNodeIsToldOfAfterASummaryThatHoldsItsNextChange(t *testing.T) {
	r := receiver{variables: shardOfFleet}
	r.run(t, time.Hour, func(notifier *Notifier) {
		park(notifier, maxWaiting+1)
		notifier.queue.take() // One is sent, which leaves room for one.
		notifier.NodeChanged(supervisor.NodeSummary{Node: "a", State: supervisor.Parked})
		notifier.NodeChanged(supervisor.NodeSummary{Node: "a", State: supervisor.Running})
	})
	last := r.got[len(r.got)-1]
	assert.Equal(t, aboutNodes, last.About)
	assert.Equal(t, 3, last.LeftOut)
}

func TestAStopIsToldOfBeforeTheNodesThatWait(t *testing.T) {
	r := receiver{variables: shardOfFleet}
	r.run(t, 0, func(notifier *Notifier) {
		park(notifier, 10)
		notifier.Changed(supervisor.Status{State: supervisor.Stopping})
	})
	assert.Equal(t, []uint64{11}, r.sequences())
}
