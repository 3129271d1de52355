package logtest

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

func keepsFields(s *suite) {
	stream := s.name + ` "é"/世界`
	batch := []eventlog.Event{
		{ID: uuid.New(), Type: "Plain", JSON: true, Data: []byte(`{"a": 1}`), Metadata: []byte(`{"b": 2}`)},
		{ID: uuid.New(), Type: "Binäry", Data: []byte{0, 0xff}, Metadata: []byte{0xfe}},
		{ID: uuid.New(), Type: "Invalid", JSON: true, Data: []byte(`{`)},
		{ID: uuid.New(), Type: "Empty", JSON: true},
	}
	s.Equal(uint64(3), s.append(stream, eventlog.NoStream, batch...))
	for range 2 {
		records := s.read(stream)
		s.Equal([]uint64{0, 1, 2, 3}, revisions(records))
		var previous eventlog.Position
		for i, record := range records {
			want := batch[i]
			s.Equal(stream, record.Stream)
			s.Equal(want.ID, record.ID)
			s.Equal(want.Type, record.Type)
			s.Equal(want.JSON, record.JSON)
			s.Equal(string(want.Data), string(record.Data))
			s.Equal(string(want.Metadata), string(record.Metadata))
			s.WithinDuration(time.Now(), record.Created, time.Hour)
			s.True(record.Position.After(previous))
			previous = record.Position
			clear(record.Data) // The bytes are the caller's: the next read must not see this.
		}
	}
}

func insistsOnRevision(s *suite) {
	s.ErrorIs(errorOf(s.log.Append(s.ctx, s.name, 0, events(1)...)), eventlog.ErrConflict)
	s.Equal(uint64(2), s.append(s.name, eventlog.ExpectNext(0), events(3)...))
	for _, wrong := range []eventlog.Expected{eventlog.NoStream, 0, 1, 3, 7} {
		s.ErrorIs(errorOf(s.log.Append(s.ctx, s.name, wrong, events(2)...)), eventlog.ErrConflict, "expecting %d", wrong)
	}
	s.Equal(uint64(3), s.append(s.name, eventlog.ExpectNext(3), events(1)...))
	s.Equal(uint64(4), s.append(s.name, eventlog.Any, events(1)...))
	s.Len(s.read(s.name), 5)
}

func isIdempotent(s *suite) {
	batch := events(4)
	s.append(s.name, eventlog.NoStream, batch[:3]...)
	s.Equal(uint64(2), s.append(s.name, eventlog.NoStream, batch[:3]...))
	s.Equal(uint64(1), s.append(s.name, eventlog.NoStream, batch[:2]...), "a prefix")
	s.Equal(uint64(2), s.append(s.name, 0, batch[1:3]...), "a suffix")
	s.ErrorIs(errorOf(s.log.Append(s.ctx, s.name, 0, batch[1:]...)), eventlog.ErrConflict, "an overlap")
	s.Len(s.read(s.name), 3)
	s.Equal(uint64(3), s.append(s.name, 2, batch[2]), "at the head an id is not looked at")
}

func hasOneWinner(s *suite) {
	results := make([]error, 8)
	var racing sync.WaitGroup
	for i := range results {
		racing.Go(func() { _, results[i] = s.log.Append(s.ctx, s.name, eventlog.NoStream, events(3)...) })
	}
	racing.Wait()
	s.Equal([]error{nil}, slices.DeleteFunc(results, func(err error) bool { return errors.Is(err, eventlog.ErrConflict) }))
	s.Len(s.read(s.name), 3)
}

func hasLimit(s *suite) {
	batch := events(2)
	batch[0].Metadata = make([]byte, eventlog.MaxAppendSize+1-batch[0].Size()-batch[1].Size())
	s.ErrorIs(errorOf(s.log.Append(s.ctx, s.name, eventlog.NoStream, batch...)), eventlog.ErrTooLarge)
	s.Empty(s.read(s.name))
	batch[0].Metadata = batch[0].Metadata[1:]
	s.append(s.name, eventlog.NoStream, batch...)
	s.Len(s.read(s.name)[0].Metadata, len(batch[0].Metadata))
}

func nextCountsHiddenEvents(s *suite) {
	s.Zero(s.next(s.name))
	s.write(s.name, 3)
	s.Equal(uint64(3), s.next(s.name))
	s.retain(s.name, eventlog.Retention{TruncateBefore: 3})
	s.Equal(uint64(3), s.next(s.name))
	s.NoError(s.log.Delete(s.ctx, s.name))

	start := s.head()
	s.Equal(uint64(3), s.next(s.name))
	s.Zero(s.next(s.name + "-missing"))
	s.Empty(s.read(s.name))
	s.Empty(s.catchUp(start, s.name, eventlog.MetadataStream(s.name)), "Next neither writes nor revives")
}

func deleteHides(s *suite) {
	s.NoError(s.log.Delete(s.ctx, s.name), "a missing stream")
	s.Equal(uint64(2), s.write(s.name, 3))
	for _, expected := range []eventlog.Expected{eventlog.NoStream, 3, eventlog.Any} {
		next := s.next(s.name)
		s.NoError(s.log.Delete(s.ctx, s.name))
		s.NoError(s.log.Delete(s.ctx, s.name), "a deleted stream")
		s.Empty(s.read(s.name))
		s.Equal(next, s.append(s.name, expected, events(1)...))
		s.await("the stream to come back", func() bool { return len(s.read(s.name)) > 0 })
		s.Equal([]uint64{next}, revisions(s.read(s.name)))
	}
}

