package projections_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// cutShort is metadata on which a real server faults a projection that emits for its event.
const cutShort = `{"a":1,`

func (w *stagingWorld) requestCutShort(contents string) {
	w.writeWith(w.Requests, "Receptioned", `{"contents":`+contents+`}`, cutShort)
}

func TestStagingPassesOnEventsWhoseMetadataIsCutShort(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		w.play("1")
		w.requestCutShort("2")
		w.writeWith(w.Outputs, "Tensed", "{}", `{"a":{"b":1}`)
		w.writeWith(w.Requests, "Other", "{}", cutShort)
		w.writeWith(w.Node+"_unrelated", "Other", "{}", cutShort)
		w.play("3")
		w.await("12T3")

		w.requestCutShort("4")
		w.write(w.Node+"_unrelated", "Other", "{}")
		w.await("12T34")
		w.play("T5")
		w.await("12T34T5")
	})
}

func TestAPackageNamesTheRequestsThatWereMissed(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		w.play("0")
		hidden := eventlog.Event{ID: uuid.New(), Type: "Receptioned", JSON: true, Data: []byte("{broken")}
		_, err := w.log.Append(w.ctx, w.Requests, eventlog.Any, hidden)
		require.NoError(t, err)
		w.play("2")
		assert.JSONEq(t, `{"tag":"Package","contents":2,"missed":{"from":1,"to":1}}`, string(w.emitted(2)[1].Data))

		// One append has no other event in between, so the last two find no room to wait.
		const mostWaiting = 100
		burst := make([]eventlog.Event, mostWaiting+2)
		for i := range burst {
			burst[i] = eventlog.Event{ID: uuid.New(), Type: "Receptioned", JSON: true, Data: []byte(`{"contents":3}`), Metadata: []byte(cutShort)}
		}
		last, err := w.log.Append(w.ctx, w.Requests, eventlog.Any, burst...)
		require.NoError(t, err)
		w.play("45")
		after := w.emitted(2 + mostWaiting + 2)[2+mostWaiting:]
		assert.JSONEq(t, fmt.Sprintf(`{"tag":"Package","contents":4,"missed":{"from":%d,"to":%d}}`, last-1, last), string(after[0].Data))
		assert.JSONEq(t, `{"tag":"Package","contents":5}`, string(after[1].Data))
	})
}

func TestARestartLosesNoWaitingRequestSilently(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		w.play("0")
		w.requestCutShort("1")
		waiting, _, err := eventlog.Last(w.ctx, w.log, w.Requests)
		require.NoError(t, err)
		require.Eventually(t, func() bool {
			projection, err := w.log.Projection(w.ctx, w.Name())
			return err == nil && !waiting.Position.After(projection.Position)
		}, time.Minute, 20*time.Millisecond)
		require.NoError(t, w.log.CommandProjection(w.ctx, w.Name(), eventlog.Disable))
		require.NoError(t, w.install())
		w.play("2")

		// Which it is depends on whether the server's checkpoint lies before the request.
		passedOnOrNamed := []string{`{"tag":"Package","contents":1}`, `{"tag":"Package","contents":2,"missed":{"from":1,"to":1}}`}
		assert.Contains(t, passedOnOrNamed, string(w.emitted(2)[1].Data))
	})
}
