package projections_test

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/projections"
)

func TestStagingPassesNothingOnTwice(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		w.play("1T2")
		w.await("1T2")
		first := w.Target

		w.Target += "_2"
		require.ErrorContains(t, w.install(), "other settings or another release")
		w.uninstall()
		w.play("T3")
		w.write(first, "ByHand", "{}")
		w.Target = first
		require.ErrorIs(t, w.install(), projections.ErrTaken)

		w.Target += "_2"
		require.NoError(t, w.install())
		w.await("T3")
		require.NoError(t, w.install())

		// One that passes nothing on hands down its own starting point.
		w.uninstall()
		w.Target = first + "_3"
		require.NoError(t, w.install())
		w.uninstall()
		w.Target = first + "_4"
		require.NoError(t, w.install())
		w.play("4T")
		w.await("4T")

		w.uninstall()
		require.NoError(t, w.log.Delete(w.ctx, w.Target))
		w.Target = first + "_5"
		require.ErrorContains(t, w.install(), "cannot tell what was passed on")
		require.NoError(t, w.log.Delete(w.ctx, "detecting_tension_staging-"+w.Node))
		require.ErrorIs(t, w.install(), projections.ErrStartNeeded)
		w.Start = projections.StartAtBeginning
		require.NoError(t, w.install())
		w.await("1T2T34T")
	})
}

func TestStagingIsNeverCalledRunningWhenItCannotEmit(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		neighbour := w.Staging
		neighbour.Node += "_2"
		require.ErrorContains(t, neighbour.Install(w.ctx, w.log), "give each node its own --staging-input")

		w.play("1")
		w.await("1")
		w.write(w.Target, "ByHand", "{}")
		require.ErrorContains(t, w.install(), "cannot emit; run `detecting-tension uninstall --staging`")
		w.play("2")
		require.Eventually(t, func() bool {
			finding, err := projections.Definition{Name: w.Name()}.Inspect(w.ctx, w.log)
			return err == nil && finding.Faulted()
		}, time.Minute, 20*time.Millisecond)
		require.ErrorContains(t, w.install(), "it faults again when it is restarted; run `detecting-tension uninstall --staging`")
	})
}

func TestStagingAsksWhereToStartIfRequestsExist(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		w.play("1T2")
		err := w.install()
		require.ErrorIs(t, err, projections.ErrStartNeeded)
		require.ErrorContains(t, err, "--start now")

		// An attempt that the server refused has fixed no start.
		w.Start = projections.StartAtBeginning
		require.ErrorIs(t, w.Install(w.ctx, mayNotCreate{w.log}), eventlog.ErrDenied)
		w.Start = projections.StartNow
		require.NoError(t, w.install())

		// A successor goes on from there, whatever its own start, though nothing was passed on.
		w.uninstall()
		w.play("3T")
		w.Target += "_2"
		require.NoError(t, w.install())
		w.await("3T")
		w.uninstall()
		w.play("4")
		w.Target += "_3"
		w.Start = projections.StartAtBeginning
		require.NoError(t, w.install())
		w.await("4")
	})
}

type mayNotCreate struct{ eventlog.Log }

func (mayNotCreate) CreateProjection(context.Context, string, string) error {
	return eventlog.ErrDenied
}

func TestStagingGoesOnFromAJunctionOfFormat1(t *testing.T) {
	script, err := os.ReadFile("testdata/staging_format1.js")
	require.NoError(t, err)
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		ledger := "detecting_tension_staging-" + w.Node
		settings := fmt.Sprintf("var from = {outputs: 0, requests: 0};\nvar sources = {outputs: %q, outputType: %q, requests: %q};\nvar target = %q;\n\n",
			w.Outputs, w.OutputType, w.Requests, w.Target)
		w.write(ledger, "StagingJunctionInstalled", fmt.Sprintf(`{"format":1,"target":%q}`, w.Target))
		require.NoError(t, w.log.CreateProjection(w.ctx, ledger+"-0123abcd", settings+string(script)))
		w.play("1T")

		require.ErrorContains(t, w.install(), "another release")
		w.play("2")
		w.await("1T2")

		w.uninstall()
		w.play("3T")
		w.Target += "_2"
		require.NoError(t, w.install())
		w.play("4")
		w.await("3T4")
	})
}
