package supervisor_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/healthcheck"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

func TestAnEmptyStoreBecomesReadyAndIsLeftAlone(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		s := w.start()
		s.awaitReading(junction.Projection)
		for _, check := range s.Status().Checks {
			assert.Equal(t, healthcheck.Healthy, check.Health, check.Name)
		}
		s.stop()
		var states []supervisor.State
		for _, change := range s.changes {
			states = append(states, change.State)
		}
		assert.Subset(t, states, []supervisor.State{supervisor.Installing, supervisor.CatchingUp, supervisor.Running, supervisor.Stopping})
		assert.Empty(t, w.Got())
	})
}

func TestRestartsGoOnWithoutReadingTheHistoryAgain(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.Play(flowtest.Blocks(1, 20))
		// The second stretch is never tensed, so only a checkpoint can cover it.
		for i, letters := range []string{flowtest.Blocks(2, 10), "SSSSSSPPP", "RRRRRRRRRP", flowtest.Blocks(3, 10)} {
			var options []option
			if i%2 == 1 {
				options = append(options, direct)
			}
			s := w.start(options...)
			before := s.await("ready", func(status supervisor.Status) bool { return status.State.Ready() }).Totals
			if i > 0 {
				assert.Zero(t, before, "inputs folded again")
			}
			w.Play(letters)
			s.await("level", func(status supervisor.Status) bool {
				return status.Totals.Pulled == before.Pulled+uint64(strings.Count(letters, "P"))
			})
			w.Await(pull)
			s.stop()
		}
	})
}

func TestEveryJunctionWritesTheSameEvents(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.Play("SRP", func(e *eventlog.Event) {
			e.Metadata = []byte(`{"$correlationId":"2024-01-02T03:04:05Z","traceparent":"00-ab-cd-01","$spanId":"7"}`)
		})
		w.Play("P", func(e *eventlog.Event) { e.Metadata = []byte(`{"$correlationId":7}`) })
		w.Play(flowtest.Blocks(4, 10))
		pulls := w.Records(strings.TrimSuffix(w.Consensus, "*") + "block_0")

		// Only the stream's name, and so the id, may differ.
		var outputs [][]eventlog.Record
		for i, option := range []option{direct, plain} {
			w.Output += string(rune('a' + i))
			w.install()
			s := w.start(option)
			w.Await(pull)
			s.stop()
			outputs = append(outputs, w.Records(w.Output))
		}
		for i, record := range outputs[0] {
			assert.Equal(t, string(record.Data), string(outputs[1][i].Data))
			assert.Equal(t, string(record.Metadata), string(outputs[1][i].Metadata))
		}
		assert.JSONEq(t, `{"$causationId":"`+pulls[1].ID.String()+`","$correlationId":"2024-01-02T03:04:05Z","traceparent":"00-ab-cd-01","$spanId":"7","revision":0}`, string(outputs[1][0].Metadata))
		assert.NotContains(t, string(outputs[1][1].Metadata), "$correlationId")
	})
}

func TestReplicasOfBothJunctionsNeedNoLeader(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.Play(flowtest.Blocks(5, 20))
		replicas := []*service{w.start(flow(w.Flow(eager))), w.start(flow(w.Flow(eager))), w.start(flow(w.Flow(eager)), direct)}
		w.Play(flowtest.Blocks(6, 30))
		replicas[0].awaitReading(junction.Projection)
		w.Play(flowtest.Blocks(7, 30))
		w.Await(eager)
		for _, s := range replicas {
			s.stop()
		}
		w.Await(eager)
	})
}

func TestABacklogLargerThanOneAppend(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		id := `{"$correlationId":"` + strings.Repeat("x", input.MaxCorrelationID) + `"}`
		w.Play(strings.Repeat("P", 400), func(e *eventlog.Event) { e.Metadata = []byte(id) })
		w.Play(strings.Repeat("P", 600), func(e *eventlog.Event) { e.Metadata = []byte(id) })
		w.start(direct)
		w.Await(pull)
	})
}

