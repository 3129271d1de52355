package embedded_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
)

const counting = `fromAll().when({
	$init: () => ({n: 0}),
	$any: (s, e) => { if (e.streamId === "in") { s.n++; emit("out", e.eventType, s); } },
})`

// forEach runs the statements for each event e of the stream "in".
func forEach(statements string) string {
	return `fromAll().when({$any: function (s, e) { if (e.streamId === "in") { ` + statements + ` } }})`
}

func (f fixture) create(script string) {
	f.t.Helper()
	f.NoError(f.log.CreateProjection(f.t.Context(), "p", script))
	synctest.Wait()
}

func (f fixture) command(commands ...eventlog.Command) {
	f.t.Helper()
	for _, command := range commands {
		f.NoError(f.log.CommandProjection(f.t.Context(), "p", command))
		synctest.Wait()
	}
}

func (f fixture) projection() eventlog.Projection {
	f.t.Helper()
	listed, err := f.log.Projections(f.t.Context())
	f.NoError(err)
	f.Len(listed, 1)
	return listed[0]
}

func (f fixture) feed(kinds ...string) {
	f.t.Helper()
	f.put("in", kinds...)
	synctest.Wait()
}

func TestHandlerIsGiven(t *testing.T) {
	inBubble(t, func(f fixture) {
		full := event("Full", `{"a":1}`)
		full.Metadata = []byte(`{"$correlationId":"c"}`)
		binary := event("Binary", "")
		binary.JSON = false
		f.append("in", full, event("Empty", ""), event("Invalid", "{"), event("$>", "{}"), binary)
		f.create(forEach(`emit("out", "Seen", e, {own: [1], $causedBy: 0})`))

		out := f.read("out")
		f.Len(out, 2)
		const same = `"streamId":"in","partition":"","category":null,"linkMetadataRaw":null,"linkMetadata":null`
		f.JSONEq(`{`+same+`,"eventId":"`+full.ID.String()+`","eventType":"Full","sequenceNumber":0,"isJson":true,"bodyRaw":"{\"a\":1}",
			"body":{"a":1},"data":{"a":1},"metadataRaw":"{\"$correlationId\":\"c\"}","metadata":{"$correlationId":"c"}}`, string(out[0].Data))
		f.JSONEq(`{`+same+`,"eventId":"`+binary.ID.String()+`","eventType":"Binary","sequenceNumber":4,"isJson":false,"bodyRaw":null,
			"metadataRaw":null,"metadata":null}`, string(out[1].Data))
		f.Equal(`["$v","$c","$p","own","$causedBy","$correlationId"]`, gjson.GetBytes(out[0].Metadata, "@keys").Raw)
		f.Equal(f.read("in")[0].Position.Commit, gjson.GetBytes(out[0].Metadata, "$c").Uint())
		f.Equal(full.ID.String(), gjson.GetBytes(out[0].Metadata, "$causedBy").Str)
	})
}

func TestFaults(t *testing.T) {
	const loading, running = "Faulted", "Faulted (Enabled)"
	for _, c := range []struct{ script, status, reason string }{
		{`fromAll().when({`, loading, "SyntaxError"},
		{`var x`, loading, "names no source"},
		{`fromStreams("a", "b")`, loading, "does not implement fromStreams"},
		{`fromAll().foreachStream()`, loading, "does not implement foreachStream"},
		{`fromAll().when({$deleted() {}})`, loading, "does not implement $deleted"},
		{`options({biState: true})`, loading, "does not implement the option biState"},
		{`fromAll().when({A() {}, $any() {}})`, loading, "Both AllEvents and specific"},
		{forEach(`linkTo("out", e)`), running, "does not implement linkTo"},
		{forEach(`emit("out", "T", "text")`), running, "object expected"},
		{forEach(`emit("", "T", {})`), running, "string expected"},
		{forEach(`emit("out", "T", {n: NaN})`), running, "NaN cannot be written"},
		{forEach(`e.body`), running, "not a JSON object"},
		{forEach(`(function f() { f() })()`), running, "nest too deeply"},
		{forEach(`throw Object.create(null)`), running, "0@in"},
	} {
		t.Run(c.reason, func(t *testing.T) {
			inBubble(t, func(f fixture) {
				f.append("in", event("A", `"text"`))
				f.create(c.script)
				f.Equal(c.status, f.projection().Status)
				f.Contains(f.projection().Reason, c.reason)
			})
		})
	}
}

