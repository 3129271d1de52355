package web_test

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// browser gives a tab in which any exception, or any breach of the page's policy, fails the test.
func browser(t *testing.T) context.Context {
	t.Helper()
	names := []string{"chromium", "chromium-browser", "google-chrome"}
	found := slices.IndexFunc(names, func(name string) bool { _, err := exec.LookPath(name); return err == nil })
	if found < 0 {
		t.Skip("no Chromium on the PATH")
	}
	// chromedp turns the sandbox off for root alone.
	allocator, free := chromedp.NewExecAllocator(t.Context(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(names[found]), chromedp.DisableGPU, chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true))...)
	t.Cleanup(free)
	tab, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(closeTab)
	require.NoError(t, chromedp.Do(tab))
	require.NoError(t, chromedp.Listen(tab, func(event any) {
		switch event := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("the page threw: %s", event.ExceptionDetails.Exception.Description)
		case *log.EventEntryAdded:
			assert.NotEqual(t, log.EntrySourceSecurity, event.Entry.Source, event.Entry.Text)
		}
	}))
	return tab
}

func TestThePageFollowsTheFlow(t *testing.T) {
	const markup = `<img src=x onerror="document.title=1"><b>a very long name of a stream that fits no phone</b>`
	tab := browser(t)
	holds := func(condition string) {
		t.Helper()
		require.Eventually(t, func() bool {
			is, err := chromedp.Run(tab, chromedp.Evaluate[bool]("Boolean("+condition+")"))
			return err == nil && is
		}, flowtest.Patience, 20*time.Millisecond, condition)
	}
	shows := func(id, text string) {
		t.Helper()
		holds(fmt.Sprintf("document.getElementById(%q).textContent.includes(%q)", id, text))
	}
	store := teststore.Embedded(t)
	world := flowtest.New(t, store)
	flow := world.Flow(statemachine.Pull, junction.Route{Stream: markup, Type: "Sealed", Input: input.LocalProposalStaged})
	flow.OutputStream = "out" + markup
	s := start(t, store.Dial, flow, "")
	s.await("/readyz", "running")
	require.NoError(t, chromedp.Do(tab, chromedp.EmulateViewport(360, 740), chromedp.Navigate(s.url)))
	shows("state", "running")
	shows("node", world.Node)
	shows("last-tensed", "never")

	// The page says nothing of its stream being open, so the first event is repeated until it shows.
	require.Eventually(t, func() bool {
		world.Play("SR")
		rows, err := chromedp.Run(tab, chromedp.Evaluate[int]("document.getElementById('events').children.length"))
		return err == nil && rows > 0
	}, flowtest.Patience, 50*time.Millisecond)
	const marked = `new Uint32Array(chart.getContext("2d").getImageData(0, 0, chart.width, chart.height).data.buffer).some((abgr) => [0xff064acf, 0xff5295ff].includes(abgr))`
	holds("!" + marked)
	world.Play("P")
	shows("flow", "Tensed")
	shows("events", "Tensed")
	holds(marked)

	_, err := world.Log.Append(t.Context(), markup, eventlog.Any, eventlog.Event{ID: [16]byte{1}, Type: "Sealed"})
	require.NoError(t, err)
	shows("flow", "Slack")
	shows("in-transit", "1")
	shows("events", "0@"+markup)
	shows("stages", "1 appended to out"+markup)
	holds("document.images.length === 0 && document.documentElement.scrollWidth <= 360")
	holds("performance.getEntriesByType('resource').every((entry) => entry.name.startsWith(location.origin))")

	for scheme, colour := range map[string]string{"dark": "rgb(14, 16, 20)", "light": "rgb(245, 245, 242)"} {
		_, err = chromedp.Call(tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
		require.NoError(t, err)
		holds(fmt.Sprintf("getComputedStyle(document.body).backgroundColor === %q", colour))
	}

	s.stop()
	shows("state", "unreachable")
}
