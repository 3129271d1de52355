package export

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

func defaultRoutes(t testing.TB) *junction.Table {
	routes, err := junction.NewTable("n1", junction.DefaultRoutes([]string{"staging"}, []string{"block-*"}))
	require.NoError(t, err)
	return routes
}

// encode is a fold whose output is the records themselves.
func encode(records iter.Seq2[eventlog.Record, error], out io.Writer) error {
	encoder := gob.NewEncoder(out)
	for record, err := range records {
		if err != nil {
			return err
		}
		if err := encoder.Encode(record); err != nil {
			return err
		}
	}
	return nil
}

// readAll returns the records whose output was published.
func readAll(t testing.TB, file io.Reader) ([]eventlog.Record, Report, error) {
	var out bytes.Buffer
	report, err := Read(t.Context(), file, new(atomic.Int64), defaultRoutes(t), encode, &out)
	var records []eventlog.Record
	decoder := gob.NewDecoder(&out)
	for out.Len() > 0 {
		var record eventlog.Record
		require.NoError(t, decoder.Decode(&record))
		records = append(records, record)
	}
	return records, report, err
}

func TestEveryClientsExportGivesTheSameRecord(t *testing.T) {
	const (
		id       = "5e1f8c1e-0d5b-4c6a-9d0e-3f2a7b9c4d11"
		data     = `{"by":"é'"}`
		metadata = `{"$correlationId":"c"}`
	)
	numbers := func(text string, number func(byte) int) string {
		var list []string
		for _, b := range []byte(text) {
			list = append(list, strconv.Itoa(number(b)))
		}
		return "[" + strings.Join(list, ",") + "]"
	}
	unsigned := func(b byte) int { return int(b) }
	signed := func(b byte) int { return int(int8(b)) }
	var indexed []string
	for i, b := range []byte(data) {
		indexed = append(indexed, fmt.Sprintf(`"%d":%d`, i, b))
	}
	fill := strings.NewReplacer(
		"<id>", `"`+id+`"`, "<time>", `"2024-05-06T07:08:09.5Z"`,
		"<data>", data, "<meta>", metadata,
		"<data text>", strconv.Quote(data), "<meta text>", strconv.Quote(metadata),
		"<data 64>", `"`+base64.StdEncoding.EncodeToString([]byte(data))+`"`, "<meta 64>", `"`+base64.StdEncoding.EncodeToString([]byte(metadata))+`"`,
		"<data bytes>", numbers(data, unsigned), "<meta bytes>", numbers(metadata, unsigned),
		"<data signed>", numbers(data, signed), "<data indexed>", "{"+strings.Join(indexed, ",")+"}",
		"<link>", `{"type":"$>","streamId":"$ce-block","revision":"9","position":{"commit":"90","prepare":"90"}}`,
	)
	want := entry{line: 1, number: 1, hasRevision: true, Record: eventlog.Record{
		Event:    eventlog.Event{ID: uuid.MustParse(id), Type: "A", Data: []byte(data), Metadata: []byte(metadata)},
		Stream:   "s",
		Revision: 3,
		Position: eventlog.Position{Commit: 70, Prepare: 70},
		Created:  time.Date(2024, 5, 6, 7, 8, 9, 5e8, time.UTC),
	}}
	for client, file := range map[string]string{
		"Node.js":             `{"event":{"streamId":"s","id":<id>,"revision":"3","type":"A","data":<data>,"metadata":<meta>,"isJson":true,"created":<time>,"position":{"commit":"70","prepare":"70"}},"link":<link>,"commitPosition":"90"}`,
		"Node.js, Buffer":     `{"event":{"streamId":"s","id":<id>,"revision":"3n","type":"A","data":{"type":"Buffer","data":<data bytes>},"metadata":<meta>,"created":17149792895000000},"commitPosition":"70n"}`,
		"Node.js, Uint8Array": `{"streamId":"s","id":<id>,"revision":3,"type":"A","data":<data indexed>,"metadata":<meta>,"created":1714979289500,"position":{"commit":70,"prepare":70}}`,
		".NET":                `{"Event":{"EventStreamId":"s","EventId":<id>,"EventNumber":3,"EventType":"A","Data":<data 64>,"Metadata":<meta 64>,"Created":"2024-05-06T09:08:09.5000000+02:00","Position":{"CommitPosition":70,"PreparePosition":70}},"Link":null,"OriginalStreamId":"s","IsResolved":false}`,
		".NET, as text":       `{"EventStreamId":"s","EventId":<id>,"EventNumber":"3","EventType":"A","Data":<data text>,"Metadata":<meta text>,"Created":"2024-05-06T07:08:09.5","Position":"C:70/P:70"}`,
		"Python":              `{"type":"A","data":"b'{\"by\":\"\\xc3\\xa9\\'\"}'","metadata":<meta text>,"id":<id>,"stream_name":"s","stream_position":3,"commit_position":70,"prepare_position":70,"recorded_at":"2024-05-06 07:08:09.500000+00:00","link":<link>}`,
		"Java, Jackson":       `{"event":{"streamId":"s","revision":3,"eventId":<id>,"eventType":"A","eventData":<data 64>,"userMetadata":<meta 64>,"created":1714979289.500000000,"position":{"commitUnsigned":70,"prepareUnsigned":70}}}`,
		"Java, Gson":          `{"streamId":"s","streamRevision":{"value":3},"eventId":<id>,"eventType":"A","eventData":<data signed>,"userMetadata":<meta bytes>,"created":{"seconds":1714979289,"nanos":500000000},"position":{"prepare":70,"commit":70}}`,
		"Go":                  `{"Link":null,"Event":{"EventID":<id>,"EventType":"A","StreamID":"s","EventNumber":3,"Position":{"Commit":70,"Prepare":70},"CreatedDate":<time>,"Data":<data 64>,"SystemMetadata":{"type":"A"},"UserMetadata":<meta 64>},"Commit":70}`,
		"Rust":                `{"stream_id":"s","id":<id>,"revision":3,"event_type":"A","data":<data bytes>,"custom_metadata":<meta bytes>,"metadata":{"type":"A"},"position":{"commit":70,"prepare":70},"created":<time>}`,
	} {
		var got []entry
		_, err := decode(t.Context(), strings.NewReader(fill.Replace(file)), defaultRoutes(t), func(e *entry) error {
			var held entry
			unpack(pack(nil, e), &held)
			got = append(got, held)
			return nil
		})
		require.NoError(t, err, client)
		assert.Equal(t, []entry{want}, got, client)
	}
}

