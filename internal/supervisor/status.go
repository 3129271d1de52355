package supervisor

import (
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/healthcheck"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// Status is all that the service knows of itself, or of one node of its fleet. Its JSON is a public format.
type Status struct {
	// Node is empty for a fleet of several, whose OutputStream holds {node}.
	Node         string             `json:"node"`
	Rule         statemachine.Rule  `json:"rule"`
	LostAfter    uint64             `json:"lostAfter,omitempty"`
	OutputStream string             `json:"outputStream"`
	Fingerprint  output.Fingerprint `json:"fingerprint"`

	State State     `json:"state"`
	Since time.Time `json:"since"`
	// Explanation is the reason for the state, if it needs one.
	Explanation
	Checks []healthcheck.Result `json:"checks"`
	Source Source               `json:"source"`

	// Count holds, for a fleet of several, the sums over its nodes, and the highest numbers of pulls.
	Count
	LastTensed *Output `json:"lastTensed"`
	// LagSeconds is the age of the oldest input whose outputs may still be owed. It is nil when that cannot be known.
	LagSeconds *float64 `json:"lagSeconds"`

	// Notices do not stop the flow, but need a look. At most MaxNotices are listed, and NoticeCounts counts them all.
	Notices      []Notice                `json:"notices"`
	NoticeCounts map[pipe.NoticeKind]int `json:"noticeCounts"`
	Totals       Totals                  `json:"totals"`
	// Fleet is nil in the status of one node.
	Fleet *Fleet `json:"fleet,omitempty"`
}

// Count is a node's count.
type Count struct {
	// Counted is false while the count has not been read, or cannot be trusted. The rest is then the last that was known.
	Counted   bool   `json:"counted"`
	Staged    uint64 `json:"staged"`
	Released  uint64 `json:"released"`
	InTransit int64  `json:"inTransit"`
	// Tensed is whether the flow was found tensed, and nothing has been staged since.
	Tensed bool `json:"tensed"`
	// UnansweredPulls have found proposals in transit since the last was released.
	UnansweredPulls uint64 `json:"unansweredPulls"`
	// PassedBy is the most pulls that have passed by one place in the queue.
	PassedBy uint64 `json:"passedBy"`
	Stuck    bool   `json:"stuck"`
	// InTransitKeys are those of the oldest proposals in transit, where they are known.
	InTransitKeys []string `json:"inTransitKeys,omitempty"`
}

// Fleet counts the nodes of a fleet of several.
type Fleet struct {
	AllNodes bool   `json:"allNodes"`
	Shard    string `json:"shard"`
	Nodes    int    `json:"nodes"`
	// Each node is running, catching up or parked.
	Running    int `json:"running"`
	CatchingUp int `json:"catchingUp"`
	Parked     int `json:"parked"`

	Stuck  int `json:"stuck"`
	InDebt int `json:"inDebt"`
	Tensed int `json:"tensed"`
}

// NodeSummary is one node at a glance.
type NodeSummary struct {
	Node string `json:"node"`
	// State is Running, CatchingUp or Parked.
	State State `json:"state"`
	// Explanation says why the node is parked or stuck.
	Explanation
	Count
	// LastTensedAt is zero if it is not known.
	LastTensedAt time.Time `json:"lastTensedAt,omitzero"`
}

// Explanation is what is wrong, and what to do about it.
type Explanation struct {
	Cause  string `json:"cause,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

func explain(err error) Explanation {
	cause, remedy := eventlog.Explain(err)
	return Explanation{Cause: cause, Remedy: remedy}
}

// Notice is something that needs a look.
type Notice struct {
	Kind pipe.NoticeKind `json:"kind"`
	// Node is empty if the notice is about the whole process.
	Node string `json:"node,omitempty"`
	Explanation
}

// Source is where the inputs come from.
type Source struct {
	// Junction is the setting, and Reading the source in use: empty while there is none.
	Junction junction.Mode `json:"junction"`
	Reading  junction.Mode `json:"reading,omitempty"`
	// Why they differ.
	Why string `json:"why,omitempty"`
	// ReadsAll is an account that may read $all, and so has failover and true lag.
	ReadsAll         bool   `json:"readsAll"`
	Projection       string `json:"projection,omitempty"`
	ProjectionStatus string `json:"projectionStatus,omitempty"`
}

// Output is a Tensed event's body, and when this process wrote it or the store recorded it.
type Output struct {
	output.Tensed
	At time.Time `json:"at"`
}

// Totals count from the start of the process.
type Totals struct {
	// The proposals staged and released, repeats aside, and the pulls.
	Staged     uint64 `json:"staged"`
	Released   uint64 `json:"released"`
	Pulled     uint64 `json:"pulled"`
	Repeats    uint64 `json:"repeats"`
	Unreadable uint64 `json:"unreadable"`

	Outputs uint64 `json:"outputs"`
	// WrittenOff and Forgiven add up those fields of the outputs.
	WrittenOff uint64 `json:"writtenOff"`
	Forgiven   uint64 `json:"forgiven"`
	Conflicts  uint64 `json:"conflicts"`
	Restarts   uint64 `json:"restarts"`
}
