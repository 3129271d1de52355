package supervisor

import (
	"context"
	"sync"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/audit/survey"
)

// startHints looks for a wrong stream name or node id beside the pipeline, until stopped.
func (s *Supervisor) startHints(ctx context.Context, log eventlog.AllReader) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { s.hints.Run(ctx, log, s.tracker) })
	return func() {
		cancel()
		watching.Wait()
	}
}

// Counted implements [survey.Service].
func (t *tracker) Counted() (counts survey.Counts, caughtUp bool) {
	status := t.Status()
	counts.Staged = max(status.Staged, status.Totals.Staged)
	counts.Released = max(status.Released, status.Totals.Released)
	counts.Pulled = status.Totals.Pulled > 0 || status.LastTensed != nil || status.UnansweredPulls > 0
	return counts, status.State == Running || status.State == Degraded
}

// Noticed implements [survey.Service].
func (t *tracker) Noticed(hint error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.post(noticeKey{kind: NoticeRoutes, subject: hint.Error()}, hint)
}

// Withdrawn implements [survey.Service].
func (t *tracker) Withdrawn(hint error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.post(noticeKey{kind: NoticeRoutes, subject: hint.Error()}, nil)
}