func TestKeysThatMeanSomethingElseAreIgnored(t *testing.T) {
	records, _, err := readAll(t, strings.NewReader(`
		{"id":7,"position":"left","created":"yesterday","event":{"type":7},"upstream":"x","streamCount":2,"type":"A","entries":[1],"data":{"type":"B","data":[1]}}
		{"id":7,"type":"A","EventNumber":{},"commitPosition":18446744073709551615}
		{"id":7,"type":"A","commitPosition":18446744073709551615}`))
	require.NoError(t, err)
	require.Len(t, records, 3)
	assert.Equal(t, `{"type":"B","data":[1]}`, string(records[0].Data))
}

func TestABadRecordIsNamedByItsLine(t *testing.T) {
	const good = "{\"type\":\"A\"}\n[{\"type\":\"A\"},\n{\"type\":\"A\"}]\n\n"
	for bad, want := range map[string]string{
		`{"type":"A"`:                        "line 5: the record is never closed",
		`{"type":"A` + "\n" + good:           `line 5: the record is not valid JSON: invalid character '\n' in string`,
		`{"type":"A",}`:                      "line 5: the record is not valid JSON: invalid character ','",
		`{"type":"A"]`:                       "line 5: the record is not valid JSON",
		`{}`:                                 `line 5: the record has no "type"`,
		`{"type":7}`:                         `line 5: "type" must be a string`,
		`{"event":{"type":7}}`:               `line 5: "type" must be a string`,
		`{"type":"A","eventType":"B"}`:       `line 5: "eventType" is "B", but`,
		`{"type":"A","revision":-1}`:         `line 5: "revision" must be a whole number`,
		`{"events":[],"type":"A"}`:           `line 5: "events" makes this a list of events, but "type" makes it one event`,
		"\n\ntype,stream":                    `line 7: expected a JSON object such as {"type":"ConsensusReached"}, found "type,stream"`,
		"[\n7]":                              `line 6: expected a JSON object`,
		`[`:                                  "line 5: the file ends before its array does",
		`,{"type":"A"}`:                      "line 5: a comma or a bracket is missing or out of place",
		`{"a":` + strings.Repeat("[", 20000): "line 5: the record is not valid JSON: exceeded max depth",
	} {
		records, _, err := readAll(t, strings.NewReader(good+bad))
		assert.ErrorContains(t, err, want)
		assert.Len(t, records, 3, want)
	}
}

