package junction

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// metadataRoot is the first name of a path that leads into the metadata.
	metadataRoot = "$metadata"
	// elementItself is the path of an array's element that is no object.
	elementItself = "."
)

// Path is the names that lead to a value in an event.
type Path []string

func parsePath(text string) Path {
	switch text {
	case "":
		return nil
	case elementItself:
		return Path{elementItself}
	}
	return strings.Split(text, ".")
}

// String gives the path as a route has it.
func (p Path) String() string { return strings.Join(p, ".") }

func (p Path) inMetadata() bool { return len(p) > 0 && p[0] == metadataRoot }

// validatePath refuses the notations of other tools, and slips of the hand. They
// would be taken as names, and the route would silently never match.
func validatePath(text string, inElement bool) error {
	path := parsePath(text)
	var hint string
	switch {
	case text == elementItself && inElement:
		return nil
	case text == elementItself:
		hint = `"." is an element of the array that each names, and only where and key can look at it`
	case text == "" || slices.Contains(path, ""):
		hint = "a name is missing"
	case path[0] == "$":
		hint = `leave out "$."`
	case strings.HasPrefix(text, "/"):
		hint = "join the names with dots"
	case strings.ContainsAny(text, "[]") || slices.Contains(path, "*"):
		hint = "a path cannot index an array, but each goes through one"
	case slices.ContainsFunc(path, func(name string) bool { return name != strings.TrimSpace(name) }):
		hint = "a name begins or ends with a space"
	case placeholders.MatchString(text):
		hint = "a path cannot hold a placeholder"
	case strings.EqualFold(path[0], metadataRoot) && (len(path) == 1 || !path.inMetadata()):
		hint = "write " + metadataRoot + ".NAME for a field of the metadata"
	default:
		return nil
	}
	return fmt.Errorf("%q is not a path such as owner.id: %s", text, hint)
}

// pattern is text in which a fleet has left {node} open: the literal parts
// around the placeholders. It is nil for text without one.
type pattern []string

func openPattern(text string) pattern {
	if !strings.Contains(text, nodePlaceholder) {
		return nil
	}
	return strings.Split(text, nodePlaceholder)
}

// literalLength is the length of the pattern without its placeholders.
func (p pattern) literalLength() int {
	length := 0
	for _, part := range p {
		length += len(part)
	}
	return length
}

// node returns the id with which the pattern spells the text or, for a prefix,
// the beginning of the text. In a prefix the id ends at the first separator.
func (p pattern) node(text string, prefix bool) (string, bool) {
	rest, ok := strings.CutPrefix(text, p[0])
	if !ok {
		return "", false
	}
	length := (len(text) - p.literalLength()) / (len(p) - 1)
	if prefix {
		length = strings.Index(rest, p[1])
	}
	if length <= 0 {
		return "", false
	}
	id := rest[:length]
	for _, part := range p[1:] {
		if !strings.HasPrefix(rest, id) || !strings.HasPrefix(rest[length:], part) {
			return "", false
		}
		rest = rest[length+len(part):]
	}
	return id, prefix || rest == ""
}
