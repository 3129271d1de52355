package junction_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
)

// mishap is what happens to one append. write passes it on to the store.
type mishap func(write func() error) error

// unluckyLog has a mishap at each of its first appends.
type unluckyLog struct {
	eventlog.Log
	mishaps []mishap
}

func (l *unluckyLog) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (last uint64, err error) {
	write := func() error {
		last, err = l.Log.Append(ctx, stream, expected, events...)
		return err
	}
	if len(l.mishaps) == 0 {
		return l.Log.Append(ctx, stream, expected, events...)
	}
	next := l.mishaps[0]
	l.mishaps = l.mishaps[1:]
	err = next(write)
	return last, err
}

func readCorrections(t *testing.T, log eventlog.Reader, node string) (records []eventlog.Record) {
	for record, err := range log.Read(t.Context(), junction.CorrectionsStream(node), eventlog.Range{}) {
		require.NoError(t, err)
		records = append(records, record)
	}
	return records
}

func TestACorrectionIsWrittenOnceWhateverIsLost(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		log := store.Log(t)
		var node string
		rival := func() error { return junction.Correct(t.Context(), log, node, input.LocalProposalStaged, 1, "") }
		for name, test := range map[string]struct {
			mishap mishap
			events int
		}{
			"the request":                      {func(func() error) error { return eventlog.ErrTimeout }, 3},
			"the answer":                       {func(write func() error) error { return errors.Join(write(), eventlog.ErrTimeout) }, 3},
			"the request, and another writes":  {func(func() error) error { return errors.Join(rival(), eventlog.ErrTimeout) }, 4},
			"the answer, and another writes":   {func(write func() error) error { return errors.Join(write(), rival(), eventlog.ErrTimeout) }, 4},
			"nothing, but another comes first": {func(write func() error) error { return errors.Join(rival(), write()) }, 4},
		} {
			node = teststore.Name(t)
			unlucky := &unluckyLog{Log: log, mishaps: []mishap{test.mishap}}
			require.NoError(t, junction.Correct(t.Context(), unlucky, node, input.LocalProposalAccepted, 3, ""), name)
			assert.Len(t, readCorrections(t, log, node), test.events, name)
		}
	})
}

func TestACorrectionSaysWhenItsOutcomeIsUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := teststore.Embedded(t).Log(t)
		lost := func(func() error) error { return eventlog.ErrUnavailable }
		denied := func(func() error) error { return eventlog.ErrDenied }
		set := func(mishaps ...mishap) error {
			return junction.SetInTransit(t.Context(), &unluckyLog{Log: log, mishaps: mishaps}, "n", input.Correction{})
		}
		assert.ErrorIs(t, set(lost, lost, lost, lost, lost, lost, lost, lost), junction.ErrOutcomeUnknown)
		assert.ErrorIs(t, set(lost, denied), junction.ErrOutcomeUnknown)
		refusal := set(denied)
		assert.ErrorIs(t, refusal, eventlog.ErrDenied)
		assert.NotErrorIs(t, refusal, junction.ErrOutcomeUnknown)
	})
}

func TestTheLargestCorrectionFitsWithItsReason(t *testing.T) {
	log := teststore.Embedded(t).Log(t)
	reason := strings.Repeat("<", input.MaxReason)
	require.NoError(t, junction.Correct(t.Context(), log, "n", input.LocalProposalAccepted, junction.MaxCorrection, reason))
	assert.Equal(t, reason, junction.CorrectionReason(readCorrections(t, log, "n")[0]))
	assert.ErrorContains(t, junction.Correct(t.Context(), log, "n", input.LocalProposalAccepted, 1, reason+"!"), "may have 1024")
}

func TestTheLastCountThatWasSetForAFlow(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		log := store.Log(t)
		node := teststore.Name(t)
		_, found, err := junction.LastInTransitSet(t.Context(), log, node, "out")
		require.NoError(t, err)
		require.False(t, found)

		everyFlow := input.Correction{InTransit: 2, Reason: "counted by hand"}
		oneFlow := input.Correction{OutputStream: "out-{node}"}
		require.NoError(t, junction.SetInTransit(t.Context(), log, node, everyFlow))
		require.NoError(t, junction.SetInTransit(t.Context(), log, node, oneFlow))
		require.NoError(t, junction.Correct(t.Context(), log, node, input.LocalProposalStaged, 1, ""))
		_, err = log.Append(t.Context(), junction.CorrectionsStream(node), eventlog.Any, upstream("InTransitSet", `{"format":2}`))
		require.NoError(t, err)

		records := readCorrections(t, log, node)
		assert.JSONEq(t, `{"format":2,"inTransit":2,"reason":"counted by hand"}`, string(records[0].Data))
		for revision, outputStream := range []string{"other", "out-" + node} {
			in, found, err := junction.LastInTransitSet(t.Context(), log, node, outputStream)
			require.NoError(t, err)
			require.True(t, found)
			assert.Equal(t, []input.Correction{everyFlow, oneFlow}[revision], *in.Correction)
			assert.Equal(t, records[revision].Locator(), in.Origin)
		}
		malformed, _ := defaults(node).MatchOne(records[3])
		assert.Equal(t, input.Unreadable, malformed.Kind)
	})
}