func tombstoneCloses(s *suite) {
	s.write(s.name, 1)
	s.ErrorIs(failure(s, s.log.Subscribe(s.ctx, s.name, 0), func() { s.NoError(s.log.Tombstone(s.ctx, s.name)) }), eventlog.ErrTombstoned)
	for call, err := range s.streamCalls(s.ctx, s.log) {
		s.ErrorIs(err, eventlog.ErrTombstoned, call)
	}
	s.NoError(s.log.Tombstone(s.ctx, s.name+"-missing"))
	s.ErrorIs(errorOf(s.log.Next(s.ctx, s.name+"-missing")), eventlog.ErrTombstoned)
}

func (s *suite) readsAs(ranges map[eventlog.Range][]uint64) {
	s.t.Helper()
	for within, want := range ranges {
		s.Equal(want, revisions(s.collect(s.log.Read(s.ctx, s.name, within))), "%+v", within)
	}
}

func readsRanges(s *suite) {
	s.readsAs(map[eventlog.Range][]uint64{{}: nil, {From: eventlog.End, Backwards: true}: nil})
	s.write(s.name, 5)
	s.readsAs(map[eventlog.Range][]uint64{
		{}:                                    {0, 1, 2, 3, 4},
		{From: 1, Limit: 2}:                   {1, 2},
		{From: 3, Limit: 9}:                   {3, 4},
		{From: 9}:                             nil,
		{From: eventlog.End}:                  {4},
		{Backwards: true}:                     {0},
		{From: 2, Backwards: true}:            {2, 1, 0},
		{From: 99, Backwards: true, Limit: 2}: {4, 3},
		{From: eventlog.End, Backwards: true}: {4, 3, 2, 1, 0},
	})
	s.write(s.name, 995)
	s.Len(s.read(s.name), 1000)
	s.Len(s.collect(s.log.Read(s.ctx, s.name, eventlog.Range{From: eventlog.End, Backwards: true, Limit: 700})), 700)
	first, found, err := eventlog.First(s.log.Read(s.ctx, s.name, eventlog.Range{From: 7}))
	s.NoError(err)
	s.True(found)
	s.Equal(uint64(7), first.Revision)
}

func passesOverHiddenEvents(s *suite) {
	s.write(s.name, 100)
	for _, retention := range []eventlog.Retention{{MaxCount: 2}, {TruncateBefore: 98}} {
		s.retain(s.name, retention)
		s.readsAs(map[eventlog.Range][]uint64{
			{}:                                    {98, 99},
			{From: 1, Limit: 1}:                   {98},
			{From: 97, Backwards: true}:           nil,
			{From: eventlog.End, Backwards: true}: {99, 98},
		})
		s.Equal(uint64(98), pull(s, s.log.Subscribe(s.ctx, s.name, 1))().Revision)
	}
	s.retain(s.name, eventlog.Retention{MaxAge: 1})
	s.await("the events to expire", func() bool { return len(s.read(s.name)) == 0 })
	s.Equal(uint64(100), s.next(s.name))
}

func leavesLinksAlone(s *suite) {
	s.write(s.name+"-target", 1)
	s.append(s.name, eventlog.NoStream, eventlog.Event{ID: uuid.New(), Type: "$>", Data: []byte("0@" + s.name + "-target")})
	s.Equal("$>", s.read(s.name)[0].Type)
	s.Equal("$>", pull(s, s.log.Subscribe(s.ctx, s.name, 0))().Type)
}

func subscribesFromRevision(s *suite) {
	s.write(s.name, 2)
	fromStart, fromOne := pull(s, s.log.Subscribe(s.ctx, s.name, 0)), pull(s, s.log.Subscribe(s.ctx, s.name, 1))
	stored := s.read(s.name)
	s.Equal(stored, []eventlog.Record{fromStart(), fromStart()})
	s.Equal(stored[1], fromOne())
	s.write(s.name, 1)
	live := s.read(s.name)[2]
	s.Equal(live, fromStart())
	s.Equal(live, fromOne())
	s.Equal(uint64(3), s.awaitedWrite(3).Revision)
}

func subscribesToMissingStream(s *suite) {
	s.Zero(s.awaitedWrite(0).Revision)
	s.NoError(s.log.Delete(s.ctx, s.name))
	s.Equal(uint64(1), s.awaitedWrite(0).Revision)
}

// awaitedWrite subscribes, has an event written a little later, and returns the first to arrive.
func (s *suite) awaitedWrite(from uint64) eventlog.Record {
	written := make(chan error, 1)
	time.AfterFunc(20*time.Millisecond, func() { written <- errorOf(s.log.Append(s.ctx, s.name, eventlog.Any, events(1)...)) })
	record, _, err := eventlog.First(s.log.Subscribe(s.ctx, s.name, from))
	s.NoError(<-written)
	s.NoError(err)
	return record
}

// burst is more than a server queues for a live subscriber.
const burst = 1000

func subscribesSlowly(s *suite) {
	s.write(s.name, 1)
	next := pull(s, s.log.Subscribe(s.ctx, s.name, 0))
	for revision := range uint64(3*burst + 1) {
		s.Equal(revision, next().Revision)
		if revision%burst == 0 && revision < 3*burst {
			s.write(s.name, burst)
		}
	}
}
