// Package logtest is the contract suite of eventlog: every engine passes it.
package logtest

import (
	"context"
	"crypto/rand"
	"iter"
	"strconv"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// caseTimeout bounds a case. Only a case that fails waits so long.
const caseTimeout = time.Minute

// Run holds an engine to the comments in eventlog. The store may be in use, and
// can be used again: each case has streams of its own, and removes its projections.
// The account must be allowed to read $all and to manage projections.
func Run(t *testing.T, dial eventlog.Dialer) {
	t.Helper()
	for name, check := range map[string]func(*suite){
		"append/keeps every field":              keepsFields,
		"append/insists on the revision":        insistsOnRevision,
		"append/is idempotent":                  isIdempotent,
		"append/has one winner":                 hasOneWinner,
		"append/has a limit":                    hasLimit,
		"append/next counts hidden events":      nextCountsHiddenEvents,
		"delete/hides and goes on counting":     deleteHides,
		"delete/tombstone closes":               tombstoneCloses,
		"read/ranges":                           readsRanges,
		"read/passes over hidden events":        passesOverHiddenEvents,
		"read/leaves links alone":               leavesLinksAlone,
		"read/recent":                           readsRecent,
		"subscribe/from a revision":             subscribesFromRevision,
		"subscribe/to a missing stream":         subscribesToMissingStream,
		"subscribe/slowly":                      subscribesSlowly,
		"all/filters in commit order":           filtersInCommitOrder,
		"all/resumes from any position":         resumesFromAnyPosition,
		"all/first after":                       findsFirstAfter,
		"all/empty prefix matches everything":   emptyPrefixMatchesEverything,
		"all/neighbours adjoin":                 neighboursAdjoin,
		"all/nothing matches from the start":    nothingMatchesFromTheStart,
		"all/refuses an invalid position":       refusesInvalidPosition,
		"all/holds hidden events":               holdsHiddenEvents,
		"all/tells how far it has scanned":      tellsHowFarItScanned,
		"all/slowly, while others write":        followsAllSlowly,
		"context/ends calls but not the log":    contextEndsCalls,
		"context/close ends calls and the log":  closeEndsCalls,
		"projection/lives through each command": projectionLives,
		"projection/keeps globals":              projectionKeepsGlobals,
		"projection/faults":                     projectionFaults,
		"projection/is missing":                 projectionIsMissing,
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), caseTimeout)
			defer cancel()
			log, err := dial(ctx)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, log.Close()) })
			check(&suite{Assertions: require.New(t), t: t, ctx: ctx, dial: dial, log: log, name: "logtest" + rand.Text()[:12]})
		})
	}
}

// suite is the state of one case.
type suite struct {
	*require.Assertions
	t    *testing.T
	ctx  context.Context
	dial eventlog.Dialer
	log  eventlog.Log
	// name is the case's main stream, and the prefix of its others.
	name string
}

func events(count int) []eventlog.Event {
	made := make([]eventlog.Event, count)
	for i := range made {
		made[i] = eventlog.Event{ID: uuid.New(), Type: "Tested", JSON: true, Data: []byte(`{"n":` + strconv.Itoa(i) + `}`)}
	}
	return made
}

// write appends new events to a stream in whatever state, and returns the last revision.
func (s *suite) write(stream string, count int) uint64 {
	s.t.Helper()
	return s.append(stream, eventlog.Any, events(count)...)
}

func (s *suite) append(stream string, expected eventlog.Expected, batch ...eventlog.Event) uint64 {
	s.t.Helper()
	last, err := s.log.Append(s.ctx, stream, expected, batch...)
	s.NoError(err)
	return last
}

func (s *suite) next(stream string) uint64 {
	s.t.Helper()
	next, err := s.log.Next(s.ctx, stream)
	s.NoError(err)
	return next
}

func (s *suite) head() eventlog.Position {
	s.t.Helper()
	head, err := eventlog.Head(s.ctx, s.log)
	s.NoError(err)
	return head
}

func (s *suite) retain(stream string, retention eventlog.Retention) {
	s.t.Helper()
	s.NoError(eventlog.SetRetention(s.ctx, s.log, stream, eventlog.Any, retention))
}

func (s *suite) collect(sequence iter.Seq2[eventlog.Record, error]) (records []eventlog.Record) {
	s.t.Helper()
	for record, err := range sequence {
		s.NoError(err)
		records = append(records, record)
	}
	return records
}

func (s *suite) read(stream string) []eventlog.Record {
	s.t.Helper()
	return s.collect(s.log.Read(s.ctx, stream, eventlog.Range{}))
}

