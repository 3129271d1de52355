package pipe

import (
	"errors"
	"fmt"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// ErrStale is a machine that cannot follow what has happened to its output stream. Call [Recover] again.
var ErrStale = errors.New("the output stream has moved in a way that needs a new recovery")

// Machine keeps one node's output stream up to date with its inputs. It has no
// I/O, goroutine or clock. Its owner gives it each input with [Machine.Step],
// writes what [Machine.Ready] says, and tells [Machine.Advance] how that went.
// Inputs may come while a write is under way.
type Machine struct {
	fold  *Fold
	claim Claim
	// floor is the position up to which the stream owes nothing more, and next the revision of its next event.
	floor eventlog.Position
	next  uint64
	// since is [Checkpoint.Since].
	since eventlog.Position
	owed  owed
	// saved is the last checkpoint that was true.
	saved Checkpoint
	// last is the stream's last output, if it is known.
	last    *output.Recorded
	notices []Notice

	// toRecompute counts the outputs that are gone from the stream, and must be computed
	// again to learn where it ends. The last of them had the revision lastGone.
	toRecompute, lastGone uint64
	// canConfirm is whether the store can be asked about that one.
	canConfirm bool

	// assumesEmpty is [Checkpoint.AssumesEmpty].
	assumesEmpty bool
	// dormant is a machine that counts, but owes nothing until it is begun.
	dormant bool
	// halted is a machine that takes no more inputs.
	halted bool

	// basis holds what the machine was recovered from, whose events must be in the log.
	basis []Checkpoint
	// isNew is a flow with no saved state. hasFallback is one that counts from the
	// beginning of the log, and could go on from saved state instead.
	isNew, hasFallback bool
}

// newMachine goes on from a checkpoint that is taken to be true of the stream.
func newMachine(flow Flow, from Checkpoint, claim Claim) *Machine {
	m := &Machine{
		fold:         flow.Fold(from.State),
		claim:        claim,
		floor:        from.Floor,
		next:         from.NextOutput,
		since:        from.Since,
		assumesEmpty: from.AssumesEmpty,
		dormant:      from.Dormant,
	}
	m.save(m.fold.State())
	return m
}

// trustsRecomputation reports a machine that will pass over an output without asking the store.
func (m *Machine) trustsRecomputation() bool { return m.toRecompute > 0 && !m.canConfirm }

// recompute makes the machine pass over the outputs that are gone from the tail, from a revision on.
func (m *Machine) recompute(from uint64, tail output.Tail) {
	m.toRecompute = tail.Gone() - from
	m.lastGone = tail.Gone() - 1
	// A stream with nothing to read may have been deleted, and would then take an append at revision 0 as new.
	m.canConfirm = m.lastGone > 0 || tail.Strays > 0
	m.saved.NextOutput = from
	m.isNew = false
	// The flow has run before, so what any scavenge has removed may have been part of its count.
	m.since = eventlog.Earliest
}

func (m *Machine) stream() output.Stream { return m.fold.stream }

func (m *Machine) position() eventlog.Position { return m.fold.cursor.Position }

// Step takes the next input. It reports false for one that the machine is past already.
func (m *Machine) Step(in *input.Input) (outcome statemachine.Outcome, fresh bool) {
	outcome, fresh = m.fold.Apply(in)
	if !outcome.Tensed || m.dormant || !in.Origin.After(m.floor) {
		return outcome, fresh
	}
	// Of the outputs that are gone only the last is checked.
	if m.owed.len() == 0 && (m.toRecompute > 1 || m.toRecompute == 1 && !m.canConfirm) {
		m.toRecompute--
		m.floor = in.Origin.Position
		return outcome, fresh
	}
	m.owed.add(m.fold.Output(in, outcome), in.Created)
	return outcome, fresh
}

// Reach says that the machine has been given every input up to the cursor that could change it.
func (m *Machine) Reach(cursor junction.Cursor) {
	if !m.position().After(cursor.Position) {
		m.fold.cursor = cursor
	}
}

// CaughtUp says that upstream holds no more inputs. It refuses if outputs that are gone have not been computed again.
func (m *Machine) CaughtUp() error {
	if m.toRecompute > 0 && m.owed.len() == 0 {
		return unaccounted(m.stream())
	}
	return nil
}

// Halt is for a machine whose count cannot be trusted after a position. It keeps the outputs owed up to there.
func (m *Machine) Halt(trusted eventlog.Position) {
	m.halted = true
	m.owed.keep(0, m.owed.countThrough(trusted))
}

// Ready is what a machine wants written.
type Ready struct {
	// Outputs belong at Revision and after. A write may take any number of them, from the first on.
	Revision uint64
	Outputs  []output.Tensed
	// Confirm asks whether the stream was given the first output at Revision, in place of a write.
	Confirm bool
}

// Ready returns the next write, which has no outputs if nothing is owed. Make one write at a time.
func (m *Machine) Ready() Ready {
	if m.toRecompute > 0 && m.owed.len() > 0 {
		return Ready{Revision: m.lastGone, Outputs: m.owed.outputs[:1], Confirm: true}
	}
	return Ready{Revision: m.next, Outputs: slices.Clip(m.owed.outputs)}
}

// Result is how a write went, or what a look at the stream found. If the outcome
// of a write is unknown, look at the stream.
type Result struct {
	// Written counts the outputs that are now in the stream, or were confirmed.
	Written int
	// Tail is the stream's end, if it was read.
	Tail *output.Tail
}

// Advance takes the result of the write that [Machine.Ready] asked for, or of a
// look. After an error the machine is of no more use.
func (m *Machine) Advance(result Result) error {
	var last uint64
	switch {
	case result.Tail != nil:
		return m.follow(*result.Tail)
	case result.Written > m.owed.len():
		return ErrStale // It was halted during the write.
	case m.toRecompute > 0 && result.Written == 0:
		return unaccounted(m.stream())
	case m.toRecompute > 0:
		m.toRecompute = 0
		last = m.lastGone
	default:
		m.next += uint64(result.Written)
		last = m.next - 1
	}
	m.claim = Claim{Made: true}
	m.last = &output.Recorded{Tensed: m.owed.outputs[result.Written-1], Revision: last}
	m.settle(result.Written)
	return nil
}

// follow goes on from a tail that someone else may have moved.
func (m *Machine) follow(tail output.Tail) error {
	stream := m.stream()
	switch {
	case tail.Next < m.next:
		return fmt.Errorf("output stream %q has gone back from %d events to %d", stream.Name, m.next, tail.Next)
	case m.assumesEmpty && tail.Next > 0, tail.Gone() > m.next, m.toRecompute > 0 && tail.Next > m.next:
		return ErrStale
	}
	m.assumesEmpty = false
	if tail.Last != nil {
		claim, mayWrite := m.claim.meet(tail.Last.Fingerprint, stream.Fingerprint)
		if !mayWrite || stream.Admits(*tail.Last) != nil {
			return ErrStale
		}
		m.claim = claim
		m.last = tail.Last
	}
	if tail.Strays > 0 && tail.Next > m.next {
		m.notices = append(m.notices, strayNotice(stream))
	}

	if tail.Last != nil && tail.Last.Revision >= m.next {
		return m.adopt(*tail.Last, tail.Next)
	}
	m.next = tail.Next
	return nil
}

// adopt goes on from another writer's output, and at the given revision. That
// output's counts are trusted over the machine's own, which may have missed an event.
//
// If it fails, the machine keeps its old revision. Otherwise its checkpoint would
// seem to know of that output, and the next recovery would go on from the wrong count.
func (m *Machine) adopt(last output.Recorded, next uint64) error {
	stream := m.stream()
	sameCause := slices.IndexFunc(m.owed.outputs, func(owed output.Tensed) bool { return owed.Cause.Position == last.Cause.Position })
	if sameCause >= 0 && stream.ID(m.owed.outputs[sameCause]) == last.ID && remembersAlike(m.owed.outputs[sameCause], last.Tensed) {
		m.next = next
		m.settle(sameCause + 1)
		return nil
	}
	// The inputs after that output have been counted on another footing, and are gone.
	if m.position().After(last.Cause.Position) || countsAgain(last.Tensed, stream.Fingerprint) {
		return ErrStale
	}
	m.next = next
	m.owed = owed{}
	m.floor = later(m.floor, last.Cause.Position)
	m.fold.restore(StateAt(last.Tensed))
	m.save(m.fold.State())
	return nil
}

// remembersAlike compares what an output's id leaves out. Another version may have
// written in between, and have left the same counts with other keys or an older debt.
func remembersAlike(own, written output.Tensed) bool {
	own = own.InFormatOf(written)
	return own.Memory == written.Memory && own.LastStaged == written.LastStaged
}

// settle drops the first outputs owed, which are in the stream.
func (m *Machine) settle(count int) {
	last := m.owed.outputs[count-1]
	m.owed.keep(count, m.owed.len())
	m.assumesEmpty = false
	m.floor = last.Cause.Position
	m.save(StateAt(last))
}

// Checkpoint returns one that is true now. While outputs are owed, that is an earlier one.
func (m *Machine) Checkpoint() Checkpoint {
	if m.owed.len() == 0 && m.toRecompute == 0 && !m.halted {
		m.save(m.fold.State())
	}
	return m.saved
}

func (m *Machine) save(state State) {
	m.saved = Checkpoint{
		Node:         m.stream().Node,
		Fingerprint:  m.stream().Fingerprint,
		NextOutput:   m.next,
		Floor:        m.floor,
		State:        state,
		AssumesEmpty: m.assumesEmpty,
		Dormant:      m.dormant,
	}
	if state.Cursor.Position == (eventlog.Position{}) {
		m.saved.Since = m.since
	}
}

// begin ends a dormancy just before an event.
func (m *Machine) begin(at eventlog.Position) {
	m.dormant = false
	m.floor = later(m.floor, at.JustBefore())
	m.save(m.fold.State())
}

// TakeNotices returns what needs a look, once.
func (m *Machine) TakeNotices() []Notice {
	notices := m.notices
	m.notices = nil
	return notices
}
