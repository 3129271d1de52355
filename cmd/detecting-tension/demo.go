package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
	"github.com/detecting-tension/detecting-tension/internal/simulate"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/settings"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// maxDemoNodes is the largest fleet that the demo plays.
const maxDemoNodes = 10_000

type demoCommand struct {
	Duration time.Duration `help:"Stop after this long, such as 30s, and not only at Ctrl-C." placeholder:"D"`
	Nodes    *int          `help:"Serve a fleet of this many nodes, under varied loads. From 4 on, one is stuck and one is parked." placeholder:"N"`
}

func (demoCommand) Help() string {
	return `Runs the real service on a throwaway store, between a simulated staging pipeline and consensus,
under a load that swings between light and heavy. It needs nothing installed, and leaves nothing behind.
With --nodes the service runs with --all-nodes, and with --rule once unless another rule is given.

Example:

	detecting-tension demo --duration 30s
	detecting-tension demo --nodes 1000`
}

func (demoCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Node | settings.Rule | settings.Junction | settings.Listen | settings.Token, DefaultNode: "node_1"}
}

const demoIntroduction = `Staging packs requests into proposals of %d, and a consensus takes one proposal a block, every %s.
Under light load a proposal is slow to fill, so requests wait while the consensus runs dry.
This service sees that moment and appends Tensed, and staging cuts whatever it holds.

  live page  http://%s
  store      %s (thrown away at the end; Ctrl-C stops)

`

const demoTroubles = `  %s has lost a proposal, so it is stuck unless --lost-after writes that off.
  %s is parked: its output stream is tombstoned.
`

func (c demoCommand) Run(ctx context.Context, app *app) error {
	if err := c.validate(app.settings); err != nil {
		return err
	}
	app.quieten()
	listener, err := app.listen(ctx)
	if err != nil && !app.settings.IsGiven("listen") {
		listener, err = listenAnywhere(ctx)
	}
	if err != nil {
		return err
	}
	defer listener.Close()

	simulation := simulate.Simulation{
		Scenario: simulate.Scenario{Load: simulate.Bursts, Seed: 1, Size: 20, Block: 400 * time.Millisecond},
		Duration: c.Duration,
	}
	if c.Nodes != nil {
		simulation.Fleet = simulate.Fleet(*c.Nodes)
		app.settings, err = demoFleetSettings(app.settings)
		if err != nil {
			return err
		}
	}
	return withThrowawayStore(ctx, func(store esdb.Config) error {
		simulation.Dial = store.Dial
		introduceDemo(app.stdout, simulation, listener.Addr(), store)
		group, ctx := errgroup.WithContext(ctx)
		serving, stop := context.WithCancel(ctx)
		defer stop()
		group.Go(func() error { return app.serve(serving, listener, store.Dial) })
		group.Go(func() error {
			defer stop()
			return app.play(ctx, simulation)
		})
		return group.Wait()
	})
}

func (c demoCommand) validate(given settings.Settings) error {
	switch {
	case c.Duration < 0:
		return wrongCallf("--duration must not be negative")
	case c.Nodes == nil:
		return nil
	case *c.Nodes < 1 || *c.Nodes > maxDemoNodes:
		return wrongCallf("--nodes must be from 1 to %d", maxDemoNodes)
	case given.IsGiven("node"):
		return wrongCallf("--nodes names its nodes itself: leave out the setting node")
	}
	return nil
}

// demoFleetSettings turns the settings of one node into those of a fleet, in which each node has a staging stream.
func demoFleetSettings(single settings.Settings) (settings.Settings, error) {
	// Under the default rule every idle node would write at every block.
	rule := statemachine.Once
	if single.IsGiven("rule") {
		rule = single.Flow().Rule
	}
	flags := map[string][]string{
		"all-nodes":      {"true"},
		"staging-stream": {junction.DefaultStagingStream + "-{node}"},
		"rule":           {string(rule)},
		"junction":       {string(single.Junction)},
	}
	if lostAfter := single.Flow().LostAfter; lostAfter > 0 {
		flags["lost-after"] = []string{strconv.FormatUint(lostAfter, 10)}
	}
	fleet, err := settings.Load(settings.Use{Takes: settings.All}, flags, nil)
	fleet.Listen = single.Listen
	fleet.Token = single.Token
	return fleet, err
}

func introduceDemo(out io.Writer, simulation simulate.Simulation, page net.Addr, store esdb.Config) {
	fmt.Fprintf(out, demoIntroduction, simulation.Scenario.Size, simulation.Scenario.Block, page, store)
	if fleet := simulation.Fleet; fleet > 0 {
		fmt.Fprintf(out, "One process serves a fleet of %d. The page shows every node, and the lines below follow %s.\n", fleet, fleet.Node(0))
		if stuck, parked, found := fleet.Troubled(); found {
			fmt.Fprintf(out, demoTroubles, stuck, parked)
		}
		fmt.Fprintln(out)
	}
	fmt.Fprintln(out, "Each line is a block: the requests that it took, how long they had waited, and what followed.")
}

// quieten keeps a service's routine lines out of a command's own story, unless they were asked for.
func (a *app) quieten() {
	if a.settings.IsGiven("log-level") {
		return
	}
	a.settings.LogLevel = slog.LevelWarn
	a.log = a.logger(a.stderr)
}

func listenAnywhere(ctx context.Context) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
}

// withThrowawayStore serves an empty embedded store over gRPC until use returns,
// even past the context's end, so that a service can still flush.
func withThrowawayStore(ctx context.Context, use func(esdb.Config) error) (err error) {
	dir, err := os.MkdirTemp("", program+"-")
	if err != nil {
		return fmt.Errorf("making a directory for the store: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	store, err := embedded.Open(dir, embedded.WithoutSync())
	if err != nil {
		return err
	}
	// Where an open file can be removed, no way of dying leaves it behind.
	_ = os.RemoveAll(dir)
	var (
		serving sync.WaitGroup
		failure error
	)
	defer func() {
		err = errors.Join(err, store.Close())
		serving.Wait()
		err = errors.Join(err, failure)
	}()
	ctx = context.WithoutCancel(ctx)
	listener, err := listenAnywhere(ctx)
	if err != nil {
		return err
	}
	serving.Go(func() { failure = store.Serve(ctx, listener) })
	config, err := esdb.Parse("esdb://" + listener.Addr().String() + "?tls=false")
	if err != nil {
		return err
	}
	return use(config)
}
