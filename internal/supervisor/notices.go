package supervisor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// The kinds of notice that the supervisor adds to those of the pipe.
const (
	NoticeParked     pipe.NoticeKind = "parked"
	NoticeStuck      pipe.NoticeKind = "stuck"
	NoticeDebt       pipe.NoticeKind = "debt"
	NoticeUnreadable pipe.NoticeKind = "unreadable"
	// NoticeRoutes is a hint that a stream's name or the node's id is wrong.
	NoticeRoutes pipe.NoticeKind = "routes"
)

// NoticeKinds lists every kind, the most urgent first.
func NoticeKinds() []pipe.NoticeKind {
	return []pipe.NoticeKind{
		NoticeParked, NoticeStuck, pipe.NoticeUnserved, NoticeRoutes, pipe.NoticeHistory, NoticeUnreadable, pipe.NoticeStray,
		pipe.NoticeCheckpoint, pipe.NoticeRetention, NoticeDebt, pipe.NoticeFallback, pipe.NoticeTakeover,
	}
}

const (
	// MaxNotices is how many a status lists.
	MaxNotices = 20
	// NoticeLifetime is how long a notice stays that tells of one event, and so has no cause that could go.
	NoticeLifetime = time.Hour
)

var expiringKinds = []pipe.NoticeKind{NoticeUnreadable, pipe.NoticeStray, pipe.NoticeFallback, pipe.NoticeTakeover}

// noticeBoard holds the notices that do not follow from a node's status. They are kept
// by node, so that one node's status costs the same in a fleet of any size.
type noticeBoard map[string]map[noticeKey]posted

type noticeKey struct {
	kind pipe.NoticeKind
	node string
	// subject tells apart the notices of one kind and node, where there may be several.
	subject string
}

type posted struct {
	Explanation
	at time.Time
}

// post puts a notice up, or takes it down if problem is nil. It reports whether the notice says something new.
func (b noticeBoard) post(key noticeKey, problem error) (isNew bool) {
	if problem == nil {
		delete(b[key.node], key)
		return false
	}
	if b[key.node] == nil {
		b[key.node] = map[noticeKey]posted{}
	}
	explanation := explain(problem)
	isNew = b[key.node][key].Explanation != explanation
	b[key.node][key] = posted{Explanation: explanation, at: time.Now()}
	return isNew
}

// of returns the notices about a node, or about the whole process if node is empty. It drops those that have expired.
func (b noticeBoard) of(node string) []Notice {
	var notices []Notice
	for key, notice := range b[node] {
		if slices.Contains(expiringKinds, key.kind) && time.Since(notice.at) > NoticeLifetime {
			delete(b[node], key)
			continue
		}
		notices = append(notices, Notice{Kind: key.kind, Node: node, Explanation: notice.Explanation})
	}
	if len(notices) == 0 {
		delete(b, node)
	}
	return notices
}

func (b noticeBoard) all() []Notice {
	var notices []Notice
	for node := range b {
		notices = append(notices, b.of(node)...)
	}
	return notices
}

func unreadable(in *input.Input) error {
	return eventlog.Problemf("read the event; if it should have counted, set the count with `detecting-tension correct`, and mend its producer",
		"%s was not counted: its route tests a body that is not a JSON object", in.Origin)
}

func (n *nodeRecord) stuck() Explanation {
	count := n.count
	cause := fmt.Sprintf("the count is stuck: %d pulls have passed with %d in transit and none released", count.UnansweredPulls, count.InTransit)
	if count.UnansweredPulls < statemachine.StuckCharges {
		cause = fmt.Sprintf("the count is stuck: %d pulls have passed by a proposal while others came and went, and %d are in transit", count.PassedBy, count.InTransit)
	}
	if len(count.InTransitKeys) > 0 {
		var keys []string
		for _, key := range count.InTransitKeys {
			keys = append(keys, strconv.Quote(key))
		}
		cause += "; the oldest keys are " + strings.Join(keys, ", ")
	}
	remedy := fmt.Sprintf("make sure that the node's id is the one that the consensus writes; if it is, ask the producer how many are in transit and run `%s`; or set --lost-after, which writes lost proposals off",
		pipe.CorrectCommand(n.stream.Node, n.stream.Name, "--in-transit N"))
	return Explanation{Cause: cause, Remedy: remedy}
}

func (n *nodeRecord) debt() Explanation {
	debt := -n.count.InTransit
	return Explanation{
		Cause: fmt.Sprintf("%d more released than staged: outputs are mistimed until that debt is paid", debt),
		Remedy: fmt.Sprintf("if the routes name the right streams and no late Staged will pay it, run `%s`",
			pipe.CorrectCommand(n.stream.Node, n.stream.Name, "--in-transit N")),
	}
}

// noticeKind is that of the notice which follows from the node's status, or empty.
func (n *nodeRecord) noticeKind() pipe.NoticeKind {
	switch {
	case n.refusal != nil:
		return NoticeParked
	case n.count.Stuck:
		return NoticeStuck
	case n.count.InTransit < 0:
		return NoticeDebt
	}
	return ""
}

func (n *nodeRecord) explanation() Explanation {
	switch n.noticeKind() {
	case NoticeParked:
		return explain(n.refusal)
	case NoticeStuck:
		return n.stuck()
	case NoticeDebt:
		return n.debt()
	}
	return Explanation{}
}

// listNotices counts the notices, and gives the most urgent of them their words.
func (t *tracker) listNotices(status *Status, notices []Notice) {
	kinds := NoticeKinds()
	status.NoticeCounts = map[pipe.NoticeKind]int{}
	for _, notice := range notices {
		status.NoticeCounts[notice.Kind]++
	}
	slices.SortFunc(notices, func(a, b Notice) int {
		if a.Kind != b.Kind {
			return slices.Index(kinds, a.Kind) - slices.Index(kinds, b.Kind)
		}
		if a.Node != b.Node {
			return strings.Compare(a.Node, b.Node)
		}
		return strings.Compare(a.Cause, b.Cause)
	})
	status.Notices = append([]Notice{}, notices[:min(len(notices), MaxNotices)]...)
	for i, notice := range status.Notices {
		if notice.Cause == "" {
			status.Notices[i].Explanation = t.nodes[notice.Node].explanation()
		}
	}
}
