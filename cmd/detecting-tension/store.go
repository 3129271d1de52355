package main

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/settings"
)

type storeCommand struct {
	Dir    string `help:"Where the events are kept. It is created if need be." placeholder:"DIR" required:""`
	Listen string `default:"127.0.0.1:2113" help:"A loopback address; port 0 takes any free port. (default ${default})" placeholder:"ADDR"`
}

func (storeCommand) Help() string {
	return `Serves EventStoreDB's gRPC API from a directory until interrupted, and prints the connection string.
It has no accounts and no TLS, and refuses by name what it does not implement.

Example:

	detecting-tension store --dir ./events`
}

func (storeCommand) Uses() settings.Use { return settings.Use{} }

func (c storeCommand) Run(ctx context.Context, app *app) error {
	address, err := net.ResolveTCPAddr("tcp", c.Listen)
	switch {
	case c.Dir == "":
		return wrongCallf("--dir is empty: name a directory")
	case err != nil:
		return wrongCallf("--listen needs an address such as 127.0.0.1:2113: %w", err)
	case !address.IP.IsLoopback():
		return wrongCallf("%w: write --listen 127.0.0.1:%d", embedded.ErrNotLoopback, address.Port)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return eventlog.Problemf("choose another port with --listen", "%w", err)
	}
	store, err := embedded.Open(c.Dir)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	fmt.Fprintf(app.stdout, "esdb://%s?tls=false\n", listener.Addr())
	fmt.Fprintf(app.stderr, "Serving the development store in %s. Ctrl-C stops it.\n", c.Dir)
	return errors.Join(store.Serve(ctx, listener), store.Close())
}
