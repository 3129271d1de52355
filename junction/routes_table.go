package junction

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/detecting-tension/detecting-tension/input"
)

// ownPrefix begins the names of the streams that the service keeps for itself.
const ownPrefix = "detecting_tension_"

// Entry is a route as it applies to one node or, with {node} left open, to a
// fleet. Its JSON is what the fingerprint is made of, so it must not change.
type Entry struct {
	Stream string      `json:"stream"`
	Prefix bool        `json:"prefix"`
	Type   string      `json:"type"`
	Where  []Condition `json:"where"`
	Input  input.Kind  `json:"input"`
	Key    Path        `json:"key,omitempty"`
	Each   Path        `json:"each,omitempty"`

	// open is Stream, if {node} is left open in it.
	open pattern
}

// Condition is one test of an event.
type Condition struct {
	Path   Path   `json:"path"`
	Equals string `json:"equals"`

	// open is Equals, if {node} is left open in it.
	open pattern
}

// entry applies the route to a node, or to a fleet if node is empty.
func (r Route) entry(node string) Entry {
	apply := func(text string) (string, pattern) {
		if node == "" {
			return text, openPattern(text)
		}
		return ForNode(text, node), nil
	}
	stream, prefix := strings.CutSuffix(r.Stream, "*")
	entry := Entry{Prefix: prefix, Type: r.Type, Where: []Condition{}, Input: r.Input, Key: parsePath(r.Key), Each: parsePath(r.Each)}
	entry.Stream, entry.open = apply(stream)
	for _, path := range slices.Sorted(maps.Keys(r.Where)) {
		condition := Condition{Path: parsePath(path)}
		condition.Equals, condition.open = apply(r.Where[path])
		entry.Where = append(entry.Where, condition)
	}
	return entry
}

// Reads reports whether the entry reads the stream.
func (e *Entry) Reads(stream string) bool {
	_, ok := e.reader(stream)
	return ok
}

// reader also returns the node that the stream's name gives, if {node} is left open in it.
func (e *Entry) reader(stream string) (node string, ok bool) {
	if e.open == nil {
		return "", stream == e.Stream || e.Prefix && strings.HasPrefix(stream, e.Stream)
	}
	// A pattern such as {node}_staging would otherwise find nodes in the names of
	// system streams, and the junction could feed on what it emits.
	if strings.HasPrefix(stream, "$") || strings.HasPrefix(stream, ownPrefix) && !strings.HasPrefix(e.open[0], ownPrefix) {
		return "", false
	}
	return e.open.node(stream, e.Prefix)
}

// Table is the routes of one node or of a fleet, followed by those of the
// corrections. For each node, the first that matches an event decides. A Table
// never changes.
type Table struct {
	// node is empty for a fleet.
	node   string
	routes []Route
	// entries are those of the routes, of the plain corrections, and of InTransitSet.
	entries []Entry
	// owners are the indexes of the entries that read a node's own streams. The most
	// specific is first, so that "a-b-1" is node 1's beside "a-{node}" and "a-b-{node}".
	owners []int
	hash   string
}

// NewTable checks the routes and applies them to a node.
func NewTable(node string, routes []Route) (*Table, error) {
	if err := ValidateNode(node); err != nil {
		return nil, err
	}
	if err := validateRoutes(routes, Route.Validate); err != nil {
		return nil, err
	}
	return newTable(node, slices.Clone(routes)), nil
}

// NewFleetTable checks the routes and leaves {node} open in them. An event is
// then for the node that its stream's name gives, or a value that Where tests.
// If both give one they must agree, and if neither does it is for every node.
func NewFleetTable(routes []Route) (*Table, error) {
	if err := errors.Join(validateRoutes(routes, Route.Validate), validateRoutes(routes, Route.ValidateForFleet)); err != nil {
		return nil, err
	}
	return newTable("", slices.Clone(routes)), nil
}

func validateRoutes(routes []Route, validate func(Route) error) error {
	var faults []error
	for i, route := range routes {
		if err := validate(route); err != nil {
			faults = append(faults, fmt.Errorf("route %d: %w", i+1, err))
		}
	}
	return errors.Join(faults...)
}

