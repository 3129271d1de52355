package survey

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

// history is a log whose events are written as "STREAM TYPE [PROPOSER]".
type history struct {
	eventlog.AllReader
	events  []string
	surveys atomic.Int64
}

func (h *history) record(i int) eventlog.Record {
	fields := append(strings.Fields(h.events[i]), "")
	return eventlog.Record{Stream: fields[0], Position: eventlog.Position{Commit: uint64(i + 1)},
		Event: eventlog.Event{Type: fields[1], Data: fmt.Appendf(nil, `{"byProposer":{"proposerId":%q}}`, fields[2])}}
}

func (h *history) Recent(_ context.Context, limit int) iter.Seq2[eventlog.Record, error] {
	if limit > 1 {
		h.surveys.Add(1)
	}
	return func(yield func(eventlog.Record, error) bool) {
		for i := len(h.events) - 1; i >= max(0, len(h.events)-limit) && yield(h.record(i), nil); i-- {
			continue
		}
	}
}

func table(t *testing.T) *junction.Table {
	table, err := junction.NewTable("n1", junction.DefaultRoutes([]string{"staging-{node}"}, []string{"block-*"}))
	require.NoError(t, err)
	return table
}

func TestHints(t *testing.T) {
	const staged = "staging-n1 LocalProposalStaged"
	blocks := slices.Repeat([]string{"block-1 ProposalAccepted n2", "block-1 ConsensusReached"}, overdue)
	for name, test := range map[string]struct {
		events []string
		counts Counts
		want   []string
	}{
		"empty":                                  {},
		"healthy beside another program's input": {events: append([]string{staged, "block-1 ProposalAccepted n1", "old_input LocalProposalAccepted"}, blocks...)},
		"the service's own streams":              {events: []string{"detecting_tension_input-n2-1234 ConsensusReached", "detecting_tension_corrections-n2 LocalProposalStaged"}},
		"quiet of late":                          {events: append([]string{"other LocalProposalStaged"}, blocks...), counts: Counts{Staged: 1, Released: 1}},
		"a new node in a shared store":           {events: append([]string{"staging-n2 LocalProposalStaged"}, blocks...), want: []string{`^false .*"staging-n2"`, `^false .*seen are "n2";`}},
		"a first proposal on its way":            {events: append(slices.Clone(blocks), staged), want: []string{`^false .*seen are "n2";`}},
		"the wrong id":                           {events: append([]string{staged}, blocks...), want: []string{`^true .*id "n1" in byProposer.proposerId; the ids seen are "n2";`}},
		"the wrong staging stream":               {events: []string{"staged LocalProposalStaged"}, want: []string{`^true LocalProposalStaged .* covers: "staged";`}},
		"the wrong consensus stream": {
			events: strings.Split("g ConsensusReached,b ConsensusReached,c ConsensusReached,a ConsensusReached,e ConsensusReached,d ConsensusReached,f ConsensusReached", ","),
			want:   []string{`^true ConsensusReached .*: "a", "b", "c", "d", "e" and others;`},
		},
	} {
		log := &history{events: test.events}
		backwards, err := Recent(t.Context(), log, table(t), Events)
		require.NoError(t, err)
		forwards := New(table(t))
		for i := range log.events {
			forwards.Add(log.record(i))
		}
		hints := backwards.Hints(test.counts)
		assert.Equal(t, hints, forwards.Hints(test.counts), name)
		require.Len(t, hints, len(test.want), name)
		for i, hint := range hints {
			assert.Regexp(t, test.want[i], fmt.Sprint(hint.Likely, " ", hint.Problem), name)
		}
	}
}

type service struct {
	counts  Counts
	noticed int
}

func (s *service) Counted() (Counts, bool) { return s.counts, true }
func (s *service) Noticed(error)           { s.noticed++ }
func (s *service) Withdrawn(error)         { s.noticed-- }

func TestWatchSurveysAnIdleStoreOnceAndAHealthyFlowNever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, watch, told := &history{events: []string{"staged LocalProposalStaged"}}, Watch{Routes: table(t)}, &service{}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		watch.Run(ctx, log, told)
		assert.Equal(t, 1, told.noticed)
		assert.EqualValues(t, 1, log.surveys.Load())

		log.events, told.counts = append(log.events, "block-1 ConsensusReached"), Counts{Staged: 1, Released: 1, Pulled: true}
		watch.Run(t.Context(), log, told)
		assert.Zero(t, told.noticed)
		assert.EqualValues(t, 1, log.surveys.Load())
	})
}
