package survey

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

type service struct {
	mu                 sync.Mutex
	counts             Counts
	noticed, withdrawn int
}

func (s *service) Counted() (Counts, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts, true
}

func (s *service) Noticed(error)   { s.noticed++ }
func (s *service) Withdrawn(error) { s.withdrawn++ }

var complete = Counts{Staged: 1, Released: 1, Pulled: true}

// watchFor runs the watch for a quarter of an hour, or until it is settled, and appends the events after a minute.
func watchFor(t *testing.T, watch *Watch, log *history, told *service, events ...string) {
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	defer cancel()
	appending := time.AfterFunc(time.Minute, func() { log.append(events...) })
	defer appending.Stop()
	watch.Run(ctx, log, told)
}

func TestAnIdleStoreIsReadOnceAndThatOfAHealthyFlowNever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newHistory("staging-n1 V1.LocalProposalStaged")
		watch := &Watch{Routes: tableOf(t, "n1", defaultRoutes())}
		told := &service{}
		watchFor(t, watch, log, told, "detecting_tension_checkpoint-n1 Checkpoint", "$stats $statsCollected")
		assert.Equal(t, &service{noticed: 1}, told)
		assert.Equal(t, 1, log.reads)

		told.counts = complete
		watchFor(t, watch, log, told)
		assert.Equal(t, 1, told.withdrawn)
		assert.Equal(t, 1, log.reads)
	})
}

func TestAHintStandsUntilItsCauseHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newHistory(accepted(`{"height":1}`))
		watch := &Watch{Routes: tableOf(t, "n1", defaultRoutes())}
		told := &service{}
		watchFor(t, watch, log, told, accepted(`{"width":1}`))
		assert.Equal(t, &service{noticed: 1}, told)

		// The producer is mended, though none of this node's proposals has been accepted yet.
		watchFor(t, watch, log, told, accepted(theirs))
		assert.Equal(t, &service{noticed: 1, withdrawn: 1}, told)
	})
}

func TestAMissingKeyIsNoticedInAFlowThatCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keyed := junction.Route{Stream: "staging-{node}", Type: "LocalProposalStaged", Key: "id", Input: input.LocalProposalStaged}
		told := &service{counts: complete}
		watchFor(t, &Watch{Routes: tableOf(t, "n1", withRoute(keyed))}, newHistory(staged+" {}"), told, staged+` {"id":1}`)
		assert.Equal(t, &service{counts: complete, noticed: 1, withdrawn: 1}, told)
	})
}
