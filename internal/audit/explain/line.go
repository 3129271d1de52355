package explain

import (
	"fmt"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/audit"
	"github.com/detecting-tension/detecting-tension/internal/audit/link"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// keysListed is how many keys a line names, of an input and of those in transit.
const keysListed = 20

// Place is where an input lies, seen from the span.
type Place string

// The places.
const (
	Before Place = "before"
	Within Place = "within"
	After  Place = "after"
)

// Verdict is why an input caused an output, or did not.
type Verdict string

// The verdicts on an input at which the rule is not tensed.
const (
	InTransit   Verdict = "in transit"
	AlreadyTold Verdict = "already told"
	InDebt      Verdict = "in debt"
	// Unexplained is an input that has an output all the same.
	Unexplained Verdict = "unexplained output"
)

// The verdicts on an input at which the rule is tensed.
const (
	Written         Verdict = "written"
	BeforeStart     Verdict = "before the start point"
	BeforeBeginning Verdict = "before the node began"
	BeforeTakeover  Verdict = "before the takeover"
	Expired         Verdict = "expired"
	OtherRoutes     Verdict = "other routes"
	NotYetWritten   Verdict = "not yet written"
	NeverWritten    Verdict = "never written"
)

// Unknown is the verdict on a pull with no output, where upstream has lost inputs that the count rests on.
const Unknown Verdict = "unknown"

// Line is one input, and what it did.
type Line struct {
	Time  time.Time        `json:"time"`
	Event eventlog.Locator `json:"event"`
	Place Place            `json:"place"`
	Kind  input.Kind       `json:"input"`
	// Proposals is how many the input stands for, and Keys the first of their keys.
	Proposals  int         `json:"proposals,omitempty"`
	Keys       []string    `json:"keys,omitempty"`
	Correction *Correction `json:"correction,omitempty"`

	// CountUnknown says what upstream has lost, if that leaves InTransit and Tensed unknown.
	CountUnknown string `json:"countUnknown,omitempty"`
	// InTransit is the count after the input. KeysInTransit has the oldest keys, as far as they are known.
	InTransit     int64    `json:"inTransit"`
	KeysInTransit []string `json:"keysInTransit,omitempty"`
	Repeats       int      `json:"repeats,omitempty"`
	WrittenOff    uint64   `json:"writtenOff,omitempty"`
	Forgiven      uint64   `json:"forgiven,omitempty"`

	// Tensed is what the rule says. Output is set if the stream holds an output for the input.
	Tensed  bool    `json:"tensed"`
	Verdict Verdict `json:"verdict,omitempty"`
	Output  *Output `json:"output,omitempty"`
	// CountedUnder names the settings of that time, if they were not those given.
	CountedUnder string `json:"countedUnder,omitempty"`
	// Why is all that in words.
	Why string `json:"why,omitempty"`
}

// Correction marks an input that an operator wrote.
type Correction struct {
	Reason string `json:"reason,omitempty"`
}

// Output says where and when an output was written.
type Output struct {
	Revision uint64    `json:"revision"`
	Time     time.Time `json:"time"`
}

// describe makes the line of an input that has just been folded. before is the count before it.
func (e *explainer) describe(in *input.Input, outcome statemachine.Outcome, before int64) Line {
	count := e.link.Fold.Count()
	line := Line{
		Time:          in.Created.In(e.options.Zone),
		Event:         in.Origin,
		Kind:          in.Kind,
		InTransit:     count.InTransit(),
		KeysInTransit: count.Keys(keysListed),
		Repeats:       outcome.Repeats,
		WrittenOff:    outcome.WrittenOff,
		Forgiven:      outcome.Forgiven,
		Tensed:        outcome.Tensed,
	}
	if in.Kind == input.LocalProposalStaged || in.Kind == input.LocalProposalAccepted {
		line.Proposals = in.Proposals()
	}
	for _, key := range in.Keys {
		if key != "" && len(line.Keys) < keysListed {
			line.Keys = append(line.Keys, key)
		}
	}
	if e.next != nil && e.next.Cause.Position == in.Origin.Position {
		line.Output = &Output{Revision: e.next.Revision, Time: e.next.Created.In(e.options.Zone)}
	}

	switch {
	case outcome.Tensed:
		var fate string
		line.Verdict, fate = e.fate(line)
		line.Why = "tensed: " + whyTensed(line) + "; " + fate
	case line.Output != nil:
		line.Verdict = Unexplained
		line.Why = fmt.Sprintf("output %d was written for it, though this count is not tensed: %s", line.Output.Revision, e.whyUnexplained())
	case in.Kind == input.ConsensusReached:
		line.Verdict, line.Why = e.whyNotTensed(outcome)
	default:
		line.Why = e.effect(in, line, before)
	}
	if e.link.Version != e.versions.Own() {
		line.CountedUnder = versionText(e.link.Version)
	}
	return line
}

func versionText(version link.Version) string {
	text := "--rule " + string(version.Flow.Rule)
	if version.Flow.LostAfter > 0 {
		text += fmt.Sprint(" --lost-after ", version.Flow.LostAfter)
	}
	if version.Keyless {
		text += " and routes without keys"
	}
	return text
}

func whyTensed(line Line) string {
	switch {
	case line.WrittenOff > 0:
		return fmt.Sprintf("--lost-after wrote off %s", audit.Count(line.WrittenOff, "proposal"))
	case line.Forgiven > 0:
		return fmt.Sprintf("--lost-after forgave a debt of %d", line.Forgiven)
	case line.InTransit < 0:
		return "more was released than staged"
	}
	return "nothing in transit"
}

// fate says what became of the output for an input at which the rule is tensed.
func (e *explainer) fate(line Line) (Verdict, string) {
	cause := line.Event.Position
	isFirst := e.last == nil
	switch {
	case line.Output != nil:
		return Written, fmt.Sprintf("output %d was written %s later", line.Output.Revision, max(line.Output.Time.Sub(line.Time), 0).Round(time.Millisecond))
	case isFirst && e.start.Event.After(cause):
		return BeforeStart, "no output is owed before the start point (--start now)"
	case isFirst && e.dormant:
		return BeforeBeginning, "no output is owed before the node's first event in a stream of its own"
	case e.afterGap && !e.isPastTheStream(cause):
		return Expired, "the outputs of that time have expired or were deleted"
	case isFirst && e.takenOver.After(cause) && !e.isPastTheFloor(cause):
		return BeforeTakeover, "no output is owed before the last event that another program wrote to the stream"
	case e.isOtherRoutes, !isFirst && !cause.After(e.last.Cause.Position):
		return OtherRoutes, "but the service then ran under other routes, and wrote no output"
	case e.next != nil && isFirst:
		return NeverWritten, "but its output was never written: the stream begins later, as that of a node of --all-nodes does"
	case e.next != nil, e.isCheckpointed(cause):
		return NeverWritten, "but its output was never written, and the service has gone past it; `detecting-tension verify` says more"
	case e.isNeverServed():
		return NotYetWritten, "but no service has ever served this node"
	}
	return NotYetWritten, "but its output is not in the stream yet: the service is behind, down, suspended or refusing; see `detecting-tension status`"
}

// isPastTheStream reports a cause that a checkpoint shows to be later than all of the stream's events, readable or not.
func (e *explainer) isPastTheStream(cause eventlog.Position) bool {
	return e.next == nil && e.hasCheckpoint(func(c pipe.Checkpoint) bool { return c.NextOutput >= e.nextRevision && cause.After(c.Floor) })
}

// isPastTheFloor reports a cause from after the service had begun. A stray that comes later is no takeover.
func (e *explainer) isPastTheFloor(cause eventlog.Position) bool {
	return e.hasCheckpoint(func(c pipe.Checkpoint) bool { return cause.After(c.Floor) })
}

func (e *explainer) isCheckpointed(cause eventlog.Position) bool {
	return e.hasCheckpoint(func(c pipe.Checkpoint) bool { return !cause.After(c.Cursor.Position) })
}

func (e *explainer) hasCheckpoint(test func(pipe.Checkpoint) bool) bool {
	return slices.ContainsFunc(e.checkpoints, func(c pipe.Checkpoint) bool { return c.Fingerprint == e.stream.Fingerprint && test(c) })
}

func (e *explainer) whyUnexplained() string {
	if e.isOtherRoutes {
		return "the service then ran under other routes"
	}
	return "`detecting-tension verify` says more"
}

func (e *explainer) whyNotTensed(outcome statemachine.Outcome) (Verdict, string) {
	count := e.link.Fold.Count()
	flow := e.link.Version.Flow
	inTransit := count.InTransit()
	switch {
	case inTransit <= 0 && flow.Rule == statemachine.Once:
		return AlreadyTold, "not tensed: nothing in transit, but the producer has been told already, and under --rule once it must stage before it is told again"
	case inTransit <= 0:
		return InDebt, "not tensed: more was released than staged, and --rule eager waits for exactly nothing in transit"
	}

	why := fmt.Sprintf("not tensed: %s in transit", audit.Count(inTransit, "proposal"))
	if keys := count.Keys(keysListed); len(keys) > 0 {
		why += " (" + keysText(keys, int(inTransit)) + ")"
	}
	switch {
	case outcome.PassedBy && flow.LostAfter > 0:
		why += fmt.Sprintf("; passed by %s, and written off at %d", audit.Count(count.PassedBy(), "time"), flow.LostAfter)
	case count.Stuck():
		why += fmt.Sprintf("; stuck, as %s with no release passed by: see `correct` and --lost-after", audit.Count(max(count.PassedBy(), count.UnansweredPulls()), "pull"))
	}
	return InTransit, why
}

// effect says what is odd about an input that is no pull.
func (e *explainer) effect(in *input.Input, line Line, before int64) string {
	isRelease := in.Kind == input.LocalProposalAccepted
	switch {
	case in.Kind == input.Unreadable:
		return "not counted: its route tests a body or metadata that is not a JSON object"
	case e.link.SetsCount(in):
		return fmt.Sprintf("sets the count, which was %d", before)
	case in.Kind == input.InTransitSet:
		return "not counted: it is for the flow to " + audit.Printable(in.Correction.OutputStream)
	case line.Repeats > 0 && line.Proposals > 1:
		return fmt.Sprintf("%d of the %d are repeats, and not counted", line.Repeats, line.Proposals)
	case line.Repeats > 0 && isRelease:
		return "a repeat, not counted: that key was released or written off already"
	case line.Repeats > 0:
		return "a repeat, not counted: that key was staged already"
	case line.InTransit == before && isRelease:
		return "that key is not in transit, so the release waits for its Staged"
	case line.InTransit == before:
		return "its release came first, so it is not in transit"
	case line.InTransit < 0 && isRelease:
		return "nothing was in transit, so this is a debt"
	case before < 0 && !isRelease:
		return "it pays a debt"
	}
	return ""
}
