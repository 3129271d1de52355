package simulate

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

func TestAMessyUpstream(t *testing.T) {
	// Each load has enough blocks for a few thousand proposals.
	for load, blocks := range map[Load]int{Sparse: 20_000, Undersupplied: 5000, Bursts: 4000, Overflowing: 2500} {
		t.Run(string(load), func(t *testing.T) {
			t.Parallel()
			trials, err := Scenario{Load: load, Seed: 1, Size: 20, Block: block}.tryMesses(t.Context(), statemachine.Pull, usualLostAfter, blocks)
			require.NoError(t, err)
			clean := trials[0].result
			repeating := trials[1].result
			unhealed := trials[2].result
			healed := trials[3].result
			skipping := trials[4].result

			require.Positive(t, repeating.Repeated)
			require.Equal(t, clean.Wait, repeating.Wait, "a repeat changes nothing")

			require.Positive(t, healed.Repeated)
			require.Positive(t, healed.Lost)
			require.InEpsilon(t, float64(clean.Wait.Median), float64(healed.Wait.Median), 0.1)
			require.LessOrEqual(t, healed.WrittenOff, uint64(healed.Lost))
			if load == Sparse || load == Undersupplied {
				require.Greater(t, unhealed.Wait.Median, 2*clean.Wait.Median, "without --lost-after the first loss ends all Tensed")
			}

			require.Greater(t, skipping.Wait.P99, clean.Wait.P99)
			require.Zero(t, skipping.WrittenOff, "none was lost")
		})
	}
}

func TestARepeatDoesNotSilenceTheRuleOnce(t *testing.T) {
	flow, err := ownFlow("a", statemachine.Once, usualLostAfter)
	require.NoError(t, err)
	scenario := Scenario{Load: Sparse, Seed: 1, Size: 20, Block: block}
	clean, err := scenario.playInstantly(t.Context(), flow, 2000)
	require.NoError(t, err)
	scenario.Mess.Repeated = 1
	repeating, err := scenario.playInstantly(t.Context(), flow, 2000)
	require.NoError(t, err)
	require.Equal(t, clean.Wait, repeating.Wait)
	require.Zero(t, repeating.WrittenOff)
}

func TestStagingIgnoresAStaleTensed(t *testing.T) {
	scenario := Scenario{Load: Sparse, Seed: 1, Size: 20, Block: block}
	m := newModel(scenario, Policy{Tensed: true}, scenario.alone("a"))
	m.first().holding = proposal{0}
	m.first().lastStaged = eventlog.Locator{Stream: "staging", Revision: 5}
	after := func(revision uint64) output.Tensed {
		return output.Tensed{Node: "a", LastStaged: output.EventRef{Stream: "staging", Revision: revision}}
	}
	require.Equal(t, held, m.answer(after(4)).kind)
	require.Equal(t, staged, m.answer(after(5)).kind)
}
