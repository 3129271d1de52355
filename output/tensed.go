// Package output is the stream of Tensed events: their format, the sink that
// appends them, and the API by which a producer follows them.
package output

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// The defaults of a node's output stream. {node} stands for the node's id.
const (
	DefaultStream = "detecting_tension_output-{node}"
	DefaultType   = "Tensed"
)

// The versions of an output's body and metadata. Every later one must keep the
// id, the counts and the revision in the metadata, by which an earlier release knows it.
const (
	// countsFormat has only the counts and the cause.
	countsFormat = 1
	// format adds what the rule remembers, the last Staged event, the trace and the revision.
	format = 2
)

// Fingerprint names the routes and the rule that an output follows from. It is
// empty on an output that another program wrote.
type Fingerprint string

// NewFingerprint joins a hash of the routes and the name of a rule.
func NewFingerprint(routes, rule string) Fingerprint { return Fingerprint(routes + "-" + rule) }

// SameRoutes reports whether two fingerprints differ at most in their rules.
func (f Fingerprint) SameRoutes(other Fingerprint) bool {
	routes, _, ok := strings.Cut(string(f), "-")
	return ok && strings.HasPrefix(string(other), routes+"-")
}

// Tensed tells a producer that its consumer has run dry. Its JSON is the event's body.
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
	// Trace is the cause's tracing context.
	Trace input.Trace `json:"-"`
}

// EventRef names an event by its stream and revision.
type EventRef struct {
	Stream   string `json:"stream"`
	Revision uint64 `json:"revision"`
}

// InFormatOf returns the output as the release that wrote another would have written it.
func (t Tensed) InFormatOf(other Tensed) Tensed {
	if other.Format != countsFormat {
		return t
	}
	return Tensed{
		Tag: t.Tag, Node: t.Node, Staged: t.Staged, Released: t.Released, Cause: t.Cause, Fingerprint: t.Fingerprint,
		Format: countsFormat, CausationID: t.CausationID, CorrelationID: t.CorrelationID,
	}
}

// Body is the output as compact JSON.
func (t Tensed) Body() []byte {
	body, _ := json.Marshal(t) // Strings and integers always encode.
	return body
}

// Stream is what all the outputs of one flow have in common.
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
	number := func(n uint64) string { return strconv.FormatUint(n, 10) }
	name := append(make([]byte, 0, 256), "detecting-tension"...)
	for _, part := range [...]string{s.Name, string(t.Fingerprint), t.Cause.Stream, number(t.Cause.Revision), number(t.Staged), number(t.Released)} {
		name = append(name, ':')
		name = strconv.AppendInt(name, int64(len(part)), 10)
		name = append(name, ':')
		name = append(name, part...)
	}
	return uuid.NewSHA1(uuid.NameSpaceURL, name)
}

type metadata struct {
	CausationID   uuid.UUID `json:"$causationId"`
	CorrelationID string    `json:"$correlationId,omitempty"`
	input.Trace
	// Revision is where the output was appended. A copy, even with the same id, lies elsewhere.
	Revision *uint64 `json:"revision,omitempty"`
}

// Encode makes the event to append at a revision.
func (s Stream) Encode(t Tensed, revision uint64) eventlog.Event {
	fields := metadata{CausationID: t.CausationID, CorrelationID: t.CorrelationID, Trace: t.Trace}
	if t.Format != countsFormat {
		fields.Revision = &revision
	}
	encoded, _ := json.Marshal(fields) // As in Body.
	return eventlog.Event{ID: s.ID(t), Type: t.Tag, JSON: true, Data: t.Body(), Metadata: encoded}
}

// Recorded is an output as the stream holds it.
type Recorded struct {
	Tensed
	ID       uuid.UUID
	Revision uint64
	Position eventlog.Position
	Created  time.Time

	// inPlace is an event that says that it was appended at the revision that it has.
	inPlace bool
}

// Decode reads an event of an output stream. It never fails: another program's
// event gives a value with only its Tag set. [Stream.IsOutput] tells the two apart.
func Decode(record eventlog.Record) Recorded {
	decoded := Recorded{ID: record.ID, Revision: record.Revision, Position: record.Position, Created: record.Created}
	if json.Unmarshal(record.Data, &decoded.Tensed) != nil {
		decoded.Tensed = Tensed{}
	}
	var fields metadata
	if json.Unmarshal(record.Metadata, &fields) == nil {
		decoded.CausationID = fields.CausationID
		decoded.CorrelationID = fields.CorrelationID
		decoded.Trace = fields.Trace
		decoded.inPlace = fields.Revision != nil && *fields.Revision == record.Revision
	}
	decoded.Tag = record.Type
	return decoded
}
