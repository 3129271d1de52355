package audit

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/audit/link"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// stretch checks some revisions of one node's output stream. Each output must be
// the first that the fold gives from the output before it. No such link depends on
// another, so a stream can be cut anywhere, and no count is trusted that is not proved.
type stretch struct {
	verifier *verifier
	stream   output.Stream
	versions *link.Versions
	start    pipe.Start
	// end is the revision after the stretch, or [eventlog.End] for the stream's last stretch.
	end     uint64
	outputs *link.Reader
	report  Report

	// The link leads from last to next. Either is nil at its end of the stream.
	link *link.Link
	last *output.Recorded
	next *link.Event
	// idle is a link that a pull does not change.
	idle bool
	// afterGap is set if events before next have expired, so that last is not the output before it.
	afterGap bool
	// Before the first output, nothing is owed while the node is dormant, nor up
	// to where it began, nor up to the last event that another program wrote.
	dormant          bool
	begun, takenOver eventlog.Position

	// correction is the link's last that sets the count. The link owes
	// beforeCorrection up to there, and owed from there on.
	correction             eventlog.Locator
	correctedAt            time.Time
	beforeCorrection, owed owed
	// atCause is what the fold gave at the cause of next, if it was tensed there.
	atCause *output.Tensed

	// goesBack is a link that begins before the place that the reading has reached.
	goesBack bool
	done     bool
}

// owed is outputs that upstream gives, and that the stream does not hold.
type owed struct {
	outputs uint64
	first   *output.Tensed
	// since is when the cause of the first was written.
	since time.Time
}

func (o owed) plus(more owed) owed {
	if o.outputs == 0 {
		return more
	}
	o.outputs += more.outputs
	return o
}

func (v *verifier) newStretch(flow pipe.Flow, from, end uint64) *stretch {
	return &stretch{
		verifier: v,
		stream:   flow.Output(),
		versions: link.NewVersions(flow),
		start:    v.starts.Of(flow),
		end:      end,
		report:   Report{Node: flow.Routes.Node(), Stream: flow.OutputStream, Next: from},
	}
}

func (s *stretch) isReading() bool { return !s.done && !s.goesBack }

// open finds the output before the stretch, and begins the first link. It does so once.
func (s *stretch) open(ctx context.Context) error {
	if s.outputs != nil || s.done {
		return nil
	}
	tail, err := link.TailBefore(ctx, s.verifier.log, s.stream, s.report.Next)
	if err != nil {
		return err
	}
	s.outputs = link.NewReader(s.stream, tail, s.end)
	s.last = tail.Last
	s.afterGap = tail.Gone() > 0
	if tail.LastStray != nil {
		s.takenOver = tail.LastStray.Position
	}
	return s.beginLink(ctx)
}

func (s *stretch) fill(ctx context.Context) error {
	return s.outputs.Fill(ctx, s.verifier.log, s.verifier.pageSize)
}

// begin ends a dormancy just before an event.
func (s *stretch) begin(at eventlog.Position) {
	if s.dormant {
		s.dormant = false
		s.begun = at.JustBefore()
	}
}

// beginLink begins the link to the next output that can be checked, or the one after the stream's last.
func (s *stretch) beginLink(ctx context.Context) error {
	for !s.done {
		if err := s.readNext(ctx); err != nil {
			return err
		}
		if s.next == nil {
			return s.beginEnd(ctx)
		}
		next := &s.next.Recorded
		if s.last == nil {
			if err := s.stream.Admits(*next); err != nil {
				return err
			}
		}
		version, isKnown := s.versions.Find(next.Fingerprint)
		switch {
		case s.last != nil && !next.Cause.After(s.last.Cause.Position):
			s.fail(extra(s.next, "the output before it already covers its cause"))
		case next.Created.Before(s.verifier.options.Since):
			s.report.Trusted++
			s.pass()
		case !isKnown:
			s.report.OtherRoutes++
			s.pass()
		default:
			s.fold(version, next)
			return nil
		}
	}
	return nil
}

