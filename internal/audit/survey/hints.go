package survey

import (
	"fmt"
	"slices"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const (
	// several is how many events make a pattern.
	several = 3
	// many is how many proposals a node may stage, or pulls a fleet may see, before what should come with them is overdue.
	many = statemachine.StuckCharges
)

// Hint is a setting that may be wrong.
type Hint struct {
	Problem error
	// Input is the kind that goes uncounted, or is counted without its keys.
	Input input.Kind
	// Likely is false if a healthy node that is new, or that shares its store, would show the same.
	Likely bool

	// routes would take the events that were seen.
	routes []string
	// topic is the same for two hints that differ only in what they list.
	topic topic
}

type topic struct {
	cause cause
	// route is an index of the survey's routes.
	route int
}

type cause int

const (
	wrongType cause = iota
	wrongPath
	wrongValue
	wrongStream
	wrongNode
	wrongKey
	unexplained
)

// Counts is what a flow has counted, or a fleet in all.
type Counts struct {
	Staged, Released uint64
	Pulled           bool
	// UnansweredPulls have found proposals in transit since the last release.
	UnansweredPulls uint64
	// Nodes is how many a fleet has.
	Nodes int
}

func (c Counts) has(kind input.Kind) bool {
	switch kind {
	case input.LocalProposalStaged:
		return c.Staged > 0
	case input.LocalProposalAccepted:
		return c.Released > 0
	default:
		return c.Pulled
	}
}

// IsLikely is for a search among hints.
func IsLikely(hint Hint) bool { return hint.Likely }

// Hints explains the kinds of input that neither the survey nor the counts have, and the keys that no event has.
func (s *Survey) Hints(counts Counts) []Hint {
	var hints []Hint
	for _, kind := range input.Kinds() {
		ofKind := s.hintsFor(kind, counts)
		if len(ofKind) == 0 && !s.has(kind, counts) {
			ofKind = s.unexplainedHints(kind, counts)
		}
		hints = append(hints, ofKind...)
	}
	return hints
}

func (s *Survey) has(kind input.Kind, counts Counts) bool { return counts.has(kind) || s.Matched(kind) }

func (s *Survey) hintsFor(kind input.Kind, counts Counts) []Hint {
	var hints []Hint
	isMissing := !s.has(kind, counts)
	isCovered := s.anyRoute(kind, func(route *Route) bool { return route.covered || route.renamed.events > 0 })
	for i := range s.Routes {
		route := &s.Routes[i]
		if route.Entry.Input != kind {
			continue
		}
		add := func(cause cause, hint Hint) {
			hint.Input = kind
			hint.topic = topic{cause: cause, route: i}
			hints = append(hints, hint)
		}
		// The producer may have changed its types after the flow had counted the old ones.
		isRenamedOfLate := s.ofStore && route.renamed.events >= several
		switch {
		case isRenamedOfLate, isMissing && route.renamed.events > 0 && !route.covered:
			add(wrongType, s.typeHint(route))
		case route.lacksKey():
			add(wrongKey, s.keyHint(route))
		case !isMissing:
		case route.bodies.missing != nil && !route.bodies.fitting:
			add(wrongPath, s.pathHint(route))
		case len(route.bodies.values) > 0:
			add(wrongValue, s.valueHint(route, counts))
		case !isCovered && route.respeltNode.events > 0:
			add(wrongNode, s.nodeHint(route))
		case !isCovered && route.elsewhere.events+route.siblings.events > 0:
			add(wrongStream, s.streamHint(route, counts))
		}
	}
	return hints
}

// isOverdue reports whether other inputs show that one of this kind should have come.
func (s *Survey) isOverdue(kind input.Kind, counts Counts) bool {
	switch kind {
	case input.LocalProposalStaged:
		return s.has(input.LocalProposalAccepted, counts)
	case input.LocalProposalAccepted:
		// One proposal may wait for as long as it takes a count to be stuck. Several that wait together are suspect sooner.
		waited := max(uint64(s.waited), counts.UnansweredPulls)
		staged := max(uint64(s.staged), counts.Staged)
		return waited >= statemachine.StuckCharges || waited >= several && staged >= several*uint64(max(1, counts.Nodes))
	default:
		return s.has(input.LocalProposalStaged, counts)
	}
}

func (s *Survey) typeHint(route *Route) Hint {
	entry := route.Entry
	if route.bodies.mended != nil {
		entry = *route.bodies.mended
	}
	routes := s.routesFor(entry, route.renamed.types.listed()...)
	return Hint{Likely: true, routes: routes, Problem: eventlog.Problemf(adding(routes),
		"no route takes the type %s, which was seen in place of %s", route.renamed.types, entry.Type)}
}

func (s *Survey) pathHint(route *Route) Hint {
	found := route.bodies
	remedy := "mend the route's path; if the value is in no JSON object, have the producer write one, or put the value into the metadata and test $metadata.NAME"
	var routes []string
	if found.mended != nil {
		routes = s.routesFor(*found.mended, route.Entry.Type)
		remedy = adding(routes)
	}
	return Hint{Likely: true, routes: routes, Problem: eventlog.Problemf(remedy,
		"no %s event has the path %s: the body %s", route.Entry.Type, found.missing, found.shape)}
}

func (s *Survey) valueHint(route *Route, counts Counts) Hint {
	condition := route.bodies.differing
	values := route.bodies.values
	isAlike := func(value string) bool { return bare(value) == bare(condition.Equals) }
	hint := Hint{Likely: slices.ContainsFunc(values, isAlike) || s.isOverdue(route.Entry.Input, counts)}
	if s.node != "" && strings.Contains(condition.Equals, s.node) {
		hint.Problem = eventlog.Problemf("that is expected until one of this node's proposals is accepted; otherwise check --node",
			"no %s event has the node's id %q in %s; the ids seen are %s", route.Entry.Type, s.node, condition.Path, values)
		return hint
	}
	hint.Problem = eventlog.Problemf("unless such an event is still to come, mend the route's where",
		"no %s event has %q in %s; the values seen are %s", route.Entry.Type, condition.Equals, condition.Path, values)
	return hint
}

// nodeHint gives no route, since one would count the events of another node as this one's.
func (s *Survey) nodeHint(route *Route) Hint {
	return Hint{Likely: true, Problem: eventlog.Problemf("check --node: letter case and separators count",
		"no %s event was seen for the node %q, but some in streams that spell its id otherwise: %s", route.Entry.Type, s.node, route.respeltNode.streams)}
}

// streamHint is for events in streams that no route reads. In a shared store they
// may be another program's, so the hint is likely only if something ties them to this flow.
func (s *Survey) streamHint(route *Route, counts Counts) Hint {
	entry := &route.Entry
	seen := route.elsewhere
	if seen.events == 0 {
		return Hint{Problem: eventlog.Problemf("that is expected of a new node; otherwise check --node",
			"%s events turn up only in streams that look like other nodes': %s", entry.Type, route.siblings.streams)}
	}
	isOwn := func(stream string) bool { return namesNode(stream, s.node) || isRespelt(entry, stream) }
	testsNode := slices.ContainsFunc(entry.Where, func(c junction.Condition) bool { return s.node != "" && namesNode(c.Equals, s.node) })
	// A consensus that all nodes share has pulls before any one of them joins it.
	isSharedPull := entry.Input == input.ConsensusReached && !namesNode(entry.Stream, s.node)
	// While its streams are in use, a first release is more likely to be on its way there.
	isOverdue := s.isOverdue(entry.Input, counts) && (entry.Input != input.LocalProposalAccepted || !route.streamMet)

	routes := s.routesFor(movedTo(*entry, seen.streams, s.node), seen.types.listed()...)
	remedy := "unless they are another flow's, mend --staging-stream or --consensus-stream, or " + adding(routes)
	return Hint{
		routes:  routes,
		Likely:  slices.ContainsFunc(seen.streams, isOwn) || testsNode || isSharedPull || isOverdue,
		Problem: eventlog.Problemf(remedy, "%s events turn up only in streams that no route covers: %s", strings.Join(seen.types.listed(), ", "), seen.streams),
	}
}

// hasDefaultKey tells the key that nobody has asked for, and that a producer need not write.
func hasDefaultKey(entry *junction.Entry) bool {
	staging := junction.DefaultRoutes([]string{junction.DefaultStagingStream}, nil)[0]
	return entry.Input == staging.Input && entry.Key.String() == staging.Key
}

func (r *Route) lacksKey() bool {
	if r.Entry.Key == nil || r.Matched == 0 || r.keyed {
		return false
	}
	return !hasDefaultKey(&r.Entry) || r.bodies.movedKey != nil
}

func (s *Survey) keyHint(route *Route) Hint {
	entry := route.Entry
	remedy := "mend the route's key, or remove it"
	if route.bodies.movedKey != nil {
		entry.Key = route.bodies.movedKey
		remedy = "under routes in the settings file, write this one as " + routeYAML(entry, s.node)
	}
	return Hint{Likely: !hasDefaultKey(&route.Entry), Problem: eventlog.Problemf(remedy,
		"no %s event has the key %s, so a repeat would be counted again: the body %s", entry.Type, route.Entry.Key, route.bodies.shape)}
}

// unexplainedHints is for a kind of input to which no event comes close.
func (s *Survey) unexplainedHints(kind input.Kind, counts Counts) []Hint {
	index := slices.IndexFunc(s.Routes, func(route Route) bool { return route.Entry.Input == kind })
	if index < 0 {
		return nil
	}
	route := &s.Routes[index]
	entry := route.Entry
	isCovered := func(route *Route) bool { return route.covered }
	hasOtherTypes := route.unrouted.events > 0 && !s.anyRoute(kind, isCovered)
	// A file may be any part of a history, so only the store shows that something never comes.
	isOverdue := s.ofStore && s.isOverdue(kind, counts)
	stream := entry.Stream
	if entry.Prefix {
		stream += "*"
	}

	cause := fmt.Sprintf("no %s event was seen in %q", entry.Type, stream)
	remedy := "check the route's stream and type, and that --store is the right server"
	if hasOtherTypes {
		cause += ", whose events have the types " + route.unrouted.types.String()
		remedy = "if one of them is meant, put it for TYPE and " + adding(s.routesFor(entry, "TYPE"))
	}
	var likely bool
	switch kind {
	case input.ConsensusReached:
		cause = "no pull is ever seen: " + cause
		isAllUnrouted := route.unrouted.events >= several && !s.anyRoute(input.LocalProposalAccepted, isCovered)
		hasStagedMany := isOverdue && counts.Staged >= many*uint64(max(1, counts.Nodes))
		likely = isAllUnrouted || route.unrouted.events >= many || hasStagedMany
	case input.LocalProposalStaged:
		likely = hasOtherTypes && isOverdue
		if s.node == "" && counts.Nodes == 0 && s.ofStore {
			cause = "no node has turned up: " + cause
			likely = s.pulls >= many
		}
	default:
		likely = hasOtherTypes && isOverdue
	}
	if !likely && (!hasOtherTypes || kind == input.LocalProposalAccepted) {
		return nil
	}
	return []Hint{{Problem: eventlog.Problemf(remedy, "%s", cause), Input: kind, Likely: likely, topic: topic{cause: unexplained, route: index}}}
}
