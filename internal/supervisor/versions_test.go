package supervisor_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
)

var extraRoute = junction.Route{Stream: "{node}_extra", Type: "Sealed", Input: input.LocalProposalStaged}

func TestAVersionThatWasReplacedTakesTheStreamBackFromADeadOne(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		old := w.start()
		w.Play("SRPSRP")
		w.Await(pull)
		want := w.Want(pull)
		past := len(w.Want(eager))

		upgraded := w.start(flow(w.Flow(eager)))
		upgraded.awaitReading(junction.Projection)
		w.Play("SRSR")
		want = slices.Concat(want, w.Want(eager)[past:])
		w.AwaitLines(want)
		upgraded.stop()

		past = len(w.Want(pull))
		w.Play("P")
		old.awaitChange(supervisor.Checking, "has been replaced")
		assert.Equal(t, want, w.Got())
		w.AwaitLines(slices.Concat(want, w.Want(pull)[past:]))
		old.awaitReading(junction.Projection)
	})
}

func TestNewRoutesKeepTheCountAndRetireTheOldJunction(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		byHand(t, w, w.Node+"_extra", "Sealed", "{}")
		old := w.start()
		old.awaitReading(junction.Projection)
		w.Play("PSRP")
		w.Await(pull)
		want := w.Want(pull)

		upgraded := w.start(flow(w.Flow(pull, extraRoute)))
		upgraded.awaitReading(junction.Projection)
		assert.Zero(t, upgraded.Status().InTransit, "what the last output covers is not counted again")
		old.awaitChange(supervisor.Degraded, "has given way")
		old.stop()

		byHand(t, w, w.Node+"_extra", "Sealed", "{}")
		w.Play("PRP")
		w.AwaitLines(append(want, w.LineAtLastPull(2, 2)))
	})
}

func TestTwoFlowsOfOneNodeLeaveEachOtherAlone(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		other := w.Flow(pull, extraRoute)
		other.OutputStream += "_other"
		t.Cleanup(func() { w.Uninstall(other) })
		first := w.start()
		first.awaitReading(junction.Projection)
		second := w.start(flow(other))
		second.awaitReading(junction.Projection)

		w.Play("SRP")
		w.Await(pull)
		finding, err := w.Flow(pull).Projection().Inspect(t.Context(), w.Log)
		require.NoError(t, err)
		assert.True(t, finding.Running())
		assert.NotEqual(t, other.CheckpointStream(), w.Flow(pull).CheckpointStream())
	})
}

func TestAStandbyThatCannotSeeUpstreamSaysWhatItNeeds(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.install()
		old := w.start(plain)
		old.awaitReading(junction.Projection)
		w.command(eventlog.Disable)
		w.start(direct, flow(w.Flow(eager)))
		w.Play("P")
		old.await("asking for its junction", func(status supervisor.Status) bool {
			return strings.Contains(status.Cause, "has been replaced") && strings.Contains(status.Remedy, "detecting-tension install")
		})
	})
}

func TestAnInputThatOnlyTheOldRoutesReadDoesNotUndoAnUpgrade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, teststore.Embedded(t))
		old := w.start(direct, flow(w.Flow(pull, extraRoute)))
		w.Play("P")
		w.Await(pull)
		require.NoError(t, old.Suspend(t.Context()))
		w.start(direct)
		w.Play("P")
		w.Await(pull)
		require.NoError(t, old.Resume())

		byHand(t, w, w.Node+"_extra", "Sealed", "{}")
		time.Sleep(time.Minute)
		assert.Contains(t, old.Status().Cause, "has been replaced")
	})
}
