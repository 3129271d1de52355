package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
	"github.com/detecting-tension/detecting-tension/internal/simulate"
	"github.com/detecting-tension/detecting-tension/settings"
)

type demoCommand struct {
	Duration time.Duration `help:"Stop after this long, such as 30s, and not only at Ctrl-C." placeholder:"D"`
}

func (demoCommand) Help() string {
	return `Runs the real service on a throwaway store, between a simulated staging pipeline and consensus,
under a load that swings between light and heavy. It needs nothing installed, and leaves nothing behind.

Example:

	detecting-tension demo --duration 30s`
}

func (demoCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Node | settings.Rule | settings.Junction | settings.Listen | settings.Token, DefaultNode: "node_1"}
}

const demoIntroduction = `Staging packs requests into proposals of %d, and a consensus takes one proposal a block, every %s.
Under light load a proposal is slow to fill, so requests wait while the consensus runs dry.
This service sees that moment and appends Tensed, and staging cuts whatever it holds.

  live page  http://%s
  store      %s (thrown away at the end; Ctrl-C stops)

Each line is a block: the requests that it took, how long they had waited, and what followed.
`

func (c demoCommand) Run(ctx context.Context, app *app) error {
	if c.Duration < 0 {
		return wrongCallf("--duration must not be negative")
	}
	app.quieten()
	listener, err := app.listen(ctx)
	if err != nil && app.byDefault("listen") {
		listener, err = listenAnywhere(ctx)
	}
	if err != nil {
		return err
	}
	defer listener.Close() //nolint:errcheck // The service has closed it, if it started.

	return withThrowawayStore(ctx, func(store esdb.Config) error {
		scenario := simulate.Scenario{Load: simulate.Bursts, Seed: 1, Size: 20, Block: 400 * time.Millisecond}
		fmt.Fprintf(app.stdout, demoIntroduction, scenario.Size, scenario.Block, listener.Addr(), store)
		group, ctx := errgroup.WithContext(ctx)
		serving, stop := context.WithCancel(ctx)
		defer stop()
		group.Go(func() error { return app.serve(serving, listener, store.Dial) })
		group.Go(func() error {
			defer stop()
			return app.play(ctx, scenario, store.Dial, c.Duration)
		})
		return group.Wait()
	})
}

// byDefault reports whether nobody has given the setting.
func (a *app) byDefault(key string) bool {
	return slices.ContainsFunc(a.settings.Lines(), func(line settings.Line) bool { return line.Key == key && line.Source == "default" })
}

// quieten keeps a service's routine lines out of a command's own story, unless they were asked for.
func (a *app) quieten() {
	if a.byDefault("log-level") {
		a.settings.LogLevel = slog.LevelWarn
		a.log = a.logger(a.stderr)
	}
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
