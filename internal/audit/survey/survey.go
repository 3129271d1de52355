// Package survey holds a table of routes against some events, to find the two
// likeliest first mistakes: a wrong stream name, and a wrong node id.
package survey

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

const (
	// Events is how many make a survey, unless the user says otherwise.
	Events = 10_000
	// mostBytes ends a survey of large events early.
	mostBytes = 64 << 20
	// named is how many streams or ids a hint lists.
	named = 5
	// overdue is how many pulls a first proposal may wait before the node's id is in doubt.
	overdue = 3
	// ownStreams begins the names of every node's input stream and corrections, whose events have routed types.
	ownStreams = "detecting_tension_"
)

// Survey is what some events have shown.
type Survey struct {
	Events int
	Routes []Route
	node   string
	// waited counts the pulls after the oldest Staged. backwards is events that come newest first.
	waited, pulls int
	backwards     bool
}

// Route is what they have shown of one route.
type Route struct {
	junction.Entry
	Matched int
	// covered is an event of the route's type in its streams.
	covered bool
	// strays are unrouted streams with events that it would match, and siblings those that look like another node's.
	strays, siblings names
	// ids are what its events hold where it expects the node's id, at idPath.
	ids    names
	idPath string
}

// New returns a survey of no events, to which they are added oldest first.
func New(table *junction.Table) *Survey {
	s := &Survey{node: table.Node()}
	for _, entry := range table.Given() {
		s.Routes = append(s.Routes, Route{Entry: entry})
	}
	return s
}

// Recent surveys the newest events in the store.
func Recent(ctx context.Context, log eventlog.AllReader, table *junction.Table, events int) (*Survey, error) {
	s, size := New(table), 0
	s.backwards = true
	for record, err := range log.Recent(ctx, events) {
		if err != nil {
			return nil, err
		}
		s.Add(record)
		if size += record.Size(); size > mostBytes {
			break
		}
	}
	return s, nil
}

// Add takes one more event.
func (s *Survey) Add(record eventlog.Record) {
	s.Events++
	covers := func(r Route) bool {
		return r.Type == record.Type && (record.Stream == "" || r.Reads(record.Stream))
	}
	stray := !slices.ContainsFunc(s.Routes, covers) && !strings.HasPrefix(record.Stream, "$") && !strings.HasPrefix(record.Stream, ownStreams)
	for i := range s.Routes {
		route := &s.Routes[i]
		if route.Type != record.Type {
			continue
		}
		switch holds, _ := route.Test(record); {
		case covers(*route) && holds:
			s.match(route)
			return
		case covers(*route):
			route.covered = true
			for _, condition := range route.Where {
				if id, ok := route.Found(record, condition.Path); ok && id != condition.Equals && strings.Contains(condition.Equals, s.node) {
					route.idPath = strings.Join(condition.Path, ".")
					route.ids.add(id)
				}
			}
		case stray && holds && s.sibling(route, record.Stream):
			route.siblings.add(record.Stream)
		case stray && holds:
			route.strays.add(record.Stream)
		}
	}
}

func (s *Survey) match(route *Route) {
	switch route.Matched++; {
	case route.Input == input.ConsensusReached:
		if s.pulls++; !s.backwards && s.matched(input.LocalProposalStaged) {
			s.waited++
		}
	case route.Input == input.LocalProposalStaged && s.backwards:
		s.waited = s.pulls
	}
}

// sibling reports whether the route would read the stream, given another node's id.
func (s *Survey) sibling(route *Route, stream string) bool {
	at := strings.LastIndex(route.Stream, s.node)
	if at < 0 {
		return false
	}
	rest, ok := strings.CutPrefix(stream, route.Stream[:at])
	suffix := route.Stream[at+len(s.node):]
	return ok && (strings.HasSuffix(rest, suffix) || route.Prefix && strings.Contains(rest, suffix))
}

func (s *Survey) matched(kind input.Kind) bool {
	return slices.ContainsFunc(s.Routes, func(r Route) bool { return r.Input == kind && r.Matched > 0 })
}

// Hint is a setting that may be wrong, and explains why one kind of input is not seen.
type Hint struct {
	Problem error
	Input   input.Kind
	// Likely is false if a node that has not proposed yet would show the same.
	Likely bool
}

// Counts is what a flow has counted.
type Counts struct {
	Staged, Released uint64
	Pulled           bool
}

// Seen reports whether counts include an input of the kind.
func Seen(counts Counts, kind input.Kind) bool {
	return kind == input.LocalProposalStaged && counts.Staged > 0 ||
		kind == input.LocalProposalAccepted && counts.Released > 0 ||
		kind == input.ConsensusReached && counts.Pulled
}

// Hints returns those for the kinds of input that neither the survey nor the service's counts have.
func (s *Survey) Hints(counts Counts) []Hint {
	var hints []Hint
	for _, route := range s.Routes {
		if Seen(counts, route.Input) || s.matched(route.Input) {
			continue
		}
		hint := func(likely bool, problem error) {
			if !slices.ContainsFunc(hints, func(h Hint) bool { return h.Problem.Error() == problem.Error() }) {
				hints = append(hints, Hint{problem, route.Input, likely})
			}
		}
		if streams := slices.Concat(route.strays, route.siblings); len(streams) > 0 && !route.covered {
			hint(len(route.strays) > 0, eventlog.Problemf("unless they are another node's, check --staging-stream, --consensus-stream or the routes",
				"%s events turn up only in streams that no route covers: %s", route.Type, streams))
		}
		if len(route.ids) > 0 {
			// The oldest Staged may lie before the survey's events.
			waited := s.waited
			if counts.Staged > 0 && !s.matched(input.LocalProposalStaged) && s.backwards {
				waited = s.pulls
			}
			hint(waited >= overdue, eventlog.Problemf("that is expected until one of this node's proposals is accepted; otherwise check --node",
				"no %s event has the node's id %q in %s; the ids seen are %s", route.Type, s.node, route.idPath, route.ids))
		}
	}
	return hints
}

// names are the first few in the alphabet, and one more to show that there are others.
type names []string

func (n *names) add(name string) {
	if at, found := slices.BinarySearch(*n, name); !found && at <= named {
		*n = slices.Insert(*n, at, strings.Clone(name))[:min(len(*n), named)+1]
	}
}

func (n names) String() string {
	var quoted []string
	for _, name := range n[:min(len(n), named)] {
		quoted = append(quoted, fmt.Sprintf("%.200q", name))
	}
	if len(n) > named {
		return strings.Join(quoted, ", ") + " and others"
	}
	return strings.Join(quoted, ", ")
}
