package projections_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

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
