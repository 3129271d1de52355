package pipe

import (
	"fmt"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// reportedKeys is how many keys in transit a [Count] names.
const reportedKeys = 10

// Report is what one turn of a [Run] has done. Its slices are valid only during the call that gives it.
type Report struct {
	// Inputs has an element for each node that an input was applied to. In a fleet of
	// several, a pull leaves out the nodes that it can neither change nor tense.
	Inputs []Folded
	// Pulls counts the pulls themselves, and Unreadable lists the events that could not be routed.
	Pulls      int
	Unreadable []*input.Input
	// Outputs are those that this process appended, or found that a replica just had.
	Outputs []Written
	// Conflicts counts the appends that lost to another writer.
	Conflicts int
	// Nodes are those whose status has changed.
	Nodes   []NodeStatus
	Notices []Notice
	// CaughtUp is set once the fleet has caught up with upstream, nodes that were far behind the others aside.
	CaughtUp bool
	// Lag is set once a second.
	Lag *Lag
}

// Lag says when the oldest input was written whose outputs may still be owed. Since is zero if there is none.
type Lag struct{ Since time.Time }

// Folded is an input with its effect on one node.
type Folded struct {
	Node  string
	Input *input.Input
	statemachine.Outcome
	// InTransit is the count after the input.
	InTransit int64
	// Live is an input that came after the node had caught up.
	Live bool
}

// Written is an output that is in its stream.
type Written struct {
	*output.Tensed
	// CausedAt is when its cause was written.
	CausedAt time.Time
	// Live is an output that was written after the node had caught up.
	Live bool
}

// NodeStatus is where one node stands.
type NodeStatus struct {
	Stream output.Stream
	// Count is nil while the node's saved state has not been read, or is refused.
	Count *Count
	// Last is the stream's last output, if it is known. Created is zero if this process wrote it.
	Last     *output.Recorded
	CaughtUp bool
	// Refusal is why the node is parked, or nil.
	Refusal error
}

// Count is what an operator wants to know of a node's count.
type Count struct {
	Staged, Released uint64
	InTransit        int64
	// Tensed is whether the flow was found tensed, and nothing has been staged since.
	Tensed          bool
	UnansweredPulls uint64
	PassedBy        uint64
	Stuck           bool
	// Keys are those of the oldest proposals in transit, where they are known.
	Keys []string
}

// CountOf describes the rule's state.
func CountOf(state *statemachine.State) Count {
	return Count{
		Staged:          state.Staged,
		Released:        state.Released,
		InTransit:       state.InTransit(),
		Tensed:          state.FoundEmpty(),
		UnansweredPulls: state.UnansweredPulls(),
		PassedBy:        state.PassedBy(),
		Stuck:           state.Stuck(),
		Keys:            state.Keys(reportedKeys),
	}
}

// NoticeKind sorts notices, for alerts.
type NoticeKind string

// The kinds of notice that a run gives.
const (
	// NoticeStray is another program's event in an output stream.
	NoticeStray NoticeKind = "stray"
	// NoticeTakeover is an output stream that another program began.
	NoticeTakeover NoticeKind = "takeover"
	// NoticeHistory is a count that began on incomplete history.
	NoticeHistory NoticeKind = "history"
	// NoticeFallback is a count that was taken from another version.
	NoticeFallback NoticeKind = "fallback"
	// NoticeCheckpoint is a checkpoint that cannot be written.
	NoticeCheckpoint NoticeKind = "checkpoint"
	// NoticeRetention is a stream whose $maxCount cannot be set.
	NoticeRetention NoticeKind = "retention"
	// NoticeUnserved is a node that a fleet leaves out.
	NoticeUnserved NoticeKind = "unserved"
)

// Notice is something that does not stop a flow, but needs a look. It takes the
// place of any earlier one of its kind and node.
type Notice struct {
	Kind NoticeKind
	// Node is empty if the notice is about the whole process.
	Node string
	// Problem is nil to say that the cause has gone.
	Problem error
}

func strayNotice(stream output.Stream) Notice {
	return Notice{Kind: NoticeStray, Node: stream.Node, Problem: eventlog.Problemf(
		"outputs go on, and consumers get that event too: stop whatever appends it",
		"another program has appended to output stream %q", stream.Name)}
}

func takeoverNotice(stream output.Stream) Notice {
	return Notice{Kind: NoticeTakeover, Node: stream.Node, Problem: eventlog.Problemf(
		"that is right for a takeover; otherwise choose another --output-stream, which gets all that the history owes",
		"output stream %q holds only another program's events, so no output is written for an earlier cause", stream.Name)}
}

func fallbackNotice(stream output.Stream, from Checkpoint) Notice {
	return Notice{Kind: NoticeFallback, Node: stream.Node, Problem: eventlog.Problemf(
		"if the routes used to miscount, "+sayTheCount(stream),
		"upstream has been scavenged and cannot be counted again, so the count goes on from %s", from.Written)}
}

// historyNotice is about one node's stream, or about a fleet's if its Node is empty.
func historyNotice(stream output.Stream, cause error) Notice {
	remedy := "if the count differs from the producer's, " + sayTheCount(stream)
	if stream.Node == "" {
		remedy = "if a new node's count differs from its producer's, set it with `detecting-tension correct --in-transit N`"
	}
	return Notice{Kind: NoticeHistory, Node: stream.Node, Problem: &eventlog.Problem{Cause: fmt.Errorf("the count may be wrong: %w", cause), Remedy: remedy}}
}
