// Package junction turns upstream events into ordered inputs. One [Table] of
// routes drives both sources: the JavaScript projection and the direct read of $all.
package junction

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/detecting-tension/detecting-tension/input"
)

// The upstream streams of the default routes.
const (
	DefaultStagingStream   = "proposing_staging_output"
	DefaultConsensusStream = "maestro_output-*"
)

// nodePlaceholder stands for the node's id.
const nodePlaceholder = "{node}"

// Route says which upstream events are inputs of one kind. In Stream and in the
// values of Where, {node} stands for the node's id.
//
// Where, Key and Each hold paths: names joined by dots, which lead into the
// body or, after "$metadata.", into the metadata. A name matches in any letter
// case, the exact spelling first. A number or a boolean is taken as it is written.
type Route struct {
	// Stream matches exactly or, if it ends in *, as a prefix.
	Stream string
	Type   string
	// Where maps paths to the text that each must hold.
	Where map[string]string
	// Key is the path of what names the proposal, or empty. An event that lacks it still matches.
	Key string
	// Each is the path of an array, or empty. Every element that meets Where is then
	// one proposal. The paths of Where and Key lead into the element in place of
	// the body, and the path "." is the element itself.
	Each  string
	Input input.Kind
}

// DefaultRoutes are the routes of a consortium's node.
func DefaultRoutes(stagingStreams, consensusStreams []string) []Route {
	var routes []Route
	for _, stream := range stagingStreams {
		routes = append(routes, Route{Stream: stream, Type: "LocalProposalStaged", Key: "localOffset", Input: input.LocalProposalStaged})
	}
	for _, stream := range consensusStreams {
		routes = append(routes,
			Route{Stream: stream, Type: "ProposalAccepted", Where: map[string]string{"byProposer.proposerId": nodePlaceholder}, Input: input.LocalProposalAccepted},
			Route{Stream: stream, Type: "LocalProposalAccepted", Input: input.LocalProposalAccepted},
			Route{Stream: stream, Type: "ConsensusReached", Input: input.ConsensusReached},
		)
	}
	return routes
}

// ForNode puts the node's id in place of {node}.
func ForNode(name, node string) string { return strings.ReplaceAll(name, nodePlaceholder, node) }

// ValidateNode reports text that is no usable id of a node.
func ValidateNode(id string) error {
	switch {
	case id == "":
		return errors.New("the node's id is empty")
	case len(id) > input.MaxNode:
		return fmt.Errorf("the node's id that begins %.40q is longer than %d bytes", id, input.MaxNode)
	case strings.ContainsRune(id, utf8.RuneError):
		return fmt.Errorf("the node's id %q is not UTF-8", id)
	case strings.ContainsFunc(id, unicode.IsControl):
		return fmt.Errorf("the node's id %q holds a control character", id)
	}
	return nil
}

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

// placeholders finds a word in braces. It leaves alone a GUID in braces, and JSON.
var placeholders = regexp.MustCompile(`\{\{node\}\}|\{\s*(?:[A-Za-z_]\w*|(?i:node)[^{}]*)\s*\}`)

// ValidatePlaceholders reports a placeholder other than {node}, which would be taken as text and never match.
func ValidatePlaceholders(text string) error {
	for _, found := range placeholders.FindAllString(text, -1) {
		if found != nodePlaceholder {
			return fmt.Errorf("%q holds the unknown placeholder %s: the only one is %s", text, found, nodePlaceholder)
		}
	}
	return nil
}

// Validate reports all that is wrong with the route.
func (r Route) Validate() error {
	faults := []error{ValidateStream(r.Stream), ValidatePlaceholders(r.Stream)}
	check := func(field string, err error) {
		if err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", field, err))
		}
	}
	if r.Type == "" || r.Type[0] == '$' {
		faults = append(faults, fmt.Errorf("type %q is empty or a system type", r.Type))
	}
	if placeholders.MatchString(r.Type) {
		faults = append(faults, fmt.Errorf("type %q holds a placeholder, which only a stream or a value of where may", r.Type))
	}
	if !slices.Contains(input.Kinds(), r.Input) {
		faults = append(faults, fmt.Errorf("input %q is none of %v", r.Input, input.Kinds()))
	}
	if r.Input == input.ConsensusReached && (r.Key != "" || r.Each != "") {
		faults = append(faults, fmt.Errorf("key and each tell proposals apart, and %s is no proposal: remove them", r.Input))
	}
	inElement := r.Each != ""
	for _, path := range slices.Sorted(maps.Keys(r.Where)) {
		check("where", validatePath(path, inElement))
		check("where", validateValue(r.Where[path]))
	}
	if r.Key != "" {
		check("key", validatePath(r.Key, inElement))
	}
	if r.Each != "" {
		check("each", validatePath(r.Each, false))
	}
	return errors.Join(faults...)
}

// validateValue also refuses broken text, which Go and the script would find in different events.
func validateValue(text string) error {
	if strings.ContainsRune(text, utf8.RuneError) {
		return fmt.Errorf("%q is not UTF-8", text)
	}
	return ValidatePlaceholders(text)
}

// ValidateForFleet reports a route in whose streams' names the node's id cannot be told.
func (r Route) ValidateForFleet() error {
	name, prefix := strings.CutSuffix(r.Stream, "*")
	parts := openPattern(name)
	if prefix && parts != nil && parts[1] == "" {
		return fmt.Errorf("in stream %q nothing shows where the node's id ends: put the separator that follows it after %s, as in \"staging-%[2]s-*\"", r.Stream, nodePlaceholder)
	}
	return nil
}
