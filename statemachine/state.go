package statemachine

import "slices"

const (
	// StuckCharges is how many pulls must pass by one place in the queue before the count is called stuck.
	StuckCharges = 20
	// StuckPulls is how many pulls without any release make it so too. A queue
	// that grows at every pull spreads its charges over ever new places.
	StuckPulls = 50
)

// State is all that a machine needs to go on where another left off. The zero
// value is the start of the log. Checkpoints hold its JSON.
type State struct {
	Staged   uint64 `json:"staged"`
	Released uint64 `json:"released"`
	Memory   Memory `json:"memory"`
	Queue    queue  `json:"queue,omitzero"`
}

// Counted is the state of which only the counts are known, after a pull.
func Counted(staged, released uint64) State {
	state := State{Staged: staged, Released: released, Memory: Memory{everPulled: true}}
	switch {
	case staged > released:
		state.enter(slack)
	case staged < released:
		state.enter(tensedInDebt)
	default:
		state.enter(tensed)
	}
	return state
}

// WithInTransit is the state after an operator has said how many are in transit.
// It owes nothing to what came before, so the counts begin again.
func WithInTransit(proposals uint64) State {
	state := State{Staged: proposals, Memory: Memory{everPulled: true}}
	if proposals > 0 {
		state.enter(slack)
	}
	return state
}

func (s *State) current() string { return states[s.Memory.state] }

func (s *State) enter(state string) { s.Memory.state = uint8(slices.Index(states, state)) }

// Clone returns a state that shares no memory with this one.
func (s *State) Clone() State {
	clone := *s
	clone.Queue.Proposals = slices.Clone(s.Queue.Proposals)
	clone.Queue.Charged = slices.Clone(s.Queue.Charged)
	return clone
}

// InTransit is below zero when more was released than was seen staged. The debt
// is kept, since a late Staged pays it.
func (s *State) InTransit() int64 { return int64(s.Staged) - int64(s.Released) }

// FoundEmpty reports whether a pull has found that nothing is in transit, and nothing was staged since.
func (s *State) FoundEmpty() bool { return s.current() == tensed || s.current() == tensedInDebt }

// PassedBy is the most pulls that have passed by one place in the queue.
func (s *State) PassedBy() uint64 { return s.Queue.mostCharges() }

// UnansweredPulls counts the pulls that have found proposals in transit since the last release.
func (s *State) UnansweredPulls() uint64 { return s.Queue.Unanswered }

// Stuck reports whether something in transit seems never to be released.
func (s *State) Stuck() bool {
	return s.PassedBy() >= StuckCharges || s.UnansweredPulls() >= StuckPulls
}

// Keys gives the oldest keys in transit, up to a limit. It gives none once a
// release has not named its proposal, since any of them may then have left.
func (s *State) Keys(limit int) []string {
	if s.Queue.Guessed {
		return nil
	}
	var keys []string
	for _, staged := range s.Queue.Proposals[:min(limit, len(s.Queue.Proposals))] {
		keys = append(keys, staged.Key)
	}
	return keys
}
