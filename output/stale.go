package output

import "github.com/detecting-tension/detecting-tension/eventlog"

// Stale reports whether the producer has staged a proposal since the output's
// cause. The output then says nothing about the present, and should be ignored.
//
// staged is the producer's newest Staged event, over all of its staging streams, or
// zero if it has none. Its Stream and Revision do wherever [Tensed.LastStaged] names
// the same stream. For an output that names another or none, as one does just after
// the count was set by hand, Stale needs the Position that [eventlog.Record.Locator] gives.
//
// Where it cannot tell, the output is not stale: a needless cut costs one small
// proposal, while a needless wait may hold a request for ever.
func (t Tensed) Stale(staged eventlog.Locator) bool {
	if staged.Stream == "" {
		return false
	}
	if staged.Stream == t.LastStaged.Stream {
		return staged.Revision > t.LastStaged.Revision
	}
	causeIsKnown := t.Cause.Position != eventlog.Position{}
	return causeIsKnown && staged.After(t.Cause.Position)
}
