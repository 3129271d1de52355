package main

import (
	"context"
	"fmt"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/settings"
)

type installCommand struct {
	Retire  bool         `help:"Also disable the flow's other junctions, once no process reads from them."`
	Staging stagingFlags `embed:""`
}

func (installCommand) Help() string {
	return `Does what run does at its start: stores any start point, and creates the junction, starts it again or mends it.
Use it with an administrator's account when the service's own may not. Give it the service's settings.
The older junctions go on running, so that the old version works until the new one is up. Then --retire disables them.
The staging junction, which run never installs, merges the outputs and the clients' requests into staging's input.
If there are requests already, its first installation needs --start.

Example:

	detecting-tension install --store 'esdb://admin@eventstore:2113' --password-file admin.txt --node node_1
	detecting-tension install --config tension.yaml --start now --in-transit 0
	detecting-tension install --staging --store 'esdb://localhost:2113?tls=false' --node node_1`
}

func (c installCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Flow | settings.Fleet | settings.Start, Needs: settings.Store | settings.Node, PicksNodes: c.Staging.Wanted}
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
	return app.withStore(ctx, func(log eventlog.Log) error { return c.install(ctx, app, log) })
}

func (c installCommand) install(ctx context.Context, app *app, log eventlog.Log) error {
	projection, starts, err := app.settings.Fleet().PrepareJunction(ctx, log, app.settings.Start)
	if err != nil {
		return err
	}
	if app.settings.Start.Now {
		printStarts(app, starts)
	}
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	if err := projection.Install(ctx, log); err != nil {
		return err
	}
	fmt.Fprintf(app.stdout, "%s is running, and emits to %s\n", projection.Name, projection.Target)
	if !c.Retire {
		return nil
	}
	retired, err := projection.Retire(ctx, log)
	for _, name := range retired {
		fmt.Fprintln(app.stdout, "disabled", name)
	}
	return err
}

// printStarts says which start point holds for each flow, since one that was stored earlier wins over the settings.
func printStarts(app *app, starts pipe.Starts) {
	fleet := app.settings.Fleet()
	var flows []pipe.Flow
	if fleet.AllNodes {
		flows = append(flows, fleet.Flow)
	}
	for _, node := range fleet.Named() {
		flow, _ := fleet.NodeFlow(node) // The settings have checked it.
		flows = append(flows, flow)
	}
	for _, flow := range flows {
		start := starts.Of(flow)
		switch {
		case start == pipe.Start{}:
			fmt.Fprintf(app.stdout, "%s gets no start point: it has been written before, or this account may not read and write it\n", flow.OutputStream)
		case start.InTransit == nil:
			fmt.Fprintf(app.stdout, "%s starts at %s, with the count that the history gives\n", flow.OutputStream, start.Event)
		default:
			fmt.Fprintf(app.stdout, "%s starts at %s, with %d in transit\n", flow.OutputStream, start.Event, *start.InTransit)
		}
	}
}
