package settings

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

// The keys of the lists of routes, which only the file can hold.
const (
	routesKey      = "routes"
	extraRoutesKey = "extra-routes"
)

// routeList is one of those lists. Its source is empty if the file does not have it.
type routeList struct {
	key, source string
	routes      []sourcedRoute
	// incomplete is set if a route could not be read, and is left out.
	incomplete bool
}

// sourcedRoute is a route, and the setting that gave it.
type sourcedRoute struct {
	junction.Route
	key, source string
}

func (r sourcedRoute) namesNode() bool {
	texts := append(slices.Collect(maps.Values(r.Where)), r.Stream)
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, placeholder) })
}

func (r sourcedRoute) line() Line {
	text := r.Type + " in " + r.Stream
	if r.Each != "" {
		text += ", each of " + r.Each
	}
	for _, path := range slices.Sorted(maps.Keys(r.Where)) {
		text += fmt.Sprintf(", %s=%q", path, r.Where[path])
	}
	text += " is " + string(r.Input)
	if r.Key != "" {
		text += ", with key " + r.Key
	}
	return Line{Key: r.key, Value: text, Source: r.source}
}

// validRoutes gives the file's routes or else the default ones, and then the extra ones. It leaves out those at fault.
func (l *loader) validRoutes(m members) []sourcedRoute {
	faultsBefore := len(l.faults)
	var routes []sourcedRoute
	if l.routes.source == "" {
		routes = l.defaultRoutes(m)
	} else {
		l.refuseReplacedStreams()
		l.refuseMissingInputs()
	}
	for _, route := range slices.Concat(l.routes.routes, l.extraRoutes.routes) {
		if l.usableRoute(route, m) {
			routes = append(routes, route)
		}
	}
	isWhole := len(l.faults) == faultsBefore && !l.routes.incomplete && !l.extraRoutes.incomplete
	if m.isFleet && isWhole && l.use.takes(Routes) {
		l.refuseSharedStaging(routes, m)
	}
	return routes
}

func (l *loader) defaultRoutes(m members) []sourcedRoute {
	var routes []sourcedRoute
	add := func(key, source string, ofStream []junction.Route) {
		// They differ in nothing that the user gave, so the first speaks for all.
		if !l.usableRoute(sourcedRoute{ofStream[0], key, source}, m) {
			return
		}
		for _, route := range ofStream {
			routes = append(routes, sourcedRoute{route, key, source})
		}
	}
	for _, stream := range l.values["staging-stream"] {
		add("staging-stream", stream.source, junction.DefaultRoutes([]string{stream.text}, nil))
	}
	for _, stream := range l.values["consensus-stream"] {
		add("consensus-stream", stream.source, junction.DefaultRoutes(nil, []string{stream.text}))
	}
	return routes
}

func (l *loader) usableRoute(route sourcedRoute, m members) bool {
	err := route.Validate()
	if err == nil && m.isFleet {
		err = route.ValidateForFleet()
	}
	if err == nil {
		err = junction.ValidateStream(junction.ForNode(route.Stream, m.idInNames()))
	}
	if err == nil {
		return true
	}
	for message := range strings.SplitSeq(err.Error(), "\n") {
		l.faultAt(route.key, route.source, "%s", message)
	}
	return false
}

func (l *loader) refuseReplacedStreams() {
	for _, key := range []string{"staging-stream", "consensus-stream"} {
		if l.isGiven(key) {
			l.fault(key, "cannot be used with routes (%s), which replace the default routes: remove one or the other, or write %s to add to them", l.routes.source, extraRoutesKey)
		}
	}
}

func (l *loader) refuseMissingInputs() {
	if l.routes.incomplete || l.extraRoutes.incomplete {
		return
	}
	missing := slices.Clone(input.Kinds())
	for _, route := range slices.Concat(l.routes.routes, l.extraRoutes.routes) {
		missing = slices.DeleteFunc(missing, func(kind input.Kind) bool { return kind == route.Input })
	}
	if len(missing) > 0 {
		l.faultAt(routesKey, l.routes.source, "no route gives the input %v, and the rule needs all three: to add to the default routes, write %s", missing, extraRoutesKey)
	}
}