func TestAStoreThatIsDownIsWaitedForInOneLogLine(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var attempts atomic.Int32
		s := w.start(func(config *supervisor.Config) {
			config.Dial = func(ctx context.Context) (eventlog.Log, error) {
				if attempts.Add(1) <= 3 {
					return nil, eventlog.ErrUnavailable
				}
				return w.store.Dial(ctx)
			}
		})
		status := s.awaitChange(supervisor.Checking, "unavailable")
		assert.Equal(t, healthcheck.Unhealthy, status.Checks[0].Health)
		assert.Nil(t, status.LagSeconds)
		w.Play("SRP")
		w.Await(pull)
		assert.Equal(t, 1, strings.Count(s.log(), "unavailable"))
	})
}

func TestSuspendHoldsAndResumeLosesNothing(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		s := w.start(direct)
		require.ErrorIs(t, s.Resume(), supervisor.ErrNotSuspended)
		w.Play("SRP")
		w.Await(pull)
		before := w.Want(pull)
		require.NoError(t, s.Suspend(t.Context()))
		require.NoError(t, s.Suspend(t.Context()))

		w.Play("PSRP")
		status := s.await("lagging", func(status supervisor.Status) bool { return status.LagSeconds != nil && *status.LagSeconds > 0 })
		assert.Equal(t, supervisor.Suspended, status.State)
		assert.Equal(t, before, w.Got())

		require.NoError(t, s.Resume())
		w.Await(pull)
	})
}

func TestACorrectionEndsASilence(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		s := w.start()
		s.awaitReading(junction.Projection)
		w.Play("SS" + strings.Repeat("P", statemachine.StuckCharges))
		s.awaitNotice("2 in transit and none released", "correct --in-transit N")

		require.NoError(t, junction.Correct(t.Context(), w.Log, w.Node, input.LocalProposalAccepted, 3, ""))
		w.Corrected("RRR")
		w.Play("P")
		w.Await(pull)
		require.Len(t, w.Got(), 1)
		s.awaitNotice("1 more released than staged", "correct --in-transit N")
	})
}

func TestOddUpstreamEvents(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		s := w.start()
		s.awaitReading(junction.Projection)
		for _, edit := range []func(*eventlog.Event){
			func(e *eventlog.Event) { e.Data = nil },
			func(e *eventlog.Event) { e.Data = []byte(`{"a":`) },
			func(e *eventlog.Event) { e.Data = []byte(`null`) },
			func(e *eventlog.Event) { e.Data, e.JSON = nil, false },
			func(e *eventlog.Event) { e.Data, e.JSON = []byte{0xff, 0}, false },
			func(e *eventlog.Event) { e.Metadata = []byte("plain text") },
			func(e *eventlog.Event) { e.Metadata = []byte(`["$correlationId"]`) },
		} {
			w.Play("S", edit)
			w.Play("R", func(e *eventlog.Event) { e.JSON = false })
			w.Play("P", edit)
		}
		w.Play("o", func(e *eventlog.Event) { e.Data = []byte(`{"byProposer":`) })
		w.Play("o", func(e *eventlog.Event) { e.Data, e.JSON = []byte("text"), false })
		w.Play("P")
		w.Await(pull)
		status := s.await("level", func(status supervisor.Status) bool { return status.Totals.Pulled == 8 })
		assert.EqualValues(t, 2, status.Totals.Unreadable)
		assert.Contains(t, s.log(), "1@"+w.Node+"_maestro-block_7")
		assert.Zero(t, status.Totals.Restarts)
	})
}

func TestAProcessThatIsSuspendedBeforeItsFirstStartStoresNoStartPoint(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		opened := make(chan struct{})
		s := w.start(direct, gated(pipe.StartsStream, opened), func(config *supervisor.Config) { config.Start.Now = true })
		require.NoError(t, s.Suspend(t.Context()))
		close(opened)
		s.await("held", func(status supervisor.Status) bool { return status.LagSeconds != nil })

		starts, err := pipe.ReadStarts(t.Context(), w.Log)
		require.NoError(t, err)
		assert.Zero(t, starts.Of(w.Flow(pull)))
	})
}
