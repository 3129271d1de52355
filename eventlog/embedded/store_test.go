package embedded_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	"go.uber.org/goleak"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/eventlog/logtest"
)

func TestMain(m *testing.M) {
	// The clock behind a pattern's timeout belongs to regexp2, and stops by itself.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/dlclark/regexp2/v2.runClock"))
}

type fixture struct {
	*require.Assertions
	t     testing.TB
	store *embedded.Store
	log   eventlog.Log
}

func open(t testing.TB, dir string, options ...embedded.Option) fixture {
	t.Helper()
	store, err := embedded.Open(dir, options...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	log, err := store.Dial(t.Context())
	require.NoError(t, err)
	return fixture{require.New(t), t, store, log}
}

// inBubble gives a test a fresh store and a fake clock. After synctest.Wait, its projections have done all they can.
func inBubble(t *testing.T, test func(fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(open(t, t.TempDir(), embedded.WithoutSync())) })
}

func event(kind, data string) eventlog.Event {
	return eventlog.Event{ID: uuid.New(), Type: kind, JSON: true, Data: []byte(data)}
}

func (f fixture) append(stream string, events ...eventlog.Event) uint64 {
	f.t.Helper()
	last, err := f.log.Append(f.t.Context(), stream, eventlog.Any, events...)
	f.NoError(err)
	return last
}

func (f fixture) put(stream string, kinds ...string) {
	f.t.Helper()
	for _, kind := range kinds {
		f.append(stream, event(kind, "{}"))
	}
}

func (f fixture) read(stream string) (records []eventlog.Record) {
	f.t.Helper()
	for record, err := range f.log.Read(f.t.Context(), stream, eventlog.Range{}) {
		f.NoError(err)
		records = append(records, record)
	}
	return records
}

// list words a stream as "0:A 1:B".
func (f fixture) list(stream string) string {
	f.t.Helper()
	var words []string
	for _, record := range f.read(stream) {
		words = append(words, fmt.Sprintf("%d:%s", record.Revision, record.Type))
	}
	return strings.Join(words, " ")
}

func (f fixture) retain(stream string, retention eventlog.Retention) {
	f.t.Helper()
	f.NoError(eventlog.SetRetention(f.t.Context(), f.log, stream, eventlog.Any, retention))
}

func TestContract(t *testing.T) {
	logtest.Run(t, open(t, t.TempDir(), embedded.WithoutSync()).store.Dial)
}

func TestOpenRefuses(t *testing.T) {
	edit := func(t *testing.T, dir string, change func(*bbolt.Tx) error) {
		t.Helper()
		db, err := bbolt.Open(filepath.Join(dir, "log.db"), 0o600, nil)
		require.NoError(t, err)
		require.NoError(t, db.Update(change))
		require.NoError(t, db.Close())
	}
	for cause, prepare := range map[string]func(*testing.T, string){
		"another process is using it": func(t *testing.T, dir string) { open(t, dir) },
		"it has format 3, and this release reads up to 2": func(t *testing.T, dir string) {
			require.NoError(t, open(t, dir).store.Close())
			edit(t, dir, func(tx *bbolt.Tx) error { return tx.Bucket([]byte("format")).SetSequence(3) })
		},
		"some other program's database": func(t *testing.T, dir string) {
			edit(t, dir, func(tx *bbolt.Tx) error { _, err := tx.CreateBucket([]byte("other")); return err })
		},
		"reading log.db": func(t *testing.T, dir string) {
			require.NoError(t, os.WriteFile(filepath.Join(dir, "log.db"), []byte("text"), 0o600))
		},
		"log.db: it is cut short": func(t *testing.T, dir string) {
			f := open(t, dir)
			f.append("a", event("A", strings.Repeat("1", 500_000)))
			require.NoError(t, f.store.Close())
			require.NoError(t, os.Truncate(filepath.Join(dir, "log.db"), 200_000))
		},
	} {
		t.Run(cause, func(t *testing.T) {
			dir := t.TempDir()
			prepare(t, dir)
			_, err := embedded.Open(dir)
			require.ErrorContains(t, err, cause)
			require.ErrorContains(t, err, dir)
		})
	}
}

