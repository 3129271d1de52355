// Package survey holds a table of routes against some events, to find out why a
// kind of input is never seen: a wrong stream, type, path or node id.
package survey

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

const (
	// Events is how many make a survey, unless the user says otherwise.
	Events = 10_000
	// maxBytes ends the reading of large events early. A survey keeps none of them.
	maxBytes = 64 << 20
	// readPerEvent is how many records may be read for each event that is wanted.
	readPerEvent = 5
	// tailEvents and maxTailBytes bound what is read of a routed stream that has no recent event.
	tailEvents   = 100
	maxTailBytes = 16 << 20
	// ownStreams begins the names of the service's input streams and corrections, whose events have routed types.
	ownStreams = "detecting_tension_"
)

// Store is the part of a log engine that a survey reads.
type Store interface {
	eventlog.Reader
	eventlog.AllReader
}

// Survey is what some events have shown.
type Survey struct {
	// Events leaves out those of the server and of the service.
	Events int
	Routes []Route

	// node is empty for a fleet.
	node  string
	types *typeIndex
	// ofStore is a survey of the store's present, whose events come newest first.
	ofStore bool
	// head is the position of the newest of them.
	head  eventlog.Position
	pulls int
	// uncovered are the events that no route has both the stream and the type of.
	uncovered sighting
	// staged counts the Staged events among consecutive ones, and waited the pulls after the oldest of them.
	staged, waited int
}

// Route is what they have shown of one route.
type Route struct {
	Entry   junction.Entry
	Matched int
	// Untried is set if the account could look at none of the route's streams.
	Untried bool

	// streamMet is set by any event in the route's streams, and covered by one of its type.
	streamMet, covered bool
	// keyed is set by a matching event that has the route's key.
	keyed bool
	// renamed are events in its streams whose type is a variant of its own, and unrouted those of any other type that no route takes.
	renamed, unrouted sighting
	// elsewhere are events that it would match in streams that no route reads, and siblings those in streams that look like another node's.
	elsewhere, siblings sighting
	// respeltNode are those in streams that it would read, were the node's id written with other case or separators.
	respeltNode sighting
	bodies      bodies
}

// sighting is some events of one sort.
type sighting struct {
	events         int
	streams, types names
}

func (s *sighting) add(record eventlog.Record) {
	s.events++
	s.streams.add(record.Stream)
	s.types.add(record.Type)
}

// New returns a survey of no events, to which they are added oldest first.
func New(table *junction.Table) *Survey {
	s := &Survey{node: table.Node(), types: newTypeIndex(table.Given())}
	for _, entry := range table.Given() {
		s.Routes = append(s.Routes, Route{Entry: entry})
	}
	return s
}

// Recent surveys the newest events in the store, if the account may read $all. Other
// programs may have written them all, so it also reads the end of each stream that a route names in full.
func Recent(ctx context.Context, log Store, table *junction.Table, events int) (*Survey, error) {
	s := New(table)
	s.ofStore = true
	err := s.addNewest(ctx, log, events)
	readsAll := !errors.Is(err, eventlog.ErrDenied)
	if err != nil && readsAll {
		return nil, err
	}
	for i := range s.Routes {
		route := &s.Routes[i]
		if route.streamMet {
			continue
		}
		if route.Entry.Prefix || strings.Contains(route.Entry.Stream, placeholder) {
			route.Untried = !readsAll
			continue
		}
		err := s.addTail(ctx, log, route.Entry.Stream)
		if err != nil && !eventlog.IsBarred(err) {
			return nil, err
		}
		route.Untried = !readsAll && errors.Is(err, eventlog.ErrDenied)
	}
	return s, nil
}

// addNewest does not count the events of the server and of the service, since one pull may have a large fleet write thousands.
func (s *Survey) addNewest(ctx context.Context, log eventlog.AllReader, events int) error {
	size := 0
	for record, err := range log.Recent(ctx, min(events, math.MaxInt/readPerEvent)*readPerEvent) {
		if err != nil {
			return err
		}
		if record.Position.After(s.head) {
			s.head = record.Position
		}
		s.Add(record)
		size += record.Size()
		if s.Events == events || size > maxBytes {
			break
		}
	}
	return nil
}

// addTail adds older events. What came just after them is not known, so they say nothing of how long a proposal has waited.
func (s *Survey) addTail(ctx context.Context, log eventlog.Reader, stream string) error {
	size := 0
	for record, err := range log.Read(ctx, stream, eventlog.Range{From: eventlog.End, Backwards: true, Limit: tailEvents}) {
		if err != nil {
			return err
		}
		s.take(record)
		size += record.Size()
		if size > maxTailBytes {
			break
		}
	}
	return nil
}

