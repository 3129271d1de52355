package eventlog_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
)

func TestPositionsOrderByCommitAndThenPrepare(t *testing.T) {
	ascending := []eventlog.Position{{}, {Commit: 5, Prepare: 4}, {Commit: 9, Prepare: 1}, {Commit: 9, Prepare: 2}}
	for i, p := range ascending {
		for j, q := range ascending {
			assert.Equal(t, i > j, p.After(q), "%s after %s", p, q)
		}
	}
	assert.Equal(t, "C:9/P:1", ascending[2].String())
}

func TestProjectionStatuses(t *testing.T) {
	for status, want := range map[string][3]bool{
		"Running":           {true, false, false},
		"Running/Paused":    {true, false, false},
		"Stopped (Enabled)": {false, true, false},
		"Aborted/Stopped":   {false, true, false},
		"Faulted (Enabled)": {false, false, true},
		"Stopping":          {},
	} {
		p := eventlog.Projection{Status: status}
		assert.Equal(t, want, [3]bool{p.Running(), p.Stopped(), p.Faulted()}, status)
	}
}

func TestExplainSplitsOffTheRemedy(t *testing.T) {
	err := fmt.Errorf("starting: %w", eventlog.Problemf("wait", "node %d: %w", 1, eventlog.ErrUnavailable))
	require.ErrorIs(t, err, eventlog.ErrUnavailable)
	cause, remedy := eventlog.Explain(err)
	assert.Equal(t, []string{"starting: node 1: the store is unavailable", "wait"}, []string{cause, remedy})
	cause, remedy = eventlog.Explain(eventlog.ErrDenied)
	assert.Equal(t, []string{"access denied", ""}, []string{cause, remedy})
}

func TestReadAllYieldsEveryRangeAndEnds(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		log := store.Log(t)
		wanted := teststore.Name(t)
		other := teststore.Name(t)
		var records []eventlog.Record
		for _, stream := range []string{other, wanted, wanted, other, wanted, other} {
			_, err := log.Append(t.Context(), stream, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "T"})
			require.NoError(t, err)
			record, _, err := eventlog.Last(t.Context(), log, stream)
			require.NoError(t, err)
			records = append(records, record)
		}
		for i, after := range records {
			for j, through := range records {
				var want, got []eventlog.Locator
				for _, record := range records[i+1 : max(i, j)+1] {
					if record.Stream == wanted {
						want = append(want, record.Locator())
					}
				}
				for record, err := range eventlog.ReadAll(t.Context(), log, after.Position, through.Position, []string{wanted}) {
					require.NoError(t, err)
					got = append(got, record.Locator())
				}
				assert.Equal(t, want, got, "after %d through %d", i, j)
			}
		}

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		_, found, err := eventlog.First(eventlog.ReadAll(ended, log, records[0].Position, records[5].Position, []string{wanted}))
		require.ErrorIs(t, err, context.Canceled)
		assert.False(t, found)
	})
}

func TestSetRetentionInsistsOnTheMetadataRevision(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		log := store.Log(t)
		stream := teststore.Name(t)
		require.NoError(t, eventlog.SetRetention(t.Context(), log, stream, eventlog.NoStream, eventlog.Retention{MaxCount: 2}))
		require.ErrorIs(t, eventlog.SetRetention(t.Context(), log, stream, eventlog.NoStream, eventlog.Retention{}), eventlog.ErrConflict)
		metadata, _, err := eventlog.Last(t.Context(), log, eventlog.MetadataStream(stream))
		require.NoError(t, err)
		assert.JSONEq(t, `{"$maxCount":2}`, string(metadata.Data))
	})
}
