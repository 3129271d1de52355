package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/purge"
	"github.com/detecting-tension/detecting-tension/projections"
	"github.com/detecting-tension/detecting-tension/settings"
)

type uninstallCommand struct {
	Staging bool `xor:"what" help:"Remove the staging pipeline's junction instead. The next one will need a new input stream."`
	Purge   bool `xor:"what" help:"Also delete the service's own streams, the outputs too, and the staging junction, after listing them and asking."`
	Yes     bool `help:"With --purge, do not ask."`
}

func (uninstallCommand) Help() string {
	return `Removes the service's junctions for the node, whatever their routes: those of the flow to the output stream if one
is given, and otherwise all. For a fleet it removes the fleet's, which all fleets and shards with that output stream share.
--purge takes the same flows. Without it all streams stay, and so does a staging junction.
Stop the service first, or it installs its junction again.

Example:

	detecting-tension uninstall --store 'esdb://localhost:2113?tls=false' --node node_1
	detecting-tension uninstall --purge --config tension.yaml`
}

func (uninstallCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Flow | settings.Fleet, Needs: settings.Store | settings.Node, PicksNodes: true}
}

func (c uninstallCommand) Run(ctx context.Context, app *app) error {
	if c.Yes && !c.Purge {
		return wrongCallf("--yes needs --purge")
	}
	if c.Staging && app.settings.Fleet().AllNodes {
		return errStagingOfAllNodes
	}
	return app.withStore(ctx, func(log eventlog.Log) error {
		if c.Purge {
			return c.purge(ctx, app, log)
		}
		return c.uninstall(ctx, app, log)
	})
}

func (c uninstallCommand) uninstall(ctx context.Context, app *app, log eventlog.Log) error {
	listing, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	installed, err := app.settings.Flow().Projection().Installed(listing, log)
	if err != nil {
		return err
	}
	slices.Sort(installed)
	isMeant := c.meant(app)
	removed := 0
	for _, name := range installed {
		if !isMeant(name) {
			continue
		}
		bounded, cancel := context.WithTimeout(ctx, adminTimeout)
		err := projections.Remove(bounded, log, name)
		cancel()
		if err != nil {
			return err
		}
		fmt.Fprintln(app.stdout, "removed", name)
		removed++
	}
	if removed == 0 {
		fmt.Fprintf(app.stdout, "no %s is installed for %s\n", c.kind(), whom(app))
	}
	for _, name := range installed {
		isNodes := app.settings.Node != "" && projections.JunctionOwner(name) == app.settings.Node
		if isNodes && !c.Staging && !isMeant(name) {
			fmt.Fprintf(app.stdout, "kept %s: it is not this output stream's, and goes if you give none\n", name)
		}
	}
	return nil
}

// meant returns the test of whether a projection is to be removed.
func (c uninstallCommand) meant(app *app) func(name string) bool {
	if c.Staging {
		nodes := app.settings.Fleet().Named()
		return func(name string) bool { return slices.Contains(nodes, projections.StagingOwner(name)) }
	}
	if scopeOf(app.settings) == purge.OneFlow {
		return app.settings.Flow().Projection().IsVersion
	}
	return func(name string) bool { return projections.JunctionOwner(name) == app.settings.Node }
}

// scopeOf is every flow only for a single node, and only if no output stream is given.
func scopeOf(given settings.Settings) purge.Scope {
	if given.Fleet().IsSingle() && !given.IsGiven("output-stream") {
		return purge.EveryFlow
	}
	return purge.OneFlow
}

func (c uninstallCommand) kind() string {
	if c.Staging {
		return "staging junction"
	}
	return "junction of the service"
}

func whom(app *app) string {
	if app.settings.Node == "" {
		return "this fleet"
	}
	return fmt.Sprintf("node %q", app.settings.Node)
}
