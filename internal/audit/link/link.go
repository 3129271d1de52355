// Package link follows an output stream from one output to the next.
//
// Every output holds the state that its cause left, and names the routes and the
// rule that it was written under. So the stretch of upstream between two outputs,
// a link, can be folded again by itself, just as the service folded it.
package link

import (
	"strconv"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// FirstFormat is that of the first release's outputs.
const FirstFormat = 1

// Version is the routes and the rule that some of a stream's outputs were written under.
type Version struct {
	Flow pipe.Flow
	// Keyless is the routes of the settings with their keys left out.
	Keyless bool

	fingerprint output.Fingerprint
}

// Versions finds the versions of one node's flow.
type Versions struct {
	own Version
	// other is the last that was found besides. Versions come in long runs.
	other Version
}

// NewVersions takes the flow that the settings give.
func NewVersions(flow pipe.Flow) *Versions {
	return &Versions{own: Version{Flow: flow, fingerprint: flow.Output().Fingerprint}}
}

// Own is the version that the settings give.
func (v *Versions) Own() Version { return v.own }

// Find returns the version that a fingerprint names. It spells out the rule, but
// has only a hash of the routes, which must be those of the settings with or without keys.
func (v *Versions) Find(fingerprint output.Fingerprint) (Version, bool) {
	if fingerprint == v.own.fingerprint {
		return v.own, true
	}
	hash, rule, _ := strings.Cut(string(fingerprint), "-")
	rule, lostAfter, _ := strings.Cut(rule, "-lost")
	if statemachine.Rule(rule).Validate() != nil {
		return Version{}, false
	}
	if fingerprint == v.other.fingerprint {
		return v.other, true
	}

	version := Version{Flow: v.own.Flow, fingerprint: fingerprint}
	version.Flow.Rule = statemachine.Rule(rule)
	version.Flow.LostAfter, _ = strconv.ParseUint(lostAfter, 10, 64) // What is no number gives another fingerprint.
	if hash != version.Flow.Routes.Hash() {
		version.Flow.Routes = version.Flow.Routes.WithoutKeys()
		version.Keyless = true
	}
	if version.Flow.Output().Fingerprint != fingerprint {
		return Version{}, false
	}
	v.other = version
	return version, true
}

// Link is a version's fold from an output, a checkpoint or the start point.
type Link struct {
	Version Version
	Fold    *pipe.Fold
	// From is where the fold began.
	From eventlog.Position

	// firstRelease knew no correction that sets the count.
	firstRelease bool
}

// From begins a link at a state.
func (v Version) From(state pipe.State) *Link {
	return &Link{Version: v, Fold: v.Flow.Fold(state), From: state.Cursor.Position}
}

// Between begins the link in which the version went from one output to the next.
// last is nil before the stream's first output, and next after its last.
func (v Version) Between(start pipe.Start, last, next *output.Recorded) *Link {
	firstRelease := next != nil && next.Format == FirstFormat
	var state pipe.State
	switch {
	case firstRelease && (last == nil || !last.Fingerprint.SameRoutes(next.Fingerprint)):
		// That release had no start points, and counted all history again after other routes.
	case last == nil:
		state = start.State()
	default:
		state = v.Flow.StateAfter(last.Tensed, start)
	}
	link := v.From(state)
	link.firstRelease = firstRelease
	return link
}

// Apply is [pipe.Fold.Apply] for an input that the routes of the settings gave.
func (l *Link) Apply(in *input.Input) (outcome statemachine.Outcome, fresh bool) {
	if l.firstRelease && in.Kind == input.InTransitSet {
		return outcome, false
	}
	if l.Version.Keyless && len(in.Keys) > 0 {
		keyless := *in
		keyless.Keys = make([]string, len(in.Keys))
		return l.Fold.Apply(&keyless)
	}
	return l.Fold.Apply(in)
}

// Idle reports whether a pull would change nothing and cause nothing.
func (l *Link) Idle() bool {
	rule := statemachine.Machine{Rule: l.Version.Flow.Rule, LostAfter: l.Version.Flow.LostAfter, State: *l.Fold.Count()}
	return rule.IgnoresPulls()
}

// SetsCount reports a correction that says how many are in transit in this flow.
func (l *Link) SetsCount(in *input.Input) bool {
	flow := l.Version.Flow
	return in.Kind == input.InTransitSet && in.Correction.AppliesTo(flow.Routes.Node(), flow.OutputStream)
}

// StartFor returns the start point, unless the output shows that the flow had
// begun before it. One that is stored for all nodes may come later than a node.
func StartFor(start pipe.Start, written *output.Recorded) pipe.Start {
	if written != nil && start.Event.After(written.Cause.Position) {
		return pipe.Start{}
	}
	return start
}

// For returns the one of an event's inputs that a node takes, or nil.
func For(node string, inputs []input.Input) *input.Input {
	for i := range inputs {
		if inputs[i].Node == node || inputs[i].Node == "" {
			return &inputs[i]
		}
	}
	return nil
}
