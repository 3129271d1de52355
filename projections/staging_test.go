package projections_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/projections"
)

type stagingWorld struct {
	projections.Staging
	t   *testing.T
	ctx context.Context //nolint:containedctx // It lives as long as the test.
	log eventlog.Log
}

func eachStaging(t *testing.T, test func(t *testing.T, w *stagingWorld)) {
	t.Helper()
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		node := teststore.Name(t)
		w := &stagingWorld{
			projections.Staging{Node: node, Outputs: node + `_"out'\`, OutputType: "Tensed", Requests: node + "_requests", Target: node + "_input"},
			t, ctx, store.Log(t),
		}
		defer w.uninstall()
		test(t, w)
	})
}

func (w *stagingWorld) install() error { return w.Install(w.ctx, w.log) }

func (w *stagingWorld) uninstall() {
	_, err := w.Uninstall(w.ctx, w.log)
	require.NoError(w.t, err)
}

func (w *stagingWorld) write(stream, eventType, body string) {
	w.writeWith(stream, eventType, body, "")
}

func (w *stagingWorld) writeWith(stream, eventType, body, metadata string) {
	event := eventlog.Event{ID: uuid.New(), Type: eventType, JSON: json.Valid([]byte(body)) && !strings.Contains(body, "[[["), Data: []byte(body)}
	event.Metadata = []byte(metadata)
	_, err := w.log.Append(w.ctx, stream, eventlog.Any, event)
	require.NoError(w.t, err)
}

// play writes an output for each T, and a request for each digit.
func (w *stagingWorld) play(letters string) {
	for _, letter := range letters {
		if letter == 'T' {
			w.write(w.Outputs, "Tensed", "{}")
		} else {
			w.write(w.Requests, "Receptioned", fmt.Sprintf(`{"tag":"Receptioned","contents":%c}`, letter))
		}
	}
}

func (w *stagingWorld) emitted(n int) (records []eventlog.Record) {
	for record, err := range w.log.Subscribe(w.ctx, w.Target, 0) {
		require.NoError(w.t, err)
		records = append(records, record)
		if len(records) == n {
			break
		}
	}
	return records
}

// await requires that the target begins with what these letters become.
func (w *stagingWorld) await(letters string) {
	w.t.Helper()
	for i, record := range w.emitted(len(letters)) {
		want := `Stage {"tag":"Stage"}`
		if letters[i] != 'T' {
			want = fmt.Sprintf(`Package {"tag":"Package","contents":%c}`, letters[i])
		}
		require.Equal(w.t, want, record.Type+" "+string(record.Data), "event %d", i)
	}
}

func TestStagingMergesInCommitOrder(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		w.play("1T23")
		w.write(w.Requests, "Tensed", "{}")
		w.write(w.Requests+"_v2", "Receptioned", `{"contents":9}`)
		w.Start = projections.StartAtBeginning
		var both errgroup.Group
		both.Go(w.install)
		both.Go(w.install)
		require.NoError(t, both.Wait())
		w.play("TT4")
		w.await("1T23TT4")

		require.NoError(t, w.log.CommandProjection(w.ctx, w.Name(), eventlog.Disable))
		require.NoError(t, w.install())
		w.play("5")
		w.await("1T23TT45")
	})
}

func TestStagingPassesNothingOnTwice(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		w.play("1T2")
		w.await("1T2")
		first := w.Target

		w.Target += "_2"
		require.ErrorContains(t, w.install(), "other settings or another release")
		w.uninstall()
		w.play("T3")
		w.write(first, "ByHand", "{}")
		w.Target = first
		require.ErrorIs(t, w.install(), projections.ErrTaken)

		w.Target += "_2"
		require.NoError(t, w.install())
		w.await("T3")
		require.NoError(t, w.install())

		// One that passes nothing on hands down its own starting point.
		w.uninstall()
		w.Target = first + "_3"
		require.NoError(t, w.install())
		w.uninstall()
		w.Target = first + "_4"
		require.NoError(t, w.install())
		w.play("4T")
		w.await("4T")

		w.uninstall()
		require.NoError(t, w.log.Delete(w.ctx, w.Target))
		w.Target = first + "_5"
		require.ErrorContains(t, w.install(), "cannot tell what was passed on")
		require.NoError(t, w.log.Delete(w.ctx, "detecting_tension_staging-"+w.Node))
		require.ErrorIs(t, w.install(), projections.ErrStartNeeded)
		w.Start = projections.StartAtBeginning
		require.NoError(t, w.install())
		w.await("1T2T34T")
	})
}

func TestStagingIsNeverCalledRunningWhenItCannotEmit(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		neighbour := w.Staging
		neighbour.Node += "_2"
		require.ErrorContains(t, neighbour.Install(w.ctx, w.log), "give each node its own --staging-input")

		w.play("1")
		w.await("1")
		w.write(w.Target, "ByHand", "{}")
		require.ErrorContains(t, w.install(), "cannot emit; run `detecting-tension uninstall --staging`")
		w.play("2")
		require.Eventually(t, func() bool {
			finding, err := projections.Definition{Name: w.Name()}.Inspect(w.ctx, w.log)
			return err == nil && finding.Faulted()
		}, time.Minute, 20*time.Millisecond)
		require.ErrorContains(t, w.install(), "it faults again when it is restarted; run `detecting-tension uninstall --staging`")
	})
}

func TestStagingNeverAltersContents(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	values := []string{
		`null`, `false`, `["a","b"]`, `[-0.5,1e-05,",]"]`, `""`, `{"a":[1,{"b":-2.50}],"__proto__":{"c":1},"toJSON":1,"length":0}`, nested(63),
		`[9007199254740991,-9007199254740991,1000000000000000,1e21,0.30000000000000004,2.2250738585072014e-308,1.50000000000000000]`,
		`"9007199254740993 \" 9007199254740993"`, `{"é😀\ud83d\ude00":"\\ud800 \u0000 <\/` + "\u2028\u2029" + `"}`,
		`"` + strings.Repeat("x", 65000) + `"`,
	}
	raws := []string{``, `null`, `[]`, `"text"`, `{"tag":"Receptioned"}`, `not JSON`, `{"contents":"\u12`, `{"contents":[1,]}`, `{"contents":1.}`, `{"contents":-01}`, strings.Repeat("\x00", 100_000)}
	for _, contents := range []string{
		`9007199254740992`, `{"id":9007199254740993}`, `["\\",-18446744073709551615]`, `0.1234567890123456789`, `9007199254740993.0`,
		`1e999`, `1E-999`, `"\ud800"`, `"\uDC00"`, `{"\\ud800\udc00":1}`, `"` + strings.Repeat("x", 70000) + `"`, "[" + strings.Repeat("0.30000000000000004,", 1001) + "1]",
	} {
		raws = append(raws, `{"contents":`+contents+`}`)
	}
	// A real server's parser refuses these, and the embedded store's does not.
	either := []string{nested(64), nested(1000), `{"\n":1}`}

	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		var bodies []string
		for _, contents := range append(values, either...) {
			bodies = append(bodies, `{"tag":"Receptioned","contents":`+contents+`}`)
		}
		bodies = append(bodies, raws...)
		for _, body := range bodies {
			w.write(w.Requests, "Receptioned", body)
		}
		for i, record := range w.emitted(len(bodies)) {
			var got struct {
				Tag      string
				Contents json.RawMessage
				Raw      *string
			}
			require.NoError(t, json.Unmarshal(record.Data, &got))
			require.Equal(t, "Package", got.Tag)
			if i < len(values) || i < len(values)+len(either) && got.Raw == nil {
				assert.JSONEq(t, append(values, either...)[i], string(got.Contents))
				assert.Nil(t, got.Raw, i)
			} else {
				assert.Equal(t, &bodies[i], got.Raw, i)
				assert.Nil(t, got.Contents, i)
			}
		}
	})
}

func TestStagingAsksWhereToStartIfRequestsExist(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		w.play("1T2")
		err := w.install()
		require.ErrorIs(t, err, projections.ErrStartNeeded)
		require.ErrorContains(t, err, "--start now")

		// An attempt that the server refused has fixed no start.
		w.Start = projections.StartAtBeginning
		require.ErrorIs(t, w.Install(w.ctx, mayNotCreate{w.log}), eventlog.ErrDenied)
		w.Start = projections.StartNow
		require.NoError(t, w.install())

		// A successor goes on from there, whatever its own start, though nothing was passed on.
		w.uninstall()
		w.play("3T")
		w.Target += "_2"
		require.NoError(t, w.install())
		w.await("3T")
		w.uninstall()
		w.play("4")
		w.Target += "_3"
		w.Start = projections.StartAtBeginning
		require.NoError(t, w.install())
		w.await("4")
	})
}

