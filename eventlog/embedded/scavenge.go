package embedded

import (
	"context"
	"errors"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Scavenge removes truncated, expired and deleted events from $all. It keeps
// each stream's last, by which the stream goes on counting. The file reuses the
// space, but does not shrink.
func (s *Store) Scavenge(ctx context.Context) error {
	c := s.connect()
	defer c.end()
	for p, err := range c.pages(ctx, scan{left: unlimited}) {
		if err == nil {
			err = s.update(func(t *txn) error { return t.sweep(p.records) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *txn) sweep(records []eventlog.Record) error {
	// All is decided before anything goes, as a bbolt cursor may stop short at a page just emptied.
	var doomed []eventlog.Record
	var s stream
	for _, r := range records {
		if r.Stream != s.name {
			s = t.stream(r.Stream)
		}
		if int64(r.Revision) != s.last && (s.last == deleted || s.hides(r)) {
			doomed = append(doomed, r)
		}
	}
	for _, r := range doomed {
		if err := errors.Join(t.log.Delete(logKey(r.Position.Commit)), t.index.Delete(indexKey(r.Stream, r.Revision))); err != nil {
			return err
		}
	}
	return nil
}
