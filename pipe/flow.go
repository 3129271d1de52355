// Package pipe runs one flow: it welds the junction's inputs to the state
// machine's signals, folds them, and hands each Tensed to the sink.
//
// The output stream is a pure function of the upstream events in commit order,
// given routes and rule. [Fold] is that function; [Pipe] keeps the stream level
// with it through restarts, replicas and upgrades.
package pipe

import (
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// Flow is all that decides what the output stream holds.
type Flow struct {
	Routes       *junction.Table
	Rule         statemachine.Rule
	OutputStream string
	OutputType   string
}

// Output describes the flow's output stream.
func (f Flow) Output() output.Stream {
	return output.Stream{
		Name:        f.OutputStream,
		Type:        f.OutputType,
		Node:        f.Routes.Node(),
		Fingerprint: output.NewFingerprint(f.Routes.Hash(), string(f.Rule)),
	}
}

// CheckpointStream names the stream of the node's checkpoints.
func (f Flow) CheckpointStream() string { return "detecting_tension_checkpoint-" + f.Routes.Node() }

// weld gives the signal that an input stands for, if it is counted.
func weld(kind input.Kind) (statemachine.Signal, bool) {
	switch kind {
	case input.LocalProposalStaged:
		return statemachine.Staged, true
	case input.LocalProposalAccepted:
		return statemachine.Released, true
	case input.ConsensusReached:
		return statemachine.Pulled, true
	default:
		return 0, false
	}
}

// Fold turns inputs into outputs, with no I/O. Every lane shares it.
type Fold struct {
	stream  output.Stream
	machine *statemachine.Machine
}

// Fold starts from the given counts: zero for the start of the log, or [CountsAt] an output.
func (f Flow) Fold(from statemachine.Counts) *Fold {
	return &Fold{stream: f.Output(), machine: statemachine.New(f.Rule, from)}
}

// CountsAt returns the counts just after an output's cause. No rule emits before the first pull.
func CountsAt(tensed output.Tensed) statemachine.Counts {
	return statemachine.Counts{Staged: tensed.Staged, Released: tensed.Released, Pulled: true}
}

// Counts returns what has been counted.
func (f *Fold) Counts() statemachine.Counts { return f.machine.Counts() }

// Apply takes the next input, and returns the output that it causes, if any.
func (f *Fold) Apply(in input.Input) (output.Tensed, bool) {
	if signal, counted := weld(in.Kind); !counted || !f.machine.Apply(signal) {
		return output.Tensed{}, false
	}
	counts := f.machine.Counts()
	tensed := f.stream.Tensed(in.Origin, counts.Staged, counts.Released)
	tensed.CausationID, tensed.CorrelationID = in.ID, in.CorrelationID
	return tensed, true
}