// Add takes the next event.
func (s *Survey) Add(record eventlog.Record) {
	switch s.take(record) {
	case input.ConsensusReached:
		s.pulls++
		if !s.ofStore && s.staged > 0 {
			s.waited++
		}
	case input.LocalProposalStaged:
		s.staged++
		if s.ofStore {
			s.waited = s.pulls
		}
	}
}

// take returns the kind of input that the event is, if it is one.
func (s *Survey) take(record eventlog.Record) input.Kind {
	if isInternal(record) {
		return ""
	}
	s.Events++
	var readers, covering []*Route
	for i := range s.Routes {
		route := &s.Routes[i]
		// An event with no stream, which only a file has, is routed by its type alone.
		if record.Stream != "" && !route.Entry.Reads(record.Stream) {
			continue
		}
		route.streamMet = true
		route.Untried = false
		readers = append(readers, route)
		if route.Entry.Type == record.Type {
			route.covered = true
			covering = append(covering, route)
		}
	}
	if len(covering) > 0 {
		return s.takeCovered(record, covering)
	}
	s.uncovered.add(record)
	s.takeUncovered(record, readers)
	return ""
}

func isInternal(record eventlog.Record) bool {
	return strings.HasPrefix(record.Stream, "$") || strings.HasPrefix(record.Type, "$") || strings.HasPrefix(record.Stream, ownStreams)
}

// takeCovered is for an event that has the stream and the type of some routes.
func (s *Survey) takeCovered(record eventlog.Record, covering []*Route) input.Kind {
	for _, route := range covering {
		if holds, _ := route.Entry.Test(record); holds {
			route.match(record, s.node)
			return route.Entry.Input
		}
	}
	if slices.ContainsFunc(covering, func(route *Route) bool { return route.Matched > 0 }) {
		return "" // The route has proved right, so this is another node's.
	}
	// If one route finds its paths, the event is simply another node's. The routes for other shapes of body are not at fault.
	fitting := slices.IndexFunc(covering, func(route *Route) bool { return hasPaths(&route.Entry, record) })
	if fitting >= 0 {
		covering = covering[fitting : fitting+1]
	}
	for _, route := range covering {
		route.bodies.examine(&route.Entry, record, s.node)
	}
	return ""
}

func (r *Route) match(record eventlog.Record, node string) {
	r.Matched++
	if r.Entry.Key == nil || r.keyed {
		return
	}
	_, r.keyed = r.Entry.Found(record, r.Entry.Key)
	if !r.keyed {
		r.bodies.examineKey(&r.Entry, record, node)
	}
}

// takeUncovered is for an event whose stream or type keeps it from every route. readers are the routes that read its stream.
func (s *Survey) takeUncovered(record eventlog.Record, readers []*Route) {
	meant := s.types.meantBy(record.Type)
	isRenamed := false
	for _, route := range readers {
		if route.Entry.Type != meant {
			continue
		}
		isRenamed = true
		// A variant that is older than an event of the route's own type is history.
		if !route.covered {
			route.renamed.add(record)
			route.bodies.examine(&route.Entry, record, s.node)
		}
	}
	if isRenamed {
		return
	}
	if meant == "" {
		for _, route := range readers {
			route.unrouted.add(record)
		}
		return
	}
	for i := range s.Routes {
		route := &s.Routes[i]
		if route.Entry.Type != meant {
			continue
		}
		if holds, _ := route.Entry.Test(record); !holds {
			continue
		}
		switch {
		case respellsNode(&route.Entry, record.Stream, s.node):
			route.respeltNode.add(record)
		case isSibling(&route.Entry, record.Stream, s.node):
			route.siblings.add(record)
		default:
			route.elsewhere.add(record)
		}
	}
}

// anyRoute reports whether a route for the kind of input meets the test.
func (s *Survey) anyRoute(kind input.Kind, test func(*Route) bool) bool {
	for i := range s.Routes {
		if s.Routes[i].Entry.Input == kind && test(&s.Routes[i]) {
			return true
		}
	}
	return false
}

// Matched reports whether an event was an input of the kind.
func (s *Survey) Matched(kind input.Kind) bool {
	return s.anyRoute(kind, func(route *Route) bool { return route.Matched > 0 })
}

// Unrelated names the streams and the types of the events, if there are some and no route covers any.
func (s *Survey) Unrelated() (streams, types string, found bool) {
	return s.uncovered.streams.String(), s.uncovered.types.String(), s.Events > 0 && s.uncovered.events == s.Events
}