func TestEndlessScript(t *testing.T) {
	for _, script := range []string{`for (;;);`, forEach(`for (;;);`), forEach(`throw {toString() { for (;;); }}`)} {
		f := open(t, t.TempDir(), embedded.WithoutSync(), embedded.WithScriptTimeout(50*time.Millisecond))
		f.put("in", "A")
		f.NoError(f.log.CreateProjection(t.Context(), "p", script))
		f.Eventually(func() bool { return f.projection().Faulted() }, time.Minute, 5*time.Millisecond)
		f.Contains(f.projection().Reason, "took too long", script)
	}

	f := open(t, t.TempDir(), embedded.WithoutSync(), embedded.WithScriptTimeout(time.Hour))
	f.NoError(f.log.CreateProjection(t.Context(), "p", `for (;;);`))
	f.NoError(f.log.CommandProjection(t.Context(), "p", eventlog.Disable))
	f.True(f.projection().Stopped())
}

func TestEnableResumesAtTheFault(t *testing.T) {
	inBubble(t, func(f fixture) {
		f.put("in", "A", "Early", "C")
		f.create(forEach(`s.n = (s.n ?? 0) + 1; emit("out", e.eventType + s.n, {});
			if (e.eventType === "Early" && new Date().getFullYear() === 2000) throw new Error("too early");`))
		f.Contains(f.projection().Reason, "too early")
		f.Equal("0:A1", f.list("out"))
		time.Sleep(400 * 24 * time.Hour)
		f.command(eventlog.Enable)
		f.Equal("0:A1 1:Early2 2:C3", f.list("out"))
	})
}

func TestEmittedStreamHasOneOwner(t *testing.T) {
	inBubble(t, func(f fixture) {
		ctx := f.t.Context()
		f.retain("out", eventlog.Retention{MaxCount: 1})
		f.create(counting)
		f.feed("A", "B")
		f.Equal("0:A 1:B", f.list("out"), "the first emit overwrites the metadata")

		f.NoError(f.log.Delete(ctx, "out"))
		f.feed("C")
		f.Equal("2:C", f.list("out"))
		f.True(f.projection().Running())
		f.ErrorContains(f.log.CommandProjection(ctx, "p", eventlog.Remove), "must be disabled")

		f.command(eventlog.Disable, eventlog.Remove)
		f.create(counting)
		f.Contains(f.projection().Reason, "Multiple projections")
		f.command(eventlog.Reset)
		f.Contains(f.projection().Reason, "Multiple projections")
		f.NoError(f.log.Delete(ctx, "out"))
		f.command(eventlog.Reset)
		f.Equal("3:A 4:B 5:C", f.list("out"))

		f.put("out", "ByHand")
		f.feed("D")
		f.Contains(f.projection().Reason, "written to from the outside")
		f.NoError(f.log.Tombstone(ctx, "out"))
		f.command(eventlog.Enable)
		f.Contains(f.projection().Reason, "is deleted")
	})
}

func TestProjectionsOutliveTheProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		f := open(t, dir, embedded.WithoutSync())
		f.create(counting)
		f.feed("A")
		f.NoError(f.store.Close())

		f = open(t, dir, embedded.WithoutSync(), embedded.WithoutProjections())
		f.feed("B")
		f.Equal("0:A", f.list("out"))
		_, err := f.log.Projections(t.Context())
		require.ErrorIs(t, err, eventlog.ErrNoProjections)
		f.NoError(f.store.Close())

		f = open(t, dir, embedded.WithoutSync())
		synctest.Wait()
		f.Equal("0:A 1:B", f.list("out"))
		f.JSONEq(`{"n":2}`, string(f.read("out")[1].Data))
		head, err := eventlog.Head(t.Context(), f.log)
		f.NoError(err)
		f.Equal(head, f.projection().Position)
	})
}
