package supervisor_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
)

// newScavengeable gives a world on the named server, where it must run alone, or else on a store of its own.
func newScavengeable(t *testing.T) *world {
	if os.Getenv(teststore.Variable) == "" {
		t.Parallel()
	}
	return newWorld(t, teststore.Serve(t))
}

// scavenge removes all but the last Staged event, and the first blocks for good.
func (w *world) scavenge(blocks int) {
	ctx := w.t.Context()
	require.NoError(w.t, eventlog.SetRetention(ctx, w.Log, w.Staging, eventlog.Any, eventlog.Retention{MaxCount: 1}))
	for block := range blocks {
		require.NoError(w.t, w.Log.Tombstone(ctx, fmt.Sprintf("%s_maestro-block_%d", w.Node, block)))
	}
	w.store.Scavenge(w.t)
}

func TestAScavengeOfWhatWasCountedIsNoLoss(t *testing.T) {
	w := newScavengeable(t)
	s := w.start(direct)
	w.Play("SRPSSSP")
	s.await("up to date", func(status supervisor.Status) bool { return status.Totals.Pulled == 2 })
	s.stop()
	w.scavenge(2)

	s = w.start(direct)
	w.Play("RRPRP")
	w.Await(pull)
	assert.Empty(t, s.Status().Notices)

	w.Output += "_new"
	w.start(direct).awaitNotice("the beginning of upstream is missing", "correct")
}

func TestNewRoutesNeedNoHistoryThatAnOutputCovers(t *testing.T) {
	w := newScavengeable(t)
	w.Play("SSRPSRRP")
	s := w.start(direct)
	w.Await(pull)
	s.stop()
	w.scavenge(2)

	s = w.start(direct, flow(w.Flow(pull, extraRoute)))
	w.Play("SPRP")
	w.Await(pull)
	assert.Empty(t, s.Status().Notices)
}

func TestWhatUpstreamHasLostIsTakenFromTheInputStream(t *testing.T) {
	w := newScavengeable(t)
	s := w.start()
	w.Play("SRP")
	w.Await(pull)
	s.stop()
	w.Play(strings.Repeat("SSRPRP", 10))
	w.awaitInputs(63)
	// Blocks keep coming. That shows the junction to be past any holes that other streams leave in a shared server's log.
	w.Play("P")
	w.awaitInputs(64)
	w.scavenge(9)

	s = w.start()
	w.Play("SRP")
	w.Await(pull)
	s.awaitReading(junction.Projection)
}

func TestALossStopsTheFlowUntilTheCountIsSet(t *testing.T) {
	for name, options := range map[string][]option{"direct": {direct}, "the junction was stopped": nil} {
		t.Run(name, func(t *testing.T) {
			w := newScavengeable(t)
			s := w.start(options...)
			w.Play("SRP")
			w.Await(pull)
			s.stop()
			if options == nil {
				w.command(eventlog.Disable)
			}
			held := w.Got()
			w.Play("SSSRPRP")
			w.scavenge(0)

			s = w.start(options...)
			assert.Contains(t, s.awaitChange(supervisor.Checking, "before revision 3 were scavenged").Remedy, "correct --in-transit")
			assert.Equal(t, held, w.Got())

			w.setInTransit(1)
			w.Play("PRP")
			w.AwaitLines(append(held, w.LineAtLastPull(1, 1)))
		})
	}
}

func TestAProjectionDoesNotOweWhatWasScavenged(t *testing.T) {
	w := newScavengeable(t)
	s := w.start()
	s.awaitReading(junction.Projection)
	w.command(eventlog.Disable)
	w.Play("SRP")
	w.Await(pull)
	s.awaitChange(supervisor.Degraded, "is stopped")
	byHand(t, w, w.Staging, "Closed", "{}") // A scavenge keeps a stream's last event.
	w.scavenge(1)
	s.awaitReading(junction.Projection)
}

