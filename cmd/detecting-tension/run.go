package main

import (
	"context"
	"log/slog"
	"net"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/web"
	"github.com/detecting-tension/detecting-tension/internal/web/notify"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/settings"
)

type runCommand struct{}

func (runCommand) Help() string {
	return `Follows upstream and appends the outputs until SIGTERM or Ctrl-C, then flushes and exits 0.
A store that is down is waited for. Probes, metrics and the live page are on the listen address.

Example:

	detecting-tension run --store 'esdb://localhost:2113?tls=false' --node node_1
	detecting-tension run --config tension.yaml --all-nodes --staging-stream 'staging-{node}' --shard 0/4`
}

func (runCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.All, Needs: settings.Store | settings.Node}
}

func (runCommand) Run(ctx context.Context, app *app) error {
	listener, err := app.listen(ctx)
	if err != nil {
		return err
	}
	app.log.Info("listening", "address", listener.Addr().String(), servedNodes(app.settings.Fleet()), "store", app.settings.Store.String(), "version", version())
	return app.serve(ctx, listener, app.settings.Store.Dial)
}

// servedNodes says whom the process serves, for the log.
func servedNodes(fleet pipe.Fleet) slog.Attr {
	if fleet.IsSingle() {
		return slog.String("node", fleet.Flow.Routes.Node())
	}
	nodes := "all"
	if !fleet.AllNodes {
		nodes = strconv.Itoa(len(fleet.Named()))
	}
	return slog.Group("fleet", "nodes", nodes, "shard", fleet.Shard.String())
}

// listen binds the address of the settings, for [app.serve].
func (a *app) listen(ctx context.Context) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", a.settings.Listen)
	if err != nil {
		return nil, &eventlog.Problem{Cause: err, Remedy: "give a free address of this host with --listen"}
	}
	return listener, nil
}

// serve runs the service of the settings until the context ends, and closes the
// listener. HTTP and the notifier outlive the pipeline, so that they tell of its stop.
func (a *app) serve(ctx context.Context, listener net.Listener, dial eventlog.Dialer, watchers ...supervisor.Watcher) error {
	telling, done := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	if a.settings.NotifyURL != "" {
		notifier := notify.New(a.settings.NotifyURL, a.settings.Fleet(), a.log)
		watchers = append(watchers, notifier)
		group.Go(func() error {
			notifier.Run(telling)
			return nil
		})
	}
	server := web.New(a.settings.Token, version(), a.log)
	service := supervisor.New(supervisor.Config{
		Dial:     dial,
		Fleet:    a.settings.Fleet(),
		Start:    a.settings.Start,
		Retain:   a.settings.Retain,
		Junction: a.settings.Junction,
		Logger:   a.log,
		Watchers: append(server.Watchers(), watchers...),
	})
	group.Go(func() error { return server.Serve(telling, listener, service) })
	service.Run(ctx)
	done()
	return group.Wait()
}
