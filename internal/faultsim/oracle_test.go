package faultsim

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// The oracle holds each output to be the first that its writer's version owes after
// the output before. Nearly always there is one footing to count on from. The
// manual names a few others, each after some fault, and only then are they allowed.

var errWrongOutput = errors.New("wrong output")

// never lies after every event.
var never = eventlog.Position{Commit: math.MaxInt64}

// ledger is the oracle's account of one node.
type ledger struct {
	world *world
	node  string
	// versions gives the version for each fingerprint.
	versions map[string]version

	events          []*upstreamEvent
	written         []written
	start           *startPoint
	firstCheckpoint eventlog.Position

	// strays holds the revisions that the service did not write.
	strays map[uint64]bool
	// What has befallen the output stream.
	outputsLost, tombstoned bool

	// audited counts the written events that were found right. last is the last output among them, and afterLast the count there.
	audited   int
	last      *written
	afterLast []footing
}

// footing is a point from which to count on.
type footing struct {
	count count
	// next is the index of the next event, and floor the position up to which no output is owed.
	next  int
	floor eventlog.Position
}

// audit checks the events that have been written since it was last called.
func (l *ledger) audit() error {
	for ; l.audited < len(l.written); l.audited++ {
		event := l.written[l.audited]
		if event.isStray {
			continue
		}
		usual := l.usualFootings(event.version)
		after := l.leadingTo(event, usual)
		if len(after) == 0 {
			after = l.leadingTo(event, l.footings(event.version))
		}
		if len(after) == 0 {
			owed, _ := l.firstOwed(usual[0], event.version)
			return fmt.Errorf("%w %d of %s: it is %+v, where %+v was owed", errWrongOutput, l.audited, l.node, event.tensed, owed)
		}
		if l.world.plan.start.Now && l.start == nil && !l.outputsLost {
			return fmt.Errorf("%s has an output, and no start point", l.node)
		}
		if event.tensed.WrittenOff > 0 {
			l.world.meet("oracle", metWriteOff, l.node)
		}
		l.last = &event
		l.afterLast = after
	}
	return nil
}

// leadingTo counts on from each footing, and returns where those end that give this output.
func (l *ledger) leadingTo(event written, footings []footing) (after []footing) {
	for _, from := range footings {
		owed, end := l.firstOwed(from, event.version)
		isKnown := func(other footing) bool { return fmt.Sprint(other) == fmt.Sprint(end) }
		if owed != nil && *owed == event.tensed && !slices.ContainsFunc(after, isKnown) {
			after = append(after, end)
		}
	}
	return after
}

// firstOwed counts up to the next output, or to the end of upstream if none is owed.
func (l *ledger) firstOwed(from footing, v version) (*tensed, footing) {
	for from.next < len(l.events) {
		if owed := l.step(&from, v); owed != nil {
			return owed, from
		}
	}
	return nil, from
}

// step counts one event, and returns the output that it causes, if any.
func (l *ledger) step(at *footing, v version) *tensed {
	event := l.events[at.next]
	at.next++
	if event.meaning.side && !v.wide {
		return nil
	}
	result := at.count.apply(event, v)
	if !result.tensed || !event.record.Position.After(at.floor) {
		return nil
	}
	at.floor = event.record.Position
	return &tensed{
		Node:        l.node,
		Staged:      at.count.staged,
		Released:    at.count.released,
		WrittenOff:  result.writtenOff,
		Forgiven:    result.forgiven,
		LastStaged:  at.count.lastStaged,
		Cause:       event.record.Locator(),
		Causation:   event.record.ID,
		Correlation: event.meaning.correlation,
	}
}

// usualFootings are those of a flow that has met no fault.
func (l *ledger) usualFootings(v version) []footing {
	if l.last == nil {
		return l.firstFootings()
	}
	if isInDebt := l.last.tensed.Released > l.last.tensed.Staged; isInDebt && l.last.version.wide != v.wide {
		return []footing{l.fromStart(l.last.tensed.Cause.Position)}
	}
	return l.afterLast
}

// firstFootings has one for each way in which the node is served. With all nodes it owes nothing before it turns up.
func (l *ledger) firstFootings() (footings []footing) {
	for _, replica := range l.world.plan.replicas {
		switch {
		case !replica.scope.serves(l.node):
		case !replica.scope.allNodes:
			footings = append(footings, l.fromStart(eventlog.Position{}))
		default:
			for _, v := range l.world.plan.versions {
				footings = append(footings, l.fromStart(l.turnsUp(v)))
			}
		}
	}
	return footings
}