// await polls on the case's own goroutine, so that the condition may assert.
func (s *suite) await(what string, condition func() bool) {
	s.t.Helper()
	for !condition() {
		s.NoError(s.ctx.Err(), "waiting for %s", what)
		time.Sleep(10 * time.Millisecond)
	}
}

func revisions(records []eventlog.Record) (numbers []uint64) {
	for _, record := range records {
		numbers = append(numbers, record.Revision)
	}
	return numbers
}

// pull lets a case take a sequence's elements one by one. Nothing starts before the first is taken.
func pull[T any](s *suite, sequence iter.Seq2[T, error]) func() T {
	next, stop := iter.Pull2(sequence)
	s.t.Cleanup(stop)
	return func() T {
		s.t.Helper()
		element, err, ok := next()
		s.True(ok, "the sequence ended without an error")
		s.NoError(err)
		return element
	}
}

// failure runs a sequence to its end, and returns the error that must be its last element.
func failure[T any](s *suite, sequence iter.Seq2[T, error], each func()) (last error) {
	s.t.Helper()
	for _, err := range sequence {
		s.NoError(last, "the sequence went on after an error")
		last = err
		if err == nil && each != nil {
			each()
		}
	}
	return last
}

func errorOf[T any](_ T, err error) error { return err }

// streamCalls makes every call on a stream, and gives the errors by name.
func (s *suite) streamCalls(ctx context.Context, log eventlog.Log) map[string]error {
	return map[string]error{
		"Append":    errorOf(log.Append(ctx, s.name, eventlog.Any, events(1)...)),
		"Next":      errorOf(log.Next(ctx, s.name)),
		"Read":      failure(s, log.Read(ctx, s.name, eventlog.Range{}), nil),
		"Subscribe": failure(s, log.Subscribe(ctx, s.name, 0), nil),
		"Delete":    log.Delete(ctx, s.name),
		"Tombstone": log.Tombstone(ctx, s.name),
	}
}

func (s *suite) allCalls(ctx context.Context, log eventlog.Log) map[string]error {
	calls := s.streamCalls(ctx, log)
	calls["Recent"] = failure(s, log.Recent(ctx, 1), nil)
	calls["SubscribeAll"] = failure(s, log.SubscribeAll(ctx, eventlog.Position{}, []string{s.name}), nil)
	_, _, calls["FirstAfter"] = log.FirstAfter(ctx, eventlog.Position{}, []string{s.name})
	calls["Projection"] = errorOf(log.Projection(ctx, s.name))
	calls["Projections"] = errorOf(log.Projections(ctx))
	calls["CreateProjection"] = log.CreateProjection(ctx, s.name, "fromAll()")
	calls["CommandProjection"] = log.CommandProjection(ctx, s.name, eventlog.Enable)
	return calls
}

func contextEndsCalls(s *suite) {
	start := s.head()
	s.write(s.name, 1)
	ctx, cancel := context.WithCancel(s.ctx)
	s.ErrorIs(failure(s, s.log.Subscribe(ctx, s.name, 0), cancel), context.Canceled)
	ctx, cancel = context.WithCancel(s.ctx)
	s.ErrorIs(failure(s, s.log.SubscribeAll(ctx, start, []string{s.name}), cancel), context.Canceled)
	for call, err := range s.allCalls(ctx, s.log) {
		s.ErrorIs(err, context.Canceled, call)
	}
	ctx, cancel = context.WithTimeout(s.ctx, 20*time.Millisecond)
	defer cancel()
	s.ErrorIs(failure(s, s.log.Subscribe(ctx, s.name, 1), nil), context.DeadlineExceeded)
	s.Equal(uint64(1), s.write(s.name, 1))
}

func closeEndsCalls(s *suite) {
	start := s.head()
	s.write(s.name, 1)
	for _, wait := range []func(eventlog.Log, func()) error{
		func(log eventlog.Log, each func()) error { return failure(s, log.Subscribe(s.ctx, s.name, 0), each) },
		func(log eventlog.Log, each func()) error {
			return failure(s, log.SubscribeAll(s.ctx, start, []string{s.name}), each)
		},
	} {
		log, err := s.dial(s.ctx)
		s.NoError(err)
		s.ErrorIs(wait(log, func() { s.NoError(log.Close()) }), eventlog.ErrUnavailable)
		for call, err := range s.allCalls(s.ctx, log) {
			s.ErrorIs(err, eventlog.ErrUnavailable, call)
		}
	}
	s.Equal(uint64(1), s.write(s.name, 1), "another connection is not affected")
}
