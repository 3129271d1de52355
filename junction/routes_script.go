package junction

import (
	"encoding/json"

	"github.com/detecting-tension/detecting-tension/projections"
)

// Projection is the JavaScript junction that applies the table in the server.
// flow is empty for the default output stream. Otherwise it is a short tag, which
// gives the projection a family of its own.
func (t *Table) Projection(flow string) projections.Definition {
	routes, _ := json.Marshal(t.Entries()) // Strings and booleans always encode.
	if t.Fleet() {
		return projections.FleetJunction(flow, routes)
	}
	return projections.Junction(t.node, flow, routes)
}