// readNext passes over strays to the next output. One that was caused after the run began is left for another run.
func (s *stretch) readNext(ctx context.Context) (err error) {
	head := s.verifier.head.Position
	var strays []eventlog.Position
	for {
		s.next, err = s.outputs.Take(ctx, s.verifier.log, s.verifier.pageSize)
		if err != nil || s.next == nil {
			break
		}
		event := &s.next.Recorded
		s.expire(event.Revision)
		if !s.next.Stray {
			if event.Position.After(head) && event.Cause.After(head) {
				s.next = nil
			}
			break
		}
		s.report.addStray(event.Revision)
		if s.last == nil {
			strays = append(strays[max(0, len(strays)-output.MaxStrays):], event.Position)
		}
	}
	// An output shows that the service had taken over before any stray that is later than its cause.
	for _, stray := range strays {
		if s.next == nil || s.next.Recorded.Cause.After(stray) {
			s.takenOver = stray
		}
	}
	return err
}

// expire passes over the events before a revision, which can no longer be read.
func (s *stretch) expire(next uint64) {
	if next > s.report.Next {
		s.report.Expired += next - s.report.Next
		s.report.Next = next
		s.afterGap = true
	}
}

// fold begins the link to an output, or to the end of upstream if that is nil.
func (s *stretch) fold(version link.Version, next *output.Recorded) {
	s.start = link.StartFor(link.StartFor(s.start, s.last), next)
	s.link = version.Between(s.start, s.last, next)
	s.goesBack = s.last != nil && s.last.Cause.After(s.link.From)
	s.idle = false
	s.correction = eventlog.Locator{}
	s.beforeCorrection = owed{}
	s.owed = owed{}
	s.atCause = nil
}

// pass makes the next output the last.
func (s *stretch) pass() {
	s.last = &s.next.Recorded
	s.report.Next = s.last.Revision + 1
	s.afterGap = false
}

func (s *stretch) fail(difference *Difference) {
	s.report.Difference = difference
	s.done = true
}

// take folds the node's next input.
func (s *stretch) take(ctx context.Context, in *input.Input) error {
	for s.isReading() && s.next != nil && in.Origin.After(s.next.Recorded.Cause.Position) {
		if err := s.endLink(ctx); err != nil {
			return err
		}
	}
	if !s.isReading() {
		return nil
	}
	if in.Kind == input.ConsensusReached && in.Origin.After(s.link.From) {
		s.report.Pulled = true
		if s.idle {
			return nil
		}
	}
	outcome, fresh := s.link.Apply(in)
	if !fresh {
		return nil
	}
	s.idle = s.link.Idle()

	switch {
	case s.link.SetsCount(in):
		s.correction = in.Origin
		s.correctedAt = in.Created
		s.beforeCorrection = s.beforeCorrection.plus(s.owed)
		s.owed = owed{}
	case !outcome.Tensed:
	case s.next != nil && in.Origin.Position == s.next.Recorded.Cause.Position:
		s.atCause = new(s.link.Fold.Output(in, outcome))
	case !s.owes(in.Origin.Position):
	case s.owed.outputs == 0:
		s.owed = owed{outputs: 1, first: new(s.link.Fold.Output(in, outcome)), since: in.Created}
	default:
		s.owed.outputs++
	}
	return nil
}

// owes reports whether the stream must have an output for a cause at which the link is tensed.
func (s *stretch) owes(cause eventlog.Position) bool {
	switch {
	case s.afterGap:
		return false
	case s.last != nil:
		return cause.After(s.last.Cause.Position)
	}
	return !s.dormant && cause.After(later(s.start.Event.Position, later(s.begun, s.takenOver)))
}

