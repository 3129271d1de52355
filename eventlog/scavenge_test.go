package eventlog_test

import (
	"context"
	"iter"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
)

func at(offset uint64) eventlog.Position { return eventlog.Position{Commit: offset, Prepare: offset} }

// recordAt takes 100 bytes of the log, 8 of them data.
func recordAt(offset uint64) eventlog.Record {
	return eventlog.Record{Stream: "s", Position: at(offset), Event: eventlog.Event{Type: "T", Data: make([]byte, 8)}}
}

func TestValid(t *testing.T) {
	assert.True(t, at(0).Valid())
	assert.True(t, at(math.MaxInt64).Valid())
	assert.False(t, at(math.MaxUint64).Valid())
}

func TestAdjoins(t *testing.T) {
	const border = eventlog.ChunkSize
	point := eventlog.Record{Stream: eventlog.ScavengePoints, Position: at(1000), Event: eventlog.Event{Type: eventlog.ScavengePointType}}
	inTransaction := recordAt(1000)
	inTransaction.Position.Prepare = 500
	for name, c := range map[string]struct {
		record eventlog.Record
		next   uint64
		want   bool
	}{
		"the next byte":                        {recordAt(1000), 1100, true},
		"a byte further":                       {recordAt(1000), 1101, false},
		"a byte short":                         {recordAt(1000), 1099, false},
		"a chunk's end that fits no record":    {recordAt(border - 190), border, true},
		"a chunk's end that fits a record":     {recordAt(border - 191), border, false},
		"the chunk after a scavenge point":     {point, border, true},
		"further on after a scavenge point":    {point, border + 100, false},
		"two chunks after a scavenge point":    {point, 2 * border, false},
		"an old transaction":                   {inTransaction, 1100, false},
		"the start of the log":                 {eventlog.Record{}, 1, true},
		"room for a record at the log's start": {eventlog.Record{}, 91, false},
	} {
		assert.Equal(t, c.want, c.record.Adjoins(at(c.next)), name)
	}
}

// newestFirst is a store that has one stream.
type newestFirst struct {
	eventlog.Reader
	records []eventlog.Record
}

func (n newestFirst) Read(context.Context, string, eventlog.Range) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		for _, record := range n.records {
			if !yield(record, nil) {
				return
			}
		}
	}
}

func TestElectionsExplainOnlyTheirOwnRecords(t *testing.T) {
	// Each election is an epoch of 48 bytes, and then its event of 100. They begin at 1100, 1248 and 2000.
	store := newestFirst{records: []eventlog.Record{recordAt(2048), recordAt(1296), recordAt(1148)}}
	elections, err := eventlog.ReadElections(t.Context(), store, at(0))
	require.NoError(t, err)

	assert.True(t, elections.Adjoins(recordAt(900), at(1000)), "no election")
	assert.True(t, elections.Adjoins(recordAt(1900), at(2148)), "one election")
	assert.True(t, elections.Adjoins(recordAt(1000), at(1396)), "two in a row")
	assert.False(t, elections.Adjoins(recordAt(900), at(1396)), "a gap before them")
	assert.False(t, elections.Adjoins(recordAt(1000), at(1496)), "a gap after them")
	assert.False(t, elections.Adjoins(recordAt(1000), at(2148)), "a gap between them")
}

func readEverything(t *testing.T, log eventlog.Log, after, through eventlog.Position) []eventlog.Record {
	t.Helper()
	var records []eventlog.Record
	for record, err := range eventlog.ReadAll(t.Context(), log, after, through, []string{""}) {
		require.NoError(t, err)
		records = append(records, record)
	}
	return records
}

func TestTheFirstRecordAdjoinsTheStartOfTheLog(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		log := store.Log(t)
		_, err := log.Append(t.Context(), teststore.Name(t), eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "T"})
		require.NoError(t, err)
		first, _, err := log.FirstAfter(t.Context(), eventlog.Position{}, []string{""})
		require.NoError(t, err)
		elections, err := eventlog.ReadElections(t.Context(), log, eventlog.Position{})
		require.NoError(t, err)
		assert.True(t, elections.Adjoins(eventlog.Record{}, first.Position), "the first record is at %s", first.Position)
	})
}

func TestAScavengeLeavesGapsJustWhereItRemovedRecords(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		ctx := t.Context()
		log := store.Log(t)
		name := teststore.Name(t)
		write := func(suffix string) {
			_, err := log.Append(ctx, name+suffix, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "T", Data: []byte(suffix)})
			require.NoError(t, err)
		}
		for range 3 {
			for _, suffix := range []string{"-kept", "-count", "-before", "-deleted", "-closed"} {
				write(suffix)
			}
		}
		require.NoError(t, eventlog.SetRetention(ctx, log, name+"-count", eventlog.Any, eventlog.Retention{MaxCount: 5}))
		require.NoError(t, eventlog.SetRetention(ctx, log, name+"-count", eventlog.Any, eventlog.Retention{MaxCount: 2}))
		require.NoError(t, eventlog.SetRetention(ctx, log, name+"-before", eventlog.Any, eventlog.Retention{TruncateBefore: 9}))
		require.NoError(t, eventlog.SetRetention(ctx, log, name+"-closed", eventlog.Any, eventlog.Retention{MaxCount: 9}))
		require.NoError(t, log.Delete(ctx, name+"-deleted"))
		require.NoError(t, log.Tombstone(ctx, name+"-closed"))
		start, _, err := log.FirstAfter(ctx, eventlog.Position{}, []string{name})
		require.NoError(t, err)
		head, err := eventlog.Head(ctx, log)
		require.NoError(t, err)
		whole := readEverything(t, log, start.Position, head)

		store.Scavenge(t)
		write("-kept")
		point, err := eventlog.LastScavenge(ctx, log)
		require.NoError(t, err)
		assert.True(t, point.After(head))

		var ours []string
		previous := start
		for _, record := range readEverything(t, log, start.Position, head) {
			next := whole[slices.IndexFunc(whole, func(r eventlog.Record) bool { return r.Position.After(previous.Position) })]
			assert.Equal(t, next.Position == record.Position, previous.Adjoins(record.Position), "before %s", record.Locator())
			previous = record
			if strings.Contains(record.Stream, name) {
				ours = append(ours, strings.Replace(record.Locator().String(), name+"-", "", 1))
			}
		}
		assert.ElementsMatch(t, strings.Fields(`1@kept 2@kept 1@count 2@count 2@before 2@deleted 9223372036854775807@closed
			1@$$count 0@$$before 0@$$deleted`), ours)

		pointRecord, _, err := eventlog.Last(ctx, log, eventlog.ScavengePoints)
		require.NoError(t, err)
		following, _, err := log.FirstAfter(ctx, point, []string{""})
		require.NoError(t, err)
		assert.True(t, pointRecord.Adjoins(following.Position), "from %s to %s", point, following.Position)
	})
}

func TestLastScavengeIsZeroBeforeTheFirst(t *testing.T) {
	point, err := eventlog.LastScavenge(t.Context(), teststore.Embedded(t).Log(t))
	require.NoError(t, err)
	assert.Zero(t, point)
}