// TestSurvivesKill runs itself as a writer, which prints each revision that was acknowledged.
func TestSurvivesKill(t *testing.T) {
	const variable = "EMBEDDED_TEST_WRITER"
	if dir := os.Getenv(variable); dir != "" {
		f := open(t, dir)
		f.NoError(f.log.CreateProjection(t.Context(), "p", counting))
		for {
			fmt.Println(f.append("in", event("A", "{}"), event("B", "{}")))
		}
	}
	dir := t.TempDir()
	writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestSurvivesKill$")
	writer.Env = append(os.Environ(), variable+"="+dir)
	pipe, err := writer.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, writer.Start())
	acknowledged := 0
	for lines := bufio.NewScanner(pipe); lines.Scan(); {
		acknowledged += 2
		if acknowledged == 40 {
			require.NoError(t, writer.Process.Kill())
		}
	}
	require.Error(t, writer.Wait())

	synctest.Test(t, func(t *testing.T) {
		f := open(t, dir)
		synctest.Wait()
		in, out := f.read("in"), f.read("out")
		f.GreaterOrEqual(len(in), max(acknowledged, 40))
		f.Zero(len(in)%2, "an append is whole or absent")
		f.Len(out, len(in))
		for i, record := range out {
			f.JSONEq(fmt.Sprintf(`{"n":%d}`, i+1), string(record.Data))
		}
	})
}

func TestCloseEndsCalls(t *testing.T) {
	inBubble(t, func(f fixture) {
		ended := make(chan error)
		go func() {
			_, _, err := eventlog.First(f.log.Subscribe(f.t.Context(), "a", 0))
			ended <- err
		}()
		synctest.Wait()
		f.NoError(f.store.Close())
		f.ErrorIs(<-ended, eventlog.ErrUnavailable)
		_, err := f.store.Dial(f.t.Context())
		f.ErrorIs(err, eventlog.ErrUnavailable)
	})
}

func TestAppendWithoutRevisionIsIdempotent(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, b := event("A", "{}"), event("B", "{}")
		f.EqualValues(1, f.append("s", a, b))
		f.EqualValues(1, f.append("s", a, b))
		f.EqualValues(0, f.append("s", a))
		_, err := f.log.Append(f.t.Context(), "s", eventlog.Any, b, event("C", "{}"))
		f.ErrorIs(err, eventlog.ErrConflict)
		f.Equal("0:A 1:B", f.list("s"))
		f.EqualValues(0, f.append("other", b))
	})
}

func TestAppendRefuses(t *testing.T) {
	inBubble(t, func(f fixture) {
		for stream, e := range map[string]eventlog.Event{
			"": event("A", ""), strings.Repeat("x", 40_000): event("A", ""), "no type": event("", ""), "no id": {Type: "A"},
		} {
			_, err := f.log.Append(f.t.Context(), stream, eventlog.Any, e)
			f.ErrorContains(err, "needs")
		}
		head, err := eventlog.Head(f.t.Context(), f.log)
		f.NoError(err)
		f.Zero(head)
	})
}

func TestScavenge(t *testing.T) {
	inBubble(t, func(f fixture) {
		ctx := f.t.Context()
		many := make([]eventlog.Event, 3000)
		for i := range many {
			many[i] = event("A", "{}")
		}
		f.append("count", many...)
		for _, stream := range []string{"kept", "age", "before", "soft", "hard"} {
			f.put(stream, "A", "B", "C")
		}
		f.retain("count", eventlog.Retention{MaxCount: 5})
		f.retain("count", eventlog.Retention{MaxCount: 2})
		f.retain("age", eventlog.Retention{MaxAge: 60})
		f.retain("before", eventlog.Retention{TruncateBefore: 1})
		f.retain("hard", eventlog.Retention{MaxCount: 9})
		f.NoError(f.log.Delete(ctx, "soft"))
		f.NoError(f.log.Tombstone(ctx, "hard"))
		time.Sleep(time.Minute)
		f.Equal("0:A 1:B 2:C", f.list("age"))
		time.Sleep(time.Second)
		f.Empty(f.list("age"))

		f.NoError(f.store.Scavenge(ctx))
		var left []string
		for record, err := range f.log.Recent(ctx, 100) {
			f.NoError(err)
			left = append(left, record.Locator().String())
		}
		f.ElementsMatch(strings.Fields(`2998@count 2999@count 0@kept 1@kept 2@kept 2@age 1@before 2@before 2@soft
			9223372036854775807@hard 1@$$count 0@$$age 0@$$before 0@$$soft 0@$scavengePoints`), left)
		for _, stream := range []string{"age", "soft"} {
			f.put(stream, "D")
			f.Equal("3:D", f.list(stream))
		}
	})
}
