package check

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/junction"
)

func TestAProposalOfEveryNodeFails(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.useFleet()
	w.append("staging-a", "LocalProposalStaged", "{}")
	w.append("staging-b", "LocalProposalStaged", "{}")
	w.append(w.block(), "ProposalAccepted", `{"byProposer":{"proposerId":"a"}}`)
	w.Play("P")
	w.expect(true)

	w.append(w.block(), "LocalProposalAccepted", "{}")
	w.expect(false, `^FAIL +routes +the route for LocalProposalAccepted in \S+ names no node, .* "1@`+w.block()+`" releases .* write routes without it`)
	w.config.Fleet.AllNodes = false
	w.config.Fleet.Nodes = []string{"a"}
	w.expect(true)

	w.config.Fleet.Nodes = []string{"a", "b"}
	table, err := junction.NewFleetTable(junction.DefaultRoutes([]string{"staging-a"}, []string{w.Consensus}))
	require.NoError(t, err)
	w.config.Fleet.Flow.Routes = table
	w.expect(false, `^FAIL +routes .* "0@staging-a" stages a proposal of every node`)
}
