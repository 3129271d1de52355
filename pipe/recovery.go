package pipe

import (
	"cmp"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
)

// situation is what can be read of an output stream.
type situation int

const (
	// hasOutput is a stream with an output to go on from.
	hasOutput situation = iota
	// noOutputYet is a stream that has never had one. It may hold strays, if a checkpoint shows them to be such.
	noOutputYet
	// outputsGone is a stream whose events have expired or were deleted, any strays aside.
	outputsGone
	// takeover is a stream that only another program has written to.
	takeover
)

func (s *Saved) situation() situation {
	switch {
	case s.Tail.Last != nil:
		return hasOutput
	case s.Tail.Strays > 0 && len(s.Checkpoints) == 0:
		return takeover
	case s.Tail.Gone() > 0:
		return outputsGone
	}
	return noOutputYet
}

// recovery is one reading of the saved state. It answers four questions, in this order:
//
//	Is this the flow's stream, in the log that it was written to?  foreignStream, contradiction
//	May this version write?                                        claim
//	From which state does the count go on?                         base, pastLoss
//	Up to where is no output owed, whatever the count says?        floor
type recovery struct {
	flow      Flow
	stream    output.Stream
	saved     Saved
	situation situation
	// accounted is how many of the stream's events the last output or a checkpoint speaks for.
	accounted uint64
	// current holds the checkpoints that know of all those events, furthest first.
	current []Checkpoint
}

func newRecovery(flow Flow, saved Saved) *recovery {
	r := &recovery{flow: flow, stream: flow.Output(), saved: saved}
	r.saved.Checkpoints = nil
	for _, checkpoint := range slices.Concat(saved.Checkpoints, saved.Start.checkpoints(r.stream)) {
		if checkpoint.AssumesEmpty && saved.Tail.Next > 0 {
			r.saved.Begun = later(r.saved.Begun, checkpoint.Floor) // The guess that the stream was empty was wrong.
			continue
		}
		r.saved.Checkpoints = append(r.saved.Checkpoints, checkpoint)
		r.accounted = max(r.accounted, min(checkpoint.NextOutput, saved.Tail.Gone()))
	}
	r.situation = r.saved.situation()
	if r.situation == hasOutput {
		r.accounted = saved.Tail.Last.Revision + 1
	}
	for _, checkpoint := range r.saved.Checkpoints {
		if checkpoint.NextOutput >= r.accounted {
			r.current = append(r.current, checkpoint)
		}
	}
	slices.SortStableFunc(r.current, func(a, b Checkpoint) int { return b.Cursor.Position.Compare(a.Cursor.Position) })
	return r
}

func (r *recovery) machine(claim Claim) (*Machine, error) {
	if err := cmp.Or(r.foreignStream(), r.contradiction()); err != nil {
		return nil, err
	}
	claim, err := r.claim(claim)
	if err != nil {
		return nil, err
	}
	base, notices, err := r.pastLoss(r.base())
	if err != nil {
		return nil, err
	}
	tail := r.saved.Tail
	machine := newMachine(r.flow, Checkpoint{NextOutput: tail.Next, Floor: r.floor(), State: base.State, Since: r.since()}, claim)
	machine.last = tail.Last
	machine.basis = append(r.lastOutput(), base)
	machine.isNew = tail.Last == nil && len(r.saved.Checkpoints) == 0
	machine.hasFallback = base.Cursor.Position == eventlog.Position{} && len(r.fallbacks(eventlog.Earliest)) > 0
	machine.notices = slices.Concat(notices, r.strayNotices())

	if r.situation == outputsGone && r.accounted < tail.Gone() {
		if r.saved.Unaccounted || len(r.current) > 0 && base.Fingerprint != r.stream.Fingerprint {
			return nil, unaccounted(r.stream)
		}
		machine.recompute(r.accounted, tail)
	}
	// A fleet's node may have had its one deleted output from a process of its own, for an
	// earlier pull than the fleet owes. Nothing tells which pull it was.
	if machine.trustsRecomputation() && r.saved.Begun != (eventlog.Position{}) {
		return nil, unaccounted(r.stream)
	}
	return machine, nil
}

// foreignStream refuses a stream that is another node's, or of another type. A stray says nothing about that.
func (r *recovery) foreignStream() error {
	switch r.situation {
	case hasOutput:
		return r.stream.Admits(*r.saved.Tail.Last)
	case takeover:
		return r.stream.Admits(*r.saved.Tail.LastStray)
	default:
		return nil
	}
}

func (r *recovery) contradiction() error {
	for _, saved := range append(r.lastOutput(), r.saved.Checkpoints...) {
		if saved.NextOutput > r.saved.Tail.Next {
			return contradiction(r.stream, "checkpoint %s knows of %d outputs, but %q has had %d", saved.Written, saved.NextOutput, r.stream.Name, r.saved.Tail.Next)
		}
		if saved.Written != (eventlog.Locator{}) && saved.Cursor.Position.After(saved.Written.Position) {
			return contradiction(r.stream, "%s lies at %s, but speaks of %s", saved.Written, saved.Written.Position, saved.Cursor.Position)
		}
	}
	return r.saved.Contradiction
}

