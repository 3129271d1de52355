package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
)

// receiver answers with its codes in turn, and then 200. At 0 it hangs.
type receiver struct {
	codes []int
	got   []Notification
	log   bytes.Buffer
}

func (r *receiver) RoundTrip(request *http.Request) (*http.Response, error) {
	var notification Notification
	if err := json.NewDecoder(request.Body).Decode(&notification); err != nil {
		return nil, err
	}
	r.got = append(r.got, notification)
	answer := httptest.NewRecorder()
	if len(r.codes) > 0 {
		answer.Code, r.codes = r.codes[0], r.codes[1:]
	}
	if answer.Code == 0 {
		<-request.Context().Done()
		return nil, io.ErrUnexpectedEOF
	}
	answer.Header().Set("Location", "/elsewhere")
	return answer.Result(), nil
}

// run tells of the states, lets the notifier run so long on a fake clock, and returns how long its stop took.
func (r *receiver) run(t *testing.T, long time.Duration, states ...supervisor.State) (stopping time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		notifier := New("http://user:hunter2@hooks.test/hunter2?key=hunter2", slog.New(slog.NewTextHandler(&r.log, nil)))
		notifier.client.Transport = r
		for _, state := range states {
			notifier.Changed(supervisor.Status{Node: "n1", State: state, Explanation: supervisor.Explanation{Cause: "why"}})
		}
		ctx, stop := context.WithTimeout(t.Context(), long)
		defer stop()
		began := time.Now()
		notifier.Run(ctx)
		stopping = time.Since(began) - long
	})
	assert.NotContains(t, r.log.String(), "hunter2")
	return stopping
}

func (r *receiver) sequences() (sequences []uint64) {
	for _, notification := range r.got {
		sequences = append(sequences, notification.Sequence)
	}
	return sequences
}

func TestRetriesKeepTheOrder(t *testing.T) {
	r := receiver{codes: []int{503, 0, 429}}
	assert.Zero(t, r.run(t, time.Hour, supervisor.Running, supervisor.Stopping))
	require.Equal(t, []uint64{1, 1, 1, 1, 2}, r.sequences())
	last := r.got[4]
	assert.Equal(t, Notification{"n1", last.Host, 2, last.At, supervisor.Stopping, supervisor.Running, false, supervisor.Explanation{Cause: "why"}}, last)
	assert.Contains(t, r.log.String(), "answered 503")
}

func TestARefusalOrARedirectIsNotRetried(t *testing.T) {
	r := receiver{codes: []int{404, 302}}
	r.run(t, time.Hour, supervisor.CatchingUp, supervisor.Running, supervisor.Degraded)
	assert.Equal(t, []uint64{1, 2, 3}, r.sequences())
	assert.Contains(t, r.log.String(), "answered 302")
}

func TestAFullQueueKeepsTheNewest(t *testing.T) {
	var r receiver
	r.run(t, 0, make([]supervisor.State, 1000)...)
	require.Len(t, r.got, queued)
	assert.Equal(t, uint64(1000), r.got[queued-1].Sequence)
}

func TestAHungReceiverDoesNotHoldUpTheStop(t *testing.T) {
	r := receiver{codes: make([]int, 10)}
	assert.Equal(t, grace, r.run(t, time.Second, supervisor.Running, supervisor.Stopping))
	assert.Contains(t, r.log.String(), "given up")
}
