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
)

// stagingFlags is the part of install that concerns the staging junction.
type stagingFlags struct {
	Wanted       bool   `name:"staging" help:"Install the staging pipeline's junction instead."`
	Requests     string `help:"With --staging, the stream of Receptioned events (default proposing_receptioning_output)." placeholder:"NAME"`
	StagingInput string `help:"With --staging, the stream of Stage and Package events (default proposing_staging_input)." placeholder:"NAME"`

	Start projections.StagingStart `help:"With --staging, where a node's first staging junction begins: beginning or now. Needed if requests exist." enum:",beginning,now" default:"" placeholder:"POINT"`
}

// refuseUnused refuses the flags that mean nothing without --staging.
func (f stagingFlags) refuseUnused() error {
	if f.Requests != "" || f.StagingInput != "" || f.Start != "" {
		return wrongCallf("--requests, --staging-input and --start need --staging")
	}
	return nil
}

func (f stagingFlags) install(ctx context.Context, app *app) error {
	flow, node := app.settings.Flow(), app.settings.Node
	staging := projections.Staging{
		Node: node, Outputs: flow.OutputStream, OutputType: flow.OutputType,
		Requests: junction.ForNode(cmp.Or(f.Requests, projections.DefaultRequests), node),
		Target:   junction.ForNode(cmp.Or(f.StagingInput, projections.DefaultStagingInput), node),
		Start:    f.Start,
	}
	for _, name := range []string{staging.Requests, staging.Target} {
		if strings.HasPrefix(name, "$") || strings.HasSuffix(name, "*") {
			return wrongCallf("%q is a system stream or a prefix: name one plain stream", name)
		}
	}
	others := []string{staging.Requests, flow.OutputStream, flow.CheckpointStream(), flow.Projection().Target}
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
