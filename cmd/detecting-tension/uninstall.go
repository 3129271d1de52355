package main

import (
	"context"
	"fmt"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/projections"
	"github.com/detecting-tension/detecting-tension/settings"
)

type uninstallCommand struct {
	Staging bool `help:"Remove the staging pipeline's junction instead. The next one will need a new input stream."`
}

func (uninstallCommand) Help() string {
	return `Removes the service's junctions for the node, whatever their routes. All streams stay, and so does a staging junction.
Stop the service first, or it installs its junction again.

Example:

	detecting-tension uninstall --store 'esdb://localhost:2113?tls=false' --node node_1`
}

func (uninstallCommand) Uses() settings.Use { return installCommand{}.Uses() }

func (c uninstallCommand) Run(ctx context.Context, app *app) error {
	kind, uninstall := "junction of the service", app.settings.Flow().Projection().Uninstall
	if c.Staging {
		kind, uninstall = "staging junction", projections.Staging{Node: app.settings.Node}.Uninstall
	}
	return app.administer(ctx, func(ctx context.Context, log eventlog.Log) error {
		removed, err := uninstall(ctx, log)
		for _, name := range removed {
			fmt.Fprintln(app.stdout, "removed", name)
		}
		if err == nil && len(removed) == 0 {
			fmt.Fprintf(app.stdout, "no %s is installed for node %q\n", kind, app.settings.Node)
		}
		return err
	})
}
