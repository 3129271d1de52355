package settings

import (
	"slices"
	"strings"

	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// maxNodeLength bounds what each {node} grows to. It leaves room for a public key as the id.
const maxNodeLength = 512

// flow checks all that it can even without a node, so that one run shows every fault.
func (l *loader) flow() pipe.Flow {
	node := l.text("node")
	if len(node) > maxNodeLength {
		l.fault("node", "is longer than %d bytes", maxNodeLength)
	}
	if node == "" || len(node) > maxNodeLength || !plain(node) {
		node = "{node}"
	}
	flow := pipe.Flow{
		Rule:         oneOf(l, "rule", statemachine.Pull, statemachine.Eager),
		OutputStream: junction.ForNode(l.text("output-stream"), node),
		OutputType:   l.text("output-type"),
	}
	for _, name := range [][2]string{{"output-stream", flow.OutputStream}, {"output-type", flow.OutputType}} {
		if key, text := name[0], name[1]; text == "" {
			l.fault(key, "is empty")
		} else if text[0] == '$' {
			l.fault(key, "%q begins with $, which marks the store's own streams and events", text)
		}
	}
	if strings.HasSuffix(l.text("output-stream"), "*") {
		l.fault("output-stream", "%q is a prefix: name one stream", l.text("output-stream"))
	}

	routes := l.validRoutes(node)
	var bare []junction.Route
	for _, route := range routes {
		bare = append(bare, route.Route)
	}
	var err error
	if flow.Routes, err = junction.NewTable(node, bare); err != nil {
		l.fault("node", "%v", err)
		return flow
	}
	l.refuseLoops(flow, routes)
	return flow
}

// validRoutes gives the file's routes or else the default ones, less those at fault.
func (l *loader) validRoutes(node string) []sourcedRoute {
	var routes []sourcedRoute
	for _, key := range []string{"staging-stream", "consensus-stream"} {
		if l.routesSource != "" {
			if l.values[key][0].layer != byDefault {
				l.fault(key, "cannot be used with routes (%s), which replace the default routes: remove one or the other", l.routesSource)
			}
			continue
		}
		for _, v := range l.values[key] {
			staging, consensus := []string{v.text}, []string(nil)
			if key == "consensus-stream" {
				staging, consensus = consensus, staging
			}
			if err := junction.ValidateStream(junction.ForNode(v.text, node)); err != nil {
				l.faultAt(key, v.source, "%v", err)
				continue
			}
			for _, route := range junction.DefaultRoutes(staging, consensus) {
				routes = append(routes, sourcedRoute{route, key, v.source})
			}
		}
	}
	missing := slices.Clone(input.Kinds())
	for _, route := range l.routes {
		missing = slices.DeleteFunc(missing, func(kind input.Kind) bool { return kind == route.Input })
		applied := route.Route
		applied.Stream = junction.ForNode(route.Stream, node)
		if err := applied.Validate(); err != nil {
			for message := range strings.SplitSeq(err.Error(), "\n") {
				l.faultAt(route.key, route.source, "%s", message)
			}
		} else {
			routes = append(routes, route)
		}
	}
	if len(l.routes) > 0 && !l.routesBroken && len(missing) > 0 {
		l.faultAt("routes", l.routesSource, "no route gives the input %v, and the rule needs all three", missing)
	}
	return routes
}

// refuseLoops keeps the service from reading what it writes.
func (l *loader) refuseLoops(flow pipe.Flow, routes []sourcedRoute) {
	own := []Line{
		{Key: "input", Value: flow.Projection().Target},
		{Key: "checkpoint", Value: flow.CheckpointStream()},
		{Key: "corrections", Value: junction.CorrectionsStream(flow.Routes.Node())},
	}
	for _, stream := range own {
		if stream.Value == flow.OutputStream {
			l.fault("output-stream", "%q is the service's %s stream", stream.Value, stream.Key)
		}
	}
	var last string
	for i, route := range routes {
		// A stream's default routes come together, and one fault says it for them all.
		if last == route.key+route.Stream {
			continue
		}
		last = route.key + route.Stream
		entry := flow.Routes.Entries()[i]
		if entry.Reads(flow.OutputStream) {
			l.fault("output-stream", "%q is also read by %s %q (%s)", flow.OutputStream, route.key, route.Stream, route.source)
		}
		for _, stream := range own {
			if entry.Reads(stream.Value) {
				l.faultAt(route.key, route.source, "%q also matches the service's own %s stream, %q", route.Stream, stream.Key, stream.Value)
			}
		}
	}
}