// turnsUp is the position just before the first event that a version sees in a stream of the node's own.
func (l *ledger) turnsUp(v version) eventlog.Position {
	for _, event := range l.events[l.fromStart(never).next:] {
		if strings.HasPrefix(event.record.Stream, "proposing") && (v.wide || !event.meaning.side) {
			return event.record.Position.JustBefore()
		}
	}
	return never
}

// fromStart counts from the start point, and owes nothing up to there or to the floor.
func (l *ledger) fromStart(floor eventlog.Position) footing {
	if l.start == nil {
		return footing{floor: floor}
	}
	from := footing{floor: later(floor, l.start.position)}
	if l.start.InTransit != nil {
		from.count = countOf(*l.start.InTransit)
		from.next = sort.Search(len(l.events), func(i int) bool { return l.events[i].record.Position.After(l.start.position) })
	}
	return from
}

// footings lists all that the faults so far allow.
func (l *ledger) footings(v version) []footing {
	footings := slices.Concat(l.usualFootings(v), l.takeovers(), l.corrections())
	if len(l.world.plan.versions) == 1 || !l.mayRefuse() {
		return footings
	}
	footings = slices.Concat(footings, l.afterLast)
	for _, other := range l.world.plan.versions {
		footings = slices.Concat(footings, l.usualFootings(other))
	}
	// A count may pass from version to version, and back.
	return l.borrowed(l.borrowed(footings))
}

// mayRefuse reports whether something has happened that can leave the flow without the means to count.
func (l *ledger) mayRefuse() bool { return l.outputsLost || l.world.mayHaveLostInputs() }

// takeovers are the footings of a process that found strays, and neither an output nor a checkpoint.
func (l *ledger) takeovers() (footings []footing) {
	if l.last != nil && !l.outputsLost {
		return nil
	}
	// In a fleet, one process does not see all the checkpoints that others have of a node.
	findsCheckpoint := !l.world.plan.isFleet() && !l.world.damage.checkpointsLost && l.firstCheckpoint != eventlog.Position{}
	for _, event := range l.written[:l.audited] {
		at := event.record.Position
		if !event.isStray || findsCheckpoint && at.After(l.firstCheckpoint) || !at.After(l.covered()) {
			continue
		}
		for _, first := range l.firstFootings() {
			footings = append(footings, l.fromStart(later(at, first.floor)))
		}
	}
	return footings
}

// corrections are the footings of a process whose refusal a correction has ended. The outputs owed before it are given up.
func (l *ledger) corrections() (footings []footing) {
	if !l.mayRefuse() {
		return nil
	}
	for i, event := range l.events {
		if at := event.record.Position; event.meaning.signal == setsCount && at.After(l.covered()) {
			footings = append(footings, footing{count: countOf(event.meaning.inTransit), next: i + 1, floor: at})
		}
	}
	return footings
}

// borrowed adds each point at which any version could have left a checkpoint.
func (l *ledger) borrowed(footings []footing) (all []footing) {
	isKnown := map[string]bool{}
	add := func(from footing) {
		if key := fmt.Sprint(from); !isKnown[key] {
			isKnown[key] = true
			all = append(all, from)
		}
	}
	for _, from := range footings {
		add(from)
		for _, other := range l.world.plan.versions {
			for at := from; at.next < len(l.events) && l.step(&at, other) == nil; {
				add(at)
			}
		}
	}
	return all
}

// covered is the position of the last output's cause.
func (l *ledger) covered() eventlog.Position {
	if l.last == nil {
		return eventlog.Position{}
	}
	return l.last.tensed.Cause.Position
}

// isSettled reports whether a version may owe nothing more, at a count that the test accepts.
func (l *ledger) isSettled(v version, accepts func(count) bool) bool {
	owesNothing := func(from footing) bool {
		owed, end := l.firstOwed(from, v)
		return owed == nil && accepts(end.count)
	}
	return slices.ContainsFunc(l.usualFootings(v), owesNothing) || slices.ContainsFunc(l.footings(v), owesNothing)
}

func later(a, b eventlog.Position) eventlog.Position {
	if a.After(b) {
		return a
	}
	return b
}
