package pipe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
)

// StartsStream holds the start points of all flows in a store, and lists its fleets.
const StartsStream = "detecting_tension_starts"

const (
	startFormat = 1
	// The types of the events in [StartsStream].
	startedType = "Started"
	clearedType = "StartCleared"
	// startsPerAppend keeps an append below any server's size limit.
	startsPerAppend = 32
)

// StartAt says where a flow that has no saved state begins. The zero value is the beginning of the log.
type StartAt struct {
	// Now writes no output for the history.
	Now bool
	// InTransit, with Now, is the count at that point, so that the history is not even read.
	InTransit *uint64
}

// Start is a stored start point. The zero value is the beginning of the log.
type Start struct {
	// Event is where the log holds it. No output is owed for a cause before that.
	Event     eventlog.Locator
	InTransit *uint64
	// Deleted counts the events that the output stream had had by then, if none of them could be read.
	Deleted uint64
}

// State is where the counting begins.
func (s Start) State() State {
	if s.InTransit == nil {
		return State{}
	}
	return stateWithInTransit(*s.InTransit, s.Event.Position)
}

// checkpoints gives the start point as a checkpoint, if it must account for deleted outputs.
func (s Start) checkpoints(stream output.Stream) []Checkpoint {
	if s.Deleted == 0 {
		return nil
	}
	return []Checkpoint{{Fingerprint: stream.Fingerprint, NextOutput: s.Deleted, Floor: s.Event.Position, State: s.State()}}
}

// startBody names one node's output stream or, for all nodes, one with {node} in it.
type startBody struct {
	Format       int     `json:"format"`
	OutputStream string  `json:"outputStream"`
	AllNodes     bool    `json:"allNodes,omitempty"`
	InTransit    *uint64 `json:"inTransit,omitempty"`
	Deleted      uint64  `json:"deleted,omitempty"`
}

// Starts is the start points that a store holds, by output stream. Replicas may
// each store one for the same flow, and the first decides.
type Starts struct {
	ofNode, ofAllNodes map[string]Start
	// fleets are those that have been listed, oldest first.
	fleets []listedFleet
}

// ReadStarts reads them. An account that may not do so finds none.
func ReadStarts(ctx context.Context, log eventlog.Reader) (Starts, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	starts := Starts{ofNode: map[string]Start{}, ofAllNodes: map[string]Start{}}
	for record, err := range log.Read(ctx, StartsStream, eventlog.Range{}) {
		if eventlog.IsBarred(err) {
			break
		}
		if err != nil {
			return Starts{}, err
		}
		starts.add(record)
	}
	return starts, nil
}

func (s Starts) byOutputStream(allNodes bool) map[string]Start {
	if allNodes {
		return s.ofAllNodes
	}
	return s.ofNode
}

func (s *Starts) add(record eventlog.Record) {
	if record.Type == fleetListedType {
		s.addFleet(record)
		return
	}
	var body startBody
	if json.Unmarshal(record.Data, &body) != nil || body.Format != startFormat {
		return
	}
	starts := s.byOutputStream(body.AllNodes)
	_, isTaken := starts[body.OutputStream]
	if record.Type == startedType && !isTaken {
		starts[body.OutputStream] = Start{Event: record.Locator(), InTransit: body.InTransit, Deleted: body.Deleted}
	}
	if record.Type == clearedType {
		delete(starts, body.OutputStream)
	}
}

func (s *Starts) addFleet(record eventlog.Record) {
	var fleet listedFleet
	isReadable := json.Unmarshal(record.Data, &fleet) == nil && fleet.Format == startFormat
	if isReadable && !slices.Contains(s.fleets, fleet) {
		s.fleets = append(s.fleets, fleet)
	}
}

// Of returns the start point of one node's flow or, if {node} is left open in it, that of all nodes.
func (s Starts) Of(flow Flow) Start {
	if flow.Routes.Fleet() {
		return s.ofAllNodes[flow.OutputStream]
	}
	first := s.ofNode[flow.OutputStream]
	for template, start := range s.ofAllNodes {
		isEarlier := first == Start{} || first.Event.After(start.Event.Position)
		if isEarlier && flow.writesTo(template) {
			first = start
		}
	}
	return first
}

// newFlow is a flow that has no saved state.
type newFlow struct {
	flow Flow
	// deleted is as in [Start].
	deleted uint64
}

// storeStarts stores the present as the start point of each flow, and reads all start points again.
func storeStarts(ctx context.Context, log output.Store, flows []newFlow, inTransit *uint64) (Starts, error) {
	if err := appendStarts(ctx, log, startedType, flows, inTransit); err != nil {
		return Starts{}, err
	}
	starts, err := ReadStarts(ctx, log)
	if err == nil && starts.Of(flows[0].flow) == (Start{}) {
		err = eventlog.Problemf("give this account the right to read it", "the start point cannot be read back from %q", StartsStream)
	}
	return starts, err
}

// ClearStart makes the store forget each flow's own start point. See [Starts.HasOwn].
func ClearStart(ctx context.Context, log eventlog.Appender, flows ...Flow) error {
	var cleared []newFlow
	for _, flow := range flows {
		cleared = append(cleared, newFlow{flow: flow})
	}
	return appendStarts(ctx, log, clearedType, cleared, nil)
}

func appendStarts(ctx context.Context, log eventlog.Appender, eventType string, flows []newFlow, inTransit *uint64) error {
	for part := range slices.Chunk(flows, startsPerAppend) {
		var events []eventlog.Event
		for _, started := range part {
			flow := started.flow
			body := startBody{Format: startFormat, OutputStream: flow.OutputStream, AllNodes: flow.Routes.Fleet(), InTransit: inTransit, Deleted: started.deleted}
			events = append(events, newEvent(eventType, body))
		}
		bounded, cancel := context.WithTimeout(ctx, writeTimeout)
		_, err := log.Append(bounded, StartsStream, eventlog.Any, events...)
		cancel()
		if errors.Is(err, eventlog.ErrDenied) {
			return eventlog.Problemf("give this account the rights to read and write it", "storing the start point in %q: %w", StartsStream, err)
		}
		if err != nil {
			return fmt.Errorf("storing the start point in %q: %w", StartsStream, err)
		}
	}
	return nil
}

// junctionStart is the event up to which the junction need emit nothing, or zero.
// Fleets of named nodes share their junction, so it must serve any of them.
func (f Fleet) junctionStart(starts Starts) eventlog.Locator {
	start := starts.Of(f.Flow)
	if start.InTransit == nil || !f.IsSingle() && !f.AllNodes {
		return eventlog.Locator{}
	}
	return start.Event
}

// HasOwn reports whether a start point was stored for this very flow, and not only for all nodes.
func (s Starts) HasOwn(flow Flow) bool {
	_, found := s.byOutputStream(flow.Routes.Fleet())[flow.OutputStream]
	return found
}
