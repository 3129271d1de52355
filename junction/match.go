package junction

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// This file and projections/junction.js must give the same answers. Where the
// script cannot be sure of that, it defers to this file.

// MaxEach is the most elements in an array that a route goes through. An event
// with more is [input.Unreadable].
const MaxEach = 100_000

// Match appends the inputs that an upstream event gives, and returns the result.
//
// One node's table gives at most one. A fleet's gives at most one for each node
// and one for every node, and a node takes the first that is for it or for every
// node. The kind is [input.Unreadable] if no route matches and one could not read
// what it tests. A record with no stream, which only a file has, is routed by its
// type alone.
func (t *Table) Match(inputs []input.Input, record eventlog.Record) []input.Input {
	event := newUpstreamEvent(record)
	found := matches{inputs: inputs, start: len(inputs)}
	var unreadable []string
	for i := range t.entries {
		entry := &t.entries[i]
		if entry.Type != record.Type {
			continue
		}
		node, reads := entry.reader(record.Stream)
		isCorrection := i >= len(t.routes)
		isRoutedByType := record.Stream == "" && !isCorrection
		if !reads && !isRoutedByType {
			continue
		}
		if found.decided(node) {
			continue
		}
		var readable bool
		found, readable = entry.match(found, &event, node)
		if !readable {
			unreadable = append(unreadable, node)
		}
	}
	for _, node := range unreadable {
		found = found.add(input.Unreadable, node, "")
	}
	var owner string
	if !strings.HasPrefix(record.Type, "$") {
		owner = t.owner(record.Stream)
	}
	if owner != "" {
		found = found.add(input.Unrouted, owner, "")
	}
	complete(found.inputs[found.start:], &event, &record, owner)
	return found.inputs
}

// MatchOne is [Table.Match] for one node's table, which gives at most one input.
func (t *Table) MatchOne(record eventlog.Record) (input.Input, bool) {
	inputs := t.Match(nil, record)
	if len(inputs) == 0 {
		return input.Input{}, false
	}
	return inputs[0], true
}

// complete fills in what all inputs of one event share, and detaches them from the record's bytes.
func complete(inputs []input.Input, event *upstreamEvent, record *eventlog.Record, owner string) {
	if len(inputs) == 0 {
		return
	}
	correlationID, trace := event.context()
	origin := record.Locator()
	origin.Stream = strings.Clone(origin.Stream)
	owner = input.Node(owner)
	for i := range inputs {
		in := &inputs[i]
		in.Node = input.Node(in.Node)
		in.Owner = owner
		in.Keys = input.Keys(in.Keys)
		in.Origin = origin
		in.ID = record.ID
		in.CorrelationID = correlationID
		in.Trace = trace
		in.Created = record.Created
		if in.Kind == input.InTransitSet {
			*in = in.WithCorrection(record.Data)
		}
	}
}

// matches collects the inputs of one event, which are those from start on.
type matches struct {
	inputs []input.Input
	start  int
}

// decided reports whether there is an input that the node takes already.
func (m matches) decided(node string) bool {
	for i := m.start; i < len(m.inputs); i++ {
		if m.inputs[i].Node == node || m.inputs[i].Node == "" {
			return true
		}
	}
	return false
}

// add appends an input of one proposal, unless the node's input is decided.
func (m matches) add(kind input.Kind, node, key string) matches {
	if m.decided(node) {
		return m
	}
	in := input.Input{Kind: kind, Node: node}
	if key != "" {
		in.Keys = []string{key}
	}
	m.inputs = append(m.inputs, in)
	return m
}

// match adds the entry's inputs, and reports whether it could read what it tests.
// node is the one that the stream's name gives, if any.
func (e *Entry) match(found matches, event *upstreamEvent, node string) (_ matches, readable bool) {
	if !e.canRead(event) {
		return found, false
	}
	if e.Each != nil {
		return e.matchElements(found, event, node)
	}
	if len(e.Where) == 0 && e.Key == nil {
		return found.add(e.Input, node, ""), true
	}
	if slices.ContainsFunc(e.Where, event.rulesOut) {
		return found, true
	}
	node, ok := e.meets(event, nil, node)
	if ok {
		found = found.add(e.Input, node, e.key(event, nil))
	}
	return found, true
}

// matchElements adds one input for each node that some elements of the entry's array are for.
func (e *Entry) matchElements(found matches, event *upstreamEvent, streamNode string) (_ matches, readable bool) {
	array := event.value(nil, e.Each)
	if !array.IsArray() {
		return found, true
	}
	if tooLong(array) {
		return found, false
	}
	// places says where each node's input is. Those before first are an earlier route's.
	first := len(found.inputs)
	places := map[string]int{}
	for i := found.start; i < first; i++ {
		places[found.inputs[i].Node] = i
	}
	array.ForEach(func(_, element gjson.Result) bool {
		node, ok := e.meets(event, &element, streamNode)
		if !ok {
			return true
		}
		place, known := places[node]
		if !known {
			place = len(found.inputs)
			places[node] = place
			found.inputs = append(found.inputs, input.Input{Kind: e.Input, Node: node})
		}
		if place >= first {
			found.inputs[place].Keys = append(found.inputs[place].Keys, e.key(event, &element))
		}
		return true
	})
	return found, true
}

func tooLong(array gjson.Result) bool {
	// An element takes at least a character and a comma, so most arrays need no counting.
	return len(array.Raw) > 2*MaxEach && array.Get("#").Int() > MaxEach
}

// canRead reports whether all that Where and Each look into is a JSON object.
// A key is not needed for a match.
func (e *Entry) canRead(event *upstreamEvent) bool {
	if e.Each != nil && !event.source(e.Each).readable() {
		return false
	}
	for i := range e.Where {
		path := e.Where[i].Path
		inElement := e.Each != nil && !path.inMetadata()
		if !inElement && !event.source(path).readable() {
			return false
		}
	}
	return true
}

// meets reports whether the event, or one of its elements, meets the entry's
// conditions. It returns the node, which a condition may be the first to give.
func (e *Entry) meets(event *upstreamEvent, element *gjson.Result, node string) (string, bool) {
	for i := range e.Where {
		condition := &e.Where[i]
		text, ok := scalarText(event.value(element, condition.Path))
		if !ok || condition.open == nil && text != condition.Equals {
			return "", false
		}
		if condition.open == nil {
			continue
		}
		named, ok := condition.open.node(text, false)
		if !ok || node != "" && named != node {
			return "", false
		}
		node = named
	}
	return node, true
}

func (e *Entry) key(event *upstreamEvent, element *gjson.Result) string {
	if e.Key == nil {
		return ""
	}
	return keyOf(event.value(element, e.Key))
}

// Test reports whether an event meets the entry's conditions, whatever its stream
// and type, and whether what they test could be read.
func (e *Entry) Test(record eventlog.Record) (holds, readable bool) {
	event := newUpstreamEvent(record)
	found, readable := e.match(matches{}, &event, "")
	return len(found.inputs) > 0, readable
}

// Found returns the text that an event holds at the path of one of the entry's
// conditions, or of its key. With Each, it is that of the first element that has any.
func (e *Entry) Found(record eventlog.Record, path Path) (text string, ok bool) {
	event := newUpstreamEvent(record)
	if e.Each == nil {
		text, ok = scalarText(event.value(nil, path))
		return strings.Clone(text), ok
	}
	array := event.value(nil, e.Each)
	if !array.IsArray() {
		return "", false
	}
	array.ForEach(func(_, element gjson.Result) bool {
		text, ok = scalarText(event.value(&element, path))
		return !ok
	})
	return strings.Clone(text), ok
}
