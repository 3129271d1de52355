package supervisor

import (
	"context"
	"sync"

	"github.com/detecting-tension/detecting-tension/internal/audit/survey"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// startHints looks for a wrong stream, type, path or node id beside the pipeline, until stopped.
func (s *Supervisor) startHints(ctx context.Context, log survey.Store) (stop func()) {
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
	counts = survey.Counts{
		Staged:          max(status.Staged, status.Totals.Staged),
		Released:        max(status.Released, status.Totals.Released),
		Pulled:          status.Totals.Pulled > 0 || status.LastTensed != nil || status.UnansweredPulls > 0,
		UnansweredPulls: status.UnansweredPulls,
	}
	if status.Fleet != nil {
		counts.Nodes = status.Fleet.Nodes
	}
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

// CountNotice returns the notice that a running service gives for a count that is stuck or in debt. Its Kind is empty for any other.
func CountNotice(status pipe.NodeStatus) Notice {
	var node nodeRecord
	node.update(status)
	return Notice{Kind: node.noticeKind(), Node: status.Stream.Node, Explanation: node.explanation()}
}