// lastOutput gives the last output as a checkpoint, if there is one.
func (r *recovery) lastOutput() []Checkpoint {
	last := r.saved.Tail.Last
	if last == nil {
		return nil
	}
	return []Checkpoint{{
		Fingerprint: last.Fingerprint,
		NextOutput:  last.Revision + 1,
		State:       StateAt(last.Tensed),
		Written:     eventlog.Locator{Stream: r.stream.Name, Revision: last.Revision, Position: last.Position},
	}}
}

// start is the flow's start point. It ignores one that was stored after the node's saved state, as one for all nodes can be.
func (r *recovery) start() Start {
	start := r.saved.Start
	for _, saved := range append(r.lastOutput(), r.saved.Checkpoints...) {
		if saved.Written != (eventlog.Locator{}) && start.Event.After(saved.Written.Position) {
			return Start{}
		}
	}
	return start
}

// since is the earliest that any checkpoint gives, or zero.
func (r *recovery) since() (since eventlog.Position) {
	for _, checkpoint := range r.saved.Checkpoints {
		if checkpoint.Since != (eventlog.Position{}) && (since == eventlog.Position{} || since.After(checkpoint.Since)) {
			since = checkpoint.Since
		}
	}
	return since
}

// floor is the position up to which the stream owes nothing.
func (r *recovery) floor() eventlog.Position {
	floor := r.start().Event.Position
	switch r.situation {
	case hasOutput:
		floor = r.saved.Tail.Last.Cause.Position
	case takeover:
		floor = later(floor, later(r.saved.Begun, r.saved.Tail.LastStray.Position))
	case noOutputYet:
		floor = later(floor, r.saved.Begun)
	case outputsGone:
		// They may be from before the node turned up, and must all be computed again.
	}
	for _, checkpoint := range r.current {
		floor = later(floor, checkpoint.Floor)
	}
	return floor
}

// base chooses the state to go on from. It must give what a fold from the last
// output would, so another version's checkpoint is taken only if there is no other way.
func (r *recovery) base() Checkpoint {
	own, hasOwn := r.furthestOwnCheckpoint()
	if r.situation == outputsGone && r.accounted > 0 {
		// A checkpoint must stand in for the last output.
		if hasOwn {
			return own
		}
		return r.current[0]
	}

	state := r.start().State()
	if r.situation == hasOutput {
		state = r.flow.StateAfter(r.saved.Tail.Last.Tensed, r.start())
	}
	if hasOwn && own.Cursor.Position.After(state.Cursor.Position) {
		return own
	}
	// At the same position an output is trusted over a checkpoint, whose writer may
	// have miscounted. But an output does not say where the input stream stood.
	if hasOwn && own.Cursor.Position == state.Cursor.Position {
		state.Cursor = own.Cursor
	}
	return Checkpoint{Fingerprint: r.stream.Fingerprint, State: state}
}

// furthestOwnCheckpoint is among the current ones that hold this version's whole state.
func (r *recovery) furthestOwnCheckpoint() (Checkpoint, bool) {
	for _, checkpoint := range r.current {
		if checkpoint.Fingerprint == r.stream.Fingerprint && !checkpoint.CountsOnly {
			return checkpoint, true
		}
	}
	return Checkpoint{}, false
}

// pastLoss returns the base, unless upstream has lost inputs after it. Any version's state that lies past them will then do.
func (r *recovery) pastLoss(base Checkpoint) (Checkpoint, []Notice, error) {
	loss := r.saved.Loss
	if loss == nil {
		return base, nil, nil
	}
	needed := loss.Before
	if loss.Beginning {
		needed = eventlog.Earliest
	}
	if !needed.After(base.Cursor.Position) {
		return base, nil, nil
	}
	if fallbacks := r.fallbacks(needed); len(fallbacks) > 0 {
		return fallbacks[0], []Notice{fallbackNotice(r.stream, fallbacks[0])}, nil
	}
	if loss.Beginning {
		return base, nil, nil
	}
	return Checkpoint{}, nil, lost(r.stream, *loss)
}

// fallbacks lists the states of any version that are not before the position, furthest first.
func (r *recovery) fallbacks(needed eventlog.Position) []Checkpoint {
	isBefore := func(c Checkpoint) bool { return needed.After(c.Cursor.Position) }
	return slices.DeleteFunc(slices.Concat(r.current, r.lastOutput()), isBefore)
}

func (r *recovery) strayNotices() []Notice {
	tail := r.saved.Tail
	switch {
	case r.situation == takeover:
		return []Notice{takeoverNotice(r.stream)}
	case tail.Strays > 0 && tail.LastStray.Position.After(r.floor()):
		return []Notice{strayNotice(r.stream)}
	}
	return nil
}

func later(a, b eventlog.Position) eventlog.Position {
	if a.After(b) {
		return a
	}
	return b
}
