package survey

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"

	"github.com/detecting-tension/detecting-tension/junction"
)

// This file keeps the names that were seen, and says which are alike.

const (
	placeholder = "{node}"
	// listedNames is how many streams, types or ids a hint lists, and maxNameBytes how much of each is kept.
	listedNames  = 5
	maxNameBytes = 512
	// maxIndexedTypes bounds a [typeIndex].
	maxIndexedTypes = 1024
	// A type of at least minMisspeltLength letters is taken for another that is at most maxTypos away.
	minMisspeltLength = 12
	maxTypos          = 1
)

// names are the first few in the alphabet, and one more to show that there are others.
type names []string

func (n *names) add(name string) {
	name = name[:min(len(name), maxNameBytes)]
	at, found := slices.BinarySearch(*n, name)
	if found || at > listedNames {
		return
	}
	*n = slices.Insert(*n, at, strings.Clone(name))
	*n = (*n)[:min(len(*n), listedNames+1)]
}

func (n names) listed() []string { return n[:min(len(n), listedNames)] }

func (n names) String() string {
	var quoted []string
	for _, name := range n.listed() {
		quoted = append(quoted, strconv.Quote(name))
	}
	if len(n) > listedNames {
		return strings.Join(quoted, ", ") + " and others"
	}
	return strings.Join(quoted, ", ")
}

func isSeparator(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }

// bare is a name in lower case and without its separators, so that Node-1 and node_1 are alike.
func bare(name string) string {
	return strings.ToLower(strings.Join(strings.FieldsFunc(name, isSeparator), ""))
}

// cutNode finds the last place where the node's id stands in the text as a word of its own.
func cutNode(text, node string) (before, after string, found bool) {
	if node == "" {
		return "", "", false
	}
	for at := strings.LastIndex(text, node); at >= 0; at = strings.LastIndex(text[:at], node) {
		before = text[:at]
		after = text[at+len(node):]
		begins := before == "" || isSeparator(rune(before[len(before)-1]))
		ends := after == "" || isSeparator(rune(after[0]))
		if begins && ends {
			return before, after, true
		}
	}
	return "", "", false
}

// withPlaceholder puts {node} back in place of the node's id.
func withPlaceholder(text, node string) string {
	before, after, found := cutNode(text, node)
	if !found {
		return text
	}
	return before + placeholder + after
}

// namesNode reports text that holds the node's id or, for a fleet, {node}.
func namesNode(text, node string) bool {
	return strings.Contains(withPlaceholder(text, node), placeholder)
}

// isSibling reports whether the route would read the stream, given another node's id.
func isSibling(entry *junction.Entry, stream, node string) bool {
	before, after, found := cutNode(entry.Stream, node)
	if !found || isRespelt(entry, stream) || namesNode(stream, node) {
		return false
	}
	rest, begins := strings.CutPrefix(stream, before)
	return begins && (strings.HasSuffix(rest, after) || entry.Prefix && strings.Contains(rest, after))
}

// respellsNode reports a stream that the route would read, but for letter case and separators in the node's id.
func respellsNode(entry *junction.Entry, stream, node string) bool {
	before, after, found := cutNode(entry.Stream, node)
	rest, begins := strings.CutPrefix(stream, before)
	if !found || !begins {
		return false
	}
	for end := range min(len(rest), maxNameBytes) + 1 {
		id := rest[:end]
		tail := rest[end:]
		endsWord := tail == "" || isSeparator(rune(tail[0]))
		fits := tail == after || entry.Prefix && endsWord && strings.HasPrefix(tail, after)
		if fits && id != node && bare(id) == bare(node) {
			return true
		}
	}
	return false
}

// isRespelt reports a stream that the route would read, but for letter case and separators.
func isRespelt(entry *junction.Entry, stream string) bool {
	if !entry.Prefix {
		return bare(stream) == bare(entry.Stream)
	}
	// The prefix must end where a word does, or that of node_1 would be found in the streams of node_12.
	words := strings.FieldsFunc(stream, isSeparator)
	for end := range words {
		if bare(strings.Join(words[:end+1], "")) == bare(entry.Stream) {
			return true
		}
	}
	return false
}

// typeIndex finds the routed type that an event's type stands for.
type typeIndex struct {
	// routed holds the longest first, since one may be the end of another.
	routed []routedType
	known  map[string]string
}

type routedType struct {
	name     string
	variants *regexp.Regexp
}

var (
	versionMarks = regexp.MustCompile(`(?i)^v\d+[\W_]|[\W_]v?\d+$`)
	namespace    = regexp.MustCompile(`^.*[.:/+]([A-Z][a-z]+[A-Z])`)
)

func newTypeIndex(entries []junction.Entry) *typeIndex {
	index := &typeIndex{known: map[string]string{}}
	for _, entry := range entries {
		index.routed = append(index.routed, routedType{name: entry.Type, variants: variantsOf(entry.Type)})
		index.known[entry.Type] = entry.Type
	}
	slices.SortStableFunc(index.routed, func(a, b routedType) int { return len(b.name) - len(a.name) })
	return index
}

// variantsOf matches the type in any letter case, with any separators, namespace or version, and with Event after it.
func variantsOf(routed string) *regexp.Regexp {
	core := namespace.ReplaceAllString(versionMarks.ReplaceAllString(routed, ""), "$1")
	letters := strings.Join(strings.Split(bare(core), ""), `[\W_]?`)
	return regexp.MustCompile(`(?i)(^|[^a-z])` + letters + `([\W_]?event)?([\W_]?v?\d+(\.\d+)*)?($|[^\w-])`)
}

// meantBy returns the routed type of which this is a variant, or nothing.
func (x *typeIndex) meantBy(eventType string) string {
	meant, isKnown := x.known[eventType]
	if isKnown || len(eventType) > maxNameBytes {
		return meant
	}
	for _, routed := range x.routed {
		isMisspelt := len(routed.name) >= minMisspeltLength && levenshtein.ComputeDistance(routed.name, eventType) <= maxTypos
		if isMisspelt || routed.variants.MatchString(eventType) {
			meant = routed.name
			break
		}
	}
	if len(x.known) < maxIndexedTypes {
		x.known[strings.Clone(eventType)] = meant
	}
	return meant
}
