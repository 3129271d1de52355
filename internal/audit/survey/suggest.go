package survey

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/detecting-tension/detecting-tension/junction"
)

// This file writes the route that would take the events which were seen.

// routeYAML writes a route on one line, as the settings file takes it. node is empty for a fleet.
func routeYAML(entry junction.Entry, node string) string {
	stream := withPlaceholder(entry.Stream, node)
	if entry.Prefix {
		stream += "*"
	}
	// Go's escapes in a quoted string mean the same in YAML.
	fields := []string{"stream: " + strconv.Quote(stream), "type: " + strconv.Quote(entry.Type)}
	if entry.Each != nil {
		fields = append(fields, "each: "+strconv.Quote(entry.Each.String()))
	}
	var conditions []string
	for _, condition := range entry.Where {
		conditions = append(conditions, fmt.Sprintf("%q: %q", condition.Path, withPlaceholder(condition.Equals, node)))
	}
	if len(conditions) > 0 {
		fields = append(fields, "where: {"+strings.Join(conditions, ", ")+"}")
	}
	if entry.Key != nil {
		fields = append(fields, "key: "+strconv.Quote(entry.Key.String()))
	}
	fields = append(fields, "input: "+string(entry.Input))
	return "{" + strings.Join(fields, ", ") + "}"
}

// routesFor writes the route once for each of the types.
func (s *Survey) routesFor(entry junction.Entry, types ...string) []string {
	var routes []string
	for _, eventType := range types {
		entry.Type = eventType
		routes = append(routes, routeYAML(entry, s.node))
	}
	return routes
}

// adding is the remedy that adds the routes.
func adding(routes []string) string {
	return "add to extra-routes in the settings file: " + strings.Join(routes, ", ")
}

// ExtraRoutes gathers the routes of the likely hints as lines of the settings file. It is empty if they have none.
func ExtraRoutes(hints []Hint) string {
	var lines []string
	for _, hint := range hints {
		for _, route := range hint.routes {
			line := "  - " + route + "\n"
			if hint.Likely && !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
		}
	}
	if len(lines) == 0 {
		return ""
	}
	return "extra-routes:\n" + strings.Join(lines, "")
}

// movedTo returns the route with a stream that covers those which were seen, or else the likeliest of them.
func movedTo(entry junction.Entry, streams []string, node string) junction.Entry {
	isOwn := func(stream string) bool { return namesNode(stream, node) || isRespelt(&entry, stream) }
	stream := streams[max(0, slices.IndexFunc(streams, isOwn))]
	// The last word of a name is taken to tell apart the streams of blocks, or of a fleet's nodes.
	lastWord := strings.LastIndexFunc(stream, isSeparator) + 1
	isPerNode := node == "" && namesNode(entry.Stream, node)
	cutsNode := namesNode(stream, node) && !namesNode(stream[:lastWord], node)

	switch {
	case lastWord == 0, cutsNode, !isPerNode && !entry.Prefix:
		entry.Stream = stream
		entry.Prefix = false
	case isPerNode:
		entry.Stream = stream[:lastWord] + placeholder
		entry.Prefix = false
	default:
		entry.Stream = stream[:lastWord]
	}
	return entry
}
