package pipe

import (
	"errors"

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

// Recover decides where a node's flow goes on. It refuses what it could only get
// wrong, unless an operator has since said how many proposals are in transit.
func Recover(flow Flow, saved Saved, claim Claim) (*Machine, error) {
	whole := newRecovery(flow, saved)
	machine, err := whole.machine(claim)
	if saved.Correction == nil || !EndsWithCorrection(err) {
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
	// Say the stream's one output was written after the correction, for a pull before it, and
	// was then deleted. Unchecked, it would be taken for the first output owed after the correction.
	if machine.trustsRecomputation() {
		return nil, unaccounted(whole.stream)
	}
	machine.claim = claim
	return machine, nil
}

// EndsWithCorrection reports whether `correct --in-transit` ends the refusal.
func EndsWithCorrection(refusal error) bool {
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
		// A parked node's old checkpoint is written again in each snapshot, so being newer is not enough.
		goesOnFromIt := !at.After(checkpoint.Floor) && !checkpoint.Floor.After(checkpoint.Written.Position)
		if checkpoint.Written.After(at) && goesOnFromIt {
			since.Checkpoints = append(since.Checkpoints, checkpoint)
		}
	}
	since.Checkpoints = append(since.Checkpoints, standIn)
	return since
}
