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
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const block = 100 * time.Millisecond

func TestLoadsArriveAtTheirRates(t *testing.T) {
	for load, rate := range map[Load]float64{Sparse: 0.2, Undersupplied: 2, Bursts: (16*2 + 8*30) / 24.0, Overflowing: 24} {
		scenario := Scenario{Load: load, Seed: 7, Size: 20, Block: block}
		result := scenario.unaided(4800 * block)
		require.InEpsilon(t, rate*4800, result.Wait.Count, 0.1, load)
		require.InDelta(t, 1, result.Fill, 0)
		require.Equal(t, result, scenario.unaided(4800*block))
	}
}

func TestRequestsStillWaitingCount(t *testing.T) {
	result := Scenario{Load: Sparse, Seed: 1, Size: 20, Block: block}.unaided(50 * block)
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
				require.Equal(t, c.Scenario.unaided(c.Duration).Wait.Count, contender.result.Wait.Count, "the arrivals are the same")
			}
			require.Equal(t, c.Scenario.unaided(c.Duration).Wait, results["size alone"].Wait)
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
	require.Contains(t, report, "least median: Tensed, once\n")

	results, _ = compare(Sparse)
	require.Less(t, results["timer, 1/4 block"].Wait.Median, results["Tensed, pull"].Wait.Median)
	once := results["Tensed, once"]
	require.Less(t, once.Wait.Median, results["timer, 1/4 block"].Wait.Median, "a Tensed that is remembered cuts a request as it comes")
	require.LessOrEqual(t, once.Delay.Count, once.Proposals+1)
}

func TestClosedLoop(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		t.Parallel()
		w := flowtest.New(t, store)
		flow := w.Flow(statemachine.Pull)
		service := serve(t, store, pipe.Fleet{Flow: flow})
		ctx, stop := context.WithTimeout(t.Context(), flowtest.Timeout)
		defer stop()

		// The first run repeats proposals and leaves some in transit, which must not silence the second.
		s := Simulation{Scenario: Scenario{Load: Overflowing, Seed: 1, Size: 20, Block: 20 * time.Millisecond}, Dial: store.Dial, Flow: flow, Duration: 400 * time.Millisecond}
		s.Scenario.Mess = Mess{Repeated: 0.5, Lost: 0.2}
		result, err := s.Run(ctx)
		require.NoError(t, err)
		require.Positive(t, result.Lost)
		require.Positive(t, result.Repeated)
		firstRun := result.Proposals

		playing, seen := context.WithCancel(ctx)
		defer seen()
		s.Scenario.Load = Undersupplied
		s.Scenario.Block = 250 * time.Millisecond
		s.Policy = Policy{Tensed: true}
		s.Scenario.Mess = Mess{}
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
		require.Greater(t, service.Status().Staged, uint64(firstRun), "its offsets are new ones")

		w.Play("o")
		_, err = s.Run(ctx)
		require.ErrorIs(t, err, errForeign)
		require.ErrorContains(t, err, "block_0")
	})
}

// serve runs a service until the test ends.
func serve(t *testing.T, store teststore.Store, fleet pipe.Fleet) *supervisor.Supervisor {
	service := supervisor.New(supervisor.Config{Dial: store.Dial, Fleet: fleet, Junction: junction.Projection, Logger: slog.New(slog.DiscardHandler)})
	var running sync.WaitGroup
	running.Go(func() { service.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return service
}

func TestAFleetHasAStuckNodeAndAParkedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := teststore.Embedded(t)
		routes, err := junction.NewFleetTable(junction.DefaultRoutes([]string{"staging-{node}"}, []string{junction.DefaultConsensusStream}))
		require.NoError(t, err)
		flow := pipe.Flow{Routes: routes, Rule: statemachine.Once, OutputStream: output.DefaultStream, OutputType: output.DefaultType}
		service := serve(t, store, pipe.Fleet{Flow: flow, AllNodes: true})

		simulation := Simulation{
			Scenario: Scenario{Load: Undersupplied, Seed: 1, Size: 20, Block: block},
			Policy:   Policy{Tensed: true},
			Dial:     store.Dial,
			Flow:     flow,
			Fleet:    40,
			Duration: 30 * block,
		}
		result, err := simulation.Run(t.Context())
		require.NoError(t, err)
		require.LessOrEqual(t, result.Wait.Median, 2*block)

		fleet := service.Status().Fleet
		require.Equal(t, []int{40, 39, 1, 1, 0}, []int{fleet.Nodes, fleet.Running, fleet.Parked, fleet.Stuck, fleet.InDebt})
		stuck, parked, _ := simulation.Fleet.Troubled()
		urgent, _ := service.Nodes("", 2)
		require.Equal(t, []string{parked, stuck}, []string{urgent[0].Node, urgent[1].Node})
	})
}

func TestASecondRunRemembersTheLastTensedOfTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := teststore.Embedded(t)
		flow, err := ownFlow("a", statemachine.Once, 0)
		require.NoError(t, err)
		serve(t, store, pipe.Fleet{Flow: flow})
		simulation := Simulation{
			Scenario: Scenario{Load: Sparse, Seed: 1, Size: 20, Block: block},
			Policy:   Policy{Tensed: true},
			Dial:     store.Dial,
			Flow:     flow,
			Duration: 60 * block,
		}
		for range 2 {
			result, err := simulation.Run(t.Context())
			require.NoError(t, err)
			require.Positive(t, result.Proposals)
			require.Zero(t, result.Left, "the run ends idle")
		}
	})
}

func TestALargeFleetHasNoMoreRequestsThanASmallOne(t *testing.T) {
	arriving := func(fleet Fleet) (requests float64) {
		scenario := Scenario{Load: Bursts, Size: 20, Block: block}
		for _, n := range newModel(scenario, Policy{}, fleet.members(scenario)...).nodes {
			requests += n.arriving(0)
		}
		return requests
	}
	require.InDelta(t, arriving(100), arriving(10_000), 0.001)
}

func TestRoutesThatWouldMiscountAreRefused(t *testing.T) {
	routes := junction.DefaultRoutes([]string{"staging"}, []string{"blocks-*"})
	routes[1].Where = map[string]string{"owner": "{node}"}
	table, err := junction.NewTable("a", routes)
	require.NoError(t, err)
	_, err = Simulation{Flow: pipe.Flow{Routes: table}}.Run(t.Context())
	require.ErrorIs(t, err, ErrRoutes)
}
