package junction

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/projections"
)

// troubledServer fails to list its projections, or to obey commands, while it is told to.
type troubledServer struct {
	eventlog.Log
	cannotList, cannotObey bool
}

func (s *troubledServer) Projections(ctx context.Context) ([]eventlog.Projection, error) {
	if s.cannotList {
		return nil, errors.New("Exception was thrown by handler")
	}
	return s.Log.Projections(ctx)
}

func (s *troubledServer) CommandProjection(ctx context.Context, name string, command eventlog.Command) error {
	if s.cannotObey {
		<-ctx.Done()
		return ctx.Err()
	}
	return s.Log.CommandProjection(ctx, name, command)
}

// upgrade installs two versions of a junction. Each call of round is one of the newer's keeper, and says whether the older still runs.
func upgrade(t *testing.T) (server *troubledServer, round func() (olderRuns bool)) {
	t.Helper()
	ctx := t.Context()
	server = &troubledServer{Log: teststore.Embedded(t).Log(t)}
	older := projections.Junction("n", "", []byte(`[]`))
	newer := projections.Junction("n", "", []byte(`[ ]`))
	require.NoError(t, older.Install(ctx, server))
	require.NoError(t, newer.Install(ctx, server))
	source, err := New(nil, Projection, newer, nil).Open(ctx, server)
	require.NoError(t, err)
	return server, func() bool {
		finding, err := newer.Inspect(ctx, server)
		require.NoError(t, err)
		source.keeper.retirement.attempt(ctx, source, finding)
		finding, err = older.Inspect(ctx, server)
		require.NoError(t, err)
		return finding.Running()
	}
}

func TestAnOlderJunctionIsRetiredThoughAListingHasFailed(t *testing.T) {
	server, round := upgrade(t)
	server.cannotList = true
	assert.True(t, round())
	server.cannotList = false
	assert.False(t, round())
}

func TestAJunctionThatCannotBeRetiredIsLeftAloneForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, round := upgrade(t)
		server.cannotObey = true
		assert.True(t, round())
		server.cannotObey = false
		assert.True(t, round())
		time.Sleep(lastRepairDelay)
		assert.False(t, round())
	})
}
