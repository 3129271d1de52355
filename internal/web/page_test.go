package web_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// TestThePage runs all its cases in one browser, which is slow to start.
func TestThePage(t *testing.T) {
	browser := startBrowser(t)
	for name, test := range map[string]func(context.Context, *testing.T){
		"opens with the past drawn":               opensWithThePastDrawn,
		"has a word that agrees with the count":   hasAWordThatAgreesWithTheCount,
		"keeps a background tab's title true":     keepsABackgroundTabsTitleTrue,
		"draws a gap where nothing was measured":  drawsAGapWhereNothingWasMeasured,
		"keeps the chart's labels whole":          keepsTheChartsLabelsWhole,
		"never freezes under running":             neverFreezesUnderRunning,
		"goes by the service's clock":             goesByTheServicesClock,
		"works in many tabs":                      worksInManyTabs,
		"takes no proxy's answer for the status":  takesNoProxysAnswerForTheStatus,
		"can be read and heard":                   canBeReadAndHeard,
		"shows a fleet, and opens a node by link": showsAFleetAndOpensANodeByLink,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(browser, t)
		})
	}
}

// lineStrokes is an expression for the number of separate strokes in the chart's line.
const lineStrokes = `document.getElementById("chart-line").getAttribute("d").split("M").length - 1`

func opensWithThePastDrawn(browser context.Context, t *testing.T) {
	world, s := startWorld(t, "", "")
	world.Play("SRPS")
	s.await("/status", `"staged":2`)
	behind := startProxy(t, s.url)
	tab := openTab(browser, t, behind.url)
	tab.reads("#node, #state", world.Node+"|running")
	tab.reads("#events .dot", "Staged|Tensed|Pulled|Released|Staged|running|catching-up")
	tab.equals(lineStrokes, "1")
	tab.holds(`document.getElementById("chart-marks").getAttribute("d").startsWith("M")`)
	tab.holds(fmt.Sprintf("performance.getEntriesByType('resource').every((entry) => entry.name.startsWith(%q))", behind.url))
}

func hasAWordThatAgreesWithTheCount(browser context.Context, t *testing.T) {
	world, s := startWorld(t, "", "")
	tab := openTab(browser, t, s.url)
	for _, step := range []struct{ letters, verdict, why string }{
		{"", "Drained|Nothing is in transit.|0", "No pull has been read"},
		{"P", "Tensed|The consumer has run dry.|0", "Every pull is tensed"},
		{"SS", "Slack|Proposals are on their way.|2", "2 staged proposals have not been released"},
		{"RR", "Drained|Nothing is in transit.|0", "no pull has come since"},
		{"RRP", "In debt|2 more released than staged.|-2", "tensed too early"},
	} {
		world.Play(step.letters)
		tab.reads("#flow, #meaning, #in-transit", step.verdict)
		tab.mentions("#why", step.why)
	}
}

func keepsABackgroundTabsTitleTrue(browser context.Context, t *testing.T) {
	const hidden = `Object.defineProperty(document, "hidden", { value: true }); window.requestAnimationFrame = () => 0;`
	fake := startFake(t, supervisor.Running)
	tab := openTab(browser, t, fake.proxy.url, hidden)
	tab.equals("document.title", "node_1 · running · detecting-tension")
	assert.Equal(t, "node_1 · asleep · detecting-tension", tab.value(`(document.dispatchEvent(new Event("freeze")), document.title)`))
	tab.equals("document.title", "node_1 · running · detecting-tension")
	fake.stop()
	tab.equals("document.title", "node_1 · unreachable · detecting-tension")
}

func drawsAGapWhereNothingWasMeasured(browser context.Context, t *testing.T) {
	fake := startFake(t, supervisor.Checking)
	tab := openTab(browser, t, fake.proxy.url)
	tab.reads("#flow, #in-transit, #last-tensed", "Not following|–|–")
	tab.equals(lineStrokes, "0")

	fake.edit(func(status *supervisor.Status) { status.InTransit = 4 })
	fake.enter(supervisor.Running, supervisor.Explanation{})
	tab.equals(lineStrokes, "1")
	fake.enter(supervisor.Checking, supervisor.Explanation{Cause: "the store is down"})
	tab.reads("#flow, #in-transit", "Not following|–")
	fake.enter(supervisor.Running, supervisor.Explanation{})
	tab.equals(lineStrokes, "2")
	assert.Equal(t, "0", tab.value(`document.getElementById("chart-line").getBBox().height`), "the count was 4 whenever it was measured")

	fake.stop()
	tab.reads("#state", "unreachable")
	const lineEnd = `(({ x, width }) => x + width)(document.getElementById("chart-line").getBBox())`
	tab.holds(lineEnd + " < " + tab.value(lineEnd))
}

func keepsTheChartsLabelsWhole(browser context.Context, t *testing.T) {
	for _, inTransit := range []int64{125_000, -1250} {
		fake := startFake(t, supervisor.Running)
		fake.stage("s", inTransit)
		// With no timers the page asks only once, so it must follow its width by itself.
		tab := openTab(browser, t, fake.proxy.url, "setTimeout = () => 0")
		tab.reads("#state", "running")
		tab.mentions("#chart text", "now")
		tab.isLegible()
	}
}

func neverFreezesUnderRunning(browser context.Context, t *testing.T) {
	fake := startFake(t, supervisor.Running)
	fake.proxy.answerWith(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/events" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return r.URL.Path == "/events"
	})
	tab := openTab(browser, t, fake.proxy.url)
	tab.reads("#state", "running")
	fake.stage("staging", 1)
	tab.mentions("#events", "0@staging")

	fake.proxy.answerWith(func(w http.ResponseWriter, r *http.Request) bool {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		return true
	})
	tab.reads("#state, #flow", "unreachable|Unknown")
	tab.mentions("#banners", "did not answer within")
}