type mayNotCreate struct{ eventlog.Log }

func (mayNotCreate) CreateProjection(context.Context, string, string) error {
	return eventlog.ErrDenied
}

func TestStagingGoesOnFromAJunctionOfFormat1(t *testing.T) {
	script, err := os.ReadFile("testdata/staging_format1.js")
	require.NoError(t, err)
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		ledger := "detecting_tension_staging-" + w.Node
		settings := fmt.Sprintf("var from = {outputs: 0, requests: 0};\nvar sources = {outputs: %q, outputType: %q, requests: %q};\nvar target = %q;\n\n",
			w.Outputs, w.OutputType, w.Requests, w.Target)
		w.write(ledger, "StagingJunctionInstalled", fmt.Sprintf(`{"format":1,"target":%q}`, w.Target))
		require.NoError(t, w.log.CreateProjection(w.ctx, ledger+"-0123abcd", settings+string(script)))
		w.play("1T")

		require.ErrorContains(t, w.install(), "another release")
		w.play("2")
		w.await("1T2")

		w.uninstall()
		w.play("3T")
		w.Target += "_2"
		require.NoError(t, w.install())
		w.play("4")
		w.await("3T4")
	})
}

func TestAStageCarriesTheLastStaged(t *testing.T) {
	const last, none = `"lastStaged":{"stream":"s \"é\"","revision":0}`, `{"tag":"Stage"}`
	cases := []struct{ output, stage string }{
		{`{"tag":"Tensed",` + last + `}`, `{"tag":"Stage",` + last + `}`},
		{`{` + last + `,"memory":"` + strings.Repeat("A", 200_000) + `"}`, `{"tag":"Stage",` + last + `}`},
		{`{"tag":"Tensed"}`, none},
		{`{"lastStaged":null}`, none},
		{`{"lastStaged":{"stream":"s","revision":"1"}}`, none},
		{`{"lastStaged":{"stream":"s","revision":9007199254740993}}`, none},
		{`{"lastStaged":{"stream":"\u12`, none},
		{``, none},
	}
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		for _, c := range cases {
			w.write(w.Outputs, "Tensed", c.output)
		}
		for i, record := range w.emitted(len(cases)) {
			assert.JSONEq(t, cases[i].stage, string(record.Data), i)
		}
	})
}

