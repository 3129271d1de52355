package web_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/internal/web/feed"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// oddNode is an id that needs escaping in a query and in a page.
const oddNode = "a&b=<i>#+%é"

// fleetWorld is the upstream of a service that serves every node.
type fleetWorld struct {
	t       *testing.T
	log     eventlog.Log
	service service
}

func startFleetWorld(t *testing.T) fleetWorld {
	t.Helper()
	store := teststore.Embedded(t)
	routes, err := junction.NewFleetTable(junction.DefaultRoutes([]string{"staging-{node}"}, []string{"blocks"}))
	require.NoError(t, err)
	flow := pipe.Flow{Routes: routes, Rule: statemachine.Once, OutputStream: "out-{node}", OutputType: "Tensed"}
	s := startFleet(t, store.Dial, pipe.Fleet{Flow: flow, AllNodes: true}, "")
	s.await("/readyz", "running")
	return fleetWorld{t: t, log: flowtest.New(t, store).Log, service: s}
}

func (w fleetWorld) append(stream, eventType, body string) {
	w.t.Helper()
	_, err := w.log.Append(w.t.Context(), stream, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: eventType, Data: []byte(body)})
	require.NoError(w.t, err)
}

func (w fleetWorld) stage(node, key string) {
	w.append("staging-"+node, "LocalProposalStaged", fmt.Sprintf(`{"localOffset":%q}`, key))
}

func (w fleetWorld) release(node string) {
	w.append("blocks", "ProposalAccepted", fmt.Sprintf(`{"byProposer":{"proposerId":%q}}`, node))
}

func (w fleetWorld) pull(times int) {
	for range times {
		w.append("blocks", "ConsensusReached", "{}")
	}
}

func TestAFleetsNodesAreListedSearchedAndShown(t *testing.T) {
	w := startFleetWorld(t)
	s := w.service
	for _, node := range []string{"stuck", "fine", oddNode} {
		w.stage(node, "k")
	}
	w.release("fine")
	w.release(oddNode)
	w.pull(statemachine.StuckCharges)
	s.await("/status", `"stuck":1`)

	for query, want := range map[string]string{
		"":                     "stuck " + oddNode + " fine of 3",
		"?limit=1":             "stuck of 3",
		"?limit=0":             "of 3",
		"?search=FI":           "fine of 1",
		"?search=nobody":       "of 0",
		"?search=%26&limit=10": oddNode + " of 1",
	} {
		var list struct {
			Nodes   []supervisor.NodeSummary
			Matches int
		}
		require.NoError(t, json.Unmarshal([]byte(s.await("/nodes"+query, `"nodes":[`)), &list))
		got := ""
		for _, summary := range list.Nodes {
			got += summary.Node + " "
		}
		assert.Equal(t, want, fmt.Sprintf("%sof %d", got, list.Matches))
	}

	var status supervisor.Status
	require.NoError(t, json.Unmarshal([]byte(s.await("/status?node="+url.QueryEscape(oddNode), `"tensed":true`)), &status))
	assert.Equal(t, "out-"+oddNode, status.OutputStream)
	for path, code := range map[string]int{
		"/status?node=nobody": 404, "/events?node=nobody": 404, "/status?node=%zz": 400, "/nodes?limit=-1": 400, "/nodes?limit=all": 400,
	} {
		assert.Equal(t, code, s.code("GET", path, ""), path)
	}
}

func TestANodesEventsAreItsOwn(t *testing.T) {
	w := startFleetWorld(t)
	w.stage("a", "first")
	w.service.await("/status?node=a", `"state":"running"`)
	response := w.service.open("GET", "/events?node=a", "")
	defer response.Body.Close()
	w.stage("b", "other")
	w.stage("a", "first")
	w.pull(statemachine.StuckCharges)
	w.service.await("/status", `"stuck":2`)
	w.service.stop()

	counts := map[string]int{}
	name := ""
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		field, value, _ := strings.Cut(lines.Text(), ": ")
		switch field {
		case "event":
			name = value
		case "data":
			var event feed.Input
			require.NoError(t, json.Unmarshal([]byte(value), &event))
			counts[fmt.Sprintf("%s %s %s %v %d", name, event.Node, event.Kind, event.Keys, event.Repeats)]++
		}
	}
	assert.Equal(t, map[string]int{
		"state a  [] 0":                         2,
		"input a LocalProposalStaged [first] 1": 1,
		"input a ConsensusReached [] 0":         statemachine.StuckCharges,
		"node a  [] 0":                          1,
	}, counts)
}
