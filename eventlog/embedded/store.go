// Package embedded is a log engine in one file on disk, for development and
// tests. It answers as EventStoreDB 23.10 does, in process and over gRPC, runs
// projections' JavaScript, and refuses by name what it does not implement.
//
// Nothing in process polls, so a store works inside a testing/synctest bubble.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	fileName = "log.db"
	// tryOnce is the shortest wait for the file's lock. Zero would wait for ever.
	tryOnce = time.Nanosecond
)

var errClosed = fmt.Errorf("%w: the embedded store or the connection to it is closed", eventlog.ErrUnavailable)

// Option changes how [Open] opens a store.
type Option func(*Store)

// WithoutProjections makes the store answer as a server that was started with
// --run-projections=None. The projections that it holds are kept, but do not run.
func WithoutProjections() Option { return func(s *Store) { s.noProjections = true } }

// WithoutSync leaves flushing to the operating system. The store still survives
// the death of its process, but not that of the machine.
func WithoutSync() Option { return func(s *Store) { s.noSync = true } }

// AsVersion24 makes the gRPC API answer as EventStoreDB 24.6 does, where that
// differs from 23.10. A filtered subscription from the start of a short log in
// which nothing matches gets a checkpoint at 2^64-1, a subscription to a missing
// stream is told that it has caught up, and a missing projection gives NotFound.
func AsVersion24() Option { return func(s *Store) { s.as24 = true } }

// WithAppendLimit makes the store refuse appends that are larger than the given
// number of bytes, as a server with a lower MaxAppendSize does.
func WithAppendLimit(bytes int) Option { return func(s *Store) { s.appendLimit = bytes } }

// Store is an open directory. One process holds it at a time.
type Store struct {
	noProjections bool
	noSync        bool
	as24          bool
	appendLimit   int
	scriptTimeout time.Duration

	db   *bbolt.DB
	life context.Context
	end  context.CancelFunc
	// recent is guarded by the database's write lock.
	recent recentIDs

	changeMu sync.Mutex
	// changed is closed, and replaced, after each commit that adds an event.
	changed chan struct{}

	// manageMu makes projection commands take turns. No projection's goroutine takes it.
	manageMu    sync.Mutex
	projections map[string]*projection
}

// Open opens the store in dir, creating both if need be, and starts its enabled projections.
func Open(dir string, options ...Option) (*Store, error) {
	s := &Store{appendLimit: eventlog.MaxAppendSize, scriptTimeout: scriptTimeout, changed: make(chan struct{}), projections: map[string]*projection{}}
	for _, option := range options {
		option(s)
	}
	if err := s.open(dir); err != nil {
		return nil, fmt.Errorf("opening the embedded store in %s: %w", dir, err)
	}
	return s, nil
}

func (s *Store) open(dir string) error {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	db, err := s.openFile(filepath.Join(dir, fileName))
	if errors.Is(err, bolterrors.ErrTimeout) {
		return errors.New("another process is using it: stop that one, or choose another directory")
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", fileName, err)
	}
	s.db = db
	s.life, s.end = context.WithCancel(context.Background())
	if err := s.db.Update(prepareFormat); err != nil {
		return errors.Join(err, s.Close())
	}
	if s.noProjections {
		return nil
	}
	if err := s.loadProjections(); err != nil {
		return errors.Join(err, s.Close())
	}
	return nil
}

func (s *Store) openFile(path string) (*bbolt.DB, error) {
	if err := checkLength(path); err != nil {
		return nil, err
	}
	return bbolt.Open(path, 0o600, &bbolt.Options{
		Timeout: tryOnce, NoSync: s.noSync, NoGrowSync: s.noSync, NoStatistics: true, FreelistType: bbolt.FreelistMapType,
	})
}

// checkLength refuses a file that was copied in part, on which bbolt would crash.
func checkLength(path string) error {
	if info, err := os.Stat(path); err != nil || info.Size() == 0 {
		return nil //nolint:nilerr // Opening it creates it, or says why not.
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{Timeout: tryOnce, ReadOnly: true})
	if err != nil {
		return err
	}
	err = db.View(func(tx *bbolt.Tx) error {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		if info.Size() < tx.Size() {
			return fmt.Errorf("it is cut short, at %d of %d bytes", info.Size(), tx.Size())
		}
		return nil
	})
	return errors.Join(err, db.Close())
}

// Close ends every call and projection, and releases the directory.
func (s *Store) Close() error {
	s.end()
	s.manageMu.Lock()
	defer s.manageMu.Unlock()
	for _, p := range s.projections {
		p.halt()
	}
	return s.db.Close()
}

// view runs read on a snapshot. A writer that grows the file waits for it, so
// read must not wait for a caller.
func (s *Store) view(read func(*txn) error) error { return s.transact(false, read) }

// update commits all of write's changes, or none if it fails.
func (s *Store) update(write func(*txn) error) error { return s.transact(true, write) }

func (s *Store) transact(writable bool, run func(*txn) error) error {
	tx, err := s.db.Begin(writable)
	if errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		return errClosed
	}
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It fails only after a commit.
	t := newTxn(tx, &s.recent)
	before := t.log.Sequence()
	if err := run(t); err != nil {
		return err
	}
	if !writable {
		return nil
	}
	grown := t.log.Sequence() != before
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("writing %s: %w", s.db.Path(), err)
	}
	if grown {
		s.announceChange()
	}
	return nil
}

func (s *Store) announceChange() {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	close(s.changed)
	s.changed = make(chan struct{})
}

// nextChange must be taken before the read whose result it is to outdate.
func (s *Store) nextChange() <-chan struct{} {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	return s.changed
}
