package web_test

import (
	"context"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	cdppage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/internal/flowtest"
)

func findChromium(t *testing.T) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		path, err := exec.LookPath(name)
		if err == nil {
			return path
		}
	}
	t.Skip("no Chromium on the PATH")
	return ""
}

// startBrowser returns the context in which tabs are opened.
func startBrowser(t *testing.T) context.Context {
	t.Helper()
	// chromedp turns the sandbox off for root alone.
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(findChromium(t)), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.WSURLReadTimeout(flowtest.Timeout))
	allocator, free := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(free)
	browser, closeBrowser := chromedp.NewContext(allocator)
	t.Cleanup(closeBrowser)
	require.NoError(t, chromedp.Do(browser))
	return browser
}

// tab fails its test on any exception, and on any breach of the page's policy.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// openTab runs the scripts before the page's own.
func openTab(browser context.Context, t *testing.T, url string, scripts ...string) tab {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(browser)
	t.Cleanup(closeTab)
	require.NoError(t, chromedp.Do(ctx))
	require.NoError(t, chromedp.Listen(ctx, func(event any) {
		switch event := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("the page threw: %s", event.ExceptionDetails.Exception.Description)
		case *log.EventEntryAdded:
			assert.NotEqual(t, log.EntrySourceSecurity, event.Entry.Source, event.Entry.Text)
		}
	}))
	for _, script := range scripts {
		_, err := chromedp.Call(ctx, cdppage.AddScriptToEvaluateOnNewDocument, cdppage.AddScriptToEvaluateOnNewDocumentParams{Source: script})
		require.NoError(t, err)
	}
	opened := tab{t: t, ctx: ctx}
	opened.do(chromedp.EmulateViewport(1100, 800), chromedp.Navigate(url))
	return opened
}

func (tab tab) do(steps ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	require.NoError(tab.t, chromedp.Do(tab.ctx, steps...))
}

func (tab tab) useColours(scheme string) {
	tab.t.Helper()
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	_, err := chromedp.Call(tab.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
	require.NoError(tab.t, err)
}

// value gives that of a JavaScript expression, as text.
func (tab tab) value(expression string) string {
	tab.t.Helper()
	value, err := chromedp.Run(tab.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	require.NoError(tab.t, err)
	return value
}

// await waits until the check passes for the expression's value.
func (tab tab) await(expression string, check func(t assert.TestingT, value string)) {
	tab.t.Helper()
	require.EventuallyWithT(tab.t, func(t *assert.CollectT) {
		value, err := chromedp.Run(tab.ctx, chromedp.Evaluate[string]("String("+expression+")"))
		require.NoError(t, err)
		check(t, value)
	}, flowtest.Timeout, 20*time.Millisecond, expression)
}

func (tab tab) equals(expression, want string) {
	tab.t.Helper()
	tab.await(expression, func(t assert.TestingT, value string) { assert.Equal(t, want, value) })
}

func (tab tab) holds(condition string) {
	tab.t.Helper()
	tab.equals(condition, "true")
}

// textOf is an expression for the visible text of all that a selector matches, joined by "|".
func textOf(selector string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility()).map((e) => e.textContent).join("|")`, selector)
}

func (tab tab) reads(selector, want string) {
	tab.t.Helper()
	tab.equals(textOf(selector), want)
}

func (tab tab) mentions(selector, want string) {
	tab.t.Helper()
	tab.await(textOf(selector), func(t assert.TestingT, value string) { assert.Contains(t, value, want) })
}

// cutOffTexts lists the texts that stick out of their boxes, or out of the window.
const cutOffTexts = `[document.documentElement, ...document.querySelectorAll("h1, p:not(.spoken), td, li")]
	.filter((e) => e.scrollWidth > e.clientWidth + 1).map((e) => e.textContent)`

// cutOffLabels lists the chart's labels that stick out of it.
const cutOffLabels = `[...document.querySelectorAll("#chart text")].filter((label) => {
	const [inner, outer] = [label, label.ownerSVGElement].map((e) => e.getBoundingClientRect());
	return inner.left < outer.left || inner.right > outer.right || inner.top < outer.top || inner.bottom > outer.bottom;
}).map((label) => label.textContent)`

// faintTexts lists the texts whose contrast is below the 4.5 that WCAG asks for. A canvas mixes the colours.
const faintTexts = `(() => {
	const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
	const paint = (colour, opacity) => {
		pen.globalAlpha = opacity;
		pen.fillStyle = colour;
		pen.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((v) => v / 255).map((v) => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	const contrast = (element) => {
		const styles = [];
		for (let e = element; e; e = e.parentElement) styles.unshift(getComputedStyle(e));
		const opacity = styles.reduce((product, style) => product * style.opacity, 1);
		const ground = styles.map((style) => paint(style.backgroundColor, 1)).at(-1);
		const ink = paint(styles.at(-1).color, opacity);
		return Math.max(ground, ink) / Math.min(ground, ink);
	};
	const hasText = (e) => [...e.childNodes].some((child) => child.nodeType === Node.TEXT_NODE && child.data.trim());
	return [...document.body.querySelectorAll("*")].filter((e) => e.checkVisibility() && hasText(e) && contrast(e) < 4.5).map((e) => e.textContent);
})()`

// isLegible checks the page as it stands, wide and narrow, light and dark.
func (tab tab) isLegible() {
	tab.t.Helper()
	for _, scheme := range []string{"dark", "light"} {
		tab.useColours(scheme)
		assert.Empty(tab.t, tab.value(faintTexts), scheme)
	}
	for _, width := range []int64{360, 1100} {
		tab.do(chromedp.EmulateViewport(width, 800))
		assert.Empty(tab.t, tab.value(cutOffTexts), width)
		tab.equals(cutOffLabels, "")
	}
}
