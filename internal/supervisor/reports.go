package supervisor

import (
	"context"
	"log/slog"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// pipeReported takes the pipe's report.
func (t *tracker) pipeReported(report *pipe.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, status := range report.Nodes {
		t.updateNode(status)
	}
	for _, notice := range report.Notices {
		key := noticeKey{kind: notice.Kind, node: notice.Node}
		if notice.Kind == pipe.NoticeUnserved {
			key.subject = notice.Problem.Error()
		}
		t.post(key, notice.Problem)
	}
	t.countInputs(report)
	t.countOutputs(report)

	hasJustCaughtUp := report.CaughtUp && !t.caughtUp
	t.caughtUp = report.CaughtUp
	if report.Lag != nil {
		t.measureLag(report.Lag.Since)
	} else if hasJustCaughtUp {
		t.measureLag(time.Time{})
	}
	if hasJustCaughtUp || report.Lag != nil || t.nodesChangedState {
		t.nodesChangedState = false
		t.settle()
	}

	if len(report.Inputs) > 0 || len(report.Outputs) > 0 {
		for _, watcher := range t.watchers {
			watcher.Reported(report)
		}
	}
}

func (t *tracker) updateNode(status pipe.NodeStatus) {
	id := status.Stream.Node
	n := t.node(id)
	before := n.state()
	n.update(status)
	n.connection = t.connection
	t.inState[before]--
	t.inState[n.state()]++
	t.nodesChangedState = t.nodesChangedState || n.state() != before || n.refusal != nil

	condition := n.condition()
	if condition == n.announced || n.refusal != nil && t.fleet.IsSingle() {
		return
	}
	n.announced = condition
	switch {
	case n.refusal != nil:
		t.warn(string(Parked), id, n.explanation())
	case condition.stuck:
		t.warn("notice", id, n.explanation())
	default:
		t.logger.Info("neither parked nor stuck any more", "node", id)
	}
	for _, watcher := range t.watchers {
		watcher.NodeChanged(n.summary())
	}
}

func (t *tracker) countInputs(report *pipe.Report) {
	logsInputs := t.logger.Enabled(context.Background(), slog.LevelDebug)
	for i := range report.Inputs {
		folded := &report.Inputs[i]
		t.status.Totals.addInput(folded)
		if n := t.nodes[folded.Node]; n != nil {
			n.totals.addInput(folded)
		}
		isCorrection := folded.Input.Kind == input.InTransitSet ||
			folded.Input.Kind != input.ConsensusReached && junction.IsCorrectionsStream(folded.Input.Origin.Stream)
		if isCorrection {
			// The operator has dealt with the count.
			for _, kind := range []pipe.NoticeKind{pipe.NoticeHistory, pipe.NoticeFallback, NoticeUnreadable} {
				t.post(noticeKey{kind: kind, node: folded.Node}, nil)
			}
		}
		t.noticeIfShared(folded.Input)
		if logsInputs {
			t.logger.Debug("input", "node", folded.Node, "kind", folded.Input.Kind, "event", folded.Input.Origin.String(),
				"keys", folded.Input.Keys, "repeats", folded.Repeats, "inTransit", folded.InTransit, "tensed", folded.Tensed)
		}
	}
	t.status.Totals.Pulled += uint64(report.Pulls)
	for _, in := range report.Unreadable {
		t.status.Totals.Unreadable++
		node := in.Node
		if t.fleet.IsSingle() {
			node = t.status.Node
		}
		t.post(noticeKey{kind: NoticeUnreadable, node: node}, unreadable(in))
	}
}

// noticeIfShared tells of the first proposal that several nodes count, as the
// default route of LocalProposalAccepted makes them do on a consensus stream that they share.
func (t *tracker) noticeIfShared(in *input.Input) {
	if len(t.nodes) < 2 || t.hasNoticedShared || !in.IsProposalOfEveryNode() {
		return
	}
	t.hasNoticedShared = true
	t.post(noticeKey{kind: NoticeRoutes}, eventlog.Problemf(
		"if it is one node's, write `routes` with {node} in that route's stream or in its where, and mend the other nodes' counts",
		"%s names no node, so every node has counted it as %s", in.Origin, in.Kind))
}

func (t *Totals) addInput(folded *pipe.Folded) {
	counted := uint64(folded.Input.Proposals() - folded.Repeats)
	t.Repeats += uint64(folded.Repeats)
	switch folded.Input.Kind {
	case input.LocalProposalStaged:
		t.Staged += counted
	case input.LocalProposalAccepted:
		t.Released += counted
	}
}

func (t *tracker) countOutputs(report *pipe.Report) {
	t.status.Totals.Conflicts += uint64(report.Conflicts)
	for _, written := range report.Outputs {
		t.status.Totals.addOutput(written)
		if n := t.nodes[written.Node]; n != nil {
			n.totals.addOutput(written)
		}
		if written.WrittenOff > 0 {
			t.logger.Warn("wrote off proposals that were never released", "node", written.Node, "proposals", written.WrittenOff, "pull", written.Cause.String())
		}
		if written.Forgiven > 0 {
			t.logger.Warn("forgave releases that were never staged", "node", written.Node, "proposals", written.Forgiven, "pull", written.Cause.String())
		}
	}
}

func (t *Totals) addOutput(written pipe.Written) {
	t.Outputs++
	t.WrittenOff += written.WrittenOff
	t.Forgiven += written.Forgiven
}

func (t *tracker) measureLag(since time.Time) {
	switch {
	case !since.IsZero():
		t.status.LagSeconds = new(max(0, time.Since(since).Seconds()))
	case t.status.Source.ReadsAll && (t.caughtUp || t.status.State == Suspended):
		t.status.LagSeconds = new(0.0)
	default:
		t.status.LagSeconds = nil // An empty input stream may be a stalled junction.
	}
}
