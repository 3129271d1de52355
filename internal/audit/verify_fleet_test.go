package audit

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

func (w world) allNodes() pipe.Fleet {
	routes, err := junction.NewFleetTable(junction.DefaultRoutes([]string{w.Staging + "-{node}"}, []string{w.Consensus}))
	require.NoError(w.t, err)
	return pipe.Fleet{AllNodes: true, Flow: pipe.Flow{Routes: routes, Rule: pull, OutputStream: w.Output + "-{node}", OutputType: "Tensed"}}
}

// block has each node stage a proposal, and releases them all before it pulls.
func (w world) block(nodes ...string) {
	for _, node := range nodes {
		w.append(w.Staging+"-"+node, "LocalProposalStaged", `{}`)
		w.append(strings.TrimSuffix(w.Consensus, "*")+"block", "ProposalAccepted", fmt.Sprintf(`{"byProposer":{"proposerId":%q}}`, node))
	}
	w.Play("P")
}

// counting counts the readings of $all.
type counting struct {
	eventlog.Log
	readings int
}

func (c *counting) SubscribeAll(ctx context.Context, after eventlog.Position, prefixes []string) iter.Seq2[eventlog.Message, error] {
	c.readings++
	return c.Log.SubscribeAll(ctx, after, prefixes)
}

func (w world) verifyFleet(fleet pipe.Fleet) (result Result, verified map[string]uint64, readings int) {
	log := &counting{Log: w.Log}
	result, err := Verify(w.t.Context(), log, fleet, Options{}, new(Progress))
	require.NoError(w.t, err)
	verified = map[string]uint64{}
	for _, node := range result.Nodes {
		verified[node.Node] = node.Verified
	}
	return result, verified, log.readings
}

func TestVerifyReadsUpstreamOnceForAFleet(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		fleet := w.allNodes()
		w.block("a")
		own, err := fleet.NodeFlow("c")
		require.NoError(t, err)
		w.serve(own)
		w.block("b")
		w.block("a", "c")
		service, stop := w.start(supervisor.Config{Fleet: fleet})
		require.Eventually(t, func() bool {
			return service.Status().State == supervisor.Running && len(w.Records(own.OutputStream)) == 3
		}, flowtest.Timeout, time.Millisecond)
		stop()

		// b owes nothing before it began. c has outputs from before that, by a process of its own.
		result, verified, readings := w.verifyFleet(fleet)
		assert.Equal(t, "3 nodes: 8 outputs verified\nok: no difference\n", result.String())
		assert.Equal(t, map[string]uint64{"a": 3, "b": 2, "c": 3}, verified)
		// On a shared server that has been scavenged, the search for losses reads it too.
		scavenged, err := eventlog.LastScavenge(t.Context(), w.Log)
		require.NoError(t, err)
		if scavenged == (eventlog.Position{}) {
			assert.Equal(t, 1, readings)
		}

		inShards := 0
		for index := range uint32(2) {
			fleet.Shard = pipe.Shard{Index: index, Count: 2}
			_, verified, _ := w.verifyFleet(fleet)
			inShards += len(verified)
		}
		assert.Equal(t, 3, inShards)
	})
}

func TestVerifyPutsAFleetsFailingNodesFirst(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		fleet := w.allNodes()
		named := pipe.Fleet{Flow: fleet.Flow, Nodes: []string{"a", "b", "c"}}
		w.block("a", "b", "c", "d")
		w.serveWith(supervisor.Config{Fleet: named})
		result, _, _ := w.verifyFleet(named)
		assert.True(t, result.OK(), result)

		require.NoError(t, w.Log.Tombstone(t.Context(), w.Output+"-b"))
		doubled, err := fleet.NodeFlow("c")
		require.NoError(t, err)
		w.forge(doubled, w.owed(doubled), nil)
		result, _, _ = w.verifyFleet(fleet)
		assert.False(t, result.OK())
		assert.Regexp(t, `^c: extra output at revision 1.*\nd: stopped: 1 output owed.*no service has ever served the node "d".*\nb: not checked: .*\n`+
			`4 nodes: 2 outputs verified\nfailed: 3 of 4 nodes\n$`, result.String())
	})
}

func TestVerifyFailsForAMisspeltNodeThatOwesNothing(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		fleet := pipe.Fleet{Flow: w.allNodes().Flow, Nodes: []string{"a", "b"}}
		w.append(w.Staging+"-x", "LocalProposalStaged", `{}`)
		w.block("a", "b")
		w.serveWith(supervisor.Config{Fleet: fleet})
		fleet.Nodes = []string{"a", "x"}
		for _, pulls := range []int{1, statemachine.StuckCharges} {
			w.Play(strings.Repeat("P", pulls))
			result, _, _ := w.verifyFleet(fleet)
			assert.Contains(t, result.String(), `x: nothing was compared: no service has ever served the node "x"`)
		}
	})
}
