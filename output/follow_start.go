package output

import (
	"errors"
	"fmt"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Start is where following begins. The zero value is [FromStart].
type Start struct {
	end bool
	// last is the revision that the caller has had, if known is set.
	last  uint64
	known bool
}

// FromStart begins with the oldest output that the stream still holds.
func FromStart() Start { return Start{} }

// FromEnd begins with the first output written after the follower first connects.
func FromEnd() Start { return Start{end: true} }

// After begins with the output after a saved [Recorded.Revision].
func After(revision uint64) Start { return Start{last: revision, known: true} }

// next is the first revision that the caller has not had.
func (s Start) next() uint64 {
	if s.known {
		return s.last + 1
	}
	return 0
}

// checkWithin fails if the caller has had more than a stream of this length holds.
func (s Start) checkWithin(length uint64) error {
	if s.known && s.last >= length {
		return eventlog.Problemf("check the store and the stream; after a restore, follow from the end",
			"%w: it is %d, and the stream has had %d events", ErrPastEnd, s.last, length)
	}
	return nil
}

// checkNoGapBefore fails if the caller is owed outputs before this revision.
func (s Start) checkNoGapBefore(revision uint64) error {
	if s.known && revision > s.next() {
		return &GapError{First: s.next(), Last: revision - 1}
	}
	return nil
}

// ErrPastEnd is a revision that the stream has not reached: it comes from
// another stream or store, or this one was restored from a backup.
var ErrPastEnd = errors.New("the revision lies past the stream's end")

// GapError is outputs that retention or a deletion removed before the follower
// could give them. To go on without them, follow from After(Last).
type GapError struct {
	// First and Last are the revisions that are gone.
	First, Last uint64
}

func (e *GapError) Error() string {
	return fmt.Sprintf("revisions %d to %d have expired or were deleted", e.First, e.Last)
}
