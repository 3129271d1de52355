package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/audit"
	"github.com/detecting-tension/detecting-tension/internal/audit/explain"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/settings"
)

const maxWorkers = 64

type verifyCommand struct {
	Workers int           `default:"4" help:"How many stretches of one node's stream to check at once, from 1 to 64. The report is the same."`
	From    uint64        `placeholder:"REVISION" xor:"begin" help:"Begin at this output of one node, and trust the one before it."`
	Since   string        `placeholder:"TIME" xor:"begin" help:"Trust the outputs written before this time, which is typed as for explain."`
	Wait    time.Duration `default:"5s" help:"How long the service has to write an output that is owed."`
}

func (verifyCommand) Help() string {
	return `Folds upstream again and compares each output's id, type, body and metadata. It writes nothing, and may run beside the service.
It exits 1 at a missing, extra or different output, and if outputs are owed and none comes.
It also exits 1 if it compared nothing, if upstream has been scavenged, or if outputs were left out before a correction.

Examples:

	detecting-tension verify --store 'esdb://localhost:2113?tls=false' --node node_1
	detecting-tension verify --store 'esdb://localhost:2113?tls=false' --all-nodes --staging-stream 'staging-{node}'`
}

func (verifyCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Flow | settings.Junction | settings.Fleet, Needs: settings.Store | settings.Node}
}

func (c verifyCommand) Run(ctx context.Context, app *app) error {
	fleet := app.settings.Fleet()
	options, err := c.options(fleet)
	if err != nil {
		return err
	}
	return app.withStore(ctx, func(log eventlog.Log) error {
		display := app.progress("verifying")
		result, err := audit.Verify(ctx, log, fleet, options, &display.Progress)
		display.Stop()
		if err != nil {
			return c.brokenOff(ctx, app, result, err)
		}
		fmt.Fprint(app.stdout, result)
		if !result.OK() {
			return errFinding
		}
		return nil
	})
}

func (c verifyCommand) options(fleet pipe.Fleet) (audit.Options, error) {
	options := audit.Options{From: c.From, Workers: c.Workers, Wait: c.Wait}
	if c.Workers < 1 || c.Workers > maxWorkers {
		return options, wrongCallf("--workers must be from 1 to %d, not %d", maxWorkers, c.Workers)
	}
	if c.From > 0 && !fleet.IsSingle() {
		return options, wrongCallf("--from is a revision of one node's stream: give one --node, or use --since TIME for the fleet")
	}
	if c.Since == "" {
		return options, nil
	}
	since, err := explain.ParseTime(c.Since, time.Now())
	if err != nil {
		return options, wrongCallf("--since: %w", err)
	}
	options.Since = since
	return options, nil
}

// brokenOff says how to go on, if a single node's run has come some way.
func (c verifyCommand) brokenOff(ctx context.Context, app *app, result audit.Result, err error) error {
	how := "broken off"
	if ctx.Err() != nil {
		how = "interrupted"
		err = errors.New(how)
	}
	if result.IsFleet || len(result.Nodes) == 0 {
		return err
	}
	report := result.Nodes[0]
	if report.Next > c.From && report.Difference == nil {
		fmt.Fprintf(app.stdout, "%s%s, with no difference so far: go on with --from %d\n", report.Tally(), how, report.Next)
	}
	return err
}
