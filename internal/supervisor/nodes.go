package supervisor

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// nodeRecord is what is known of one node.
type nodeRecord struct {
	stream     output.Stream
	count      Count
	lastTensed *Output
	caughtUp   bool
	refusal    error
	totals     Totals
	// announced is the condition that the log and the watchers last heard of.
	announced condition
	// connection numbers the connection on which the node was last reported.
	connection uint64
}

// condition is what needs an operator's attention in a node. The zero value needs none.
type condition struct {
	refusal string
	stuck   bool
}

func (n *nodeRecord) update(status pipe.NodeStatus) {
	n.stream = status.Stream
	n.caughtUp = status.CaughtUp
	n.refusal = status.Refusal
	n.count.Counted = status.Count != nil
	if count := status.Count; count != nil {
		n.count = Count{
			Counted:         true,
			Staged:          count.Staged,
			Released:        count.Released,
			InTransit:       count.InTransit,
			Tensed:          count.Tensed,
			UnansweredPulls: count.UnansweredPulls,
			PassedBy:        count.PassedBy,
			Stuck:           count.Stuck,
			InTransitKeys:   count.Keys,
		}
	}
	if last := status.Last; last != nil && (n.lastTensed == nil || n.lastTensed.Cause != last.Cause) {
		n.lastTensed = &Output{Tensed: last.Tensed, At: last.Created}
		if last.Created.IsZero() {
			n.lastTensed.At = time.Now()
		}
	}
}

// condition leaves a count as it was last announced while a backlog is read, since the backlog may mend it.
func (n *nodeRecord) condition() condition {
	if n.refusal != nil {
		return condition{refusal: n.refusal.Error()}
	}
	if !n.caughtUp {
		return condition{stuck: n.announced.stuck}
	}
	return condition{stuck: n.count.Stuck}
}

func (n *nodeRecord) state() State {
	switch {
	case n.refusal != nil:
		return Parked
	case n.caughtUp:
		return Running
	}
	return CatchingUp
}

func (n *nodeRecord) summary() NodeSummary {
	summary := NodeSummary{Node: n.stream.Node, State: n.state(), Explanation: n.explanation(), Count: n.count}
	if n.lastTensed != nil {
		summary.LastTensedAt = n.lastTensed.At
	}
	return summary
}

// urgency sorts the nodes that need attention first.
func (n *nodeRecord) urgency() int {
	order := []pipe.NoticeKind{NoticeParked, NoticeStuck, NoticeDebt, ""}
	return slices.Index(order, n.noticeKind())
}

func (t *tracker) Status() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.snapshot()
}

func (t *tracker) NodeStatus(node string) (Status, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n, found := t.nodes[node]
	if !found {
		return Status{}, false
	}
	if t.fleet.IsSingle() {
		return t.snapshot(), true
	}
	status := t.statusOf(n)
	status.Totals = n.totals
	status.Totals.Pulled = t.status.Totals.Pulled
	status.Totals.Restarts = t.status.Totals.Restarts
	// With every node parked, the process's own cause names only one of them.
	if (t.lifecycle.isPumping() || t.lastEvent == allRefused) && n.state() != Running {
		status.State = n.state()
		status.Explanation = explain(n.refusal)
		status.LagSeconds = nil
	}
	return status, true
}

func (t *tracker) Nodes(search string, limit int) (nodes []NodeSummary, matches int) {
	type ranked struct {
		urgency int
		id      string
		record  *nodeRecord
	}
	t.mu.Lock()
	found := make([]ranked, 0, len(t.nodes))
	for id, n := range t.nodes {
		found = append(found, ranked{urgency: n.urgency(), id: id, record: n})
	}
	t.mu.Unlock()

	// The pipeline waits for the lock, so a large fleet is searched and sorted without it.
	search = strings.ToLower(search)
	found = slices.DeleteFunc(found, func(n ranked) bool { return !strings.Contains(strings.ToLower(n.id), search) })
	slices.SortFunc(found, func(a, b ranked) int { return cmp.Or(a.urgency-b.urgency, strings.Compare(a.id, b.id)) })

	t.mu.Lock()
	defer t.mu.Unlock()
	nodes = []NodeSummary{}
	for _, n := range found[:min(len(found), limit)] {
		nodes = append(nodes, n.record.summary())
	}
	return nodes, len(found)
}

func (t *tracker) snapshot() Status {
	if t.fleet.IsSingle() {
		return t.statusOf(t.nodes[t.status.Node])
	}
	status := t.status
	status.Checks = t.board.Results()
	status.Fleet = &Fleet{AllNodes: t.fleet.AllNodes, Shard: t.fleet.Shard.String(), Nodes: len(t.nodes)}
	status.Counted = t.lifecycle.isPumping()
	notices := t.notices.all()
	for id, n := range t.nodes {
		status.add(n)
		if kind := n.noticeKind(); kind != "" {
			notices = append(notices, Notice{Kind: kind, Node: id})
		}
	}
	t.listNotices(&status, notices)
	return status
}

func (t *tracker) statusOf(n *nodeRecord) Status {
	status := t.status
	status.Checks = t.board.Results()
	status.Node = n.stream.Node
	status.OutputStream = n.stream.Name
	status.Fingerprint = n.stream.Fingerprint
	status.Count = n.count
	status.LastTensed = n.lastTensed

	notices := append(t.notices.of(""), t.notices.of(status.Node)...)
	// A refusal is the cause of the state, and no notice.
	if kind := n.noticeKind(); kind != "" && kind != NoticeParked {
		notices = append(notices, Notice{Kind: kind, Node: status.Node})
	}
	t.listNotices(&status, notices)
	return status
}

// add counts a node into the status of its fleet.
func (s *Status) add(n *nodeRecord) {
	if n.lastTensed != nil && (s.LastTensed == nil || n.lastTensed.At.After(s.LastTensed.At)) {
		s.LastTensed = n.lastTensed
	}
	switch n.state() {
	case Parked:
		s.Fleet.Parked++
		return
	case Running:
		s.Fleet.Running++
	default:
		s.Fleet.CatchingUp++
	}

	count := &n.count
	s.Staged += count.Staged
	s.Released += count.Released
	s.InTransit += count.InTransit
	s.UnansweredPulls = max(s.UnansweredPulls, count.UnansweredPulls)
	s.PassedBy = max(s.PassedBy, count.PassedBy)
	if count.Stuck {
		s.Stuck = true
		s.Fleet.Stuck++
	}
	if count.InTransit < 0 {
		s.Fleet.InDebt++
	}
	if count.Tensed {
		s.Fleet.Tensed++
	}
}
