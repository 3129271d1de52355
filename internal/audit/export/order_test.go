package export

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// written makes a file of pulls from words such as a0p5t2: revision 0 of
// block-a, at position 5 and in second 2. The position and the time may be left
// out. An l marks a link in a feed, and brackets enclose a feed.
func written(words string) string {
	var file strings.Builder
	inFeed := false
	separator := ""
	for word := range strings.FieldsSeq(words) {
		switch word {
		case "[":
			file.WriteString(`{"entries":[`)
			inFeed = true
			continue
		case "]":
			file.WriteString("]}")
			inFeed = false
			separator = ""
			continue
		}
		fmt.Fprintf(&file, `%s{"type":"ConsensusReached","stream":"block-%c","revision":%c`, separator, word[0], word[1])
		for pair := range slices.Chunk([]byte(word[2:]), 2) {
			member := map[byte]string{
				'p': `,"commitPosition":%c`,
				't': `,"created":"2024-01-01T00:00:0%cZ"`,
				'l': `,"summary":"$>","linkMetaData":"{\"$c\":%c}"`,
			}[pair[0]]
			fmt.Fprintf(&file, member, pair[1])
		}
		file.WriteString("}\n")
		if inFeed {
			separator = ","
		}
	}
	return file.String()
}

func TestEachEventComesOnceAndOldestFirst(t *testing.T) {
	for name, c := range map[string]struct{ file, want string }{
		"a repeat that steps nowhere back":     {"a0 b0 a0 a1", "a0 b0 a1"},
		"in order":                             {"a0 b0 a1", "a0 b0 a1"},
		"overlapping exports":                  {"a0 b0 a1 b0 a1 b1", "a0 b0 a1 b1"},
		"overlapping, the later one first":     {"a1p3 b1p4 a0p1 b0p2 a1p3", "a0 b0 a1 b1"},
		"one stream backwards":                 {"a2 a1 a0", "a0 a1 a2"},
		"newest first, by position":            {"a1p3 b0p2 a0p1", "a0 b0 a1"},
		"newest first, with equal times":       {"a1t2 b0t2 a0t1", "a0 b0 a1"},
		"stream after stream, by position":     {"a0p1 a1p3 b0p2", "a0 b0 a1"},
		"stream after stream, by time":         {"a0t1 a1t3 a2t3 b0t2", "a0 b0 a1 a2"},
		"positions outrank a clock":            {"a0p1t5 b0p2t4", "a0 b0"},
		"one stream's revisions outrank it":    {"a0t5 a1t4", "a0 a1"},
		"a feed that shows no order":           {"[ b0 a0 ]", "a0 b0"},
		"a feed that was turned round":         {"[ a0t1 b0t2 ]", "a0 b0"},
		"pages of a stream, read forwards":     {"[ a1 a0 ] [ a3 a2 ]", "a0 a1 a2 a3"},
		"feeds of two streams":                 {"[ a1t3 a0t1 ] [ b0t2 ]", "a0 b0 a1"},
		"a feed with links beside the events":  {"[ a0t3l1 b0t2 a0t1 ]", "a0 b0"},
		"feeds of links, whose times are late": {"[ a0t9l1 ] [ b0t8l2 ]", "a0 b0"},
	} {
		records, _, err := readAll(t, strings.NewReader(written(c.file)))
		require.NoError(t, err, name)
		piped, _, err := readAll(t, iotest.HalfReader(strings.NewReader(written(c.file))))
		require.NoError(t, err, name)
		assert.Equal(t, records, piped, name)
		var got []string
		for i, record := range records {
			got = append(got, fmt.Sprint(strings.TrimPrefix(record.Stream, "block-"), record.Revision))
			assert.True(t, i == 0 || record.Position.After(records[i-1].Position), name)
		}
		assert.Equal(t, c.want, strings.Join(got, " "), name)
	}
}