func TestAPlainAccountAndEventsThatTheServerHides(t *testing.T) {
	hide := func(e *eventlog.Event) { e.Data = nil }
	each(t, func(t *testing.T, w *world) {
		w.install()
		s := w.start(plain)
		w.Play("SRP")

		// Nothing has come since this one, so it is counted in its place.
		w.Play("S", hide)
		w.Play("SRPRP")
		w.Await(pull)

		// This one comes to light too late.
		w.Play("S")
		w.Play("S", hide)
		w.Play("PS")
		assert.Contains(t, s.awaitChange(supervisor.Checking, "the server hid 4@"+w.Staging).Remedy, "correct --in-transit")
		held := w.Got()
		w.setInTransit(3)
		w.Play("RRPRP")
		w.AwaitLines(append(held, w.LineAtLastPull(3, 3)))
	})
}

func TestTheInputStreamDoesNotStandInForEventsThatItWasNotShown(t *testing.T) {
	hide := func(e *eventlog.Event) { e.Data = nil }
	for name, hidden := range map[string]string{"one that is scavenged": "S", "one that ends its stream": "P"} {
		t.Run(name, func(t *testing.T) {
			w := newScavengeable(t)
			s := w.start()
			w.Play("SRP")
			w.Await(pull)
			s.stop()
			held := w.Got()
			w.Play(hidden, hide)
			w.Play("PSRPSRPS")
			w.awaitInputs(11)
			w.scavenge(0)

			w.start().awaitChange(supervisor.Checking, "were scavenged")
			assert.Equal(t, held, w.Got())
		})
	}
}

func TestTheInputStreamDoesNotStandInForTheHiddenBeginningOfAStream(t *testing.T) {
	w := newScavengeable(t)
	s := w.start()
	w.Play("P")
	w.Await(pull)
	s.stop()
	w.Play("S", func(e *eventlog.Event) { e.Data = nil })
	w.Play("PSRPS")
	w.awaitInputs(6)
	w.scavenge(0)

	w.start().awaitChange(supervisor.Checking, "were scavenged")
	assert.Len(t, w.Got(), 1)
}

func TestAFlowThatHasCountedNothingYetTakesNoLossForAMissingBeginning(t *testing.T) {
	w := newScavengeable(t)
	s := w.start(direct)
	s.awaitReading(junction.Direct)
	s.stop()
	w.Play("SSSRP")
	w.scavenge(0)

	w.start(direct).awaitChange(supervisor.Checking, "before revision 2 were scavenged")
	assert.Empty(t, w.Got())
}

func TestAFlowWhoseOutputsAreGoneTakesNoLossForAMissingBeginning(t *testing.T) {
	w := newScavengeable(t)
	s := w.start(direct)
	w.Play("PP")
	w.Await(pull)
	s.stop()
	w.Play("SSSRP")
	require.NoError(t, eventlog.SetRetention(t.Context(), w.Log, w.Output, eventlog.Any, eventlog.Retention{TruncateBefore: 2}))
	require.NoError(t, w.Log.Delete(t.Context(), w.Flow(pull).CheckpointStream()))
	w.scavenge(0)
	held := w.Got()

	w.start(direct).awaitChange(supervisor.Checking, "before revision 2 were scavenged")
	assert.Equal(t, held, w.Got())
}

func TestANodeWhoseFirstEventsAreLostIsParked(t *testing.T) {
	eachFleet(t, pull, func(t *testing.T, w *fleetWorld) {
		if os.Getenv(teststore.Variable) != "" {
			t.Skip("a scavenge of the named server would disturb the tests beside it")
		}
		s := w.start(serving(w.fleet), direct)
		w.play("Sa Ra P")
		w.await("a", "P1 1-1")
		s.stop()
		w.play("Sb Sb Sb Rb P")
		require.NoError(t, eventlog.SetRetention(t.Context(), w.Log, w.Staging+"-"+w.Node+"b", eventlog.Any, eventlog.Retention{MaxCount: 1}))
		w.store.Scavenge(t)

		for range 2 {
			s = w.start(serving(w.fleet), direct)
			s.await("parking b", func(status supervisor.Status) bool { return status.Fleet.Parked == 1 && status.Fleet.Running == 1 })
			w.await("a", "P1 1-1", "P2 1-1")
			s.stop()
		}
		w.await("b")
	})
}
