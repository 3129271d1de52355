package projections_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/projections"
)

type stagingWorld struct {
	projections.Staging
	t   *testing.T
	ctx context.Context //nolint:containedctx // It lives as long as the test.
	log eventlog.Log
}

func eachStaging(t *testing.T, test func(t *testing.T, w *stagingWorld)) {
	t.Helper()
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		node := teststore.Name(t)
		w := &stagingWorld{
			projections.Staging{Node: node, Outputs: node + `_"out'\`, OutputType: "Tensed", Requests: node + "_requests", Target: node + "_input"},
			t, ctx, store.Log(t),
		}
		defer w.uninstall()
		test(t, w)
	})
}

func (w *stagingWorld) install() error { return w.Install(w.ctx, w.log) }

func (w *stagingWorld) uninstall() {
	_, err := w.Uninstall(w.ctx, w.log)
	require.NoError(w.t, err)
}

func (w *stagingWorld) write(stream, eventType, body string) {
	w.writeWith(stream, eventType, body, "")
}

func (w *stagingWorld) writeWith(stream, eventType, body, metadata string) {
	event := eventlog.Event{ID: uuid.New(), Type: eventType, JSON: json.Valid([]byte(body)) && !strings.Contains(body, "[[["), Data: []byte(body)}
	event.Metadata = []byte(metadata)
	_, err := w.log.Append(w.ctx, stream, eventlog.Any, event)
	require.NoError(w.t, err)
}

// play writes an output for each T, and a request for each digit.
func (w *stagingWorld) play(letters string) {
	for _, letter := range letters {
		if letter == 'T' {
			w.write(w.Outputs, "Tensed", "{}")
		} else {
			w.write(w.Requests, "Receptioned", fmt.Sprintf(`{"tag":"Receptioned","contents":%c}`, letter))
		}
	}
}

func (w *stagingWorld) emitted(n int) (records []eventlog.Record) {
	for record, err := range w.log.Subscribe(w.ctx, w.Target, 0) {
		require.NoError(w.t, err)
		records = append(records, record)
		if len(records) == n {
			break
		}
	}
	return records
}

// await requires that the target begins with what these letters become.
func (w *stagingWorld) await(letters string) {
	w.t.Helper()
	for i, record := range w.emitted(len(letters)) {
		want := `Stage {"tag":"Stage"}`
		if letters[i] != 'T' {
			want = fmt.Sprintf(`Package {"tag":"Package","contents":%c}`, letters[i])
		}
		require.Equal(w.t, want, record.Type+" "+string(record.Data), "event %d", i)
	}
}

func TestStagingMergesInCommitOrder(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		w.play("1T23")
		w.write(w.Requests, "Tensed", "{}")
		w.write(w.Requests+"_v2", "Receptioned", `{"contents":9}`)
		w.Start = projections.StartAtBeginning
		var both errgroup.Group
		both.Go(w.install)
		both.Go(w.install)
		require.NoError(t, both.Wait())
		w.play("TT4")
		w.await("1T23TT4")

		require.NoError(t, w.log.CommandProjection(w.ctx, w.Name(), eventlog.Disable))
		require.NoError(t, w.install())
		w.play("5")
		w.await("1T23TT45")
	})
}
