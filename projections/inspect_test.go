package projections_test

import (
	"context"
	"errors"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/projections"
)

func TestAFaultIsNamedByItsCause(t *testing.T) {
	const inScript = "The p projection failed to process an event.\r\nHandler: H\r\nEvent Position: C:1/P:1\r\n\r\nMessage:\r\n\r\n"
	for _, c := range []struct {
		before, cause, after, remedy string
		futile                       bool
	}{
		{cause: "It has been written to from the outside.", after: "\r\nMore.", remedy: "other writer"},
		{cause: "Multiple projections emitting to the same stream detected.", remedy: "other writer"},
		{before: inScript, cause: "Projection script took too long to execute", remedy: "more CPU", futile: true},
		{cause: "Projection script took too long to compile", remedy: "more CPU", futile: true},
		{before: inScript, cause: "x is not defined", remedy: "--junction direct", futile: true},
		{cause: "Stream : s is deleted. Cannot emit events to it", remedy: "names another stream", futile: true},
		{cause: "Failed to write events to s. Retry limit of 12 reached.", remedy: "the server's load", futile: true},
	} {
		finding := projections.Finding{Projection: eventlog.Projection{Name: "p", Status: "Faulted", Reason: c.before + c.cause + c.after}}
		cause, remedy := eventlog.Explain(finding.Trouble())
		assert.Equal(t, `projection "p" is faulted: `+c.cause, cause)
		assert.Contains(t, remedy, c.remedy)
		assert.Equal(t, c.futile, finding.RebuildIsFutile(), c.cause)
	}
}

type cannotList struct{ eventlog.Log }

func (cannotList) Projections(context.Context) ([]eventlog.Projection, error) {
	return nil, errors.New("Exception was thrown by handler")
}

func TestAJunctionIsInstalledWhileTheServerCannotList(t *testing.T) {
	log := cannotList{teststore.Embedded(t).Log(t)}
	junction := projections.Junction("n", "", []byte(`[]`))
	require.NoError(t, junction.Install(t.Context(), log))
	finding, err := junction.Inspect(t.Context(), log)
	require.NoError(t, err)
	assert.True(t, finding.Running())
	_, err = junction.Family(t.Context(), log)
	require.ErrorContains(t, err, "cannot list its projections")
}

// failsToListOnce is a server that is in the middle of creating a projection.
type failsToListOnce struct {
	eventlog.Log
	failed bool
}

func (f *failsToListOnce) Projections(ctx context.Context) ([]eventlog.Projection, error) {
	if f.failed {
		return f.Log.Projections(ctx)
	}
	f.failed = true
	return cannotList{}.Projections(ctx)
}

func TestAListingThatFailsForAMomentIsRepeated(t *testing.T) {
	log := teststore.Embedded(t).Log(t)
	junction := projections.Junction("n", "", []byte(`[]`))
	require.NoError(t, junction.Install(t.Context(), log))
	removed, err := junction.Uninstall(t.Context(), &failsToListOnce{Log: log})
	require.NoError(t, err)
	assert.Equal(t, []string{junction.Name}, removed)
}

type projectionsHang struct{ eventlog.Log }

func (projectionsHang) Projections(ctx context.Context) ([]eventlog.Projection, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

type readsHang struct{ eventlog.Log }

func (readsHang) Read(ctx context.Context, _ string, _ eventlog.Range) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		<-ctx.Done()
		yield(eventlog.Record{}, ctx.Err())
	}
}

func TestProjectionsAreBlamedOnlyWhileTheStoreAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := projectionsHang{teststore.Embedded(t).Log(t)}
		inspect := func(store projections.Store, timeout time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			_, err := projections.Junction("n", "", []byte(`[]`)).Inspect(ctx, store)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			return err
		}
		require.ErrorContains(t, inspect(log, time.Second), "does not answer about projections")
		require.ErrorContains(t, inspect(readsHang{log}, time.Second), "the store does not answer")
		require.ErrorContains(t, inspect(log, time.Millisecond), "did not answer in time")
	})
}

type failsWith struct {
	eventlog.Log
	err error
}

func (f failsWith) Projections(context.Context) ([]eventlog.Projection, error) { return nil, f.err }

func TestInstallGivesUpOnASpentConnection(t *testing.T) {
	log := teststore.Embedded(t).Log(t)
	for _, spent := range []error{eventlog.ErrUnavailable, eventlog.ErrCredentials, eventlog.ErrCertificate} {
		require.ErrorIs(t, projections.Junction("n", "", []byte(`[]`)).Install(t.Context(), failsWith{log, spent}), spent)
	}
}
