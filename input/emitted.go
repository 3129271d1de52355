package input

import (
	"encoding/json"
	"fmt"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Emitted is an event of the input stream. The junction emits at most one for an upstream event.
type Emitted struct {
	// Origin is the upstream event.
	Origin eventlog.Locator
	// Inputs are what the routes make of it, in their order.
	Inputs []Input
	// First is set on the first event that the junction emits after it was created or reset.
	First bool
	// Deferred is an event that the junction could not route. Inputs is then empty:
	// the reader must fetch the origin, and apply the routes itself.
	Deferred bool
	// Missed are events before the origin that the junction was not shown, and has
	// not reported yet.
	Missed []Missed
	// MissedMore is set if there were more of them than Missed may list.
	MissedMore bool
}

// Missed is a run of revisions of a routed stream, From and To included, that the
// server hid from the junction or had scavenged.
type Missed struct {
	Stream string `json:"stream"`
	From   uint64 `json:"from"`
	To     uint64 `json:"to"`
	// Certain is false if the junction had no memory of the stream, as after a
	// restart. From and To are then the revision before the one that it met. It
	// may have seen that event, and it may have missed earlier ones too.
	Certain bool `json:"certain"`
}

// The versions of the body that the junction emits.
const (
	// formatSingle is one input without a key, whose kind is the event's type.
	formatSingle = 1
	formatList   = 2
)

// emittedBody is what projections/junction.js writes.
type emittedBody struct {
	Format        int            `json:"format"`
	Stream        string         `json:"stream"`
	Revision      uint64         `json:"revision"`
	First         bool           `json:"first"`
	Deferred      bool           `json:"deferred"`
	Inputs        []emittedInput `json:"inputs"`
	Owner         string         `json:"owner"`
	CorrelationID string         `json:"correlationId"`
	Trace         Trace          `json:"trace"`
	// Correction is the upstream body of an InTransitSet.
	Correction string   `json:"correction"`
	Missed     []Missed `json:"missed"`
	MissedMore bool     `json:"missedMore"`
}

func (b *emittedBody) known() bool {
	return (b.Format == formatSingle || b.Format == formatList) && b.Stream != ""
}

type emittedInput struct {
	Kind Kind     `json:"kind"`
	Node string   `json:"node"`
	Keys []string `json:"keys"`
}

// stamp is the metadata that the server gives to an event that a projection emits.
type stamp struct {
	Commit   uint64    `json:"$c"`
	Prepare  uint64    `json:"$p"`
	CausedBy uuid.UUID `json:"$causedBy"`
}

func readStamp(record eventlog.Record) (position eventlog.Position, cause uuid.UUID, ok bool) {
	var s stamp
	if json.Unmarshal(record.Metadata, &s) != nil || s.Commit == 0 {
		return eventlog.Position{}, uuid.Nil, false
	}
	return eventlog.Position{Commit: s.Commit, Prepare: s.Prepare}, s.CausedBy, true
}

// Stamp returns the position of the event for which a projection over $all
// emitted the record. It is false for a record that no such projection emitted.
func Stamp(record eventlog.Record) (eventlog.Position, bool) {
	position, _, ok := readStamp(record)
	return position, ok
}

// Decode reads an event of the input stream. It fails for one that the junction did not emit.
func Decode(record eventlog.Record) (Emitted, error) {
	var body emittedBody
	position, cause, stamped := readStamp(record)
	if !stamped || json.Unmarshal(record.Data, &body) != nil || !body.known() {
		return Emitted{}, fmt.Errorf("event %s was not emitted by the junction", record.Locator())
	}
	if body.Format == formatSingle {
		body.Inputs = []emittedInput{{Kind: Kind(record.Type)}}
	}
	emitted := Emitted{
		Origin:     eventlog.Locator{Stream: body.Stream, Revision: body.Revision, Position: position},
		First:      body.First,
		Deferred:   body.Deferred,
		Missed:     body.Missed,
		MissedMore: body.MissedMore,
	}
	shared := Input{
		Owner:         Node(body.Owner),
		Origin:        emitted.Origin,
		ID:            cause,
		CorrelationID: Correlation(body.CorrelationID),
		Trace:         body.Trace.Bounded(),
		Created:       record.Created,
	}
	for _, listed := range body.Inputs {
		in := shared
		in.Kind = listed.Kind
		in.Node = Node(listed.Node)
		for i, text := range listed.Keys {
			listed.Keys[i] = Key(text)
		}
		in.Keys = Keys(listed.Keys)
		if in.Kind == InTransitSet {
			in = in.WithCorrection([]byte(body.Correction))
		}
		emitted.Inputs = append(emitted.Inputs, in)
	}
	return emitted, nil
}
