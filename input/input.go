// Package input holds the events that the service counts, and reads them from
// the input stream that the junction projection fills.
package input

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Kind is what an upstream event means. It is also the event's type in the input stream.
type Kind string

// The three kinds of input.
const (
	LocalProposalStaged   Kind = "LocalProposalStaged"
	LocalProposalAccepted Kind = "LocalProposalAccepted"
	ConsensusReached      Kind = "ConsensusReached"
)

// Unreadable stands in for an upstream event whose route tests a body that is
// not a JSON object. It is reported, and not counted.
const Unreadable Kind = "Unreadable"

// Kinds lists the kinds that are counted.
func Kinds() []Kind { return []Kind{LocalProposalStaged, LocalProposalAccepted, ConsensusReached} }

// MaxCorrelationID is the length in bytes past which a correlation id is not passed on.
const MaxCorrelationID = 1024

// Correlation returns a copy of an upstream correlation id, or nothing if it is
// too long or is broken text, which no two JSON readers mend alike.
func Correlation(id string) string {
	if len(id) > MaxCorrelationID || strings.ContainsRune(id, utf8.RuneError) {
		return ""
	}
	return strings.Clone(id)
}

// Input is one routed upstream event.
type Input struct {
	Kind Kind
	// Origin is the upstream event. Its position is the input's identity.
	Origin eventlog.Locator
	// ID is the upstream event's.
	ID uuid.UUID
	// CorrelationID is the upstream $correlationId, or empty.
	CorrelationID string
	// Created is when the record that told of the input was written.
	Created time.Time
}

// format is the version of the body that the junction emits.
const format = 1

// Begins reports whether an event of the input stream is the first that the
// junction emitted after it was created or reset.
func Begins(record eventlog.Record) bool {
	var body struct {
		First bool `json:"first"`
	}
	return json.Unmarshal(record.Data, &body) == nil && body.First
}

// Decode reads an event of the input stream. It fails for one that the junction did not emit.
func Decode(record eventlog.Record) (Input, error) {
	var body struct {
		Format        int    `json:"format"`
		Stream        string `json:"stream"`
		Revision      uint64 `json:"revision"`
		CorrelationID string `json:"correlationId"`
	}
	var stamp struct {
		Commit   uint64    `json:"$c"`
		Prepare  uint64    `json:"$p"`
		CausedBy uuid.UUID `json:"$causedBy"`
	}
	if json.Unmarshal(record.Data, &body) != nil || json.Unmarshal(record.Metadata, &stamp) != nil ||
		body.Format != format || stamp.Commit == 0 {
		return Input{}, fmt.Errorf("event %s was not emitted by the junction", record.Locator())
	}
	position := eventlog.Position{Commit: stamp.Commit, Prepare: stamp.Prepare}
	return Input{
		Kind:          Kind(record.Type),
		Origin:        eventlog.Locator{Stream: body.Stream, Revision: body.Revision, Position: position},
		ID:            stamp.CausedBy,
		CorrelationID: Correlation(body.CorrelationID),
		Created:       record.Created,
	}, nil
}
