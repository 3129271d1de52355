package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
)

// straysNamed is how many of a stream's strays are named.
const straysNamed = 5

// Report is what [Verify] found in one node's output stream, before the revision Next.
type Report struct {
	Node, Stream string
	Next         uint64

	// Verified outputs are what upstream gives. Of those, OtherRule were written under
	// another rule or --lost-after, and Keyless under the same routes without keys.
	Verified, OtherRule, Keyless uint64
	// These were not compared. Trusted outputs are before the time asked for, or the first
	// that is left where both the outputs and upstream before it are gone.
	Expired, Trusted, OtherRoutes uint64
	// These were compared, and cannot be accounted for. Unproved is the first output left
	// after expired ones, if a fold from the start differs. GoOnFrom is the revision after them all.
	Scavenged, Unproved, GoOnFrom uint64

	// Strays counts the events that the service did not write. FirstStrays has the revisions of some.
	Strays      uint64
	FirstStrays []uint64
	// Correction is the last from which the service went on past a refusal. LeftOut counts the
	// outputs that were owed before such corrections, as far as upstream still shows them.
	Correction eventlog.Locator
	LeftOut    uint64

	End End
	// EndsUnderOtherRoutes is a stream that was last written under routes that are not known.
	EndsUnderOtherRoutes bool
	// NeverServed is a node with no output and no checkpoint, as one with a misspelt id is.
	NeverServed bool
	// Pulled is set if any pull was folded, and Stuck if the count ends with something that is never released.
	Pulled, Stuck bool

	Difference *Difference
	Lag        *Lag
	// Err is why the stream could not be checked.
	Err error
}

// End says how it was found out whether more is owed after the last output.
type End int

// The ways to the end.
const (
	EndFromOutput End = iota
	// EndFromCheckpoint trusts a checkpoint, since the last outputs, or upstream after them, are gone.
	EndFromCheckpoint
	// EndScavenged and EndExpired are those cases with no checkpoint to trust.
	EndScavenged
	EndExpired
)

// Kind is a way in which the output stream can be wrong.
type Kind string

// The kinds of difference.
const (
	Missing   Kind = "missing"
	Extra     Kind = "extra"
	Different Kind = "different"
)

// Difference is the first place at which the stream is not what upstream gives.
type Difference struct {
	Kind     Kind
	Revision uint64
	Why      string
	// Got is empty for a missing output, and Want for an extra one.
	Got, Want string

	// part is what differs in a different output.
	part string
}

// Lag is the outputs that were owed at the start, after the stream's last.
type Lag struct {
	Outputs uint64
	First   output.Tensed
	// Age is that of the first one's cause.
	Age time.Duration
	// Stopped is a stream that got no output while Verify waited.
	Stopped bool
	// OtherWriter is a last output that these settings did not write.
	OtherWriter bool
}

// verdict is what a report comes to. The worst is the least.
type verdict int

const (
	wrong verdict = iota
	neverServed
	stopped
	unreadable
	incomplete
	nothingCompared
	// The rest pass.
	owesNothing
	exact
)

func (r Report) verdict() verdict {
	isStopped := r.Lag != nil && r.Lag.Stopped
	switch {
	case r.Difference != nil:
		return wrong
	case r.Err != nil:
		return unreadable
	case isStopped && r.NeverServed:
		return neverServed
	case isStopped:
		return stopped
	case r.GoOnFrom > 0, r.End == EndScavenged, r.EndsUnderOtherRoutes && r.Verified > 0:
		return incomplete
	case r.Verified > 0:
		return exact
	case r.Pulled && !r.Stuck && !r.NeverServed && r.Lag == nil && r.Expired+r.OtherRoutes == 0:
		return owesNothing
	}
	return nothingCompared
}

func (r *Report) addStray(revision uint64) {
	r.Strays++
	r.Next = revision + 1
	if len(r.FirstStrays) < straysNamed {
		r.FirstStrays = append(r.FirstStrays, revision)
	}
}

// add goes on with the report of the next stretch.
func (r *Report) add(next Report) {
	sum := next
	sum.Verified += r.Verified
	sum.OtherRule += r.OtherRule
	sum.Keyless += r.Keyless
	sum.Expired += r.Expired
	sum.Trusted += r.Trusted
	sum.OtherRoutes += r.OtherRoutes
	sum.Scavenged += r.Scavenged
	sum.Unproved += r.Unproved
	sum.Strays += r.Strays
	sum.LeftOut += r.LeftOut
	sum.GoOnFrom = max(next.GoOnFrom, r.GoOnFrom)
	sum.Correction = cmp.Or(next.Correction, r.Correction)
	sum.Pulled = next.Pulled || r.Pulled
	sum.FirstStrays = slices.Concat(r.FirstStrays, next.FirstStrays)
	sum.FirstStrays = sum.FirstStrays[:min(len(sum.FirstStrays), straysNamed)]
	*r = sum
}

