package pipe

import (
	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// State is a point from which the fold can go on.
type State struct {
	statemachine.Counts
	junction.Cursor
	// Last is the last input counted.
	Last eventlog.Locator `json:"last"`
	// Tensed is whether that input caused an output.
	Tensed bool `json:"tensed"`
	// Unanswered counts the pulls that have found proposals in transit since the last was released.
	Unanswered uint64 `json:"unanswered"`
}

// stateAt is the state that an output holds.
func stateAt(tensed output.Tensed) State {
	return State{Counts: CountsAt(tensed), Cursor: junction.Cursor{Position: tensed.Cause.Position}, Last: tensed.Cause, Tensed: true}
}

// Folded is an input with its effect.
type Folded struct {
	input.Input
	InTransit int64
	Tensed    bool
}

// advance applies one step, unless the state is past it already.
func (s *State) advance(fold *Fold, step junction.Step) (folded Folded, tensed output.Tensed, fresh bool) {
	position := s.Position
	if s.Cursor = step.Cursor; !step.Cursor.Position.After(position) {
		s.Position = position
		return Folded{}, output.Tensed{}, false
	}
	if _, counted := weld(step.Input.Kind); counted {
		tensed, s.Tensed = fold.Apply(step.Input)
		s.Counts, s.Last = fold.Counts(), step.Input.Origin
		if step.Input.Kind == input.LocalProposalAccepted || s.InTransit() <= 0 {
			s.Unanswered = 0
		} else if step.Input.Kind == input.ConsensusReached {
			s.Unanswered++
		}
	}
	return Folded{step.Input, s.InTransit(), tensed.Tag != ""}, tensed, step.Input.Kind != ""
}
