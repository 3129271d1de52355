// Package statemachine decides when a flow is tensed. A producer stages proposals,
// a consumer releases them and pulls for more, and the [Rule] says at which of
// these signals the producer should be told to hurry. It has no I/O and no clock.
package statemachine

import "slices"

// Machine applies a rule to one node's signals. It is not safe for concurrent use.
type Machine struct {
	// Rule must be valid.
	Rule Rule
	// LostAfter is how many pulls may pass by one place in the queue, or find the
	// same debt, before the count is set to zero. With 0 that never happens.
	LostAfter uint64
	State     State
}

// Outcome is what one signal did.
type Outcome struct {
	// Tensed is a signal that causes an output.
	Tensed bool
	// Repeats counts the proposals that had been staged or released already.
	Repeats int
	// PassedBy is a pull that found something in transit, and nothing released since the pull before.
	PassedBy bool
	// WrittenOff counts the proposals that a pull gave up on, and Forgiven the debt that it cancelled.
	WrittenOff, Forgiven uint64
}

// Stage puts a proposal in transit for each key. An empty key is a proposal that has none.
func (m *Machine) Stage(stream string, keys ...string) Outcome {
	var outcome Outcome
	for _, key := range keys {
		if !m.State.stage(stream, key) {
			outcome.Repeats++
		}
	}
	if outcome.Repeats < len(keys) {
		outcome.Tensed = m.fireCount(repaid)
	}
	return outcome
}

// Release takes a proposal out of transit for each key. An empty key means the oldest.
func (m *Machine) Release(keys ...string) Outcome {
	var outcome Outcome
	before := m.State.Released
	for _, key := range keys {
		if !m.State.release(key) {
			outcome.Repeats++
		}
	}
	if m.State.Released != before {
		outcome.Tensed = m.fireCount(overdrawn)
	}
	return outcome
}

// Pull is the consumer asking for more.
func (m *Machine) Pull() Outcome {
	state := &m.State
	inTransit := state.InTransit()
	outcome := Outcome{PassedBy: inTransit > 0 && !state.Memory.releasedSincePull}
	state.Memory.everPulled = true
	state.Memory.releasedSincePull = false
	if inTransit > 0 {
		state.Queue.Unanswered++
	}

	event := pulled
	if outcome.PassedBy && m.givesUpAt(state.Queue.charge(inTransit)) {
		outcome.WrittenOff = state.writeOff()
		event = writtenOff
	}
	if inTransit < 0 && m.LostAfter > 0 {
		state.Memory.debtPulls++
		if m.givesUpAt(state.Memory.debtPulls) {
			outcome.Forgiven = state.forgive()
			event = writtenOff
		}
	}
	outcome.Tensed = m.fire(event)
	return outcome
}

// IgnoresPulls reports whether a pull would change nothing and cause nothing, so that it may be left out.
func (m *Machine) IgnoresPulls() bool {
	state := &m.State
	countsDebtPulls := state.InTransit() < 0 && m.LostAfter > 0
	if !state.FoundEmpty() || state.Memory.releasedSincePull || countsDebtPulls {
		return false
	}
	_, tenses := m.Rule.next(state.current(), pulled)
	return !tenses
}

func (m *Machine) givesUpAt(pulls uint64) bool { return m.LostAfter > 0 && pulls >= m.LostAfter }

// fireCount fires the event for a count that has changed, which is the given one if a debt is left.
func (m *Machine) fireCount(debtEvent string) bool {
	inTransit := m.State.InTransit()
	if inTransit < 0 {
		return m.fire(debtEvent)
	}
	m.State.Memory.debtPulls = 0
	if inTransit == 0 {
		return m.fire(emptied)
	}
	return m.fire(filled)
}

func (m *Machine) fire(event string) (tenses bool) {
	to, tenses := m.Rule.next(m.State.current(), event)
	m.State.enter(to)
	return m.State.Memory.everPulled && tenses
}

// stage counts one proposal, unless it is a repeat.
func (s *State) stage(stream, key string) (counted bool) {
	var hash uint64
	if key != "" {
		hash = hashProposal(stream, key)
		if s.Memory.staged.has(hash) || s.Queue.holds(hash) {
			return false
		}
		s.Memory.staged.add(hash)
		s.Memory.stagesWithoutKeys = false
	}
	s.Staged++
	if s.takeEarlyRelease(key) {
		s.Released++
	} else if key != "" && s.InTransit() > 0 {
		s.Queue.add(proposal{Hash: hash, Key: key})
	}
	return true
}

// takeEarlyRelease looks for a release that came before this Staged.
//
// A Staged without a key takes any. But that release may have had no Staged at all.
// This proposal's own release would then wait in its turn and cancel the next Staged,
// for ever, with a count that looks right. So from then on such a release makes a
// debt, which is reported and can be forgiven.
func (s *State) takeEarlyRelease(key string) (found bool) {
	early := &s.Memory.early
	if early.length == 0 {
		return false
	}
	index := 0
	if key != "" {
		index = slices.Index(early.all(), hashKey(key))
	}
	if index < 0 {
		return false
	}
	early.removeAt(index)
	s.Memory.stagesWithoutKeys = key == ""
	return true
}

// release counts one release, unless it is a repeat. One that names a proposal
// which is not in transit makes no debt: it waits for its Staged.
func (s *State) release(key string) (counted bool) {
	if key == "" {
		s.releaseUnknown()
		return true
	}
	hash := hashKey(key)
	switch {
	case s.Queue.remove(key):
		s.countRelease()
	case s.Memory.released.has(hash):
		return false
	case s.InTransit() > int64(len(s.Queue.Proposals)):
		s.countRelease() // It is one of those without a key.
	case s.Queue.Guessed, s.Memory.stagesWithoutKeys:
		s.releaseUnknown()
	default:
		s.Memory.early.add(hash)
	}
	s.Memory.released.add(hash)
	return true
}

func (s *State) releaseUnknown() {
	s.Queue.Guessed = s.Queue.Guessed || len(s.Queue.Proposals) > 0
	s.countRelease()
}

func (s *State) countRelease() {
	s.Released++
	s.Memory.releasedSincePull = true
	s.Queue.shrink(s.InTransit())
}

// writeOff counts all that is in transit as released. A late release of one of the newest keys is then a repeat.
func (s *State) writeOff() (proposals uint64) {
	for _, lost := range s.Queue.Proposals {
		s.Memory.released.add(hashKey(lost.Key))
	}
	proposals = s.Staged - s.Released
	s.Released = s.Staged
	s.Queue = queue{}
	return proposals
}

func (s *State) forgive() (debt uint64) {
	debt = s.Released - s.Staged
	s.Staged = s.Released
	s.Memory.debtPulls = 0
	return debt
}