func newTable(node string, routes []Route) *Table {
	allRoutes := slices.Concat(routes, correctionRoutes())
	table := &Table{node: node, routes: routes, entries: make([]Entry, 0, len(allRoutes))}
	for _, route := range allRoutes {
		table.entries = append(table.entries, route.entry(node))
	}
	for i, entry := range table.Given() {
		if entry.open != nil {
			table.owners = append(table.owners, i)
		}
	}
	slices.SortStableFunc(table.owners, func(a, b int) int {
		return cmp.Compare(table.entries[b].open.literalLength(), table.entries[a].open.literalLength())
	})
	text, _ := json.Marshal(table.Entries()) // Strings and booleans always encode.
	sum := sha256.Sum256(text)
	table.hash = hex.EncodeToString(sum[:8])
	return table
}

// Node is the id of the node that the table serves, or empty for a fleet.
func (t *Table) Node() string { return t.node }

// Fleet reports whether {node} is left open.
func (t *Table) Fleet() bool { return t.node == "" }

// ForNode returns the table that [NewTable] makes of the same routes, for an id that [Table.ValidateNode] accepts.
func (t *Table) ForNode(id string) (*Table, error) {
	if err := t.ValidateNode(id); err != nil {
		return nil, err
	}
	return newTable(id, t.routes), nil
}

// WithoutKeys returns the table of the same routes with no key, as the first release had them.
func (t *Table) WithoutKeys() *Table {
	routes := slices.Clone(t.routes)
	for i := range routes {
		routes[i].Key = ""
	}
	return newTable(t.node, routes)
}

// ValidateNode reports text that is no usable id, and an id that a fleet's table
// would not find again in the names of that node's streams.
func (t *Table) ValidateNode(id string) error {
	if err := ValidateNode(id); err != nil {
		return err
	}
	for _, i := range t.owners {
		entry := &t.entries[i]
		stream := ForNode(entry.Stream, id)
		found, ok := entry.reader(stream)
		switch {
		case ok && found != id:
			return fmt.Errorf("the node's id %q cannot be told in stream names that begin %q, where an id ends at the first %q", id, entry.Stream, entry.open[1])
		case !ok, entry.Prefix && strings.HasPrefix(ownPrefix, stream):
			return fmt.Errorf("the node's id %q cannot be told in stream names such as %q", id, stream)
		}
	}
	return nil
}

// Entries lists the routes in order, with those of the plain corrections. The caller must not change them.
func (t *Table) Entries() []Entry { return t.entries[:len(t.entries)-1] }

// Given is [Table.Entries] without the routes of the corrections.
func (t *Table) Given() []Entry { return t.entries[:len(t.routes)] }

// Hash tells tables apart, in the same way in every release.
func (t *Table) Hash() string { return t.hash }

// Prefixes is a filter for $all that lets every routed stream through, and perhaps
// others. If a fleet's route begins with {node}, it is the empty prefix alone.
func (t *Table) Prefixes() []string {
	var prefixes []string
	for _, entry := range t.entries {
		prefix := entry.Stream
		if entry.open != nil {
			prefix = entry.open[0]
		}
		if prefix == "" {
			return []string{""}
		}
		prefixes = append(prefixes, prefix)
	}
	slices.Sort(prefixes)
	return slices.Compact(prefixes)
}

// Reads reports whether any route reads the stream.
func (t *Table) Reads(stream string) bool {
	_, ok := t.Reader(stream)
	return ok
}

// Reader reports whether any route reads the stream, those of the corrections
// included. If the stream concerns only one node of a fleet, it returns that node.
func (t *Table) Reader(stream string) (node string, ok bool) {
	for i := range t.entries {
		named, reads := t.entries[i].reader(stream)
		if !reads {
			continue
		}
		if named == "" || ok && named != node {
			return "", true
		}
		node = named
		ok = true
	}
	return node, ok
}

// owner returns the node whose own stream this is, if it is one's.
func (t *Table) owner(stream string) string {
	for _, i := range t.owners {
		if node, ok := t.entries[i].reader(stream); ok {
			return node
		}
	}
	return ""
}
