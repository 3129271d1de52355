package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
	"github.com/detecting-tension/detecting-tension/internal/simulate"
	"github.com/detecting-tension/detecting-tension/settings"
)

type simulateCommand struct {
	Compare  bool           `help:"Compare the size limit alone, timers and Tensed on the same arrivals."`
	Load     *simulate.Load `help:"sparse, undersupplied, bursts or overflowing. The default is bursts, or with --compare each in turn." enum:"sparse,undersupplied,bursts,overflowing" placeholder:"LOAD"`
	Size     int            `help:"How many requests fill a proposal." default:"20"`
	Block    time.Duration  `help:"The time from one consensus to the next." default:"100ms"`
	Duration time.Duration  `help:"Stop after this long. The default is until Ctrl-C, or with --compare 240 blocks a load." placeholder:"D"`
	Seed     uint64         `help:"The seed of the arrivals." default:"1"`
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
	use := settings.Use{Takes: settings.Store | settings.Node | settings.Routes | settings.Output | settings.Junction}
	if !c.Compare {
		use.Needs = settings.Store | settings.Node
	}
	return use
}

func (c simulateCommand) Run(ctx context.Context, app *app) error {
	switch {
	case c.Size < 1 || c.Size > 10_000:
		return wrongCallf("--size must be from 1 to 10000")
	case c.Block < 10*time.Millisecond || c.Block > time.Hour:
		return wrongCallf("--block must be from 10ms to 1h")
	case c.Duration < 0:
		return wrongCallf("--duration must not be negative")
	case !c.Compare && c.Load == nil:
		return app.play(ctx, c.scenario(simulate.Bursts), app.settings.Store.Dial, c.Duration)
	case !c.Compare:
		return app.play(ctx, c.scenario(*c.Load), app.settings.Store.Dial, c.Duration)
	case app.settings.HasStore:
		return c.compare(ctx, app, app.settings.Store)
	}
	return withThrowawayStore(ctx, func(store esdb.Config) error { return c.compare(ctx, app, store) })
}

func (c simulateCommand) scenario(load simulate.Load) simulate.Scenario {
	return simulate.Scenario{Load: load, Seed: c.Seed, Size: c.Size, Block: c.Block}
}

func (c simulateCommand) compare(ctx context.Context, app *app, store esdb.Config) error {
	loads := simulate.Loads()
	if c.Load != nil {
		loads = []simulate.Load{*c.Load}
	}
	if c.Duration == 0 {
		c.Duration = 240 * c.Block
	}
	app.quieten()
	fmt.Fprintf(app.stdout, "Proposals of %d, a block every %s, seed %d, %s a load.\n", c.Size, c.Block, c.Seed, c.Duration)
	for _, load := range loads {
		comparison := simulate.Comparison{
			Scenario: c.scenario(load), Duration: c.Duration,
			Dial: store.Dial, Junction: app.settings.Junction, Guarded: app.settings.Flow().Routes, Logger: app.log,
		}
		contenders, err := comparison.Run(ctx)
		if ctx.Err() != nil {
			return errors.New("interrupted before the comparison was complete")
		} else if err != nil {
			return err
		}
		if err := comparison.Report(app.stdout, contenders); err != nil {
			return err
		}
	}
	return nil
}

// play narrates a scenario around the service of the settings, and sums it up.
func (a *app) play(ctx context.Context, scenario simulate.Scenario, dial eventlog.Dialer, duration time.Duration) error {
	result, err := simulate.Simulation{
		Scenario: scenario, Policy: simulate.Policy{Tensed: true}, Duration: duration,
		Dial: dial, Flow: a.settings.Flow(), Watch: scenario.Narrate(a.stdout),
	}.Run(ctx)
	if err != nil {
		return err
	}
	if result.Dry > 1 && result.Delay.Count == 0 {
		a.log.Warn("the consensus ran dry, but no Tensed came: is `run` going with the same store, node and streams?")
	}
	return scenario.Summarise(a.stdout, result)
}
