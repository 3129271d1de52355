// Package output is the stream of Tensed events: their format, the sink that
// appends each exactly once, and the API by which a consumer follows them.
package output

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// The defaults of a node's output stream. {node} stands for the node's id.
const (
	DefaultStream = "detecting_tension_output-{node}"
	DefaultType   = "Tensed"
)

// format is the version of an output's body and metadata.
const format = 1

// Fingerprint names the routes and the rule that an output follows from. It is
// empty on an output that another program wrote.
type Fingerprint string

// NewFingerprint joins a hash of the routes and the name of a rule.
func NewFingerprint(routes, rule string) Fingerprint { return Fingerprint(routes + "-" + rule) }

// SameRoutes reports whether counts made under one fingerprint hold under the other.
func (f Fingerprint) SameRoutes(other Fingerprint) bool {
	routes, _, ok := strings.Cut(string(f), "-")
	return ok && strings.HasPrefix(string(other), routes+"-")
}

// Tensed says that the consumer pulled and nothing was in transit. Its JSON is the event's body.
type Tensed struct {
	// Tag is the event's type.
	Tag      string `json:"tag"`
	Node     string `json:"node"`
	Staged   uint64 `json:"staged"`
	Released uint64 `json:"released"`
	// Cause is the upstream event at which the flow was tensed. It is zero on an output that names none.
	Cause       eventlog.Locator `json:"cause"`
	Fingerprint Fingerprint      `json:"fingerprint"`
	Format      int              `json:"format"`

	// LastStaged is the newest Staged event at or before the cause, a repeat included.
	// It is zero if there was none, or none since the count was last set by hand.
	LastStaged EventRef `json:"lastStaged,omitzero"`
	// WrittenOff counts the proposals that --lost-after gave up on at the cause, and Forgiven the debt that it cancelled.
	WrittenOff uint64 `json:"writtenOff,omitempty"`
	Forgiven   uint64 `json:"forgiven,omitempty"`
	// Memory is the service's own, and lets it go on from this output.
	Memory string `json:"memory,omitempty"`

	// CausationID is the id of the cause.
	CausationID uuid.UUID `json:"-"`
	// CorrelationID is the cause's $correlationId, or empty.
	CorrelationID string `json:"-"`
}

// EventRef names an event by its stream and revision.
type EventRef struct {
	Stream   string `json:"stream"`
	Revision uint64 `json:"revision"`
}

// Stream is what all the outputs of one service have in common.
type Stream struct {
	Name        string
	Type        string
	Node        string
	Fingerprint Fingerprint
}

// Tensed makes the stream's output for a cause, at the counts that it left.
func (s Stream) Tensed(cause eventlog.Locator, staged, released uint64) Tensed {
	return Tensed{Tag: s.Type, Node: s.Node, Staged: staged, Released: released, Cause: cause, Fingerprint: s.Fingerprint, Format: format}
}

// ID is the same wherever and whenever the output is computed, which is what
// lets the store tell a repeated append from a new one. The counts are part of
// it, so that a writer who has miscounted is never told that its output is there.
func (s Stream) ID(t Tensed) uuid.UUID {
	name := []byte("detecting-tension")
	number := func(n uint64) string { return strconv.FormatUint(n, 10) }
	for _, part := range [...]string{s.Name, string(t.Fingerprint), t.Cause.Stream, number(t.Cause.Revision), number(t.Staged), number(t.Released)} {
		name = append(strconv.AppendInt(append(name, ':'), int64(len(part)), 10), ':')
		name = append(name, part...)
	}
	return uuid.NewSHA1(uuid.NameSpaceURL, name)
}

type metadata struct {
	CausationID   uuid.UUID `json:"$causationId"`
	CorrelationID string    `json:"$correlationId,omitempty"`
}

// Body is the output as compact JSON.
func (t Tensed) Body() []byte {
	body, _ := json.Marshal(t) // Strings and integers always encode.
	return body
}

// Encode makes the event to append.
func (s Stream) Encode(t Tensed) eventlog.Event {
	links, _ := json.Marshal(metadata{t.CausationID, t.CorrelationID}) // As in Body.
	return eventlog.Event{ID: s.ID(t), Type: t.Tag, JSON: true, Data: t.Body(), Metadata: links}
}

// Recorded is an output as the stream holds it.
type Recorded struct {
	Tensed
	ID       uuid.UUID
	Revision uint64
	Position eventlog.Position
	Created  time.Time
}

// Decode reads an event of an output stream. Another program may have begun the
// stream, so a body of any other shape is an output too, with only its Tag set.
func Decode(record eventlog.Record) Recorded {
	var tensed Tensed
	if json.Unmarshal(record.Data, &tensed) != nil {
		tensed = Tensed{}
	}
	var links metadata
	if json.Unmarshal(record.Metadata, &links) == nil {
		tensed.CausationID, tensed.CorrelationID = links.CausationID, links.CorrelationID
	}
	tensed.Tag = record.Type
	return Recorded{Tensed: tensed, ID: record.ID, Revision: record.Revision, Position: record.Position, Created: record.Created}
}

// Covers is the position up to which the stream owes nothing more, once it holds
// this output: its cause's or, if it names none, its own.
func (r Recorded) Covers() eventlog.Position {
	if r.Cause.Position == (eventlog.Position{}) {
		return r.Position
	}
	return r.Cause.Position
}
