package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
	"github.com/detecting-tension/detecting-tension/internal/simulate"
	"github.com/detecting-tension/detecting-tension/settings"
)

// comparedBlocks is how long a comparison plays each load, unless it is told.
const comparedBlocks = 240

type simulateCommand struct {
	Compare  bool           `help:"Compare the size limit alone, timers and Tensed on the same arrivals, and a clean upstream with messy ones."`
	Load     *simulate.Load `help:"sparse, undersupplied, bursts or overflowing. The default is bursts, or with --compare each in turn." enum:"sparse,undersupplied,bursts,overflowing" placeholder:"LOAD"`
	Size     int            `help:"How many requests fill a proposal." default:"20"`
	Block    time.Duration  `help:"The time from one consensus to the next." default:"100ms"`
	Duration time.Duration  `help:"Stop after this long. The default is until Ctrl-C, or with --compare 240 blocks a load." placeholder:"D"`
	Seed     uint64         `help:"The seed of the arrivals." default:"1"`
	Repeat   float64        `help:"The share of proposals that staging writes twice, such as 0.01." placeholder:"SHARE"`
	Lose     float64        `help:"The share of proposals that never reach the consensus." placeholder:"SHARE"`
	Skip     float64        `help:"The share of blocks that take no proposal of the node." placeholder:"SHARE"`
}

func (simulateCommand) Help() string {
	return `Plays staging and the consensus around a service that you run with the same settings.
With --compare it runs services of its own, on a throwaway store unless --store names one.
It refuses a store whose upstream streams hold events that it did not write.

Example:

	detecting-tension simulate --compare --load undersupplied
	detecting-tension simulate --store 'esdb://localhost:2113?tls=false' --node node_1`
}

func (c simulateCommand) Uses() settings.Use {
	use := settings.Use{Takes: settings.Store | settings.Flow | settings.Junction}
	if !c.Compare {
		use.Needs = settings.Store | settings.Node
	}
	return use
}

func (c simulateCommand) Run(ctx context.Context, app *app) error {
	if err := c.validate(); err != nil {
		return err
	}
	if c.Compare {
		return c.compare(ctx, app)
	}
	load := simulate.Bursts
	if c.Load != nil {
		load = *c.Load
	}
	return app.play(ctx, simulate.Simulation{Scenario: c.scenario(load), Dial: app.settings.Store.Dial, Duration: c.Duration})
}

func (c simulateCommand) validate() error {
	isShare := func(share float64) bool { return 0 <= share && share <= 1 }
	switch {
	case c.Size < 1 || c.Size > 10_000:
		return wrongCallf("--size must be from 1 to 10000")
	case c.Block < 10*time.Millisecond || c.Block > time.Hour:
		return wrongCallf("--block must be from 10ms to 1h")
	case c.Duration < 0:
		return wrongCallf("--duration must not be negative")
	case !isShare(c.Repeat) || !isShare(c.Lose) || !isShare(c.Skip):
		return wrongCallf("--repeat, --lose and --skip must be from 0 to 1")
	}
	return nil
}

func (c simulateCommand) scenario(load simulate.Load) simulate.Scenario {
	return simulate.Scenario{
		Load:  load,
		Seed:  c.Seed,
		Size:  c.Size,
		Block: c.Block,
		Mess:  simulate.Mess{Repeated: c.Repeat, Lost: c.Lose, Skipped: c.Skip},
	}
}

func (c simulateCommand) compare(ctx context.Context, app *app) error {
	loads := simulate.Loads()
	if c.Load != nil {
		loads = []simulate.Load{*c.Load}
	}
	duration := cmp.Or(c.Duration, comparedBlocks*c.Block)
	app.quieten()
	fmt.Fprintf(app.stdout, "Proposals of %d, a block every %s, seed %d, %s a load.\n", c.Size, c.Block, c.Seed, duration)
	for _, load := range loads {
		// Each load has a new store, or its junctions would still be reading the earlier loads when it began.
		err := app.withGivenOrThrowawayStore(ctx, func(store esdb.Config) error {
			return compareLoad(ctx, app.stdout, simulate.Comparison{
				Scenario: c.scenario(load),
				Duration: duration,
				Dial:     store.Dial,
				Junction: app.settings.Junction,
				Flow:     app.settings.Flow(),
				Logger:   app.log,
			})
		})
		if ctx.Err() != nil {
			return errors.New("interrupted before the comparison was complete")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *app) withGivenOrThrowawayStore(ctx context.Context, use func(esdb.Config) error) error {
	if a.settings.HasStore {
		return use(a.settings.Store)
	}
	return withThrowawayStore(ctx, use)
}

func compareLoad(ctx context.Context, out io.Writer, comparison simulate.Comparison) error {
	scenario := comparison.Scenario
	contenders, err := comparison.Run(ctx)
	if err != nil {
		return err
	}
	if err := scenario.Report(out, contenders); err != nil {
		return err
	}
	trials, err := scenario.TryMesses(ctx, comparison.Flow.Rule, comparison.Flow.LostAfter)
	if err != nil {
		return err
	}
	return scenario.ReportMesses(out, trials)
}

// play narrates a simulation around the service of the settings, and sums it up.
func (a *app) play(ctx context.Context, simulation simulate.Simulation) error {
	simulation.Policy = simulate.Policy{Tensed: true}
	simulation.Flow = a.settings.Flow()
	simulation.Watch = simulation.Scenario.Narrate(a.stdout)
	result, err := simulation.Run(ctx)
	if errors.Is(err, simulate.ErrRoutes) {
		return &eventlog.Problem{Cause: wrongCallError{err}, Remedy: "leave routes out of the settings"}
	}
	if err != nil {
		return err
	}
	if result.Dry > 1 && result.Delay.Count == 0 {
		a.log.Warn("the consensus ran dry, but no Tensed came: is `run` going with the same store, node and streams?")
	}
	return simulation.Scenario.Summarise(a.stdout, result)
}
