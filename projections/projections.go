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

// Junction is a node's junction for a table of routes, given as JSON.
func Junction(node string, routes json.RawMessage) Definition {
	script := fmt.Sprintf("var routes = %s;\n\n%s", routes, junctionScript)
	family, version := "detecting_tension_junction-"+node+"-", hash(script)
	target := "detecting_tension_input-" + node + "-" + version
	return Definition{
		Name:       family + version,
		Script:     fmt.Sprintf("var target = %s;\n%s", quote(target), script),
		Target:     target,
		family:     family,
		disposable: true,
	}
}

const hashLength = 8

func hash(script string) string {
	sum := sha256.Sum256([]byte(script))
	return hex.EncodeToString(sum[:])[:hashLength]
}

// related reports whether a name is of this family. One node's id may begin
// with another's, so the rest must be a hash and nothing more.
func (d Definition) related(name string) bool {
	version, ok := strings.CutPrefix(name, d.family)
	return ok && len(version) == hashLength && strings.Trim(version, "0123456789abcdef") == ""
}

// quote makes a JavaScript literal. JSON from Go is one, as it escapes U+2028 and U+2029.
func quote(text string) []byte {
	literal, _ := json.Marshal(text) // A string always encodes.
	return literal
}
