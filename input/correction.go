package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// The bounds on a correction.
const (
	// MaxInTransit is the highest count that a correction can set.
	MaxInTransit = 1_000_000_000
	// MaxReason is the length in bytes of the longest reason.
	MaxReason = 1024

	maxOutputStream = 4096
)

// correctionFormat is the version of the body of an [InTransitSet] event.
const correctionFormat = 2

// Correction says how many of a node's proposals are in transit.
type Correction struct {
	InTransit uint64
	Reason    string
	// OutputStream names the flow that is meant, and may hold {node}. If it is
	// empty, every flow of the node is.
	OutputStream string
	// Seen is where an output stream ended at the time, if that could be found out.
	// A flow whose outputs have been deleted learns from it that none of them came later.
	Seen StreamEnd
}

// StreamEnd is the revision of a stream's next event.
type StreamEnd struct {
	Stream string `json:"stream"`
	Next   uint64 `json:"next"`
}

type correctionBody struct {
	Format       int       `json:"format"`
	InTransit    *uint64   `json:"inTransit"`
	Reason       string    `json:"reason,omitempty"`
	OutputStream string    `json:"outputStream,omitempty"`
	Seen         StreamEnd `json:"seen,omitzero"`
}

// AppliesTo reports whether a correction of the node is meant for its flow to
// the output stream, whose name may hold {node} too.
func (c Correction) AppliesTo(node, outputStream string) bool {
	if c.OutputStream == "" {
		return true
	}
	meant := strings.ReplaceAll(c.OutputStream, "{node}", node)
	return meant == outputStream || meant == strings.ReplaceAll(outputStream, "{node}", node)
}

// Validate reports a correction that is past the bounds.
func (c Correction) Validate() error {
	switch {
	case c.InTransit > MaxInTransit:
		return fmt.Errorf("at most %d proposals can be in transit, not %d", MaxInTransit, c.InTransit)
	case len(c.Reason) > MaxReason:
		return fmt.Errorf("the reason has %d bytes, and may have %d", len(c.Reason), MaxReason)
	case len(c.OutputStream) > maxOutputStream:
		return fmt.Errorf("the output stream's name has %d bytes, and may have %d", len(c.OutputStream), maxOutputStream)
	}
	return nil
}

// Encode gives the body of the correction's [InTransitSet] event.
func (c Correction) Encode() ([]byte, error) {
	// JSON would put three bytes in place of each broken one, and might so pass the bound.
	c.Reason = strings.ToValidUTF8(c.Reason, "?")
	if err := c.Validate(); err != nil {
		return nil, err
	}
	return json.Marshal(correctionBody{Format: correctionFormat, InTransit: &c.InTransit, Reason: c.Reason, OutputStream: c.OutputStream, Seen: c.Seen})
}

// decodeCorrection reads the body of an [InTransitSet] event.
func decodeCorrection(data []byte) (Correction, error) {
	var body correctionBody
	if err := json.Unmarshal(data, &body); err != nil {
		return Correction{}, fmt.Errorf("reading a correction: %w", err)
	}
	if body.Format != correctionFormat || body.InTransit == nil {
		return Correction{}, errors.New("a correction must have format 2 and inTransit")
	}
	correction := Correction{InTransit: *body.InTransit, Reason: body.Reason, OutputStream: body.OutputStream, Seen: body.Seen}
	return correction, correction.Validate()
}

// WithCorrection returns the input as the [InTransitSet] that has this body, or
// as [Unreadable] if the body is no correction.
func (in Input) WithCorrection(data []byte) Input {
	correction, err := decodeCorrection(data)
	if err != nil {
		in.Kind = Unreadable
		return in
	}
	in.Kind = InTransitSet
	in.Correction = &correction
	return in
}
