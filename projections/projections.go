// Package projections holds the JavaScript that runs inside EventStoreDB, and installs it.
//
// An installed projection is never edited. Its name ends in a hash of its script
// and settings, so an upgrade or a rollback is another projection of the same family.
package projections

import (
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
)

//go:embed junction.js
var junctionScript string

//go:embed common.js
var commonScript string

// Definition is a projection that can be installed.
type Definition struct {
	Name   string
	Script string
	// Target is the stream that it emits to.
	Target string

	// family is the name without its hash.
	family string
	// disposable is a target whose readers drop repeats, so it may be deleted and filled again.
	disposable bool
}

// Junction is a node's junction for a table of routes, given as JSON. flow is
// empty for the node's default output stream, and otherwise a short tag.
func Junction(node, flow string, routes json.RawMessage) Definition {
	// The tag comes before the first hyphen, where no node's id can reach.
	return junction("detecting_tension_", flowTag("_", flow)+"-"+node+"-", routes)
}

// FleetJunction is [Junction] for a table in which {node} is left open.
func FleetJunction(flow string, routes json.RawMessage) Definition {
	return junction("detecting_tension_fleet_", flowTag("-", flow)+"-", routes)
}

// strictMode must begin a script. The server runs it a little faster so.
const strictMode = `"use strict";`

func junction(before, after string, routes json.RawMessage) Definition {
	script := fmt.Sprintf("var routes = %s;\n\n%s", routes, junctionScript+commonScript)
	version := hash(script)
	family := before + "junction" + after
	target := before + "input" + after + version
	return Definition{
		Name:       family + version,
		Script:     fmt.Sprintf("%s\nvar target = %s;\n%s", strictMode, quote(target), script),
		Target:     target,
		family:     family,
		disposable: true,
	}
}

// flowTag is the part of a name that tells the flow. It holds no hyphen but the separator.
func flowTag(separator, flow string) string {
	if flow == "" {
		return ""
	}
	if strings.Contains(flow, "-") {
		flow = hash(flow)
	}
	return separator + flow
}

// After returns a junction with the same name and target, which emits nothing
// for the events up to and including the given one.
func (d Definition) After(stream string, revision uint64) Definition {
	d.Script = fmt.Sprintf("%s\nvar start = {stream: %s, revision: %d};\n", d.Script, quote(stream), revision)
	return d
}

const hashLength = 8

func hash(script string) string {
	sum := sha256.Sum256([]byte(script))
	return hex.EncodeToString(sum[:])[:hashLength]
}

// IsVersion reports whether a name is that of any version of the projection. One
// node's id may begin with another's, so the rest must be a hash and nothing more.
func (d Definition) IsVersion(name string) bool {
	version, ok := strings.CutPrefix(name, d.family)
	return ok && len(version) == hashLength && strings.Trim(version, "0123456789abcdef") == ""
}

// quote makes a JavaScript literal. JSON from Go is one, as it escapes U+2028 and U+2029.
func quote(text string) []byte {
	literal, _ := json.Marshal(text) // A string always encodes.
	return literal
}
