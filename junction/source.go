package junction

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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

// Junction is a table's source of inputs over the life of a process, which
// opens one [Source] at a time.
type Junction struct {
	table      *Table
	mode       Mode
	projection projections.Definition
	report     func(Report)
	// installed is set once the projection has run, and retired once the others of its
	// family have been disabled. A process does that only once, so two versions never fight.
	installed, retired atomic.Bool
	lastDenial         atomic.Pointer[denial]
}

// New returns a junction that reads in the given mode where it can. report is
// told its state, changed or not, on any goroutine, and must not block.
func New(table *Table, mode Mode, projection projections.Definition, report func(Report)) *Junction {
	return &Junction{table: table, mode: mode, projection: projection, report: report}
}

// Source is a junction on one connection. Its methods may be called from any
// goroutine, and [Source.Run] several times at once.
type Source struct {
	junction *Junction
	log      eventlog.Log
	table    *Table
	// projection may begin at a start point, unlike the junction's.
	projection projections.Definition
	// readsAll is an account that may read $all.
	readsAll bool
	// head is the end of the log at the opening.
	head eventlog.Position
	// keeper is nil unless both the projection and upstream are read.
	keeper *keeper
	// caughtUp is closed once a Run has caught up.
	caughtUp     chan struct{}
	markCaughtUp func()
	// givesWay is what [Source.GiveWay] was last told.
	givesWay atomic.Bool
}

// Open finds out what the connection's account may read.
func (j *Junction) Open(ctx context.Context, log eventlog.Log) (*Source, error) {
	source := &Source{junction: j, log: log, table: j.table, projection: j.projection, caughtUp: make(chan struct{})}
	source.markCaughtUp = sync.OnceFunc(func() { close(source.caughtUp) })

	head, err := eventlog.Head(ctx, log)
	if errors.Is(err, eventlog.ErrDenied) {
		return source, source.checkInputStream(ctx, err)
	}
	if err != nil {
		return nil, fmt.Errorf("reading $all: %w", err)
	}
	source.readsAll = true
	source.head = head
	if j.mode == Projection {
		source.keeper = &keeper{source: source}
	}
	return source, nil
}

// checkInputStream is for an account that has been denied $all.
func (s *Source) checkInputStream(ctx context.Context, denied error) error {
	if s.junction.mode == Direct {
		return eventlog.Problemf("use --junction projection, or an account in $admins", "this account may not read $all: %w", denied)
	}
	_, _, err := eventlog.Last(ctx, s.log, s.projection.Target)
	if errors.Is(err, eventlog.ErrDenied) {
		return eventlog.Problemf("as an administrator, run `detecting-tension install` and let this account read that stream; the projection's first emit, also after a reset, clears the stream's ACL",
			"this account may read neither $all nor the input stream: %w", err)
	}
	return nil
}

// ReadsAll reports whether the source sees upstream itself. Without that it has
// no failover and no true lag.
func (s *Source) ReadsAll() bool { return s.readsAll }

// Head is where the log ended at the opening. It is zero only for an account that may not read $all.
func (s *Source) Head() eventlog.Position {
	if s.readsAll && s.head == (eventlog.Position{}) {
		return eventlog.Earliest
	}
	return s.head
}

// InputStream names the stream that the projection fills, or is empty if the mode has none.
func (s *Source) InputStream() string {
	if s.junction.mode == Direct {
		return ""
	}
	return s.projection.Target
}

// Keep reports on the projection, and repairs it if it can, until the context
// ends or the source cannot go on.
func (s *Source) Keep(ctx context.Context) error {
	switch {
	case s.junction.mode == Direct:
		s.junction.report(Report{Reading: Direct})
		<-ctx.Done()
		return ctx.Err()
	case s.readsAll:
		return s.keeper.run(ctx)
	default:
		return s.watchProjection(ctx)
	}
}

// Pending returns when the oldest input after the cursor was written, if there is one. It may look for pulls only.
func (s *Source) Pending(ctx context.Context, after Cursor, onlyPulls bool) (written time.Time, found bool, err error) {
	isWanted := func(in input.Input) bool { return !onlyPulls || in.Kind == input.ConsensusReached }
	if !s.readsAll {
		return s.pendingInInputStream(ctx, after, isWanted)
	}
	for message, err := range (watchedLog{Log: s.log}).SubscribeAll(ctx, after.Position, s.table.Prefixes()) {
		if err != nil || message.Kind == eventlog.CaughtUp {
			return time.Time{}, false, err
		}
		if message.Kind == eventlog.Appeared && slices.ContainsFunc(s.table.Match(nil, message.Record), isWanted) {
			return message.Created, true, nil
		}
	}
	return time.Time{}, false, ctx.Err()
}

// IsBlind reports whether [Source.Pending] sees nothing new whatever upstream holds:
// the account may not read $all, and the projection is known not to run.
func (s *Source) IsBlind(ctx context.Context) bool {
	if s.readsAll {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	finding, err := s.projection.Inspect(ctx, s.log)
	return err == nil && !finding.Running()
}

func (s *Source) pendingInInputStream(ctx context.Context, after Cursor, isWanted func(input.Input) bool) (written time.Time, found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	next, _, err := s.seekInputStream(ctx, after)
	if err != nil {
		return time.Time{}, false, err
	}
	for record, err := range s.log.Read(ctx, s.projection.Target, eventlog.Range{From: next}) {
		if err != nil {
			return time.Time{}, false, err
		}
		emitted, err := input.Decode(record)
		isFresh := err == nil && emitted.Origin.After(after.Position)
		if isFresh && (emitted.Deferred || slices.ContainsFunc(emitted.Inputs, isWanted)) {
			return record.Created, true, nil
		}
	}
	return time.Time{}, false, nil
}
