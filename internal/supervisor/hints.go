package supervisor

import (
	"context"
	"slices"
	"sync"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// hint looks for a wrong stream name or node id beside the pipeline, until stopped.
func (s *Supervisor) hint(ctx context.Context, log eventlog.AllReader) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { s.hints.Run(ctx, log, s.tracker) })
	return func() {
		cancel()
		watching.Wait()
	}
}

// Counted implements [survey.Service].
func (t *tracker) Counted() (counts statemachine.Counts, level bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts, t.pumping && t.level
}

// Withdrawn implements [survey.Service].
func (t *tracker) Withdrawn(hint error) {
	t.update(func(status *Status) {
		status.Notices = slices.DeleteFunc(status.Notices, func(notice Explanation) bool { return notice == explain(hint) })
	})
}
