package pipe

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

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
	// since is as in [Checkpoint], or zero.
	since eventlog.Position
	// owed holds the outputs that are not known to be in the stream, and owedBytes their memory.
	owed      []output.Tensed
	owedBytes int
	// saved is the last checkpoint that was true.
	saved Checkpoint
	// last is the stream's last output, if it is known.
	last    *output.Recorded
	notices []Notice

	// unread counts the outputs that are gone from the stream, and must be computed
	// again to learn where it ends. The last of them had the revision lastUnread.
	unread, lastUnread uint64
	// canConfirm is whether the store can be asked about that one.
	canConfirm bool

	// unverified is a machine that takes its stream to be empty, and has not seen it.
	unverified bool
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
		fold:       flow.Fold(from.State),
		claim:      claim,
		floor:      from.Floor,
		next:       from.NextOutput,
		since:      from.Since,
		unverified: from.Unverified,
		dormant:    from.Dormant,
	}
	m.save(m.fold.State())
	return m
}

// trustsRecomputation reports a machine that will pass over an output without asking the store.
func (m *Machine) trustsRecomputation() bool { return m.unread > 0 && !m.canConfirm }

// recompute makes the machine pass over the outputs that are gone from the tail, from a revision on.
func (m *Machine) recompute(from uint64, tail output.Tail) {
	m.unread = tail.Unread() - from
	m.lastUnread = tail.Unread() - 1
	// A stream with nothing to read may have been deleted, and would then take an append at revision 0 as new.
	m.canConfirm = m.lastUnread > 0 || tail.Strays > 0
	m.saved.NextOutput = from
	m.isNew = false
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
	if len(m.owed) == 0 && (m.unread > 1 || m.unread == 1 && !m.canConfirm) {
		m.unread--
		m.floor = in.Origin.Position
		return outcome, fresh
	}
	tensed := m.fold.Output(in, outcome)
	m.owed = append(m.owed, tensed)
	m.owedBytes += sizeOf(&tensed)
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
	if m.unread > 0 && len(m.owed) == 0 {
		return unaccounted(m.stream())
	}
	return nil
}

// Halt is for a machine whose count cannot be trusted after a position. It keeps the outputs owed up to there.
func (m *Machine) Halt(trusted eventlog.Position) {
	m.halted = true
	for len(m.owed) > 0 && m.owed[len(m.owed)-1].Cause.After(trusted) {
		m.owedBytes -= sizeOf(&m.owed[len(m.owed)-1])
		m.owed = m.owed[:len(m.owed)-1]
	}
}

// Ready is what a machine wants written.
type Ready struct {
	// Outputs belong at Revision and after. The first of them will do for one write.
	Revision uint64
	Outputs  []output.Tensed
	// Confirm asks whether the stream was given the first output at Revision, in place of a write.
	Confirm bool
}

// Ready returns the next write, which has no outputs if nothing is owed. Make one write at a time.
func (m *Machine) Ready() Ready {
	if m.unread > 0 && len(m.owed) > 0 {
		return Ready{Revision: m.lastUnread, Outputs: m.owed[:1], Confirm: true}
	}
	return Ready{Revision: m.next, Outputs: slices.Clip(m.owed)}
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
	case result.Written > len(m.owed):
		return ErrStale // It was halted during the write.
	case m.unread > 0 && result.Written == 0:
		return unaccounted(m.stream())
	case m.unread > 0:
		m.unread = 0
		last = m.lastUnread
	default:
		m.next += uint64(result.Written)
		last = m.next - 1
	}
	m.claim = Claim{Made: true}
	m.last = &output.Recorded{Tensed: m.owed[result.Written-1], Revision: last}
	m.settle(result.Written)
	return nil
}

// follow goes on from a tail that someone else may have moved.
func (m *Machine) follow(tail output.Tail) error {
	stream := m.stream()
	switch {
	case tail.Next < m.next:
		return fmt.Errorf("output stream %q has gone back from %d events to %d", stream.Name, m.next, tail.Next)
	case m.unverified && tail.Next > 0, tail.Unread() > m.next, m.unread > 0 && tail.Next > m.next:
		return ErrStale
	}
	m.unverified = false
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
	sameCause := slices.IndexFunc(m.owed, func(owed output.Tensed) bool { return owed.Cause.Position == last.Cause.Position })
	if sameCause >= 0 && stream.ID(m.owed[sameCause]) == last.ID && remembersAlike(m.owed[sameCause], last.Tensed) {
		m.next = next
		m.settle(sameCause + 1)
		return nil
	}
	// The inputs after that output have been counted on another footing, and are gone.
	if m.position().After(last.Cause.Position) || countsAgain(last.Tensed, stream.Fingerprint) {
		return ErrStale
	}
	m.next = next
	m.owed = nil
	m.owedBytes = 0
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
	last := m.owed[count-1]
	for i := range count {
		m.owedBytes -= sizeOf(&m.owed[i])
	}
	m.owed = slices.Clone(m.owed[count:]) // Slicing alone would keep the memory of a whole backlog.
	m.unverified = false
	m.floor = last.Cause.Position
	m.save(StateAt(last))
}

// Checkpoint returns one that is true now. While outputs are owed, that is an earlier one.
func (m *Machine) Checkpoint() Checkpoint {
	if len(m.owed) == 0 && m.unread == 0 && !m.halted {
		m.save(m.fold.State())
	}
	return m.saved
}

func (m *Machine) save(state State) {
	m.saved = Checkpoint{
		Node:        m.stream().Node,
		Fingerprint: m.stream().Fingerprint,
		NextOutput:  m.next,
		Floor:       m.floor,
		State:       state,
		Unverified:  m.unverified,
		Dormant:     m.dormant,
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

// sizeOf estimates the memory that an owed output holds.
func sizeOf(t *output.Tensed) int {
	trace := len(t.Trace.TraceParent) + len(t.Trace.TraceState) + len(t.Trace.TraceID) + len(t.Trace.SpanID)
	return int(unsafe.Sizeof(*t)) + len(t.Cause.Stream) + len(t.Memory) + len(t.CorrelationID) + trace
}
