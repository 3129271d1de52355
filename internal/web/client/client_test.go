package client_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/web/client"
	"github.com/detecting-tension/detecting-tension/pipe"
)

func TestParse(t *testing.T) {
	for address, want := range map[string]string{
		":8080":                     "http://127.0.0.1:8080",
		"0.0.0.0:81":                "http://127.0.0.1:81",
		"[::]:81":                   "http://127.0.0.1:81",
		"[::1]:81":                  "http://[::1]:81",
		"fd00::5":                   "http://[fd00::5]:8080",
		"pod-1":                     "http://pod-1:8080",
		"http://pod-1:81/":          "http://pod-1:81/",
		"http://pod-1:81/status":    "http://pod-1:81",
		"HTTPS://ops.test/tension/": "https://ops.test/tension/",
	} {
		base, err := client.Parse(address)
		require.NoError(t, err, address)
		assert.Equal(t, want, base.String())
	}
	for _, address := range []string{"", "esdb://admin:hunter2@store", "a:hunter2", "a b", "a:1,b:2", "a:99999"} {
		_, err := client.Parse(address)
		require.Error(t, err, address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestOnlyAStatusIsTakenForOne(t *testing.T) {
	mux := http.NewServeMux()
	bodies := map[string]string{
		"ready":    `{"node":"n","state":"degraded"}`,
		"starting": `{"fleet":{},"state":"checking"}`,
		"other":    `{"state":"running"}`,
	}
	for path, body := range bodies {
		mux.HandleFunc("/"+path+"/status", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(body)) })
	}
	mux.Handle("/moved/status", http.RedirectHandler("/ready/status", http.StatusFound))
	server := httptest.NewServer(mux)
	defer server.Close()
	var services client.Services
	for _, path := range []string{"ready", "starting", "other", "moved"} {
		base, err := client.Parse("admin:hunter2@" + server.Listener.Addr().String() + "/" + path)
		require.NoError(t, err)
		services = append(services, base)
	}

	answers := services.Status(t.Context())
	for i, want := range []string{"^$", "^$", "not the status of", "^302 Found"} {
		assert.Regexp(t, want, answers[i].Error)
		assert.Equal(t, i == 0, answers[i].Ready)
		assert.NotContains(t, answers[i].Address, "hunter2")
	}
}

func TestANodeIsFoundAmongShardsButAWrongAddressStillShows(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/{shard}/status", func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Get("node") {
		case "":
			_, _ = w.Write([]byte(`{"fleet":{},"state":"running"}`))
		case r.PathValue("shard"):
			_, _ = fmt.Fprintf(w, `{"node":%q,"state":"running"}`, r.PathValue("shard"))
		default:
			http.NotFound(w, r)
		}
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	var services client.Services
	for _, path := range []string{"/a", "/b", "/wrong/path"} {
		base, err := client.Parse(server.URL + path)
		require.NoError(t, err)
		services = append(services, base)
	}

	answers := services.NodeStatus(t.Context(), "b")
	require.Len(t, answers, 2)
	assert.Equal(t, "b", answers[0].Node)
	assert.Contains(t, answers[1].Error, "404 Not Found")

	answers = services.NodeStatus(t.Context(), "c")
	require.Len(t, answers, 3)
	assert.Equal(t, `this process does not serve node "c"`, answers[0].Error)
}

func TestTable(t *testing.T) {
	now := time.Now()
	var out strings.Builder
	require.NoError(t, client.Table(&out, []client.Answer{
		{Address: "a:1", Status: &supervisor.Status{
			Node: "n1", State: supervisor.Degraded, Source: supervisor.Source{Reading: "direct"}, Count: supervisor.Count{Counted: true, InTransit: 2},
			LagSeconds: new(0.0123), LastTensed: &supervisor.Output{At: now.Add(-3 * time.Second)},
			Explanation: supervisor.Explanation{Cause: "it faulted", Remedy: "mend it"},
			Notices:     []supervisor.Notice{{Explanation: supervisor.Explanation{Cause: "stream \x1b[2J\t is odd"}}},
		}},
		{Address: "b:1", Status: &supervisor.Status{Node: "n2", State: supervisor.Checking}},
		{Address: "c:1", Error: "refused"},
	}, now))
	assert.Equal(t, `ADDRESS  NODE  STATE     SOURCE  IN TRANSIT  LAG      LAST TENSED
a:1      n1    degraded  direct  2           12ms     3s ago
b:1      n2    checking  -       -           unknown  -
c:1      -     -         -       -           -        -

a:1: it faulted
  remedy: mend it

a:1: stream �[2J� is odd

c:1: refused
`, out.String())
}

func TestTableOfAFleetSaysWhatItLeavesOut(t *testing.T) {
	status := &supervisor.Status{
		State:        supervisor.Running,
		Count:        supervisor.Count{Counted: true, InTransit: 40, Stuck: true},
		Fleet:        &supervisor.Fleet{Shard: "1/4", Nodes: 100, Running: 69, CatchingUp: 1, Parked: 30, Stuck: 2},
		Notices:      []supervisor.Notice{{Kind: supervisor.NoticeParked, Node: "a", Explanation: supervisor.Explanation{Cause: "it is denied"}}},
		NoticeCounts: map[pipe.NoticeKind]int{supervisor.NoticeParked: 30, supervisor.NoticeStuck: 2},
	}
	var out strings.Builder
	require.NoError(t, client.Table(&out, []client.Answer{{Address: "a:1", Status: status}}, time.Now()))
	assert.Equal(t, `ADDRESS  NODE       STATE    SOURCE  IN TRANSIT  LAG      LAST TENSED
a:1      shard 1/4  running  -       40 (stuck)  unknown  -

a:1: nodes: 100 in all, 69 running, 1 catching up, 30 parked; counts: 2 stuck, 0 in debt

a:1: node a (parked): it is denied

a:1: notices left out: 31
`+"  remedy: `status --list` shows the nodes that are parked, stuck or in debt, and the log names those with other notices\n", out.String())
}

func TestTableDoesNotShowAFleetInAnOutageAsRunningNow(t *testing.T) {
	answer := client.Answer{
		Address:  "a:1",
		Status:   &supervisor.Status{State: supervisor.Checking, Fleet: &supervisor.Fleet{Shard: "0/1", Nodes: 1, Running: 1}},
		NodeList: &client.NodeList{Nodes: []supervisor.NodeSummary{{Node: "a", State: supervisor.Running}}, Matches: 1},
	}
	var out strings.Builder
	require.NoError(t, client.Table(&out, []client.Answer{answer}, time.Now()))
	assert.Contains(t, out.String(), "a:1: nodes, as last known: 1 in all, 1 running,")
	assert.Contains(t, out.String(), "a:1: nodes listed, as last known: 1 of 1\n")
}