// counts has a line for each kind of event besides the verified outputs.
func (r Report) counts() string {
	var text strings.Builder
	line := func(n uint64, what string) {
		if n > 0 {
			fmt.Fprintf(&text, "  %d %s\n", n, what)
		}
	}
	line(r.OtherRule, "of them were written, and checked, under another --rule or --lost-after")
	line(r.Keyless, "of them by these routes without keys, under which they were written")
	line(r.LeftOut, "left out: owed before a correction, and never written")
	line(r.Expired, "not checked: expired or deleted")
	line(r.Trusted, "not checked: trusted, as the place to begin")
	line(r.OtherRoutes, "not checked: written under other routes")
	line(r.Scavenged, "not checked: their upstream events have been scavenged")
	line(r.Unproved, "not checked: the output before it has expired, and a count from the start gives another")
	return text.String()
}

// Tally says what has been checked, and what could not be.
func (r Report) Tally() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %s verified\n%s", Printable(r.Stream), Count(r.Verified, "output"), r.counts())
	if r.Strays > 0 {
		fmt.Fprintf(&text, "  %s\n", r.strays())
	}
	if r.Correction != (eventlog.Locator{}) {
		fmt.Fprintf(&text, "  the service goes on from the correction %q, and leaves out what it owed before that\n", r.Correction)
	}
	if r.End == EndFromCheckpoint {
		text.WriteString("  whether more is owed was checked from the last checkpoint only: the last outputs, or upstream events after them, are gone\n")
	}
	return text.String()
}

func (r Report) strays() string {
	var revisions []string
	for _, revision := range r.FirstStrays {
		revisions = append(revisions, strconv.FormatUint(revision, 10))
	}
	if r.Strays > straysNamed {
		revisions = append(revisions, "...")
	}
	return fmt.Sprintf("%s, not written by this service, passed over at revision %s", Count(r.Strays, "stray"), strings.Join(revisions, ", "))
}

// finding says what fails the report, and what to do. flagToGoOn words the flag that goes on from a revision.
func (r Report) finding(flagToGoOn func(revision uint64) string) string {
	switch r.verdict() {
	case wrong:
		return fmt.Sprintf("%s output at revision %d: %s", r.Difference.Kind, r.Difference.Revision, r.Difference.Why)
	case unreadable:
		return "not checked: " + Printable(r.Err.Error())
	case neverServed:
		return "stopped: " + r.Lag.owed() + ", and none came: " + NeverServed(r.Node, r.Stream)
	case stopped:
		if r.Lag.OtherWriter {
			return "stopped: " + r.Lag.owed() + ", and none came: no service with these routes and this rule has taken the stream over"
		}
		return "stopped: " + r.Lag.owed() + ", and none came: the service is down, suspended or stuck"
	case incomplete:
		return "incomplete: " + r.whyIncomplete(flagToGoOn)
	default:
		return "nothing was compared: " + r.whyNothing()
	}
}

func (r Report) whyIncomplete(flagToGoOn func(revision uint64) string) string {
	switch {
	case r.NeverServed:
		return NeverServed(r.Node, r.Stream)
	case r.End == EndScavenged:
		return "upstream events after the last output have been scavenged, so outputs may be missing there; " +
			"start the service, which goes on or says what to do"
	case r.GoOnFrom == 0:
		return "the newest outputs were written under other routes; give verify the settings of the service"
	}
	remedy := flagToGoOn(r.GoOnFrom) + " checks the rest"
	if r.GoOnFrom > r.Next {
		remedy += ", once the service has written its next output"
	}
	if r.LeftOut > 0 {
		return "the stream lacks outputs that were owed before a correction; " + remedy
	}
	return fmt.Sprintf("outputs before revision %d cannot be accounted for, and some may be missing or wrong; %s", r.GoOnFrom, remedy)
}

func (r Report) whyNothing() string {
	switch {
	case r.OtherRoutes > 0:
		return "the outputs were written under other routes; give verify the settings that they were written under"
	case r.Expired > 0:
		return "the outputs have expired or were deleted; try again when the service has written more"
	case r.NeverServed:
		return NeverServed(r.Node, r.Stream)
	case r.Stuck:
		return "there is no output, as something in transit is never released; `detecting-tension explain` shows what, and `check` tries the settings"
	case r.Trusted > 0:
		return "every output was written before --since; give an earlier time"
	case r.Lag != nil:
		return "the service has only just begun to write; try again"
	}
	return "there is no output to check, and upstream has no pull that could cause one; `detecting-tension check` tries the settings"
}

func (d *Difference) values() string {
	var text string
	if d.Kind != Missing {
		text += "  found    " + Printable(d.Got) + "\n"
	}
	if d.Kind != Extra {
		text += "  expected " + Printable(d.Want) + "\n"
	}
	return text
}

func (l Lag) owed() string {
	return fmt.Sprintf("%s owed, the oldest for %s (since %q)", Count(l.Outputs, "output"), l.Age.Round(time.Millisecond), l.First.Cause)
}