func TestAFileThatHidesWhatRoutesNeedGivesNoRecord(t *testing.T) {
	const pull = `{"type":"ConsensusReached"}` + "\n"
	for file, want := range map[string]string{
		pull + `{"type":"A","sourceStream":"other"}`:                                  `line 2: the record has no stream, but "sourceStream" is "other"`,
		pull + `{"type":"A","topic":"block-1"}`:                                       `line 2: the record has no stream, but "topic" is "block-1"`,
		pull + `{"type":"A","header":{"streamId":"other"}}`:                           `"header.streamId" is "other"`,
		pull + `{"type":"A","streamIdentifier":{"streamName":"cw=="}}`:                `"streamIdentifier" is`,
		pull + `{"type":"ConsensusReached","stream":"other"}`:                         `line 1: this "ConsensusReached" has no stream, so it may be from one that no route reads, as line 2 is from "other"`,
		pull + `{"entries":[{"title":"0@block-1","summary":"ProposalAccepted"}]}`:     "but the feed does not give it; ask for the feed with ?embed=body",
		pull + `{"entries":[{"title":"0@block-1","summary":"$>"}]}`:                   `the feed links to "0@block-1", but does not give its type`,
		pull + `{"stream":"other","events":[` + pull + `]}`:                           `line 2: this list is of "other", which no route reads`,
		pull + `{"events":[` + pull + `],"stream":"other"}`:                           `line 2: this list is of "other", which no route reads`,
		pull + `{"EventType":"ProposalAccepted","Data":{"Length":9,"IsEmpty":false}}`: "export Data.ToArray()",
	} {
		records, _, err := readAll(t, strings.NewReader(file))
		assert.ErrorContains(t, err, want)
		assert.Empty(t, records, want)
	}
}

// endless repeats a text for ever.
type endless struct {
	text string
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = e.text[(e.read+i)%len(e.text)]
	}
	e.read += len(p)
	return len(p), nil
}

func TestARecordAboveTheLimitIsRefusedUnread(t *testing.T) {
	body := &endless{text: "x"}
	_, _, err := readAll(t, io.MultiReader(strings.NewReader("{\"type\":\"A\"}\n{\"data\":\""), body))
	require.ErrorContains(t, err, "line 2: the record is larger than 16 MiB")
	assert.Less(t, body.read, maxRecord+4*readSize)
}

func TestAnEndlessPipeOfBareRecordsFlows(t *testing.T) {
	reader, out := io.Pipe()
	reader.Close()
	_, err := Read(t.Context(), &endless{text: `{"type":"A"}`}, new(atomic.Int64), defaultRoutes(t), encode, out)
	assert.ErrorIs(t, err, io.ErrClosedPipe)
}

func TestOnlyTheBareStartOfAFileFlows(t *testing.T) {
	start := strings.Repeat(`{"type":"A"}`, bareRecords+1)
	records, _, err := readAll(t, strings.NewReader(start+written("a0 a1")))
	require.NoError(t, err)
	assert.Len(t, records, bareRecords+3)

	for _, rest := range []string{"a1 a0", "a0 a0"} {
		records, _, err = readAll(t, strings.NewReader(start+written(rest)))
		assert.ErrorContains(t, err, "later ones are repeated or out of order")
		assert.Len(t, records, bareRecords+1)
	}
}

func TestAnInterruptedReadGivesNoOutput(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var out bytes.Buffer
	_, err := Read(ctx, &endless{text: `{"type":"A","stream":"s"}`}, new(atomic.Int64), defaultRoutes(t), func(records iter.Seq2[eventlog.Record, error], out io.Writer) error {
		fmt.Fprint(out, "too early")
		cancel()
		return encode(records, out)
	}, &out)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Empty(t, out.String())
}

// FuzzRecords holds the reader to encoding/json, and to itself however the bytes arrive.
func FuzzRecords(f *testing.F) {
	f.Add([]byte(`[{"eventType":"A\\","data":"{}"}, {"type":"B","data":[{}]}]`))
	f.Add([]byte(`{"entries":[{"title":"1@s","summary":"A"},{"content":{"eventType":"B","eventStreamId":"s","eventNumber":0}}]}`))
	f.Add([]byte(`{"event":{"type":"A","data":"b'\\x7b'","position":"C:2/P:1","created":1714979289.5},"link":{}} x`))
	f.Fuzz(func(t *testing.T, file []byte) {
		whole, report, err := readAll(t, bytes.NewReader(file))
		pieces, _, piecesErr := readAll(t, iotest.OneByteReader(bytes.NewReader(file)))
		require.Equal(t, whole, pieces)
		require.Equal(t, err == nil, piecesErr == nil)
		if err != nil {
			require.Regexp(t, `^line \d+: `, err.Error())
			return
		}
		var array []struct{ Type string }
		if json.Unmarshal(file, &array) == nil && !bytes.Contains(file, []byte(":[")) {
			require.Len(t, array, len(whole)+int(report.Repeats))
		}
	})
}
