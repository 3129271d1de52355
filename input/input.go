// Package input holds the events that the service counts, and reads them from
// the input stream that the junction projection fills.
package input

import (
	"slices"
	"time"
	"unsafe"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Kind is what an upstream event means.
type Kind string

// The three kinds of input that a route can give.
const (
	LocalProposalStaged   Kind = "LocalProposalStaged"
	LocalProposalAccepted Kind = "LocalProposalAccepted"
	ConsensusReached      Kind = "ConsensusReached"
)

// The kinds of input that the junction gives of its own accord.
const (
	// Unreadable stands in for an upstream event whose route tests a body or
	// metadata that is not a JSON object. It is reported, and not counted.
	Unreadable Kind = "Unreadable"
	// InTransitSet is a correction that says how many proposals are in transit.
	InTransitSet Kind = "InTransitSet"
	// Unrouted is an event in the own stream of a fleet's node that no route takes
	// for that node. It begins the node, and is not counted.
	Unrouted Kind = "Unrouted"
)

// Kinds lists the kinds that a route can give.
func Kinds() []Kind { return []Kind{LocalProposalStaged, LocalProposalAccepted, ConsensusReached} }

// Input is what one upstream event means to one node, or to every node. Its
// strings share no memory with the record that it was made from.
type Input struct {
	Kind Kind
	// Node is the node that the input is for, or empty for every node. Only a
	// fleet's routes set it. It comes from upstream, so it may be no usable id.
	Node string
	// Owner is the node in whose own stream the event lies, or empty. A node's own
	// streams are the routed ones whose name holds {node}, its corrections aside.
	// Only a fleet's routes set it, and not for an event whose type begins with $.
	Owner string
	// Keys has an element for each proposal that is staged or accepted, which is
	// empty if the proposal has no key. Nil is one proposal without a key.
	Keys []string
	// Correction is set if the kind is [InTransitSet].
	Correction *Correction
	// Origin is the upstream event. Its position is the input's identity.
	Origin eventlog.Locator
	// ID is the upstream event's.
	ID uuid.UUID
	// CorrelationID is the upstream $correlationId, or empty.
	CorrelationID string
	Trace         Trace
	// Created is when the record that told of the input was written.
	Created time.Time
}

// Trace is the tracing context in an upstream event's metadata. Each field is
// bounded as by [Correlation].
type Trace struct {
	TraceParent string `json:"traceparent,omitempty"`
	TraceState  string `json:"tracestate,omitempty"`
	TraceID     string `json:"$traceId,omitempty"`
	SpanID      string `json:"$spanId,omitempty"`
}

// Bounded returns a copy of the trace without the fields that [Correlation] drops.
func (t Trace) Bounded() Trace {
	return Trace{
		TraceParent: Correlation(t.TraceParent),
		TraceState:  Correlation(t.TraceState),
		TraceID:     Correlation(t.TraceID),
		SpanID:      Correlation(t.SpanID),
	}
}

// Proposals is how many proposals a staged or accepted input stands for.
func (in Input) Proposals() int { return max(1, len(in.Keys)) }

// IsProposalOfEveryNode reports a staged or accepted input that names no node. In a fleet, all nodes count it.
func (in Input) IsProposalOfEveryNode() bool {
	return in.Node == "" && (in.Kind == LocalProposalStaged || in.Kind == LocalProposalAccepted)
}

// Equal reports whether two inputs say the same, whenever their records were written.
func (in Input) Equal(other Input) bool {
	sameCorrection := in.Correction == other.Correction ||
		in.Correction != nil && other.Correction != nil && *in.Correction == *other.Correction
	return sameCorrection &&
		in.Kind == other.Kind &&
		in.Node == other.Node &&
		in.Owner == other.Owner &&
		slices.Equal(Keys(in.Keys), Keys(other.Keys)) &&
		in.Origin == other.Origin &&
		in.ID == other.ID &&
		in.CorrelationID == other.CorrelationID &&
		in.Trace == other.Trace
}

// Size estimates the bytes of memory that the input holds.
func (in Input) Size() int {
	size := int(unsafe.Sizeof(in)) + len(in.Node) + len(in.Owner) + len(in.Origin.Stream) + len(in.CorrelationID)
	size += len(in.Trace.TraceParent) + len(in.Trace.TraceState) + len(in.Trace.TraceID) + len(in.Trace.SpanID)
	for _, key := range in.Keys {
		size += int(unsafe.Sizeof(key)) + len(key)
	}
	if in.Correction != nil {
		size += int(unsafe.Sizeof(*in.Correction)) + len(in.Correction.Reason) + len(in.Correction.OutputStream) + len(in.Correction.Seen.Stream)
	}
	return size
}
