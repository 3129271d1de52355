package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/projections"
	"github.com/detecting-tension/detecting-tension/settings"
)

type installCommand struct {
	Staging      bool   `help:"Install the staging pipeline's junction instead."`
	Requests     string `help:"With --staging, the stream of Receptioned events (default proposing_receptioning_output)." placeholder:"NAME"`
	StagingInput string `help:"With --staging, the stream of Stage and Package events (default proposing_staging_input)." placeholder:"NAME"`
}

func (installCommand) Help() string {
	return `Does what run does at its start: creates the junction or starts it again, and disables the node's older ones.
Use it with an administrator's account when the service's own may not. Give it the service's node and routes.
The staging junction, which run never installs, merges the outputs and the clients' requests into staging's input.

Example:

	detecting-tension install --store 'esdb://admin@eventstore:2113' --password-file admin.txt --node node_1
	detecting-tension install --staging --store 'esdb://localhost:2113?tls=false' --node node_1`
}

func (installCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Store | settings.Flow, Needs: settings.Store | settings.Node}
}

func (c installCommand) Run(ctx context.Context, app *app) error {
	if c.Staging {
		return c.installStaging(ctx, app)
	} else if c.Requests != "" || c.StagingInput != "" {
		return wrongCallf("--requests and --staging-input need --staging")
	}
	projection := app.settings.Flow().Routes.Projection()
	return app.administer(ctx, func(ctx context.Context, log eventlog.Log) error {
		if err := projection.Install(ctx, log); err != nil {
			return err
		}
		_, err := fmt.Fprintf(app.stdout, "%s is running, and emits to %s\n", projection.Name, projection.Target)
		return err
	})
}

func (c installCommand) installStaging(ctx context.Context, app *app) error {
	flow, node := app.settings.Flow(), app.settings.Node
	staging := projections.Staging{
		Node: node, Outputs: flow.OutputStream, OutputType: flow.OutputType,
		Requests: junction.ForNode(cmp.Or(c.Requests, projections.DefaultRequests), node),
		Target:   junction.ForNode(cmp.Or(c.StagingInput, projections.DefaultStagingInput), node),
	}
	for _, name := range []string{staging.Requests, staging.Target} {
		if strings.HasPrefix(name, "$") || strings.HasSuffix(name, "*") {
			return wrongCallf("%q is a system stream or a prefix: name one plain stream", name)
		}
	}
	others := []string{staging.Requests, flow.OutputStream, flow.CheckpointStream(), flow.Routes.Projection().Target}
	if slices.Contains(others, staging.Target) || flow.Routes.Reads(staging.Target) {
		return wrongCallf("--staging-input %q has another writer, and a projection must be its stream's only one", staging.Target)
	}
	return app.administer(ctx, func(ctx context.Context, log eventlog.Log) error {
		if err := staging.Install(ctx, log); err != nil {
			return err
		}
		_, err := fmt.Fprintf(app.stdout, "%s is running, and emits to %s\n", staging.Name(), staging.Target)
		return err
	})
}