// endLink judges the next output, once the fold is past its cause, and begins the link after it.
func (s *stretch) endLink(ctx context.Context) error {
	next := &s.next.Recorded
	from := later(s.link.From, s.correction.Position)
	scavenges := s.verifier.scavenges
	isScavenged := scavenges.lostAfter(s.stream.Node, from)
	difference := s.difference()
	hasRightBody := difference == nil || difference.Kind == Different && difference.part != bodyPart

	switch {
	case !hasRightBody && isScavenged && s.afterGap:
		// Neither outputs nor upstream are left from before it, so the check can begin no earlier.
		s.report.Trusted++
	case !hasRightBody && s.afterGap:
		s.report.Unproved++
		s.report.GoOnFrom = next.Revision + 1
	case !hasRightBody && isScavenged:
		s.report.Scavenged++
		s.report.GoOnFrom = next.Revision + 1
	case difference != nil:
		s.fail(difference)
		return nil
	case isScavenged && !s.afterGap && scavenges.beganBetween(from, next.Position):
		// Had the service been down during that scavenge, it would have missed the
		// same events as this fold has. The two would agree, and both be wrong.
		s.report.Scavenged++
		s.report.GoOnFrom = next.Revision + 1
	default:
		s.countVerified(s.link.Version)
	}
	s.noteCorrection(next.Revision)
	s.pass()
	return s.beginLink(ctx)
}

func (s *stretch) countVerified(version link.Version) {
	s.report.Verified++
	own := s.versions.Own().Flow
	if version.Flow.Rule != own.Rule || version.Flow.LostAfter != own.LostAfter {
		s.report.OtherRule++
	}
	if version.Keyless {
		s.report.Keyless++
	}
}

// noteCorrection fails the report if the service went on from the link's correction, and so left out what it owed
// before that. The operator may have meant it, but the stream is then not what upstream gives, and only
// --from or --since can say that this is known. revision is that of the first output after the correction.
func (s *stretch) noteCorrection(revision uint64) {
	passesLoss := s.correction.After(s.link.From) && !s.afterGap && s.verifier.scavenges.lostAfter(s.stream.Node, s.link.From)
	isTrusted := s.correctedAt.Before(s.verifier.options.Since)
	if isTrusted || !passesLoss && s.beforeCorrection.outputs == 0 {
		return
	}
	s.report.LeftOut += s.beforeCorrection.outputs
	s.report.Correction = s.correction
	s.report.GoOnFrom = revision + 1
}

// difference compares the next output with what the link gave.
func (s *stretch) difference() *Difference {
	switch {
	case s.owed.outputs > 0:
		return missing(s.next.Recorded.Revision, s.owed.first)
	case s.atCause == nil:
		return extra(s.next, "upstream is not tensed at its cause")
	}
	return s.compare(s.next, s.atCause)
}

const bodyPart = "body"

func (s *stretch) compare(event *link.Event, tensed *output.Tensed) *Difference {
	revision := event.Recorded.Revision
	got := event.Raw
	want := s.stream.Encode(s.asKnownToWriter(*tensed, event.Recorded.Tensed), revision)
	differs := func(part, got, want string) *Difference {
		return &Difference{Kind: Different, Revision: revision, Why: "its " + part + " is not what upstream gives", Got: got, Want: want, part: part}
	}
	// The id follows from the body, or the event would be a stray.
	switch {
	case !bytes.Equal(got.Data, want.Data):
		return differs(bodyPart, string(got.Data), string(want.Data))
	case got.Type != want.Type:
		return differs("type", got.Type, want.Type)
	case !bytes.Equal(got.Metadata, want.Metadata):
		return differs("metadata", string(got.Metadata), string(want.Metadata))
	}
	return nil
}

// asKnownToWriter allows for what format 1 does not record, where the link cannot tell what the writer knew.
func (s *stretch) asKnownToWriter(want, got output.Tensed) output.Tensed {
	// In a rolling upgrade the two releases write by turns. Today's then names a
	// Staged event from before the link, which the output before it does not.
	if s.last != nil && s.last.Format == link.FirstFormat && want.LastStaged == (output.EventRef{}) {
		want.LastStaged = got.LastStaged
	}
	// With the outputs gone, the writer may have gone on from a checkpoint that holds only counts.
	if s.afterGap {
		want.LastStaged = got.LastStaged
		want.Memory = got.Memory
	}
	return want.InFormatOf(got)
}

func missing(revision uint64, want *output.Tensed) *Difference {
	why := fmt.Sprintf("upstream is tensed at %q, and the service went past it", want.Cause)
	return &Difference{Kind: Missing, Revision: revision, Why: why, Want: string(want.Body())}
}

func extra(got *link.Event, why string) *Difference {
	return &Difference{Kind: Extra, Revision: got.Recorded.Revision, Why: why, Got: string(got.Raw.Data)}
}
