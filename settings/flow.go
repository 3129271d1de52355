package settings

import (
	"strings"

	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// flow is the single node's or, with {node} left open, the fleet's.
func (l *loader) flow(m members) pipe.Flow {
	flow := pipe.Flow{
		Rule:         statemachine.Rule(l.choice("rule")),
		LostAfter:    l.number("lost-after", maxCount),
		OutputStream: l.outputStream(m),
		OutputType:   l.text("output-type"),
	}
	l.refuseSystemName("output-type", flow.OutputType)

	l.inForce = l.validRoutes(m)
	var routes []junction.Route
	for _, route := range l.inForce {
		routes = append(routes, route.Route)
	}
	var err error
	if m.isFleet {
		flow.Routes, err = junction.NewFleetTable(routes)
	} else {
		flow.Routes, err = junction.NewTable(m.idInNames(), routes)
	}
	if err != nil {
		l.fault("node", "%v", err)
		return flow
	}
	if l.use.takes(Routes) {
		l.refuseLoops(flow)
	}
	return flow
}

func (l *loader) outputStream(m members) string {
	const key = "output-stream"
	text := l.text(key)
	stream := junction.ForNode(text, m.idInNames())
	l.refuseSystemName(key, stream)
	if strings.HasSuffix(text, "*") {
		l.fault(key, "%q is a prefix: name one stream", text)
	}
	if kind, isOwn := ownStream(stream, false); isOwn {
		l.fault(key, "%q is the service's %s stream", stream, kind)
	}
	if err := junction.ValidatePlaceholders(text); err != nil {
		l.fault(key, "%v", err)
	} else if m.isFleet && !strings.Contains(text, placeholder) {
		l.fault(key, "each node of a fleet needs a stream of its own: give --output-stream with {node} in it, such as %q", text+"-"+placeholder)
	}
	return stream
}

func (l *loader) refuseSystemName(key, name string) {
	if name == "" {
		l.fault(key, "is empty")
	}
	if strings.HasPrefix(name, "$") {
		l.fault(key, "%q begins with $, which marks the store's own streams and events", name)
	}
}

// refuseLoops keeps the service from reading what it writes.
func (l *loader) refuseLoops(flow pipe.Flow) {
	var previous sourcedRoute
	for i, route := range l.inForce {
		// A stream's default routes come together, and one fault says it for them all.
		if route.key == previous.key && route.Stream == previous.Stream {
			continue
		}
		previous = route
		entry := flow.Routes.Given()[i]
		if entry.Reads(flow.OutputStream) {
			l.fault("output-stream", "%q is also read by %s %q (%s)", flow.OutputStream, route.key, route.Stream, route.source)
		}
		if kind, isOwn := readsOwnStream(entry); isOwn {
			l.faultAt(route.key, route.source, "%q also matches the service's own %s streams", route.Stream, kind)
		}
	}
}

// ownPrefix begins the names of the streams that the service keeps for itself.
const ownPrefix = "detecting_tension_"

// ownStreams is how those names go on, for every node, flow and version.
var ownStreams = []struct {
	kind, name string
	isPrefix   bool
}{
	{"input", ownPrefix + "input-", true},
	{"input", ownPrefix + "input_", true},
	{"input", ownPrefix + "fleet_input-", true},
	{"checkpoint", ownPrefix + "checkpoint-", true},
	{"checkpoint", ownPrefix + "checkpoint_", true},
	{"checkpoint", pipe.FleetCheckpointPrefix, true},
	{"corrections", junction.CorrectionsStream(""), true},
	{"staging ledger", ownPrefix + "staging-", true},
	{"lease", ownPrefix + "lease-", true},
	{"start point", pipe.StartsStream, false},
}

// ownStream reports whether a name, or any that begins with it, is one of [ownStreams].
func ownStream(name string, isPrefix bool) (kind string, isOwn bool) {
	for _, own := range ownStreams {
		if name == own.name || own.isPrefix && strings.HasPrefix(name, own.name) || isPrefix && strings.HasPrefix(own.name, name) {
			return own.kind, true
		}
	}
	return "", false
}

func readsOwnStream(entry junction.Entry) (kind string, isOwn bool) {
	head, _, isOpen := strings.Cut(entry.Stream, placeholder)
	if isOpen && !strings.HasPrefix(head, ownPrefix) {
		return "", false // Such a pattern finds no node in the service's streams.
	}
	return ownStream(head, entry.Prefix || isOpen)
}
