package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

func (c correctCommand) readsCheckpoints(app *app) bool {
	return c.Parked || app.settings.Fleet().AllNodes
}

// choose lists the nodes to correct, and says why any that were asked for are left out.
func (c correctCommand) choose(ctx context.Context, app *app, log eventlog.Log) (nodes []string, leftOut []error, err error) {
	fleet := app.settings.Fleet()
	if !c.readsCheckpoints(app) {
		return fleet.Named(), nil, nil
	}
	checkpoints, err := fleet.ReadCheckpoints(ctx, log)
	if err != nil {
		return nil, nil, err
	}
	nodes, err = c.nodesIn(checkpoints, fleet.CheckpointStream())
	if err != nil || !c.Parked {
		return nodes, nil, err
	}
	return correctableOf(ctx, log, fleet, checkpoints, nodes)
}

// nodesIn lists the nodes that a fleet serves or, with --parked, those that it has parked.
func (c correctCommand) nodesIn(checkpoints pipe.Checkpoints, stream string) ([]string, error) {
	if len(checkpoints) == 0 {
		return nil, eventlog.Problemf("give the fleet's own --output-stream, --shard and nodes, and an account that may read that stream; or name the nodes with --node",
			"no checkpoint of this fleet can be read in %q", stream)
	}
	var nodes []string
	for node, ofNode := range checkpoints {
		newest := ofNode[0]
		if newest.IsServed() && (newest.Parked || !c.Parked) {
			nodes = append(nodes, node)
		}
	}
	if len(nodes) == 0 {
		return nil, eventlog.Problemf("a checkpoint may be some time behind: look at `detecting-tension status`, and name the nodes with --node",
			"the last checkpoint in %q has no such node, so nothing was corrected", stream)
	}
	slices.Sort(nodes)
	return nodes, nil
}

// correctableOf takes out of the parked nodes those that would stay parked, such as for a
// tombstoned output stream. Their counts may be right, and a correction would overwrite them.
func correctableOf(ctx context.Context, log eventlog.Log, fleet pipe.Fleet, checkpoints pipe.Checkpoints, nodes []string) (correctable []string, leftOut []error, err error) {
	starts, err := pipe.ReadStarts(ctx, log)
	if err != nil {
		return nil, nil, err
	}
	refusals := make([]error, len(nodes))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCorrections)
	for i, node := range nodes {
		group.Go(func() error {
			_, err := fleet.Inspect(ctx, log, node, starts, checkpoints)
			if !pipe.IsRefusal(err) {
				return err
			}
			refusals[i] = err
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	for i, node := range nodes {
		if refusals[i] == nil || pipe.EndsWithCorrection(refusals[i]) {
			correctable = append(correctable, node)
			continue
		}
		leftOut = append(leftOut, fmt.Errorf("node %q is left out, since no correction ends its refusal: %w", node, refusals[i]))
	}
	return correctable, leftOut, nil
}

// traceTimeout is how long the search for signs of the nodes may take.
const traceTimeout = 3 * time.Second

// warnOfUnknown points out an id that may be misspelt. It says nothing unless it is sure that no service has served it.
func warnOfUnknown(ctx context.Context, app *app, log eventlog.Log, nodes []string) {
	ctx, cancel := context.WithTimeout(ctx, traceTimeout)
	defer cancel()
	unknown := map[string]bool{}
	for _, node := range nodes {
		if !mayHaveRun(ctx, log, node, app.settings.Flow().OutputStream) {
			unknown[node] = true
		}
	}
	if len(unknown) == 0 || dropNodesOfFleets(ctx, app, log, unknown) != nil {
		return
	}
	for _, node := range slices.Sorted(maps.Keys(unknown)) {
		app.log.Warn("no service has left a checkpoint for this node: is its id right?", "node", node)
	}
}

// mayHaveRun looks for the node's outputs, and for the checkpoints of a process of its own.
func mayHaveRun(ctx context.Context, log eventlog.Reader, node, outputStream string) bool {
	routes, _ := junction.NewTable(node, nil) // The settings have checked the id.
	for _, name := range slices.Compact([]string{junction.ForNode(outputStream, node), output.StreamOf(node)}) {
		flow := pipe.Flow{Routes: routes, OutputStream: name}
		for _, stream := range []string{flow.CheckpointStream(), name} {
			if _, found, err := eventlog.Last(ctx, log, stream); found || err != nil {
				return true
			}
		}
	}
	return false
}

// dropNodesOfFleets takes out of unknown the nodes that any fleet has served, or fails if it cannot
// tell. A fleet's checkpoint stream is named after all its nodes, so it must be looked for in $all.
func dropNodesOfFleets(ctx context.Context, app *app, log eventlog.Log, unknown map[string]bool) error {
	head, err := eventlog.Head(ctx, log)
	if errors.Is(err, eventlog.ErrDenied) {
		// With an account like this one, a fleet would need a junction.
		installed, listErr := app.settings.Flow().Projection().Installed(ctx, log)
		isFleets := func(name string) bool { return strings.HasPrefix(name, "detecting_tension_fleet_") }
		if !slices.ContainsFunc(installed, isFleets) {
			return listErr
		}
	}
	if err != nil {
		return err
	}
	for record, err := range eventlog.ReadAll(ctx, log, eventlog.Position{}, head, []string{pipe.FleetCheckpointPrefix}) {
		if err != nil {
			return err
		}
		roster, _ := pipe.RosterOf(record)
		for _, node := range roster.Nodes {
			delete(unknown, node)
		}
		if len(unknown) == 0 {
			break
		}
	}
	return nil
}
