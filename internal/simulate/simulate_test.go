package simulate

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const block = 100 * time.Millisecond

func TestLoadsArriveAtTheirRates(t *testing.T) {
	for load, rate := range map[Load]float64{Sparse: 0.2, Undersupplied: 2, Bursts: (16*2 + 8*30) / 24.0, Overflowing: 24} {
		scenario := Scenario{Load: load, Seed: 7, Size: 20, Block: block}
		result := scenario.Unaided(4800 * block)
		require.InEpsilon(t, rate*4800, result.Wait.Count, 0.1, load)
		require.InDelta(t, 1, result.Fill, 0)
		require.Equal(t, result, scenario.Unaided(4800*block))
	}
}

func TestRequestsStillWaitingCount(t *testing.T) {
	result := Scenario{Load: Sparse, Seed: 1, Size: 20, Block: block}.Unaided(50 * block)
	require.Zero(t, result.Proposals)
	require.Positive(t, result.Left)
	require.Equal(t, result.Left, result.Wait.Count)
	require.Greater(t, result.Wait.P99, 30*block)
}

// In a bubble the service takes no time, so the waits are the model's exact ones.
func TestComparison(t *testing.T) {
	compare := func(load Load) (results map[string]Result, report string) {
		synctest.Test(t, func(t *testing.T) {
			store := teststore.Embedded(t)
			w := flowtest.New(t, store)
			c := Comparison{
				Scenario: Scenario{Load: load, Seed: 1, Size: 20, Block: block}, Duration: 40 * block, Dial: store.Dial,
				Junction: junction.Projection, Flow: w.Flow(statemachine.Pull), Logger: slog.New(slog.DiscardHandler),
			}
			contenders, err := c.Run(t.Context())
			require.NoError(t, err)
			results = map[string]Result{}
			for _, contender := range contenders {
				results[contender.name] = contender.result
				require.Equal(t, c.Scenario.Unaided(c.Duration).Wait.Count, contender.result.Wait.Count, "the arrivals are the same")
			}
			require.Equal(t, c.Scenario.Unaided(c.Duration).Wait, results["size alone"].Wait)
			var out strings.Builder
			require.NoError(t, c.Scenario.Report(&out, contenders))
			report = out.String()

			left, err := w.Log.Projections(t.Context())
			require.NoError(t, err)
			require.Empty(t, left)
			w.Play("S")
			_, err = c.Run(t.Context())
			require.ErrorIs(t, err, errForeign)
		})
		return results, report
	}

	results, report := compare(Undersupplied)
	pull := results["Tensed, pull"]
	require.Equal(t, Spread{Count: pull.Delay.Count}, pull.Delay)
	require.InDelta(t, 3*block/2, pull.Wait.Median, float64(block/5), "the rest of its own block, and the next")
	require.LessOrEqual(t, pull.Wait.P99, 2*block)
	require.Greater(t, results["size alone"].Wait.Median, 3*pull.Wait.Median)
	require.Contains(t, report, "least median: Tensed, pull\n")

	_, report = compare(Sparse)
	require.Contains(t, report, "least median: timer, 1/4 block\n")
}

func TestClosedLoop(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		t.Parallel()
		w := flowtest.New(t, store)
		flow := w.Flow(statemachine.Pull)
		service := supervisor.New(supervisor.Config{Dial: store.Dial, Fleet: pipe.Fleet{Flow: flow}, Junction: junction.Projection, Logger: slog.New(slog.DiscardHandler)})
		ctx, stop := context.WithTimeout(t.Context(), flowtest.Patience)
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { service.Run(ctx) })

		// The first run leaves proposals in transit, which must not silence the second.
		s := Simulation{Scenario: Scenario{Load: Overflowing, Seed: 1, Size: 20, Block: 20 * time.Millisecond}, Dial: store.Dial, Flow: flow, Duration: 400 * time.Millisecond}
		result, err := s.Run(ctx)
		require.NoError(t, err)
		require.Greater(t, result.Left, 2*s.Scenario.Size)

		playing, seen := context.WithCancel(ctx)
		defer seen()
		s.Scenario.Load = Undersupplied
		s.Scenario.Block = 250 * time.Millisecond
		s.Policy = Policy{Tensed: true}
		s.Duration = 0
		s.Watch = func(block Block) {
			if 0 < block.Wait.Count && block.Wait.Count < s.Scenario.Size {
				seen()
			}
		}
		result, err = s.Run(playing)
		require.NoError(t, err)
		require.NoError(t, ctx.Err(), "no Tensed cut a proposal")
		require.Less(t, result.Fill, 1.0)
		require.Positive(t, result.Delay.Count)

		w.Play("o")
		_, err = s.Run(ctx)
		require.ErrorIs(t, err, errForeign)
		require.ErrorContains(t, err, "block_0")
	})
}