func TestStagingPassesTracesOn(t *testing.T) {
	const all = `{"traceparent":"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01","tracestate":"a=\"é😀\"\\\n",` +
		`"$traceId":"2020-01-01T00:00:00.000+01:00","$spanId":"0012e3"}`
	cases := []struct{ metadata, trace string }{
		{all, all},
		{`{"traceparent":"","tracestate":1,"$traceId":null,"$spanId":["x"],"other":"x"}`, `{"traceparent":""}`},
		{`{"traceparent":"\ud800","$spanId":"kept","$c":1}`, `{"$spanId":"kept"}`},
		{`{"traceparent":"\u12`, `{}`},
		{`"x"`, `{}`},
		{``, `{}`},
		{all, all},
	}
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		for _, c := range cases {
			w.writeWith(w.Requests, "Receptioned", `{"contents":1}`, c.metadata)
			w.writeWith(w.Outputs, "Tensed", "{}", c.metadata)
		}
		for i, record := range w.emitted(2 * len(cases)) {
			var metadata map[string]json.RawMessage
			require.NoError(t, json.Unmarshal(record.Metadata, &metadata))
			for _, stamp := range []string{"$v", "$c", "$p", "$causedBy"} {
				delete(metadata, stamp)
			}
			trace, err := json.Marshal(metadata)
			require.NoError(t, err)
			assert.JSONEq(t, cases[i/2].trace, string(trace), i)
		}

		// At a restart the server reads the last event's metadata back.
		require.NoError(t, w.log.CommandProjection(w.ctx, w.Name(), eventlog.Disable))
		require.NoError(t, w.install())
		w.play("1")
		assert.Equal(t, "Package", w.emitted(2*len(cases) + 1)[2*len(cases)].Type)
	})
}

