package projections

import (
	"regexp"
	"strings"
)

// The names of a node's projections and input streams. An id may begin with another
// and may end in what looks like a hash, but only the last eight digits are the version.
var (
	junctionName = regexp.MustCompile(`^detecting_tension_junction(?:_[0-9a-f]{8})?-(.+)-[0-9a-f]{8}$`)
	stagingName  = regexp.MustCompile(`^` + ledgerPrefix + `(.+)-[0-9a-f]{8}$`)
	inputName    = regexp.MustCompile(`^detecting_tension_input(?:_[0-9a-f]{8})?-(.+)-[0-9a-f]{8}$`)
)

// JunctionOwner is the node whose junction, of any flow and version, has this name. It is empty if there is none.
func JunctionOwner(projection string) string { return owner(junctionName, projection) }

// StagingOwner is [JunctionOwner] for a staging junction.
func StagingOwner(projection string) string { return owner(stagingName, projection) }

// InputOwner is [JunctionOwner] for the stream that a junction emits to.
func InputOwner(stream string) string { return owner(inputName, stream) }

func owner(pattern *regexp.Regexp, name string) string {
	match := pattern.FindStringSubmatch(name)
	if match == nil {
		return ""
	}
	return match[1]
}

// Ledger names the stream that records a node's staging junctions.
func Ledger(node string) string { return ledgerPrefix + node }

// TargetPrefix begins the name of the target of every version of a junction.
func (d Definition) TargetPrefix() string { return d.Target[:len(d.Target)-hashLength] }

// IsTargetVersion reports whether any version of a junction emits to the stream.
func (d Definition) IsTargetVersion(stream string) bool {
	version, ok := strings.CutPrefix(stream, d.TargetPrefix())
	return ok && d.IsVersion(d.family+version)
}
