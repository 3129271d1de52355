package main

import (
	"context"
	"fmt"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/settings"
)

type installCommand struct {
	Retire  bool         `help:"Also disable the node's other junctions, once no process reads from them."`
	Staging stagingFlags `embed:""`
}

func (installCommand) Help() string {
	return `Does what run does at its start: creates the junction, starts it again or mends it.
Use it with an administrator's account when the service's own may not. Give it the service's node and routes.
The node's older junctions go on running, so that the old version works until the new one is up. Then --retire disables them.
The staging junction, which run never installs, merges the outputs and the clients' requests into staging's input.

Example:

	detecting-tension install --store 'esdb://admin@eventstore:2113' --password-file admin.txt --node node_1
	detecting-tension install --staging --store 'esdb://localhost:2113?tls=false' --node node_1`
}

func (installCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Store | settings.Flow, Needs: settings.Store | settings.Node}
}

func (c installCommand) Run(ctx context.Context, app *app) error {
	if c.Staging.Wanted && c.Retire {
		return wrongCallf("--retire is for the service's junctions: replace a staging junction with `uninstall --staging`")
	}
	if c.Staging.Wanted {
		return c.Staging.install(ctx, app)
	}
	if err := c.Staging.refuseUnused(); err != nil {
		return err
	}
	projection := app.settings.Flow().Projection()
	return app.administer(ctx, func(ctx context.Context, log eventlog.Log) error {
		if err := projection.Install(ctx, log); err != nil {
			return err
		}
		_, err := fmt.Fprintf(app.stdout, "%s is running, and emits to %s\n", projection.Name, projection.Target)
		if err != nil || !c.Retire {
			return err
		}
		retired, err := projection.Retire(ctx, log)
		for _, name := range retired {
			fmt.Fprintln(app.stdout, "disabled", name)
		}
		return err
	})
}
