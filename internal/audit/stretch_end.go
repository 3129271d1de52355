package audit

import (
	"context"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/audit/link"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// This file finds out whether more outputs are owed after a stream's last.

// pollInterval is the pause between two looks at the streams that owe outputs.
const pollInterval = 50 * time.Millisecond

// beginEnd ends the stretch or, if it is the stream's last, begins the link after the last output.
func (s *stretch) beginEnd(ctx context.Context) error {
	if s.end != eventlog.End {
		s.expire(s.end)
		s.done = true
		return nil
	}
	if s.last == nil {
		// The stream reads as empty, but may have had outputs.
		_, isReadable, next, err := output.ReadEnd(ctx, s.verifier.log, s.stream.Name)
		if err != nil {
			return err
		}
		if !isReadable {
			s.expire(next)
		}
	}
	if s.afterGap {
		s.beginAtCheckpoint()
		return nil
	}
	checkpoint, found := s.checkpoint()
	if found && s.takenOver.After(checkpoint.Floor) {
		s.takenOver = checkpoint.Floor // Later strays came when the service had begun.
	}
	s.fold(s.versions.Own(), nil)
	return nil
}

// beginAtCheckpoint is for a stream whose last outputs are gone. A checkpoint may stand in for them.
func (s *stretch) beginAtCheckpoint() {
	checkpoint, found := s.checkpoint()
	if !found || checkpoint.NextOutput < s.report.Next {
		s.report.End = EndExpired
		s.done = true
		return
	}
	s.foldFrom(checkpoint)
}

func (s *stretch) foldFrom(checkpoint pipe.Checkpoint) {
	s.fold(s.versions.Own(), nil)
	s.link = s.versions.Own().From(checkpoint.State)
	s.report.End = EndFromCheckpoint
	s.afterGap = false
	s.dormant = false
	s.takenOver = checkpoint.Floor
	s.goesBack = true
}

// checkpoint returns the furthest that a service with these settings has written for the node, since its last output.
func (s *stretch) checkpoint() (furthest pipe.Checkpoint, found bool) {
	for _, checkpoint := range s.verifier.checkpoints[s.stream.Node] {
		isOwn := checkpoint.Fingerprint == s.stream.Fingerprint && !checkpoint.Dormant
		knowsLast := s.last == nil || checkpoint.NextOutput > s.last.Revision
		if isOwn && knowsLast && (!found || checkpoint.Cursor.Position.After(furthest.Cursor.Position)) {
			furthest = checkpoint
			found = true
		}
	}
	return furthest, found
}

// finish is for a stretch that has been given all of upstream.
func (s *stretch) finish(ctx context.Context) error {
	for s.isReading() && s.next != nil {
		if err := s.endLink(ctx); err != nil {
			return err
		}
	}
	if s.isReading() {
		s.judgeEnd()
	}
	return nil
}

func (s *stretch) judgeEnd() {
	checkpoint, isServed := s.checkpoint()
	reached := checkpoint.Cursor.Position
	scavenges := s.verifier.scavenges
	if scavenges.lostAfter(s.stream.Node, later(s.link.From, s.correction.Position)) {
		// The service writes no checkpoint past a loss that it has not counted. The first release did.
		if isServed && !checkpoint.CountsOnly && !scavenges.lostAfter(s.stream.Node, reached) {
			s.foldFrom(checkpoint)
			return
		}
		s.report.End = EndScavenged
		s.report.NeverServed = s.isNeverServed()
		s.done = true
		return
	}

	s.done = true
	s.report.Stuck = s.link.Fold.Count().Stuck()
	if s.last != nil {
		_, isKnown := s.versions.Find(s.last.Fingerprint)
		s.report.EndsUnderOtherRoutes = !isKnown && !isServed
	}

	owes := s.owed
	if s.correction.After(reached) && !scavenges.lostAfter(s.stream.Node, s.link.From) {
		owes = s.beforeCorrection.plus(s.owed) // Nothing shows that the service has refused them.
	} else {
		s.noteCorrection(s.report.Next)
	}
	// A running fleet may not have saved a node that has just turned up, and owes nothing yet.
	mayBeNew := s.verifier.fleet.AllNodes && len(s.verifier.checkpoints) > 0 && owes.outputs == 0
	s.report.NeverServed = s.isNeverServed() && !mayBeNew
	if owes.outputs == 0 {
		return
	}
	// The checkpoint was read before the stream, so the stream has all that was owed up to there.
	if !owes.first.Cause.After(reached) {
		s.fail(missing(s.report.Next, owes.first))
		return
	}
	s.report.Lag = &Lag{
		Outputs: owes.outputs,
		First:   *owes.first,
		// The head's own time bounds the age from below, should this clock be behind the store's.
		Age:         max(s.verifier.began.Sub(owes.since), s.verifier.head.Created.Sub(owes.since)),
		Stopped:     true,
		OtherWriter: s.last != nil && s.last.Fingerprint != s.stream.Fingerprint,
	}
}

func (s *stretch) isNeverServed() bool {
	return s.last == nil && s.report.Expired == 0 && len(s.verifier.checkpoints[s.stream.Node]) == 0
}

// await tells lag from a standstill by watching the streams, so that no clock need be right.
func (v *verifier) await(ctx context.Context, stretches []*stretch) error {
	deadline := time.Now().Add(v.options.Wait)
	for {
		stretches = slices.DeleteFunc(slices.Clone(stretches), func(s *stretch) bool { return s.report.Lag == nil || !s.report.Lag.Stopped })
		isLast := time.Now().After(deadline)
		err := eachStretch(ctx, stretches, func(ctx context.Context, s *stretch) error { return s.lookForOwed(ctx) })
		if err != nil || isLast || len(stretches) == 0 {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// lookForOwed checks the first output that was owed, if the stream now holds one.
func (s *stretch) lookForOwed(ctx context.Context) (err error) {
	s.outputs = link.NewReader(s.stream, output.Tail{Next: s.report.Next, Last: s.last}, eventlog.End)
	for {
		s.next, err = s.outputs.Take(ctx, s.verifier.log, smallestPage)
		if err != nil || s.next == nil {
			return err
		}
		s.expire(s.next.Recorded.Revision)
		if !s.next.Stray {
			break
		}
		s.report.addStray(s.next.Recorded.Revision)
	}

	lag := s.report.Lag
	lag.Stopped = false
	s.report.NeverServed = false
	next := &s.next.Recorded
	if s.afterGap || next.Fingerprint != s.stream.Fingerprint {
		return nil // The stream moves, and only another run can check this output.
	}
	if s.correction.After(lag.First.Cause.Position) && next.Cause.After(s.correction.Position) {
		s.noteCorrection(next.Revision)
		return nil
	}
	switch order := next.Cause.Compare(lag.First.Cause.Position); {
	case order > 0:
		s.report.Difference = missing(next.Revision, &lag.First)
	case order < 0:
		s.report.Difference = extra(s.next, "upstream is not tensed at its cause")
	default:
		s.report.Difference = s.compare(s.next, &lag.First)
	}
	if s.report.Difference == nil {
		s.countVerified(s.versions.Own())
		s.pass()
	}
	return nil
}
