// Package pipe runs a fleet of flows: it welds the junction's inputs to the state
// machine's signals, and writes each node's outputs exactly once.
//
// A node's output stream is a pure function of the log in commit order, given
// routes and rule. [Fold] is that function. [Recover] and [Machine] decide where
// to go on and what to write, with no I/O. [Run] is the loop that does the I/O.
package pipe

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/projections"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// Flow is the settings that decide what an output stream holds.
type Flow struct {
	Routes *junction.Table
	Rule   statemachine.Rule
	// LostAfter is as in [statemachine.Machine].
	LostAfter    uint64
	OutputStream string
	OutputType   string
}

// Output describes the flow's output stream.
func (f Flow) Output() output.Stream {
	rule := string(f.Rule)
	if f.LostAfter > 0 {
		rule = fmt.Sprintf("%s-lost%d", rule, f.LostAfter)
	}
	return output.Stream{
		Name:        f.OutputStream,
		Type:        f.OutputType,
		Node:        f.Routes.Node(),
		Fingerprint: output.NewFingerprint(f.Routes.Hash(), rule),
	}
}

// writesTo reports whether a fleet's output stream, with {node} in its name, is this node's.
func (f Flow) writesTo(ofFleet string) bool {
	return junction.ForNode(ofFleet, f.Routes.Node()) == f.OutputStream
}

// Projection is the flow's JavaScript junction.
func (f Flow) Projection() projections.Definition { return f.Routes.Projection(f.tag()) }

// CheckpointStream names the stream of the checkpoints of one node's flow.
func (f Flow) CheckpointStream() string {
	if tag := f.tag(); tag != "" {
		return "detecting_tension_checkpoint_" + tag + "-" + f.Routes.Node()
	}
	return f.sharedCheckpointStream()
}

// sharedCheckpointStream is the default flow's. It also holds the checkpoints of format 1 of the node's other flows.
func (f Flow) sharedCheckpointStream() string {
	return "detecting_tension_checkpoint-" + f.Routes.Node()
}

// tag tells apart the flows of one node in the names of their checkpoints and
// junctions. It is empty for the flow to the default output stream.
func (f Flow) tag() string {
	if f.OutputStream == output.DefaultStream || f.OutputStream == output.StreamOf(f.Routes.Node()) {
		return ""
	}
	return shortHash(f.OutputStream)
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:4])
}
