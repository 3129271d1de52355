package junction

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// Cursor is how far the inputs have been taken.
type Cursor struct {
	// Position is the place upstream up to which every input has been taken.
	Position eventlog.Position `json:"position"`
	// No event of InputStream before the revision InputNext lies after Position.
	// This tells a stream that has lost only what was taken from one with a gap.
	InputStream string `json:"inputStream,omitempty"`
	InputNext   uint64 `json:"inputNext,omitempty"`
}

// Step is one element of what a source gives.
type Step struct {
	// Losses lie before the step's inputs.
	Losses []Loss
	// Inputs are those of one upstream event. A step that only moves the cursor has none.
	Inputs []input.Input
	// Cursor is where the step leaves off. Its Position never goes back.
	Cursor Cursor
	// CaughtUp comes after all that the store held when the source started.
	CaughtUp bool
}

func (s *Step) size() int {
	size := int(unsafe.Sizeof(*s))
	for i := range s.Inputs {
		size += s.Inputs[i].Size()
	}
	return size
}

// ErrLost is wrapped by the cause of every [Loss].
var ErrLost = errors.New("inputs were lost before they were counted")

// Loss is upstream events that a source should have given, and cannot.
type Loss struct {
	Cause error
	// Node is the one node of a fleet that the events were for, or empty for every node.
	Node string
	// The events lie between After and Before. So a count is right up to After,
	// and whoever had counted up to Before has lost nothing.
	After, Before eventlog.Position
	// Beginning is history that was gone before anyone began to count it.
	Beginning bool
	// Scavenge is, with Beginning, the point of the last scavenge, if the account may know it.
	Scavenge eventlog.Position
}

// Since returns the loss as it concerns a flow that has waited for its first input
// since the log ended at the position. What a later scavenge has removed may have
// been written meanwhile, so it is no missing beginning, and the flow cannot go on.
func (l Loss) Since(head eventlog.Position) Loss {
	if l.Beginning && head != (eventlog.Position{}) && l.Scavenge.After(head) {
		l.Beginning = false
		l.Cause = fmt.Errorf("%w: %w", ErrLost, l.Cause)
	}
	return l
}

// maxRevisions bounds a [Revisions], since there may be a stream for every block.
const maxRevisions = 1 << 16

// Revisions holds the newest revision that has been taken of some streams.
type Revisions map[string]uint64

// Add notes that an event has been taken. Once there are too many streams it
// starts again, which costs a read of the store for each that is met later.
func (r Revisions) Add(stream string, revision uint64) {
	newest, known := r[stream]
	if !known && len(r) >= maxRevisions {
		clear(r)
	}
	if !known || revision > newest {
		r[stream] = revision
	}
}

func (r Revisions) has(stream string, revision uint64) bool {
	newest, known := r[stream]
	return known && newest >= revision
}
