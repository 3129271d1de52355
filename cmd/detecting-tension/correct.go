package main

import (
	"context"
	"fmt"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/settings"
)

type correctCommand struct {
	Released int `placeholder:"N" xor:"count" required:"" help:"Take N proposals out of transit that will never be accepted."`
	Staged   int `placeholder:"N" xor:"count" required:"" help:"Count N proposals whose staging was never seen."`
}

func (correctCommand) Help() string {
	return `Appends plain inputs to the node's corrections stream, which is always routed. So every replica, replay and
verify sees the same count, and a correction is undone by its opposite.

Example:

	detecting-tension correct --store 'esdb://localhost:2113?tls=false' --node node_1 --released 1`
}

func (correctCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Store | settings.Node, Needs: settings.Store | settings.Node}
}

func (c correctCommand) Run(ctx context.Context, app *app) error {
	kind, n := input.LocalProposalAccepted, c.Released
	if c.Staged != 0 {
		kind, n = input.LocalProposalStaged, c.Staged
	}
	if n < 1 || n > junction.MaxCorrection {
		return wrongCallf("a correction is of 1 to %d proposals, not %d", junction.MaxCorrection, n)
	}
	return app.administer(ctx, func(ctx context.Context, log eventlog.Log) error {
		if err := junction.Correct(ctx, log, app.settings.Node, kind, n, ""); err != nil {
			return err
		}
		if _, seen, err := eventlog.Last(ctx, log, app.settings.Flow().CheckpointStream()); err == nil && !seen {
			app.log.Warn("no service has left a checkpoint for this node: is its id right?", "node", app.settings.Node)
		}
		_, err := fmt.Fprintf(app.stdout, "appended %d %s to %s\n", n, kind, junction.CorrectionsStream(app.settings.Node))
		return err
	})
}
