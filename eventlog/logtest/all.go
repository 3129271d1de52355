package logtest

import (
	"math"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// follow takes a subscription's messages one by one, and holds them to their order.
func (s *suite) follow(after eventlog.Position, prefixes ...string) func() eventlog.Message {
	next := pull(s, s.log.SubscribeAll(s.ctx, after, prefixes))
	caughtUp := false
	return func() eventlog.Message {
		s.t.Helper()
		message := next()
		s.False(after.After(message.Position), "message of kind %d goes back from %s to %s", message.Kind, after, message.Position)
		switch message.Kind {
		case eventlog.Appeared:
			s.NotEqual(after, message.Position, "a record at a position that was passed")
		case eventlog.CaughtUp:
			s.False(caughtUp, "caught up twice")
			caughtUp = true
		case eventlog.Scanned:
		}
		after = message.Position
		return message
	}
}

// until takes messages up to one of a kind, and returns it and the records before it.
func until(next func() eventlog.Message, kind eventlog.MessageKind) (message eventlog.Message, records []eventlog.Record) {
	for message = next(); message.Kind != kind; message = next() {
		if message.Kind == eventlog.Appeared {
			records = append(records, message.Record)
		}
	}
	return message, records
}

func (s *suite) catchUp(after eventlog.Position, prefixes ...string) []eventlog.Record {
	s.t.Helper()
	_, records := until(s.follow(after, prefixes...), eventlog.CaughtUp)
	return records
}

// merged reads streams, and puts their records in commit order.
func (s *suite) merged(streams ...string) (records []eventlog.Record) {
	for _, stream := range streams {
		records = append(records, s.read(stream)...)
	}
	slices.SortFunc(records, func(a, b eventlog.Record) int { return a.Position.Compare(b.Position) })
	return records
}

func readsRecent(s *suite) {
	s.write(s.name, 2)
	s.retain(s.name, eventlog.Retention{MaxCount: 9})
	want := s.merged(s.name, eventlog.MetadataStream(s.name))
	s.False(want[2].Position.After(s.head()))
	s.Len(s.collect(s.log.Recent(s.ctx, 2)), 2)

	var got []eventlog.Record
	for record, err := range s.log.Recent(s.ctx, 1_000_000) {
		s.NoError(err)
		if record.Stream == s.name || record.Stream == eventlog.MetadataStream(s.name) {
			got = slices.Insert(got, 0, record)
		}
		if !record.Position.After(want[0].Position) {
			break
		}
	}
	s.Equal(want, got)
}

func filtersInCommitOrder(s *suite) {
	a, a2, b := s.name+"a", s.name+"a_v2", s.name+"b"
	start := s.head()
	live := s.follow(start, a, b)
	_, none := until(live, eventlog.CaughtUp)
	s.Empty(none)
	for _, stream := range []string{a, s.name, b, s.name + "c", a2, "x" + a, a} {
		s.write(stream, 2)
	}
	want := s.merged(a, a2, b)
	s.Len(want, 8)
	for _, record := range want {
		message, _ := until(live, eventlog.Appeared)
		s.Equal(record, message.Record)
	}
	s.Equal(want, s.catchUp(eventlog.Position{}, a, b))
	s.Equal(want[1:5], s.collect(eventlog.ReadAll(s.ctx, s.log, want[0].Position, want[4].Position, []string{a, b})))
}

func resumesFromAnyPosition(s *suite) {
	a, b := s.name+"a", s.name+"b"
	for _, stream := range []string{a, b, a, b} {
		s.write(stream, 2)
	}
	want := s.read(a)
	for _, from := range s.merged(a, b) {
		want = slices.DeleteFunc(want, func(record eventlog.Record) bool { return !record.Position.After(from.Position) })
		s.Equal(revisions(want), revisions(s.catchUp(from.Position, a)), "after %s@%d", from.Stream, from.Revision)
	}

	last := s.read(a)[3]
	justBefore := last.Position.JustBefore()
	s.Equal([]eventlog.Record{last}, s.catchUp(justBefore, a))
	s.Equal(last, s.firstAfter(justBefore, a))
}

func holdsHiddenEvents(s *suite) {
	start := s.head()
	s.write(s.name, 3)
	want := s.read(s.name)
	s.retain(s.name, eventlog.Retention{TruncateBefore: 2})
	s.Equal(want, s.catchUp(start, s.name))
	s.NoError(s.log.Delete(s.ctx, s.name))
	s.Equal(want, s.catchUp(start, s.name))
}

func tellsHowFarItScanned(s *suite) {
	wanted, other := s.name+"a", s.name+"b"
	start := s.head()
	live := s.follow(start, wanted)
	until(live, eventlog.CaughtUp)
	s.write(wanted, 1)
	s.write(other, 10*burst)
	s.write(wanted, 1)
	want := s.read(wanted)

	for _, next := range []func() eventlog.Message{live, s.follow(start, wanted)} {
		first, _ := until(next, eventlog.Appeared)
		s.Equal(want[0], first.Record)
		scanned, records := until(next, eventlog.Scanned)
		for !scanned.Position.After(first.Position) && len(records) == 0 {
			scanned, records = until(next, eventlog.Scanned)
		}
		s.Empty(records)
		s.Equal(want[1:], s.catchUp(scanned.Position, wanted))

		// A scanned position serves for other prefixes too.
		owed := slices.DeleteFunc(s.read(other), func(record eventlog.Record) bool { return !record.Position.After(scanned.Position) })
		if len(owed) > 0 {
			resumed, _ := until(s.follow(scanned.Position, other), eventlog.Appeared)
			s.Equal(owed[0], resumed.Record)
		}
		second, _ := until(next, eventlog.Appeared)
		s.Equal(want[1], second.Record)
	}
}

func followsAllSlowly(s *suite) {
	const small = 40
	wanted := s.name + "a"
	start := s.head()
	s.write(wanted, burst)
	var writer errgroup.Group
	defer func() { s.NoError(writer.Wait()) }()
	writer.Go(func() (err error) { // Writes all through the switch to live.
		for i := 0; i < 2*small && err == nil; i++ {
			_, err = s.log.Append(s.ctx, []string{wanted, s.name + "b"}[i%2], eventlog.Any, events(10)...)
		}
		return err
	})
	next := s.follow(start, wanted)
	const beforeBurst = burst + 10*small
	for revision := uint64(0); revision < beforeBurst+burst; {
		message := next()
		switch message.Kind {
		case eventlog.CaughtUp:
			s.GreaterOrEqual(revision, uint64(burst), "caught up too early")
		case eventlog.Appeared:
			s.Equal(revision, message.Revision)
			revision++
			if revision == beforeBurst {
				s.write(wanted, burst)
			}
		case eventlog.Scanned:
		}
	}
}

// firstAfter returns the zero record if there is none.
func (s *suite) firstAfter(after eventlog.Position, prefixes ...string) eventlog.Record {
	s.t.Helper()
	record, found, err := s.log.FirstAfter(s.ctx, after, prefixes)
	s.NoError(err)
	s.Equal(record.Stream != "", found)
	return record
}

func findsFirstAfter(s *suite) {
	wanted := s.name + "a"
	other := s.name + "b"
	start := s.head()
	s.Zero(s.firstAfter(start, wanted))
	s.write(wanted, 2)
	s.write(other, 3*burst)
	s.write(wanted, 1)
	want := s.read(wanted)

	s.Equal(want[0], s.firstAfter(eventlog.Position{}, wanted))
	s.Equal(want[0], s.firstAfter(start, other, wanted))
	s.Zero(s.firstAfter(start), "no prefix matches nothing")
	for range 2 { // An engine may remember what it found at a position.
		s.Equal(want[1], s.firstAfter(want[0].Position, wanted))
	}
	s.Equal(want[2], s.firstAfter(want[1].Position, wanted))
	for range 2 {
		s.Zero(s.firstAfter(want[2].Position, wanted))
	}
	s.write(wanted, 1)
	s.Equal(s.read(wanted)[3], s.firstAfter(want[2].Position, wanted))
}

func emptyPrefixMatchesEverything(s *suite) {
	start := s.head()
	s.write(s.name, 1)
	s.retain(s.name, eventlog.Retention{MaxCount: 9})
	s.write("$"+s.name, 1)
	want := s.merged(s.name, eventlog.MetadataStream(s.name), "$"+s.name)
	s.Len(want, 3)

	everything := s.collect(eventlog.ReadAll(s.ctx, s.log, start, want[2].Position, []string{"none", ""}))
	s.Subset(everything, want)
	after := start
	for _, record := range everything {
		s.Equal(record, s.firstAfter(after, ""))
		after = record.Position
	}
}

func neighboursAdjoin(s *suite) {
	// The length of a name takes a second byte from 128 bytes on, and a third from 16,384.
	stream := s.name + strings.Repeat("é", 64)
	batch := events(6)
	batch[0].Metadata = []byte(`{"a":1}`)
	batch[1].Type = strings.Repeat("t", 127)
	batch[2].Type = strings.Repeat("t", 128)
	batch[3].Type = strings.Repeat("t", 16384)
	batch[4].Data = nil
	start := s.head()
	s.append(stream, eventlog.NoStream, batch...)

	records := s.catchUp(start, stream)
	s.Len(records, len(batch))
	for i, record := range records {
		for j, next := range records {
			s.Equal(j == i+1, record.Adjoins(next.Position), "records %d and %d", i, j)
		}
	}
}

func nothingMatchesFromTheStart(s *suite) {
	s.write("x"+s.name, 1)
	next := s.follow(eventlog.Position{}, s.name)
	caughtUp, _ := until(next, eventlog.CaughtUp)
	s.True(caughtUp.Position.Valid(), "caught up at %s", caughtUp.Position)
	s.write(s.name, 1)
	appeared, _ := until(next, eventlog.Appeared)
	s.Equal(s.read(s.name)[0], appeared.Record)
}

func refusesInvalidPosition(s *suite) {
	invalid := eventlog.Position{Commit: math.MaxUint64, Prepare: math.MaxUint64}
	s.ErrorIs(failure(s, s.log.SubscribeAll(s.ctx, invalid, []string{s.name}), nil), eventlog.ErrNoSuchPosition)
	_, _, err := s.log.FirstAfter(s.ctx, invalid, []string{s.name})
	s.ErrorIs(err, eventlog.ErrNoSuchPosition)
}