func TestAnOrderThatWouldBeAGuessGivesNoRecord(t *testing.T) {
	for file, want := range map[string]string{
		written("a1 a0 b0"):            `line 2: revision 0 of "block-a" follows revision 1 on line 1`,
		written("a7 b0 a2"):            `line 3: revision 2 of "block-a" follows revision 7 on line 1`,
		written("a0p2 b0 c0p1"):        "line 3: position C:1/P:1 follows C:2/P:2 on line 1",
		written("a0t2 b0 c0t1"):        "line 3: the time 2024-01-01T00:00:01Z follows 2024-01-01T00:00:02Z on line 1",
		written("a0t1 a1t3 b0t1"):      `line 3: the file is out of order, and this "ConsensusReached" has the same time`,
		written("a0t3 a1t1 b0t2"):      "once the records are sorted by time",
		written("[ a0 ] [ b0 ]"):       "line 1: nothing shows the order between this feed and the rest of the file",
		written("[ a0t9l1 ] [ b0t2 ]"): "nothing shows the order",
		written("a2 a1") + "{":         "line 3: the record is never closed",
		written("[ a2"):                "the file ends before its array does",
		written("a0") + `{"type":"B","stream":"block-a","revision":0}`: "line 2: the record has the revision, id or position of line 1",
	} {
		records, _, err := readAll(t, strings.NewReader(file))
		assert.ErrorContains(t, err, want)
		assert.Empty(t, records, want)
	}
}

func TestAnEventIsKnownByItsIDWhateverItsBodyLooksLike(t *testing.T) {
	const id = `"id":"5e1f8c1e-0d5b-4c6a-9d0e-3f2a7b9c4d11"`
	records, report, err := readAll(t, strings.NewReader(`{"type":"A",`+id+`,"data":{}} {"type":"A"} {"type":"A"} {"type":"A",`+id+`,"data":"{ }"}`))
	require.NoError(t, err)
	assert.Len(t, records, 3)
	assert.Equal(t, Report{Repeats: 1}, report)
}

func TestAShuffledFileTooLongForMemoryComesOutWhole(t *testing.T) {
	const events, repeated = 30_000, 2_000
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	lines := make([]string, events)
	for i := range lines {
		lines[i] = fmt.Sprintf(`{"type":"A","stream":"block-%d","revision":%d,"commitPosition":%d,"data":"{%0150d}"}`, i/5, i%5, i+1, i)
	}
	lines = append(lines, lines[:repeated]...)
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })

	records, report, err := readAll(t, iotest.HalfReader(strings.NewReader(strings.Join(lines, "\n"))))
	require.NoError(t, err)
	assert.Equal(t, Report{Repeats: repeated, Reordered: "the records were sorted by position"}, report)
	require.Len(t, records, events)
	for i, record := range records {
		require.Equal(t, fmt.Sprintf("{%0150d}", i), string(record.Data))
	}
	left, err := os.ReadDir(folder)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestASecondReadingBeginsWhereTheFirstDid(t *testing.T) {
	const header = "a line that the shell has read\n"
	file := strings.NewReader(header + written("a1 a0"))
	_, err := file.Seek(int64(len(header)), io.SeekStart)
	require.NoError(t, err)
	records, _, err := readAll(t, file)
	require.NoError(t, err)
	assert.Len(t, records, 2)
}

func TestAPipeThatBreaksGivesNoRecord(t *testing.T) {
	for _, file := range []string{"", written("a0 a1"), written("a1 a0")} {
		records, _, err := readAll(t, io.MultiReader(strings.NewReader(file), iotest.ErrReader(io.ErrClosedPipe)))
		assert.ErrorIs(t, err, io.ErrClosedPipe, file)
		assert.Empty(t, records, file)
	}
}

func TestAFileTooLongToReorderIsRefused(t *testing.T) {
	held := newHolding()
	for revision := range uint64(maxReordered + 1) {
		e := entry{line: revision + 1, hasRevision: true}
		e.Stream = "s"
		e.Revision = maxReordered - revision
		held.order.add(&e)
	}
	_, _, err := reorder(t.Context(), held, defaultRoutes(t))
	assert.ErrorContains(t, err, "sort the file by revision, since it has more than the 1000000 events")
}
