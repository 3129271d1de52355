package pipe

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const (
	checkpointType = "Checkpoint"
	// countsFormat has one node's counts in an event, and pageFormat the states of any number of nodes.
	countsFormat = 1
	pageFormat   = 2
	// pageBytes keeps a page below the smallest size limit that servers are given.
	pageBytes = 48 << 10
)

// Checkpoint says: under this fingerprint, the node's output stream holds every
// output that is owed up to the state's position, and had NextOutput events then.
// That stays true, so checkpoints need no order and no expected revision.
type Checkpoint struct {
	// Node is empty for the state from which a fleet's new nodes begin.
	Node        string             `json:"node"`
	Fingerprint output.Fingerprint `json:"fingerprint"`
	NextOutput  uint64             `json:"nextOutput"`
	// Floor is the position up to which no output is owed, whatever a fold says.
	Floor eventlog.Position `json:"floor,omitzero"`
	State
	// Since is where the log ended when the flow was first started. It is kept only
	// while the state is that at the beginning of the log.
	Since eventlog.Position `json:"since,omitzero"`

	// AssumesEmpty says that NextOutput is a guess: nobody has looked at the stream yet.
	AssumesEmpty bool `json:"unverified,omitempty"`
	// Dormant is a node that has been counted for, but has not begun.
	Dormant bool `json:"dormant,omitempty"`
	// Parked is a node that was refused for a fault. Recovering is one that had no machine
	// for another reason, such as that another version writes its stream.
	Parked     bool `json:"parked,omitempty"`
	Recovering bool `json:"recovering,omitempty"`

	// Written is where the log holds the checkpoint, or zero if only this process does.
	Written eventlog.Locator `json:"-"`
	// CountsOnly is a checkpoint of format 1, which knows no keys and no last Staged event.
	CountsOnly bool `json:"-"`
	// Writer is the last that was heard of the version that wrote it.
	Writer Heartbeat `json:"-"`
}

// Heartbeat is a version's newest event in a checkpoint stream.
type Heartbeat struct {
	Written eventlog.Position
	// Reached is how far that version had read upstream.
	Reached eventlog.Position
}

// page is the body of an event of format 2. A snapshot holds a checkpoint for each
// of a process's nodes, on as many pages as that takes. A page that is part of no
// snapshot only shows that its version is alive.
type page struct {
	Format int `json:"format"`
	// OutputStream and Version are the fleet's, so {node} may be left open in them.
	OutputStream string             `json:"outputStream"`
	Version      output.Fingerprint `json:"version"`
	Cursor       junction.Cursor    `json:"cursor"`
	Snapshot     uuid.UUID          `json:"snapshot,omitzero"`
	Pages        int                `json:"pages,omitempty"`
	Nodes        []json.RawMessage  `json:"nodes,omitempty"`
}

// pageEntry is an element of a page's Nodes.
type pageEntry struct {
	Checkpoint
	// OwnCursor is absent if it is the page's.
	OwnCursor *junction.Cursor `json:"cursor,omitempty"`
}

// encodeSnapshot spreads the checkpoints over pages that are otherwise like the given one.
func encodeSnapshot(blank page, checkpoints []Checkpoint) []eventlog.Event {
	var (
		pages [][]json.RawMessage
		room  int
	)
	for _, checkpoint := range checkpoints {
		entry := pageEntry{Checkpoint: checkpoint}
		if checkpoint.Cursor != blank.Cursor {
			entry.OwnCursor = &checkpoint.Cursor
		}
		encoded, _ := json.Marshal(entry) // Strings and numbers always encode.
		if len(encoded) > room {
			pages = append(pages, nil)
			room = pageBytes
		}
		pages[len(pages)-1] = append(pages[len(pages)-1], encoded)
		room -= len(encoded)
	}

	blank.Snapshot = uuid.New()
	blank.Pages = len(pages)
	var events []eventlog.Event
	for _, nodes := range pages {
		blank.Nodes = nodes
		events = append(events, blank.encode())
	}
	return events
}

func (p page) encode() eventlog.Event { return newEvent(checkpointType, p) }

// newEvent makes an event with a random id, for one of the service's own streams.
func newEvent[Body page | startBody | listedFleet](eventType string, body Body) eventlog.Event {
	data, _ := json.Marshal(body) // Strings and numbers always encode.
	return eventlog.Event{ID: uuid.New(), Type: eventType, JSON: true, Data: data}
}

// decodePage reads an event of a checkpoint stream, of either format. It passes
// over what it cannot read, such as a later release's format: the outputs alone
// are enough to go on from.
func decodePage(record eventlog.Record, wanted func(page) bool) (page, []Checkpoint, bool) {
	var decoded page
	if record.Type != checkpointType || json.Unmarshal(record.Data, &decoded) != nil || !wanted(decoded) {
		return page{}, nil, false
	}
	var checkpoints []Checkpoint
	switch decoded.Format {
	case countsFormat:
		checkpoint, ok := decodeCounts(record.Data)
		if !ok {
			return page{}, nil, false
		}
		decoded.Version = checkpoint.Fingerprint
		decoded.Cursor = checkpoint.Cursor
		checkpoints = append(checkpoints, checkpoint)
	case pageFormat:
		for _, encoded := range decoded.Nodes {
			var entry pageEntry
			if json.Unmarshal(encoded, &entry) != nil {
				return page{}, nil, false
			}
			entry.Cursor = *cmp.Or(entry.OwnCursor, &decoded.Cursor)
			checkpoints = append(checkpoints, entry.Checkpoint)
		}
	default:
		return page{}, nil, false
	}

	for i := range checkpoints {
		checkpoints[i].Written = record.Locator()
	}
	// Some servers gave the first release a position that is none, and it saved that.
	isInvalid := func(c Checkpoint) bool { return !c.Cursor.Position.Valid() }
	return decoded, checkpoints, !slices.ContainsFunc(checkpoints, isInvalid)
}

// decodeCounts reads a checkpoint of format 1.
func decodeCounts(data []byte) (Checkpoint, bool) {
	var body struct {
		Fingerprint output.Fingerprint `json:"fingerprint"`
		NextOutput  uint64             `json:"nextOutput"`
		Floor       eventlog.Position  `json:"floor"`
		Staged      uint64             `json:"staged"`
		Released    uint64             `json:"released"`
		Last        eventlog.Locator   `json:"last"`
		junction.Cursor
	}
	if json.Unmarshal(data, &body) != nil {
		return Checkpoint{}, false
	}
	checkpoint := Checkpoint{
		Fingerprint: body.Fingerprint,
		NextOutput:  body.NextOutput,
		State:       State{Count: statemachine.Counted(body.Staged, body.Released), Cursor: body.Cursor, Last: body.Last},
		CountsOnly:  true,
	}
	if body.NextOutput > 0 {
		checkpoint.Floor = cmp.Or(body.Floor, body.Position)
	}
	return checkpoint, true
}

// isBlank reports a checkpoint that knows nothing of the stream or of upstream, and has only a floor.
func (c Checkpoint) isBlank() bool {
	return c.AssumesEmpty && c.Cursor.Position == eventlog.Position{} && c.Since == eventlog.Position{}
}

// IsServed reports whether the checkpoint is of a node that has begun.
func (c Checkpoint) IsServed() bool { return c.Node != "" && !c.Dormant }
