package junction

import (
	"encoding/json"

	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/projections"
)

// The parts of an event, as the script names them.
const (
	scriptBody     = "body"
	scriptMetadata = "metadata"
)

// scriptRoute is an entry as projections/junction.js takes it.
type scriptRoute struct {
	// Stream is the parts around each {node} that is left open, so it is one part if none is.
	Stream []string `json:"stream"`
	Prefix bool     `json:"prefix"`
	// OwnerRank is zero unless the route reads a node's own streams. The highest gives the owner.
	OwnerRank int    `json:"ownerRank"`
	Type      string `json:"type"`
	// NeedsBody and NeedsMetadata say which parts of an event must be readable.
	NeedsBody     bool              `json:"needsBody"`
	NeedsMetadata bool              `json:"needsMetadata"`
	Where         []scriptCondition `json:"where"`
	Key           *scriptPath       `json:"key"`
	Each          *scriptPath       `json:"each"`
	Input         input.Kind        `json:"input"`
}

type scriptCondition struct {
	Path *scriptPath `json:"path"`
	// Equals is in parts, like a stream.
	Equals []string `json:"equals"`
}

type scriptPath struct {
	Source string `json:"source"`
	// Array is set if Names lead on from an element of that array.
	Array []string `json:"array"`
	Names []string `json:"names"`
}

// Projection is the JavaScript junction that applies the table in the server.
// flow is empty for the default output stream. Otherwise it is a short tag, which
// gives the projection a family of its own.
func (t *Table) Projection(flow string) projections.Definition {
	routes := make([]scriptRoute, len(t.entries))
	for i := range t.entries {
		routes[i] = t.entries[i].forScript()
	}
	for place, i := range t.owners {
		routes[i].OwnerRank = len(t.owners) - place
	}
	text, _ := json.Marshal(routes) // Strings, numbers and booleans always encode.
	if t.Fleet() {
		return projections.FleetJunction(flow, text)
	}
	return projections.Junction(t.node, flow, text)
}

func (e *Entry) forScript() scriptRoute {
	route := scriptRoute{
		Stream: e.open.partsOr(e.Stream),
		Prefix: e.Prefix,
		Type:   e.Type,
		Where:  []scriptCondition{},
		Each:   e.Each.forScript(nil),
		Input:  e.Input,
	}
	route.Key = e.Key.forScript(route.Each)
	if route.Each != nil {
		route.need(route.Each)
	}
	for _, condition := range e.Where {
		path := condition.Path.forScript(route.Each)
		route.Where = append(route.Where, scriptCondition{Path: path, Equals: condition.open.partsOr(condition.Equals)})
		route.need(path)
	}
	return route
}

func (r *scriptRoute) need(path *scriptPath) {
	if path.Source == scriptBody {
		r.NeedsBody = true
	} else {
		r.NeedsMetadata = true
	}
}

func (p pattern) partsOr(literal string) []string {
	if p == nil {
		return []string{literal}
	}
	return p
}

// forScript says where the path begins. each is the route's array, if it has one.
func (p Path) forScript(each *scriptPath) *scriptPath {
	switch {
	case p == nil:
		return nil
	case p.inMetadata():
		return &scriptPath{Source: scriptMetadata, Names: p[1:]}
	case each == nil:
		return &scriptPath{Source: scriptBody, Names: p}
	case p[0] == elementItself:
		return &scriptPath{Source: each.Source, Array: each.Names, Names: []string{}}
	}
	return &scriptPath{Source: each.Source, Array: each.Names, Names: p}
}
