// Package junction turns upstream events into ordered inputs. One [Table] of
// routes drives both sources: the JavaScript projection and the direct read of $all.
package junction

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/projections"
)

// The upstream streams of the default routes.
const (
	DefaultStagingStream   = "proposing_staging_output"
	DefaultConsensusStream = "maestro_output-*"
)

// Route says which upstream events are inputs of one kind. In Stream and in the
// values of Where, {node} stands for the node's id.
type Route struct {
	// Stream matches exactly or, if it ends in *, as a prefix.
	Stream string
	Type   string
	// Where maps dotted paths in the body to the text that each must hold. A
	// number or a boolean is compared as it is written.
	Where map[string]string
	Input input.Kind
}

// DefaultRoutes are the routes of a consortium's node.
func DefaultRoutes(stagingStreams, consensusStreams []string) []Route {
	var routes []Route
	for _, stream := range stagingStreams {
		routes = append(routes, Route{Stream: stream, Type: "LocalProposalStaged", Input: input.LocalProposalStaged})
	}
	for _, stream := range consensusStreams {
		routes = append(routes,
			Route{Stream: stream, Type: "ProposalAccepted", Where: map[string]string{"byProposer.proposerId": "{node}"}, Input: input.LocalProposalAccepted},
			Route{Stream: stream, Type: "LocalProposalAccepted", Input: input.LocalProposalAccepted},
			Route{Stream: stream, Type: "ConsensusReached", Input: input.ConsensusReached},
		)
	}
	return routes
}

// ForNode puts the node's id in place of {node}.
func ForNode(name, node string) string { return strings.ReplaceAll(name, "{node}", node) }

// ValidateStream reports a name that a route cannot read.
func ValidateStream(stream string) error {
	switch {
	case stream == "":
		return errors.New("the stream's name is empty")
	case strings.HasPrefix(stream, "$ce-"):
		return fmt.Errorf("%q holds links, which can come out of order: write %q", stream, stream[len("$ce-"):]+"-*")
	case strings.HasPrefix(stream, "$et-"):
		return fmt.Errorf("%q holds links, which can come out of order: name the streams that hold the %s events, with a trailing * for a prefix", stream, stream[len("$et-"):])
	case strings.HasPrefix(stream, "$"):
		return fmt.Errorf("%q is a system stream: name the streams that the events are appended to", stream)
	case stream == "*":
		return errors.New(`"*" matches the service's own streams too: give a prefix`)
	}
	return nil
}

// Validate reports all that is wrong with the route.
func (r Route) Validate() error {
	faults := []error{ValidateStream(r.Stream)}
	if r.Type == "" || r.Type[0] == '$' {
		faults = append(faults, fmt.Errorf("type %q is empty or a system type", r.Type))
	}
	if !slices.Contains(input.Kinds(), r.Input) {
		faults = append(faults, fmt.Errorf("input %q is none of %v", r.Input, input.Kinds()))
	}
	for _, path := range slices.Sorted(maps.Keys(r.Where)) {
		if slices.Contains(strings.Split(path, "."), "") {
			faults = append(faults, fmt.Errorf("where: %q is not a path such as owner.id", path))
		}
	}
	return errors.Join(faults...)
}

// Entry is a route as it applies to one node. Its JSON is what the script is
// given and what the fingerprint is made of, so it must not change.
type Entry struct {
	Stream string      `json:"stream"`
	Prefix bool        `json:"prefix"`
	Type   string      `json:"type"`
	Where  []Condition `json:"where"`
	Input  input.Kind  `json:"input"`
}

// Condition is one test of a body.
type Condition struct {
	Path   []string `json:"path"`
	Equals string   `json:"equals"`
}

func (r Route) entry(node string) Entry {
	stream, prefix := strings.CutSuffix(r.Stream, "*")
	entry := Entry{Stream: ForNode(stream, node), Prefix: prefix, Type: r.Type, Where: []Condition{}, Input: r.Input}
	for _, path := range slices.Sorted(maps.Keys(r.Where)) {
		entry.Where = append(entry.Where, Condition{strings.Split(path, "."), ForNode(r.Where[path], node)})
	}
	return entry
}

// Table is one node's routes, followed by those of its corrections. The first
// that matches an event decides. A Table never changes.
type Table struct {
	node    string
	entries []Entry
	json    []byte
	// given is how many of the entries come before those of the corrections.
	given int
}

// NewTable checks the routes and applies them to a node.
func NewTable(node string, routes []Route) (*Table, error) {
	if node == "" || !utf8.ValidString(node) {
		return nil, fmt.Errorf("the node's id %q is empty or not UTF-8", node)
	}
	table := &Table{node: node, given: len(routes)}
	var faults []error
	for i, route := range slices.Concat(routes, correctionRoutes()) {
		if err := route.Validate(); err != nil {
			faults = append(faults, fmt.Errorf("route %d: %w", i+1, err))
		}
		table.entries = append(table.entries, route.entry(node))
	}
	var err error
	table.json, err = json.Marshal(table.entries)
	if err := errors.Join(append(faults, err)...); err != nil {
		return nil, err
	}
	return table, nil
}

// Node is the id of the node that the table serves.
func (t *Table) Node() string { return t.node }

// Entries lists the routes in order. The caller must not change them.
func (t *Table) Entries() []Entry { return t.entries }

// Given is [Table.Entries] without the routes of the corrections.
func (t *Table) Given() []Entry { return t.entries[:t.given] }

// Hash tells tables apart, in the same way in every release.
func (t *Table) Hash() string {
	sum := sha256.Sum256(t.json)
	return hex.EncodeToString(sum[:8])
}

// Projection is the JavaScript junction that applies the table in the server.
func (t *Table) Projection() projections.Definition { return projections.Junction(t.node, t.json) }

// Prefixes is a filter for $all that lets every routed stream through, and perhaps others.
func (t *Table) Prefixes() []string {
	var prefixes []string
	for _, entry := range t.entries {
		prefixes = append(prefixes, entry.Stream)
	}
	slices.Sort(prefixes)
	return slices.Compact(prefixes)
}

// Reads reports whether any route reads the stream.
func (t *Table) Reads(stream string) bool {
	return slices.ContainsFunc(t.entries, func(e Entry) bool { return e.Reads(stream) })
}
