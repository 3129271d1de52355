package junction

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/projections"
)

// Mode names one of the two sources of the same inputs.
type Mode string

const (
	// Projection reads the input stream, which the JavaScript junction fills.
	Projection Mode = "projection"
	// Direct reads $all, filtered by the server.
	Direct Mode = "direct"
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
	// Input has an empty Kind if the step only moves the cursor, or is Level.
	Input input.Input
	// Cursor is where the step leaves off. Its Position never goes back.
	Cursor Cursor
	// Level comes once, after all that the store held when the source started.
	Level bool
}

// Report is the state of a running source.
type Report struct {
	// Reading is where the inputs come from now.
	Reading Mode
	// Why says why that is not the projection, if it should be.
	Why error
	// Degraded is a projection that is broken, and not just behind.
	Degraded bool
	// Projection is the server's word for its state, if it gave one.
	Projection string
}

// Observer hears from a source, on any goroutine. It must not block.
type Observer interface {
	// Reported gives the source's state, changed or not.
	Reported(Report)
	// Noticed tells of something that does not stop the flow, but needs a look.
	Noticed(error)
}

// Junction is a table's source of inputs over the life of a process, which
// opens one [Source] at a time.
type Junction struct {
	table      *Table
	mode       Mode
	projection projections.Definition
	observer   Observer
	// installed is set once the projection has run. Only until then may this
	// process disable others of the family, so two versions never fight.
	installed bool
}

// New returns a junction that reads in the given mode where it can.
func New(table *Table, mode Mode, observer Observer) *Junction {
	return &Junction{table: table, mode: mode, projection: table.Projection(""), observer: observer}
}

// Source is a junction on one connection.
type Source struct {
	*Junction
	log eventlog.Log
	// readsAll is an account that may read $all.
	readsAll bool
	// head is the end of the log at the opening, and postponed an install that waits until Run has reached it.
	head      eventlog.Position
	postponed bool
	// idle is a position up to which Pending has found no input.
	idle eventlog.Position
}

// Open finds out what the connection's account may read.
func (j *Junction) Open(ctx context.Context, log eventlog.Log) (*Source, error) {
	head, err := eventlog.Head(ctx, log)
	readsAll := !errors.Is(err, eventlog.ErrDenied)
	switch {
	case !readsAll && j.mode == Direct:
		return nil, eventlog.Problemf("use --junction projection, or an account in $admins", "this account may not read $all: %w", err)
	case !readsAll:
		if _, _, err := eventlog.Last(ctx, log, j.projection.Target); errors.Is(err, eventlog.ErrDenied) {
			return nil, eventlog.Problemf("as an administrator, run `detecting-tension install` and let this account read that stream; the projection's first emit, also after a reset, clears the stream's ACL",
				"this account may read neither $all nor the input stream: %w", err)
		}
	case err != nil:
		return nil, fmt.Errorf("reading $all: %w", err)
	}
	return &Source{Junction: j, log: log, readsAll: readsAll, head: head}, nil
}

// ReadsAll reports whether the source sees upstream itself. Without that it has
// no guard, no failover and no true lag.
func (s *Source) ReadsAll() bool { return s.readsAll }

// How long a start waits for the projection, with upstream to fall back on and without.
const (
	briefInstall = time.Second
	fullInstall  = 10 * time.Second
)

// longBacklog is the length of log, in bytes, that is read before the projection
// is started: the two would share the server, and the outputs take three times as long.
const longBacklog = 4 << 20

// Install gets the projection going, if the mode has one, for a Run from the
// cursor. It fails only if the source cannot do without: otherwise Run reports
// the trouble, and goes on trying.
func (s *Source) Install(ctx context.Context, from Cursor) error {
	switch {
	case s.mode == Direct, s.readsAll && s.installed:
		return nil
	case s.readsAll:
		if s.postponed = s.head.Commit > from.Position.Commit+longBacklog; !s.postponed {
			s.installBriefly(ctx)
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, fullInstall)
	defer cancel()
	if finding, err := s.projection.Inspect(ctx, s.log); err == nil && s.installed && finding.Superseded() {
		return finding.Trouble()
	} else if errors.Is(err, context.DeadlineExceeded) {
		return nil // The input stream may be filling all the same.
	}
	err := s.takeOver(ctx)
	s.installed = s.installed || err == nil
	return err
}

// takeOver installs the projection, and disables its other versions.
func (s *Source) takeOver(ctx context.Context) error {
	if err := s.projection.Install(ctx, s.log); err != nil {
		return err
	}
	_ = s.projection.RetireOthers(ctx, s.log) // One that goes on running only costs the server work.
	return nil
}

func (s *Source) installBriefly(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, briefInstall)
	defer cancel()
	s.installed = s.takeOver(ctx) == nil
}

// Run gives send every input after the cursor, once and in commit order, until
// the context ends or something fails. A send that blocks slows the source.
func (s *Source) Run(ctx context.Context, from Cursor, send func(Step) error) error {
	if s.mode == Direct {
		s.observer.Reported(Report{Reading: Direct})
		return s.readUpstream(ctx, from, func(step upstreamStep) error { return send(step.Step) })
	}
	group, ctx := errgroup.WithContext(ctx)
	if s.readsAll {
		guard := newGuard(s, from, send)
		keep := func() error { return newKeeper(s, guard).run(ctx) }
		if !s.postponed {
			group.Go(keep)
		}
		group.Go(func() error { return guard.run(ctx) })
		group.Go(func() error {
			return s.readUpstream(ctx, from, func(step upstreamStep) error {
				if step.Level && s.postponed {
					s.installBriefly(ctx)
					group.Go(keep)
				}
				return guard.enqueue(ctx, step)
			})
		})
	} else {
		group.Go(func() error { return s.watchProjection(ctx) })
		group.Go(func() error { return s.readInputs(ctx, from, send) })
	}
	return group.Wait()
}

// ErrStillLooking is a store that answers, but did not get through other people's
// events in the time given. The next call of [Source.Pending] goes on from there.
var ErrStillLooking = errors.New("the store is slow to filter $all")

// Pending returns when the oldest input after the cursor was written, if there
// is one. It asks the store afresh, so it sees what a silent subscription hides.
// It may be called beside Run, from one goroutine.
func (s *Source) Pending(ctx context.Context, after Cursor) (time.Time, bool, error) {
	if !s.readsAll {
		next := eventlog.Range{From: s.inputNext(after), Limit: 1}
		record, ok, err := eventlog.First(s.log.Read(ctx, s.projection.Target, next))
		return record.Created, ok, err
	}
	head, err := eventlog.Head(ctx, s.log)
	if err != nil {
		return time.Time{}, false, err
	}
	if after.Position.After(s.idle) {
		s.idle = after.Position
	}
	if !head.After(s.idle) {
		return time.Time{}, false, nil
	}
	for message, err := range s.log.SubscribeAll(ctx, s.idle, s.table.Prefixes()) {
		if errors.Is(err, context.DeadlineExceeded) {
			return time.Time{}, false, ErrStillLooking
		} else if err != nil {
			return time.Time{}, false, err
		} else if message.Kind == eventlog.CaughtUp {
			break
		} else if _, ok := s.table.MatchOne(message.Record); ok {
			return message.Created, true, nil
		}
		s.idle = message.Position
	}
	s.idle = head
	return time.Time{}, false, nil
}

// offer sends unless the context ends first.
func offer[T any](ctx context.Context, to chan<- T, value T) error {
	select {
	case to <- value:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
