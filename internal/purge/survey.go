package purge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/projections"
)

type set map[string]bool

// survey is the service's streams, as $all shows them. The settings name only the
// present version of one flow, and a projection that is uninstalled leaves its stream behind.
type survey struct {
	// streams may hold some that have been deleted.
	streams set
	// outputs holds, for each node, the output streams that its own checkpoints or a fleet's name.
	outputs map[string]set
	// writers is the reverse of outputs.
	writers map[string][]string
	// fleets is by checkpoint stream.
	fleets map[string]*pastFleet
}

// pastFleet is a fleet that has run on the store, and may still.
type pastFleet struct {
	outputStream string
	nodes        set
}

var checkpointName = regexp.MustCompile(`^detecting_tension_checkpoint(?:_[0-9a-f]{8})?-(.+)$`)

// checkpointOwner is the node whose checkpoint stream, of any flow, has this name. It is empty if there is none.
func checkpointOwner(stream string) string {
	match := checkpointName.FindStringSubmatch(stream)
	if match == nil {
		return ""
	}
	return match[1]
}

// streamOwner is [checkpointOwner] for a node's input streams too.
func streamOwner(stream string) string {
	return cmp.Or(checkpointOwner(stream), projections.InputOwner(stream))
}

// prefixesOf lets through the fleet's input and checkpoint streams, and as few of other nodes' as a prefix can.
func prefixesOf(fleet pipe.Fleet) []string {
	node := fleet.Flow.Routes.Node()
	prefixes := []string{
		"detecting_tension_input-" + node, "detecting_tension_input_",
		"detecting_tension_checkpoint-" + node, "detecting_tension_checkpoint_",
		pipe.FleetCheckpointPrefix,
	}
	if !fleet.IsSingle() {
		prefixes = append(prefixes, fleet.Flow.Projection().TargetPrefix())
	}
	return prefixes
}

func surveyStore(ctx context.Context, log eventlog.Log, fleet pipe.Fleet) (survey, error) {
	bounded, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	head, err := eventlog.Head(bounded, log)
	if errors.Is(err, eventlog.ErrDenied) {
		return survey{}, eventlog.Problemf("use an account in $admins", "only $all shows the streams of a node's other versions and flows: %w", err)
	}
	if err != nil {
		return survey{}, fmt.Errorf("reading $all: %w", err)
	}
	s := survey{streams: set{}, outputs: map[string]set{}, writers: map[string][]string{}, fleets: map[string]*pastFleet{}}
	for record, err := range eventlog.ReadAll(ctx, log, eventlog.Position{}, head, prefixesOf(fleet)) {
		if err != nil {
			return survey{}, fmt.Errorf("reading $all: %w", err)
		}
		s.take(record)
	}
	return s, nil
}

func (s survey) take(record eventlog.Record) {
	s.streams[record.Stream] = true
	roster, isCheckpoint := pipe.RosterOf(record)
	if !isCheckpoint {
		return
	}
	owner := checkpointOwner(record.Stream)
	if owner != "" && roster.OutputStream != "" {
		s.addOutput(owner, roster.OutputStream)
	}
	if !strings.HasPrefix(record.Stream, pipe.FleetCheckpointPrefix) {
		return
	}
	fleet := s.fleets[record.Stream]
	if fleet == nil {
		fleet = &pastFleet{outputStream: roster.OutputStream, nodes: set{}}
		s.fleets[record.Stream] = fleet
	}
	for _, node := range roster.Nodes {
		if !fleet.nodes[node] {
			fleet.nodes[node] = true
			s.addOutput(node, junction.ForNode(fleet.outputStream, node))
		}
	}
}

func (s survey) addOutput(node, stream string) {
	if s.outputs[node][stream] {
		return
	}
	if s.outputs[node] == nil {
		s.outputs[node] = set{}
	}
	s.outputs[node][stream] = true
	s.writers[stream] = append(s.writers[stream], node)
}
