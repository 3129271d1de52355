package pipe

import (
	"cmp"
	"errors"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
)

// Saved is what the store holds of one node's flow, and what has been found out about it.
type Saved struct {
	// Checkpoints must be read before Tail, so that none knows of an output that the tail does not.
	Checkpoints []Checkpoint
	Tail        output.Tail
	Start       Start
	// Begun is where a node of a fleet turned up. No output is owed before that.
	Begun eventlog.Position
	// Correction is the last that says how many are in transit. It is needed only to end a refusal.
	Correction *input.Input

	// Loss is set if upstream has lost inputs, Contradiction if an event that the saved
	// state names is not in the log, and Unaccounted if deleted outputs could not be computed again.
	Loss          *junction.Loss
	Contradiction error
	Unaccounted   bool
}

// Claim is what a process knows of who writes an output stream. It outlasts a connection.
//
// The process that started last writes the stream. So a process takes over from
// the version that it starts on, and gives way to any other that turns up later.
type Claim struct {
	// Made is set once the process has seen who wrote last.
	Made bool
	// Predecessor is the version that it started on, until the stream holds an output of its own.
	Predecessor output.Fingerprint
}

// meet returns the claim after it has been seen who wrote last, and whether this process may write.
func (c Claim) meet(writer, own output.Fingerprint) (Claim, bool) {
	switch {
	case writer == own:
		return Claim{Made: true}, true
	case !c.Made:
		return Claim{Made: true, Predecessor: writer}, true
	}
	return c, writer == c.Predecessor
}

// Recover decides where a node's flow goes on. It refuses what it could only get
// wrong, unless an operator has since said how many proposals are in transit.
func Recover(flow Flow, saved Saved, claim Claim) (*Machine, error) {
	whole := newRecovery(flow, saved)
	machine, err := whole.machine(claim)
	if saved.Correction == nil || !endsWithCorrection(err) {
		return machine, err
	}

	// A correction says nothing about who wrote last. If the process forgot the version
	// that it started on, it would take that version's last output for a rival's.
	claim, err = whole.claim(claim)
	if err != nil {
		return nil, err
	}
	machine, err = newRecovery(flow, saved.sinceCorrection(flow.Output())).machine(claim)
	if err != nil {
		return nil, err
	}
	// The output that is gone was written after the correction, but its cause may lie before.
	if machine.trustsRecomputation() {
		return nil, unaccounted(whole.stream)
	}
	machine.claim = claim
	return machine, nil
}

func endsWithCorrection(refusal error) bool {
	return errors.Is(refusal, junction.ErrLost) || errors.Is(refusal, ErrContradiction) || errors.Is(refusal, ErrUnaccounted)
}

// sinceCorrection forgets all that was saved before the correction, and puts a
// checkpoint at the correction in its place. A fault that came later is found again.
func (s *Saved) sinceCorrection(stream output.Stream) Saved {
	at := s.Correction.Origin.Position
	correction := s.Correction.Correction
	standIn := Checkpoint{Fingerprint: stream.Fingerprint, Floor: at, State: stateWithInTransit(correction.InTransit, at)}

	since := Saved{Tail: s.Tail, Loss: s.Loss}
	switch last := s.Tail.Last; {
	case last != nil && at.After(last.Position):
		standIn.NextOutput = s.Tail.Next
		since.Tail = output.Tail{Next: s.Tail.Next}
	case correction.Seen.Stream == stream.Name:
		standIn.NextOutput = min(correction.Seen.Next, s.Tail.Next)
	}
	for _, checkpoint := range s.Checkpoints {
		if checkpoint.Written.After(at) && !at.After(checkpoint.Floor) && !checkpoint.Floor.After(checkpoint.Written.Position) {
			since.Checkpoints = append(since.Checkpoints, checkpoint)
		}
	}
	since.Checkpoints = append(since.Checkpoints, standIn)
	return since
}

// recovery is one reading of the saved state.
type recovery struct {
	flow   Flow
	stream output.Stream
	saved  Saved
	// accounted is how many of the stream's events the last output or a checkpoint speaks for.
	accounted uint64
	// current holds the checkpoints that know of all those events, furthest first.
	current []Checkpoint
}

