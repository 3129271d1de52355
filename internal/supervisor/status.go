package supervisor

import (
	"time"

	"github.com/detecting-tension/detecting-tension/healthcheck"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// State is a stage of the lifecycle.
type State string

// Any error in the pipeline leads back to Checking.
const (
	Checking   State = "checking"
	Installing State = "installing"
	CatchingUp State = "catching-up"
	Running    State = "running"
	Degraded   State = "degraded"
	Suspended  State = "suspended"
	Stopping   State = "stopping"
)

// States lists the lifecycle.
func States() []State {
	return []State{Checking, Installing, CatchingUp, Running, Degraded, Suspended, Stopping}
}

// Ready reports whether the process is doing what it was asked to.
func (s State) Ready() bool { return s == Running || s == Degraded || s == Suspended }

// Status is all that the service knows of itself. Its JSON is a public format.
type Status struct {
	Node         string             `json:"node"`
	Rule         statemachine.Rule  `json:"rule"`
	OutputStream string             `json:"outputStream"`
	Fingerprint  output.Fingerprint `json:"fingerprint"`

	State State     `json:"state"`
	Since time.Time `json:"since"`
	// Explanation is the reason for the state, if it needs one.
	Explanation
	Checks []healthcheck.Result `json:"checks"`
	Source Source               `json:"source"`

	Staged    uint64 `json:"staged"`
	Released  uint64 `json:"released"`
	InTransit int64  `json:"inTransit"`
	// Tensed is whether the last input caused an output.
	Tensed bool `json:"tensed"`
	// UnansweredPulls have found proposals in transit since the last was released.
	UnansweredPulls uint64  `json:"unansweredPulls"`
	LastTensed      *Output `json:"lastTensed"`
	// LagSeconds is the age of the oldest input that is not flushed, at the last
	// heartbeat. It is nil when that cannot be known.
	LagSeconds *float64 `json:"lagSeconds"`

	// Notices do not stop the flow, but need a look.
	Notices []Explanation `json:"notices"`
	Totals  Totals        `json:"totals"`
}

// Explanation is what is wrong, and what to do about it.
type Explanation struct {
	Cause  string `json:"cause,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

// Source is where the inputs come from.
type Source struct {
	// Junction is the setting, and Reading the source in use: empty while there is none.
	Junction junction.Mode `json:"junction"`
	Reading  junction.Mode `json:"reading,omitempty"`
	// Why they differ.
	Why string `json:"why,omitempty"`
	// ReadsAll is an account that may read $all, and so has a guard, failover and true lag.
	ReadsAll         bool   `json:"readsAll"`
	Projection       string `json:"projection,omitempty"`
	ProjectionStatus string `json:"projectionStatus,omitempty"`
}

// Output is a Tensed event's body, and when this process learnt of it or the store recorded it.
type Output struct {
	output.Tensed
	At time.Time `json:"at"`
}

// Totals count from the start of the process.
type Totals struct {
	// The inputs folded, by kind.
	Staged     uint64 `json:"staged"`
	Released   uint64 `json:"released"`
	Pulled     uint64 `json:"pulled"`
	Unreadable uint64 `json:"unreadable"`

	Outputs   uint64 `json:"outputs"`
	Conflicts uint64 `json:"conflicts"`
	Restarts  uint64 `json:"restarts"`
}