// cutShort is metadata on which a real server faults a projection that emits for its event.
const cutShort = `{"a":1,`

func (w *stagingWorld) requestCutShort(contents string) {
	w.writeWith(w.Requests, "Receptioned", `{"contents":`+contents+`}`, cutShort)
}

func TestStagingPassesOnEventsWhoseMetadataIsCutShort(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		w.play("1")
		w.requestCutShort("2")
		w.writeWith(w.Outputs, "Tensed", "{}", `{"a":{"b":1}`)
		w.writeWith(w.Requests, "Other", "{}", cutShort)
		w.writeWith(w.Node+"_unrelated", "Other", "{}", cutShort)
		w.play("3")
		w.await("12T3")

		w.requestCutShort("4")
		w.write(w.Node+"_unrelated", "Other", "{}")
		w.await("12T34")
		w.play("T5")
		w.await("12T34T5")
	})
}

func TestAPackageNamesTheRequestsThatWereMissed(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		w.play("0")
		hidden := eventlog.Event{ID: uuid.New(), Type: "Receptioned", JSON: true, Data: []byte("{broken")}
		_, err := w.log.Append(w.ctx, w.Requests, eventlog.Any, hidden)
		require.NoError(t, err)
		w.play("2")
		assert.JSONEq(t, `{"tag":"Package","contents":2,"missed":{"from":1,"to":1}}`, string(w.emitted(2)[1].Data))

		// One append has no other event in between, so the last two find no room to wait.
		const mostWaiting = 100
		burst := make([]eventlog.Event, mostWaiting+2)
		for i := range burst {
			burst[i] = eventlog.Event{ID: uuid.New(), Type: "Receptioned", JSON: true, Data: []byte(`{"contents":3}`), Metadata: []byte(cutShort)}
		}
		last, err := w.log.Append(w.ctx, w.Requests, eventlog.Any, burst...)
		require.NoError(t, err)
		w.play("45")
		after := w.emitted(2 + mostWaiting + 2)[2+mostWaiting:]
		assert.JSONEq(t, fmt.Sprintf(`{"tag":"Package","contents":4,"missed":{"from":%d,"to":%d}}`, last-1, last), string(after[0].Data))
		assert.JSONEq(t, `{"tag":"Package","contents":5}`, string(after[1].Data))
	})
}

func TestARestartLosesNoWaitingRequestSilently(t *testing.T) {
	eachStaging(t, func(t *testing.T, w *stagingWorld) {
		require.NoError(t, w.install())
		w.play("0")
		w.requestCutShort("1")
		waiting, _, err := eventlog.Last(w.ctx, w.log, w.Requests)
		require.NoError(t, err)
		require.Eventually(t, func() bool {
			projection, err := w.log.Projection(w.ctx, w.Name())
			return err == nil && !waiting.Position.After(projection.Position)
		}, time.Minute, 20*time.Millisecond)
		require.NoError(t, w.log.CommandProjection(w.ctx, w.Name(), eventlog.Disable))
		require.NoError(t, w.install())
		w.play("2")

		// Which it is depends on whether the server's checkpoint lies before the request.
		passedOnOrNamed := []string{`{"tag":"Package","contents":1}`, `{"tag":"Package","contents":2,"missed":{"from":1,"to":1}}`}
		assert.Contains(t, passedOnOrNamed, string(w.emitted(2)[1].Data))
	})
}
