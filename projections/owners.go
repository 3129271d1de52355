package projections

import (
	"context"
	"regexp"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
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

// IsVersion reports whether the name is that of any version of the projection.
func (d Definition) IsVersion(projection string) bool { return d.related(projection) }

// TargetPrefix begins the name of the target of every version of a junction.
func (d Definition) TargetPrefix() string { return d.Target[:len(d.Target)-hashLength] }

// IsTargetVersion reports whether any version of a junction emits to the stream.
func (d Definition) IsTargetVersion(stream string) bool {
	version, ok := strings.CutPrefix(stream, d.TargetPrefix())
	return ok && d.related(d.family+version)
}

// Installed names all of the server's projections.
func (d Definition) Installed(ctx context.Context, store Store) ([]string, error) {
	listed, err := d.list(ctx, store)
	var names []string
	for _, projection := range listed {
		names = append(names, projection.Name)
	}
	return names, err
}

// Remove deletes one projection. What it emitted stays.
func Remove(ctx context.Context, store eventlog.Projector, name string) error {
	return Definition{Name: name}.explain(remove(ctx, store, name))
}
