package embedded

import (
	"context"
	"errors"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// scavengePoint is the body of an event in [eventlog.ScavengePoints].
type scavengePoint struct{}

// Scavenge writes a scavenge point, and removes from $all the truncated, expired
// and deleted events before it. It keeps each stream's last event, by which the
// stream goes on counting. The file reuses the space, but does not shrink.
func (s *Store) Scavenge(ctx context.Context) error {
	c := s.connect()
	defer c.end()
	_, err := inTxn(ctx, c, s.update, (*txn).scavenge)
	return err
}

func (t *txn) scavenge() (written, error) {
	point, err := putJSON(t, eventlog.ScavengePoints, eventlog.ScavengePointType, scavengePoint{})
	if err != nil {
		return written{}, err
	}
	// All is decided before anything goes, as a bbolt cursor may stop short at a page just emptied.
	for _, doomed := range t.discardable() {
		err := errors.Join(t.log.Delete(logKey(doomed.Commit)), t.index.Delete(indexKey(doomed.Stream, doomed.Revision)))
		if err != nil {
			return written{}, err
		}
	}
	// A real server goes on in a new chunk.
	return point, t.log.SetSequence(eventlog.ChunkEnd(t.log.Sequence()))
}

// discardable lists what a scavenge removes. The log's last record always stays.
func (t *txn) discardable() []eventlog.Locator {
	var doomed []eventlog.Locator
	var lastKept eventlog.Record
	var owner stream
	cursor := t.log.Cursor()
	key, value := cursor.First()
	for {
		record := decode(key, value)
		key, value = cursor.Next()
		if key == nil {
			return doomed
		}
		if record.Stream != owner.name {
			owner = t.stream(record.Stream)
		}
		// Format 1 spaced its positions otherwise. There, the gap that a removal
		// leaves can by chance look like no gap, and would hide the loss.
		leavesNoGap := lastKept.Adjoins(at(ordinal(key)))
		if owner.discards(record) && !leavesNoGap {
			doomed = append(doomed, record.Locator())
		} else {
			lastKept = record
		}
	}
}

func (s stream) discards(r eventlog.Record) bool {
	isLast := int64(r.Revision) == s.last
	return !isLast && (s.last == deleted || s.hides(r))
}
