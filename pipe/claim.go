package pipe

import (
	"slices"

	"github.com/detecting-tension/detecting-tension/output"
)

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

// bySnapshots makes the claim of a node whose stream is not read at the start, from
// the versions that its fleet has heard of. Left unmade until the node's first write,
// the claim would take a version that started later for the one that it started on.
func (c Claim) bySnapshots(own output.Fingerprint, newestFirst []Checkpoint) Claim {
	if c.Made {
		return c
	}
	for _, checkpoint := range newestFirst {
		if checkpoint.Fingerprint != own {
			return Claim{Made: true, Predecessor: checkpoint.Fingerprint}
		}
	}
	return Claim{Made: true}
}

// claim finds out who wrote last, and refuses if that version has replaced this process.
func (r *recovery) claim(claim Claim) (Claim, error) {
	own := r.stream.Fingerprint
	isOwn := func(c Checkpoint) bool { return c.Fingerprint == own }
	var writer output.Fingerprint
	switch {
	case r.situation == hasOutput:
		writer = r.saved.Tail.Last.Fingerprint
	case r.accounted < r.saved.Tail.Gone():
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
