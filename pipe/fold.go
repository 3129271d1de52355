package pipe

import (
	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// State is a point from which a fold can go on. The zero value is the start of the log.
type State struct {
	Count  statemachine.State `json:"count"`
	Cursor junction.Cursor    `json:"-"`
	// Last is the last input counted, and LastStaged the last Staged event among them.
	Last       eventlog.Locator `json:"last,omitzero"`
	LastStaged output.EventRef  `json:"lastStaged,omitzero"`
}

// StateAt is the state that an output holds: that just after its cause.
func StateAt(tensed output.Tensed) State {
	state := State{
		Count:      statemachine.Counted(tensed.Staged, tensed.Released),
		Cursor:     junction.Cursor{Position: tensed.Cause.Position},
		Last:       tensed.Cause,
		LastStaged: tensed.LastStaged,
	}
	// Format 1 has no memory, and the counts alone will then do.
	_ = state.Count.Memory.UnmarshalText([]byte(tensed.Memory))
	return state
}

// StateAfter is the state from which the flow goes on, if this is its stream's last
// output. That is nearly always the output's own, whatever its routes and rule.
func (f Flow) StateAfter(last output.Tensed, start Start) State {
	if countsAgain(last, f.Output().Fingerprint) {
		return start.State()
	}
	return StateAt(last)
}

// countsAgain reports an output in debt under other routes, which may come from a wrong
// stream name. All is then counted again from the start, so that mending the name mends the count.
func countsAgain(last output.Tensed, own output.Fingerprint) bool {
	return last.Released > last.Staged && !last.Fingerprint.SameRoutes(own)
}

// stateWithInTransit is the state at an event that says how many are in transit.
func stateWithInTransit(proposals uint64, at eventlog.Position) State {
	return State{Count: statemachine.WithInTransit(proposals), Cursor: junction.Cursor{Position: at}}
}

// Known gives the revisions that the state has counted, as [junction.FindLosses] takes them.
func (s *State) Known() junction.Revisions {
	known := junction.Revisions{}
	if s.Last.Stream != "" {
		known.Add(s.Last.Stream, s.Last.Revision)
	}
	if s.LastStaged.Stream != "" {
		known.Add(s.LastStaged.Stream, s.LastStaged.Revision)
	}
	return known
}

// Fold turns one node's inputs into outputs, with no I/O.
type Fold struct {
	stream     output.Stream
	counter    statemachine.Machine
	cursor     junction.Cursor
	last       eventlog.Locator
	lastStaged output.EventRef
}

// Fold starts one node's flow from a state.
func (f Flow) Fold(from State) *Fold {
	fold := &Fold{
		stream:  f.Output(),
		counter: statemachine.Machine{Rule: f.Rule, LostAfter: f.LostAfter},
	}
	fold.restore(from)
	return fold
}

func (f *Fold) restore(state State) {
	f.counter.State = state.Count.Clone()
	f.cursor = state.Cursor
	f.last = state.Last
	f.lastStaged = state.LastStaged
}

// State returns a copy of where the fold stands.
func (f *Fold) State() State {
	return State{Count: f.counter.State.Clone(), Cursor: f.cursor, Last: f.last, LastStaged: f.lastStaged}
}

// Count is the fold's own count, which the caller must not change.
func (f *Fold) Count() *statemachine.State { return &f.counter.State }

// Apply takes the node's next input. It is the weld between the junction's kinds
// of input and the rule's signals. It reports false for an input that the fold is past already.
func (f *Fold) Apply(in *input.Input) (outcome statemachine.Outcome, fresh bool) {
	if !in.Origin.After(f.cursor.Position) {
		return outcome, false
	}
	f.cursor.Position = in.Origin.Position

	switch in.Kind {
	case input.LocalProposalStaged:
		outcome = f.counter.Stage(in.Origin.Stream, keysOf(in)...)
		// A repeat counts here: its producer must not take the next output for stale.
		if !junction.IsCorrectionsStream(in.Origin.Stream) {
			f.lastStaged = output.EventRef{Stream: in.Origin.Stream, Revision: in.Origin.Revision}
		}
	case input.LocalProposalAccepted:
		outcome = f.counter.Release(keysOf(in)...)
	case input.ConsensusReached:
		outcome = f.counter.Pull()
	case input.InTransitSet:
		if in.Correction.AppliesTo(f.stream.Node, f.stream.Name) {
			f.restore(stateWithInTransit(in.Correction.InTransit, in.Origin.Position))
		}
		return outcome, true
	default:
		return outcome, true
	}
	f.last = in.Origin
	return outcome, true
}

var oneWithoutKey = []string{""}

func keysOf(in *input.Input) []string {
	if len(in.Keys) == 0 {
		return oneWithoutKey
	}
	return in.Keys
}

// Output makes the output for the input that was just applied, whose outcome is tensed.
func (f *Fold) Output(cause *input.Input, outcome statemachine.Outcome) output.Tensed {
	count := f.Count()
	memory, _ := count.Memory.MarshalText() // It never fails.
	tensed := f.stream.Tensed(cause.Origin, count.Staged, count.Released)
	tensed.LastStaged = f.lastStaged
	tensed.WrittenOff = outcome.WrittenOff
	tensed.Forgiven = outcome.Forgiven
	tensed.Memory = string(memory)
	tensed.CausationID = cause.ID
	tensed.CorrelationID = cause.CorrelationID
	tensed.Trace = cause.Trace
	return tensed
}