func newRecovery(flow Flow, saved Saved) *recovery {
	r := &recovery{flow: flow, stream: flow.Output(), saved: saved}
	r.saved.Checkpoints = nil
	for _, checkpoint := range slices.Concat(saved.Checkpoints, saved.Start.checkpoints(r.stream)) {
		if checkpoint.Unverified && saved.Tail.Next > 0 {
			r.saved.Begun = later(r.saved.Begun, checkpoint.Floor) // The guess that the stream was empty was wrong.
			continue
		}
		r.saved.Checkpoints = append(r.saved.Checkpoints, checkpoint)
		r.accounted = max(r.accounted, min(checkpoint.NextOutput, saved.Tail.Unread()))
	}
	if last := saved.Tail.Last; last != nil {
		r.accounted = last.Revision + 1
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
	base, notices, err := r.base()
	if err != nil {
		return nil, err
	}
	tail := r.saved.Tail
	machine := newMachine(r.flow, Checkpoint{NextOutput: tail.Next, Floor: r.floor(), State: base.State, Since: r.since()}, claim)
	machine.last = tail.Last
	machine.basis = append(r.lastOutput(), base)
	machine.isNew = tail.Last == nil && len(r.saved.Checkpoints) == 0
	machine.hasFallback = base.Cursor.Position == eventlog.Position{} && len(r.fallbacks(eventlog.Position{Prepare: 1})) > 0
	machine.notices = slices.Concat(notices, r.strayNotices())

	if !r.saved.isTakeover() && r.accounted < tail.Unread() {
		if r.saved.Unaccounted || len(r.current) > 0 && base.Fingerprint != r.stream.Fingerprint {
			return nil, unaccounted(r.stream)
		}
		machine.recompute(r.accounted, tail)
	}
	// In a fleet, a node's first output depends on whether it had a process of its own before it turned up.
	if machine.trustsRecomputation() && r.saved.Begun != (eventlog.Position{}) {
		return nil, unaccounted(r.stream)
	}
	return machine, nil
}

// isTakeover reports a stream that only another program has written to.
func (s *Saved) isTakeover() bool {
	return s.Tail.Last == nil && s.Tail.Strays > 0 && len(s.Checkpoints) == 0
}

// foreignStream refuses a stream that is another node's, or of another type. A stray says nothing about that.
func (r *recovery) foreignStream() error {
	switch {
	case r.saved.Tail.Last != nil:
		return r.stream.Admits(*r.saved.Tail.Last)
	case r.saved.isTakeover():
		return r.stream.Admits(*r.saved.Tail.LastStray)
	}
	return nil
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

// claim finds out who wrote last, and refuses if that version has replaced this process.
func (r *recovery) claim(claim Claim) (Claim, error) {
	own := r.stream.Fingerprint
	isOwn := func(c Checkpoint) bool { return c.Fingerprint == own }
	var writer output.Fingerprint
	switch {
	case r.saved.Tail.Last != nil:
		writer = r.saved.Tail.Last.Fingerprint
	case r.accounted < r.saved.Tail.Unread():
		return claim, nil // The last outputs are gone, and no checkpoint says whose they were.
	case r.accounted == 0:
		// Nobody has written, but a version that has left a checkpoint may be about to.
		if rival := slices.IndexFunc(r.current, func(c Checkpoint) bool { return !isOwn(c) }); rival >= 0 {
			writer = r.current[rival].Fingerprint
		}
		claim, _ = claim.meet(writer, own)
		return claim, nil
	case slices.ContainsFunc(r.current, isOwn):
		writer = own
	default:
		writer = r.current[0].Fingerprint
	}

	claim, mayWrite := claim.meet(writer, own)
	if mayWrite {
		return claim, nil
	}
	rival := &ReplacedError{Stream: r.stream, Rival: writer, Activity: Activity{lastOutput: r.accounted}, Reached: r.floor()}
	for _, checkpoint := range r.saved.Checkpoints {
		if checkpoint.Fingerprint == writer {
			rival.Activity.checkpoint = later(rival.Activity.checkpoint, checkpoint.Writer.Written)
			rival.Reached = later(rival.Reached, checkpoint.Writer.Reached)
		}
	}
	return claim, replaced(rival)
}

// start is the flow's start point. One that was stored for all nodes, after this node had begun, is not.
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
	switch tail := r.saved.Tail; {
	case tail.Last != nil:
		floor = tail.Last.Cause.Position
	case r.saved.isTakeover():
		floor = later(floor, later(r.saved.Begun, tail.LastStray.Position))
	case tail.Unread() == 0:
		floor = later(floor, r.saved.Begun)
	}
	for _, checkpoint := range r.current {
		floor = later(floor, checkpoint.Floor)
	}
	return floor
}

// base chooses the state to go on from. It must give what a fold from the last
// output would, so another version's checkpoint is taken only if there is no other way.
func (r *recovery) base() (Checkpoint, []Notice, error) {
	own := r.stream.Fingerprint
	base := Checkpoint{Fingerprint: own, State: r.start().State()}
	if last := r.saved.Tail.Last; last != nil {
		base.State = r.flow.StateAfter(last.Tensed, r.start())
	} else if r.accounted > 0 {
		base = r.current[0] // It stands in for outputs that are gone.
	}
	// At the same position an output is trusted over a checkpoint, whose writer may have miscounted.
	mustBeLater := r.saved.Tail.Last != nil || r.accounted == 0
	for _, checkpoint := range r.current {
		if checkpoint.Fingerprint != own || checkpoint.CountsOnly {
			continue
		}
		if !mustBeLater || checkpoint.Cursor.Position.After(base.Cursor.Position) {
			base = checkpoint
		}
		if checkpoint.Cursor.Position == base.Cursor.Position {
			base.Cursor = checkpoint.Cursor // An output does not say where the input stream stood.
		}
		break
	}

	loss := r.saved.Loss
	if loss == nil {
		return base, nil, nil
	}
	needed := loss.Before
	if loss.Beginning {
		needed = eventlog.Position{Prepare: 1}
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
	case r.saved.isTakeover():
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
