package embedded_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// oldEvent has the type "T", and a stream's name of less than 128 bytes.
type oldEvent struct {
	stream   string
	revision uint64
	data     string
}

// writeFormat1 makes a file in which each position is where its record ends. It returns the positions.
func writeFormat1(t *testing.T, dir string, events ...oldEvent) []uint64 {
	t.Helper()
	db, err := bbolt.Open(filepath.Join(dir, "log.db"), 0o600, &bbolt.Options{NoSync: true})
	require.NoError(t, err)
	defer db.Close()
	number := func(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }
	var positions []uint64
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		for _, name := range []string{"format", "log", "index", "projections", "checkpoints"} {
			_, err := tx.CreateBucket([]byte(name))
			require.NoError(t, err)
		}
		log, index := tx.Bucket([]byte("log")), tx.Bucket([]byte("index"))
		var position uint64
		for _, e := range events {
			id := uuid.New()
			stream := append([]byte{byte(len(e.stream))}, e.stream...)
			value := slices.Concat(id[:], number(e.revision), number(1e18), []byte{1}, stream, []byte{1, 'T', 0}, []byte(e.data))
			position += uint64(len(value))
			positions = append(positions, position)
			require.NoError(t, log.Put(number(position), value))
			require.NoError(t, index.Put(slices.Concat(stream, number(e.revision)), number(position)))
		}
		return errors.Join(log.SetSequence(position), tx.Bucket([]byte("format")).SetSequence(1))
	}))
	return positions
}

func TestFormat1OpensAndGoesOn(t *testing.T) {
	dir := t.TempDir()
	positions := writeFormat1(t, dir, oldEvent{"a", 0, `{"n":0}`}, oldEvent{"a", 1, `{"n":1}`})
	for revision := 2; revision < 4; revision++ {
		f := open(t, dir)
		f.append("a", event("T", fmt.Sprintf(`{"n":%d}`, revision)))
		records := f.read("a")
		f.Len(records, revision+1)
		for i, record := range records {
			f.JSONEq(fmt.Sprintf(`{"n":%d}`, i), string(record.Data))
		}
		f.Equal(positions, []uint64{records[0].Position.Commit, records[1].Position.Commit})
		f.True(records[revision-1].Adjoins(records[revision].Position))
		f.NoError(f.store.Close())
	}
}

func TestAScavengeOfFormat1HidesNoLoss(t *testing.T) {
	// The second and third records together take the 112 bytes that a server gives the first.
	dir := t.TempDir()
	positions := writeFormat1(t, dir,
		oldEvent{"a", 0, strings.Repeat("1", 20)},
		oldEvent{"b", 0, strings.Repeat("1", 18)},
		oldEvent{"b", 1, strings.Repeat("1", 18)},
	)
	f := open(t, dir)
	first := f.read("a")[0]
	f.True(first.Adjoins(eventlog.Position{Commit: positions[2], Prepare: positions[2]}))

	f.retain("b", eventlog.Retention{MaxCount: 1})
	f.NoError(f.store.Scavenge(t.Context()))
	next, _, err := f.log.FirstAfter(t.Context(), first.Position, []string{""})
	f.NoError(err)
	f.Equal("0@b", next.Locator().String())
}
