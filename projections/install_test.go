package projections_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/projections"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

func ExampleJunction() {
	junction := projections.Junction("node_1", "", []byte(`[]`))
	fmt.Println(junction.Name[:len(junction.Name)-8] + "HASH")
	// Output: detecting_tension_junction-node_1-HASH
}

func TestOnlyRetiringDisablesThisNodesOthersAndNoOtherNodes(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		ctx, cancel := context.WithTimeout(t.Context(), flowtest.Timeout)
		defer cancel()
		log := store.Log(t)
		node := teststore.Name(t)
		older, newer := projections.Junction(node, "", []byte(`[]`)), projections.Junction(node, "", []byte(`[ ]`))
		neighbour := projections.Junction(node+"-0123abcd", "", []byte(`[]`))
		running := func(definition projections.Definition) bool {
			finding, err := definition.Inspect(ctx, log)
			require.NoError(t, err)
			return finding.Running()
		}
		require.NoError(t, older.Install(ctx, log))
		require.NoError(t, neighbour.Install(ctx, log))

		// The second round is a rollback.
		for _, pair := range [][2]projections.Definition{{newer, older}, {older, newer}} {
			require.NoError(t, asReplicas(func() error { return pair[0].Install(ctx, log) }))
			assert.Equal(t, []bool{true, true}, []bool{running(pair[0]), running(pair[1])})

			require.NoError(t, asReplicas(func() error { return pair[0].RetireOthers(ctx, log) }))
			assert.Equal(t, []bool{true, false, true}, []bool{running(pair[0]), running(pair[1]), running(neighbour)})
		}

		family, err := newer.Family(ctx, log)
		require.NoError(t, err)
		require.Len(t, family, 2)
		assert.ElementsMatch(t, []string{older.Name, newer.Name}, []string{family[0].Name, family[1].Name})

		removed, err := newer.Uninstall(ctx, log)
		require.NoError(t, err)
		assert.ElementsMatch(t, []string{older.Name, newer.Name}, removed)
		family, err = newer.Family(ctx, log)
		require.NoError(t, err)
		assert.Empty(t, family)
		removed, err = neighbour.Uninstall(ctx, log)
		require.NoError(t, err)
		assert.Equal(t, []string{neighbour.Name}, removed)
	})
}

func TestAJunctionInstalledAgainFillsItsOldStream(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		ctx, cancel := context.WithTimeout(t.Context(), flowtest.Timeout)
		defer cancel()
		w := flowtest.New(t, store)
		junction := w.Flow(statemachine.Pull).Projection()
		for _, end := range []uint64{3, 9} {
			w.Play("SRP")
			require.NoError(t, junction.Install(ctx, w.Log))
			last, _, err := eventlog.First(w.Log.Subscribe(ctx, junction.Target, 0))
			for err == nil && last.Revision+1 < end {
				last, _, err = eventlog.First(w.Log.Subscribe(ctx, junction.Target, last.Revision+1))
			}
			require.NoError(t, err)
			assert.Equal(t, "ConsensusReached", last.Type)
			_, err = junction.Uninstall(ctx, w.Log)
			require.NoError(t, err)
		}
	})
}
