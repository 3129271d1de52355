package metrics_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/web/metrics"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// scrape returns the value of each series.
func scrape(t *testing.T, status supervisor.Status) map[string]string {
	t.Helper()
	answer := httptest.NewRecorder()
	handler := metrics.New("v1").Handler(func() supervisor.Status { return status })
	handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, answer.Code, answer.Body.String())

	values := map[string]string{}
	for line := range strings.Lines(answer.Body.String()) {
		series, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		values[series] = value
	}
	return values
}

func TestACountThatIsNotKnownHasNoGauges(t *testing.T) {
	for _, counted := range []bool{false, true} {
		values := scrape(t, supervisor.Status{
			State: supervisor.CatchingUp,
			Count: supervisor.Count{Counted: counted},
			Fleet: &supervisor.Fleet{Shard: "0/1"},
		})
		for _, gauge := range []string{"in_transit", "unanswered_pulls", "passed_by_pulls", "stuck", "fleet_nodes_stuck", "fleet_nodes_in_debt"} {
			_, isShown := values["tension_"+gauge]
			assert.Equal(t, counted, isShown, gauge)
		}
	}
}

func TestNoNodeIsRunningInAnOutage(t *testing.T) {
	values := scrape(t, supervisor.Status{State: supervisor.Checking, Fleet: &supervisor.Fleet{Shard: "0/1", Running: 9, Parked: 1}})
	assert.NotContains(t, values, `tension_fleet_nodes{state="running"}`)
	assert.Equal(t, "1", values[`tension_fleet_nodes{state="parked"}`])
}

func TestAFleetNamesTheListedNodesAndCountsTheRest(t *testing.T) {
	values := scrape(t, supervisor.Status{
		Fleet: &supervisor.Fleet{Shard: "1/4"},
		Notices: []supervisor.Notice{
			{Kind: supervisor.NoticeParked, Node: "a"},
			{Kind: supervisor.NoticeParked, Node: "b"},
			{Kind: pipe.NoticeUnserved},
			{Kind: pipe.NoticeUnserved},
			{Kind: supervisor.NoticeUnreadable, Node: "c\xff"},
			{Kind: supervisor.NoticeUnreadable, Node: "c\xfe"},
		},
		NoticeCounts: map[pipe.NoticeKind]int{supervisor.NoticeParked: 9000, pipe.NoticeUnserved: 2, supervisor.NoticeUnreadable: 2, supervisor.NoticeDebt: 7},
	})
	assert.Subset(t, values, map[string]string{
		`tension_fleet_shards{shard="1/4"}`:                    "4",
		`tension_node_notices{kind="parked",node_id="a"}`:      "1",
		`tension_node_notices{kind="unserved",node_id=""}`:     "2",
		`tension_node_notices{kind="unreadable",node_id="c�"}`: "2",
		`tension_notices_left_out{kind="parked"}`:              "8998",
		`tension_notices_left_out{kind="unserved"}`:            "0",
		`tension_notices_left_out{kind="debt"}`:                "7",
		`tension_notices_by_kind{kind="stuck"}`:                "0",
		`tension_notices`:                                      "9011",
	})
}

func TestEveryNoticeOfASingleNodeNamesIt(t *testing.T) {
	values := scrape(t, supervisor.Status{
		Node:         "n1",
		Notices:      []supervisor.Notice{{Kind: supervisor.NoticeRoutes}},
		NoticeCounts: map[pipe.NoticeKind]int{supervisor.NoticeRoutes: 1},
	})
	assert.Equal(t, "1", values[`tension_node_notices{kind="routes",node_id="n1"}`])
}
