package pipe

import (
	"context"
	"errors"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

// The figures for snapshots are for each of their pages, so that a large fleet does not fill the log with them.
const (
	// checkpointInterval is the least time between two snapshots, but for a burst:
	// after burstInputs that no output covers, burstInterval is enough.
	checkpointInterval = 5 * time.Second
	burstInterval      = 100 * time.Millisecond
	burstInputs        = 1000
	// scanBytes of other people's events are worth a snapshot too.
	scanBytes = 4 << 20
	// nodesPerPage is about how many checkpoints a page holds.
	nodesPerPage = 100
)

// unsaved is what has happened since the last snapshot. An idle fleet writes none.
type unsaved struct {
	// inputs counts those that were folded, of which covered come before an output.
	inputs, covered int
	// unheard is set by any input since a page was last written, even a pull that changed no node.
	unheard bool
	// hasOldCheckpoint is a node that owed outputs at the last snapshot, and so gave an earlier checkpoint.
	hasOldCheckpoint bool
	// hasNewFaults is a node that has become parked, or is so no longer. An operator's `correct --parked` waits for that.
	hasNewFaults bool
	// isNew calls for a snapshot at once. If a flow has no saved state at all, a stray in its output stream would later
	// be taken for another program's output. If a fleet has none of this version, the next to start would not know whom it replaces.
	isNew bool

	// The last snapshot had so many pages, and was of this position.
	pages    int
	position eventlog.Position
	// savedAt is when that was, and heardAt when any page was last written.
	savedAt, heardAt time.Time

	underWay bool
	// hasSaved is set by the run's first write, and atStop by its last.
	hasSaved, atStop bool
}

func (u *unsaved) coveredByOutput() { u.covered = u.inputs }

// furthest is the cursor of the lane that has read furthest.
func (r *Run) furthest() (cursor junction.Cursor) {
	for _, l := range r.lanes {
		if !cursor.Position.After(l.cursor.Position) {
			cursor = l.cursor
		}
	}
	return cursor
}

func (r *Run) hasUnsaved() bool {
	u := &r.unsaved
	if u.hasOldCheckpoint || u.hasNewFaults {
		return true
	}
	hasScannedFar := r.furthest().Position.Commit > u.position.Commit+scanBytes
	return len(r.lanes) > 0 && (u.inputs > 0 || u.isNew || hasScannedFar)
}

func (r *Run) saveIfDue() {
	u := &r.unsaved
	if u.underWay {
		return
	}
	pages := max(u.pages, 1+len(r.nodes)/nodesPerPage)
	interval := checkpointInterval
	if u.hasNewFaults || u.inputs-u.covered >= burstInputs*pages {
		interval = burstInterval
	}
	switch {
	case r.hasUnsaved() && (u.isNew || time.Since(u.savedAt) >= interval*time.Duration(pages)):
		r.saveSnapshot()
	case u.unheard && !r.fleet.IsSingle() && time.Since(u.heardAt) >= checkpointInterval:
		// A version that stands by must hear of this one sooner than a large fleet's snapshots come.
		r.save([]eventlog.Event{r.blankPage().encode()})
	}
}

// saveAtStop starts the last snapshot, if one is owed, and reports whether it did.
func (r *Run) saveAtStop() bool {
	if r.unsaved.atStop || !r.hasUnsaved() {
		return false
	}
	r.unsaved.atStop = true
	r.saveSnapshot()
	return true
}

func (r *Run) blankPage() page {
	stream := r.fleet.Flow.Output()
	return page{Format: pageFormat, OutputStream: stream.Name, Version: stream.Fingerprint, Cursor: r.furthest()}
}

func (r *Run) saveSnapshot() {
	checkpoints := make([]Checkpoint, 0, len(r.nodes)+1)
	anyOwes := false
	for _, n := range r.nodes {
		checkpoints = append(checkpoints, n.checkpoint())
		anyOwes = anyOwes || n.owes()
	}
	if r.template != nil {
		checkpoints = append(checkpoints, r.template.checkpoint())
	}
	blank := r.blankPage()
	pages := encodeSnapshot(blank, checkpoints)

	u := &r.unsaved
	u.hasOldCheckpoint = anyOwes
	u.inputs = 0
	u.covered = 0
	u.isNew = false
	u.hasNewFaults = false
	u.pages = len(pages)
	u.position = blank.Cursor.Position
	u.savedAt = time.Now()
	r.save(pages)
}

func (r *Run) save(pages []eventlog.Event) {
	u := &r.unsaved
	isFirst := !u.hasSaved
	u.hasSaved = true
	u.underWay = true
	u.unheard = false
	u.heardAt = time.Now()
	stream := r.fleet.CheckpointStream()
	needed := uint64(keptSnapshots * max(1, u.pages))
	r.spawn(r.jobs, func(ctx context.Context) func() error {
		revision, err := appendPages(ctx, r.log, stream, pages)
		if err == nil && isFirst {
			err = r.loader.list(ctx)
		}
		// Deleting the stream takes its $maxCount along, so look again now and then.
		if err == nil && (isFirst || len(pages) > 1 || revision%keptSnapshots == 0) {
			err = setMaxCount(ctx, r.log, stream, func(present uint64) uint64 { return max(present, needed) })
		}
		return func() error {
			u.underWay = false
			return r.noticeIfBarred(NoticeCheckpoint, "", err,
				"outputs go on, but a restart reads on from the last of them; unless the stream is tombstoned, give this account the rights to it and its metadata")
		}
	})
}

// noticeIfBarred turns the failure of a chore into a notice if no retry would mend it, and its success into the notice's end.
func (r *Run) noticeIfBarred(kind NoticeKind, node string, err error, remedy string) error {
	switch {
	case err == nil:
		r.notice(Notice{Kind: kind, Node: node})
	case eventlog.IsBarred(err), errors.Is(err, eventlog.ErrTooLarge):
		r.notice(Notice{Kind: kind, Node: node, Problem: &eventlog.Problem{Cause: err, Remedy: remedy}})
	default:
		return err
	}
	return nil
}