func goesByTheServicesClock(browser context.Context, t *testing.T) {
	const aDayAhead = `{
		const RealDate = Date;
		window.Date = class extends RealDate {
			constructor(time = Date.now()) { super(time); }
			static now() { return RealDate.now() + 86400000; }
		};
	}`
	fake := startFake(t, supervisor.Running)
	fake.edit(func(status *supervisor.Status) {
		status.LastTensed = &supervisor.Output{At: time.Now().Add(-2 * time.Hour)}
	})
	openTab(browser, t, fake.proxy.url, aDayAhead).reads("#last-tensed", "2 h ago")
}

func worksInManyTabs(browser context.Context, t *testing.T) {
	// A browser opens six connections to a host.
	const tabCount = 7
	fake := startFake(t, supervisor.Running)
	var tabs []tab
	for range tabCount {
		tabs = append(tabs, openTab(browser, t, fake.proxy.url))
	}
	fake.stage("staging", 3)
	for _, tab := range tabs {
		tab.reads("#state, #in-transit", "running|3")
	}
}

func takesNoProxysAnswerForTheStatus(browser context.Context, t *testing.T) {
	fake := startFake(t, supervisor.Running)
	refuse := func(code int, body string) {
		fake.proxy.answerWith(func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/" || strings.HasPrefix(r.URL.Path, "/static/") {
				return false
			}
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(code)
			_, _ = io.WriteString(w, body)
			return true
		})
	}
	refuse(http.StatusServiceUnavailable, `{"status":503,"message":"no healthy upstream"}`)
	tab := openTab(browser, t, fake.proxy.url)
	tab.equals("document.title", "unreachable · detecting-tension")
	tab.mentions("#banners", "HTTP 503")

	fake.proxy.forwardAll()
	tab.reads("#state", "running")
	refuse(http.StatusOK, `{"status":"please sign in"}`)
	tab.equals("document.title", "node_1 · unreachable · detecting-tension")
	tab.mentions("#banners", "is not the service's")
}

func canBeReadAndHeard(browser context.Context, t *testing.T) {
	const markup = "<img src=x>`"
	long := markup + strings.Repeat("long", 50) + "`"
	command := pipe.CorrectCommand(long, "out", "--in-transit N")
	fake := startFake(t, supervisor.Running)
	fake.stage(long, 2)
	stuckAfter := func(pulls int) string {
		cause := fmt.Sprintf("%d pulls have passed by %q", pulls, long)
		fake.edit(func(status *supervisor.Status) {
			status.OutputStream = long
			status.Stuck = true
			status.InTransitKeys = []string{long, "7"}
			status.Notices = []supervisor.Notice{{Kind: supervisor.NoticeStuck, Explanation: supervisor.Explanation{Cause: cause, Remedy: "run `" + command + "` now"}}}
		})
		return cause
	}
	cause := stuckAfter(20)
	tab := openTab(browser, t, fake.proxy.url)
	tab.reads("#banners p", cause+"|run "+command+" now")
	tab.reads("#banners code", command)
	tab.reads("#flow, #key-list li", "Stuck|"+long+"|7")
	tab.mentions("#events", long)
	tab.isLegible()
	assert.Equal(t, "0", tab.value("document.images.length"))

	tab.mentions("#banners", stuckAfter(21))
	tab.mentions("[role=alert]", cause)

	fake.stop()
	tab.mentions("[role=alert]", "HTTP 502")
	tab.reads("#stages p:nth-child(2)", "unknown|unknown|unknown|unknown|unknown")
	tab.isLegible()
}

func showsAFleetAndOpensANodeByLink(browser context.Context, t *testing.T) {
	w := startFleetWorld(t)
	w.append("out-parked", "Foreign", "{}")
	require.NoError(t, w.log.Tombstone(t.Context(), "out-parked"))
	for _, node := range []string{"a fine one", "parked", oddNode} {
		w.stage(node, "key-1")
	}
	w.release("a fine one")
	w.pull(statemachine.StuckCharges)
	behind := startProxy(t, w.service.url)

	tab := openTab(browser, t, behind.url)
	tab.reads("#flow", "1\u00a0parked, 1\u00a0stuck")
	tab.reads("#nodes :is(.id, .dot)", "parked|Parked|"+oddNode+"|Stuck|a fine one|Tensed")
	tab.mentions("#events", "parked · ")
	tab.isLegible()
	tab.value(`(search.value = "&B=", search.dispatchEvent(new Event("input")))`)
	tab.reads("#nodes .id", oddNode)

	tab.do(chromedp.Navigate(tab.value(`document.querySelector("#nodes a").href`)))
	tab.reads("#node, #flow, #key-list li", oddNode+"|Stuck|key-1")
	tab.do(chromedp.Navigate(behind.url + "?node=parked"))
	tab.reads("#state, #flow, #in-transit", "parked|Parked|–")
	tab.do(chromedp.Navigate(behind.url + "?node=" + url.QueryEscape("no such")))
	tab.reads("#node, #state", "no such|not served")
	tab.do(chromedp.Navigate(tab.value(`document.getElementById("to-fleet").href`)))
	tab.reads("#matches", "3 nodes")

	w.service.stop()
	tab.reads("#nodes .dot", "Unknown|Unknown|Unknown")
}
