package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/projections"
)

// stagingFlags is the part of install that concerns the staging junction.
type stagingFlags struct {
	Wanted       bool   `name:"staging" help:"Install the staging pipeline's junction instead."`
	Requests     string `help:"With --staging, the stream of Receptioned events (default proposing_receptioning_output)." placeholder:"NAME"`
	StagingInput string `help:"With --staging, the stream of Stage and Package events (default proposing_staging_input)." placeholder:"NAME"`
}

// refuseUnused refuses the flags that mean nothing without --staging.
func (f stagingFlags) refuseUnused() error {
	if f.Requests != "" || f.StagingInput != "" {
		return wrongCallf("--requests and --staging-input need --staging")
	}
	return nil
}

func (f stagingFlags) install(ctx context.Context, app *app) error {
	junctions, err := f.junctions(app)
	if err != nil {
		return err
	}
	return app.withStore(ctx, func(log eventlog.Log) error {
		for _, staging := range junctions {
			bounded, cancel := context.WithTimeout(ctx, adminTimeout)
			err := staging.Install(bounded, log)
			cancel()
			if err != nil {
				return err
			}
			fmt.Fprintf(app.stdout, "%s is running, and emits to %s\n", staging.Name(), staging.Target)
		}
		return nil
	})
}

// junctions has one for each node.
func (f stagingFlags) junctions(app *app) ([]projections.Staging, error) {
	fleet := app.settings.Fleet()
	if fleet.AllNodes {
		return nil, errStagingOfAllNodes
	}
	nodes := fleet.Named()
	requests := cmp.Or(f.Requests, projections.DefaultRequests)
	target := cmp.Or(f.StagingInput, projections.DefaultStagingInput)
	for _, name := range []string{requests, target} {
		if err := junction.ValidatePlaceholders(name); err != nil {
			return nil, wrongCallError{err}
		}
		if len(nodes) > 1 && !strings.Contains(name, "{node}") {
			return nil, wrongCallf("several nodes cannot share %q: give --requests and --staging-input with {node} in them", name)
		}
	}

	var junctions []projections.Staging
	for _, node := range nodes {
		flow, err := fleet.NodeFlow(node)
		if err != nil {
			return nil, wrongCallError{err}
		}
		staging := projections.Staging{
			Node:       node,
			Outputs:    flow.OutputStream,
			OutputType: flow.OutputType,
			Requests:   junction.ForNode(requests, node),
			Target:     junction.ForNode(target, node),
			Start:      stagingStart(app),
		}
		if err := refuseUnfitStreams(staging, flow); err != nil {
			return nil, err
		}
		junctions = append(junctions, staging)
	}
	return junctions, nil
}

var errStagingOfAllNodes = wrongCallf("a staging junction is one node's: name the nodes with --node")

// stagingStart leaves the start open unless it was given, since the default would pass on old requests again.
func stagingStart(app *app) projections.StagingStart {
	switch {
	case app.settings.Start.Now:
		return projections.StartNow
	case app.settings.IsGiven("start"):
		return projections.StartAtBeginning
	}
	return ""
}

func refuseUnfitStreams(staging projections.Staging, flow pipe.Flow) error {
	for _, name := range []string{staging.Requests, staging.Target} {
		if strings.HasPrefix(name, "$") || strings.HasSuffix(name, "*") {
			return wrongCallf("%q is a system stream or a prefix: name one plain stream", name)
		}
	}
	others := []string{staging.Requests, flow.OutputStream, flow.CheckpointStream(), flow.Projection().Target, pipe.StartsStream}
	if slices.Contains(others, staging.Target) || flow.Routes.Reads(staging.Target) {
		return wrongCallf("--staging-input %q has another writer, and a projection must be its stream's only one", staging.Target)
	}
	return nil
}
