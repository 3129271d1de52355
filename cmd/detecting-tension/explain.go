package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/audit/explain"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/settings"
)

const (
	// slowExplanation is how long explain may take before it prints stillReading.
	slowExplanation = time.Second
	stillReading    = "Still reading. If no output or checkpoint lies near that moment, the log must be read from an earlier one. A misspelt node has none at all."
)

type explainCommand struct {
	ID     string `arg:"" optional:"" name:"node-id" help:"Which node, if the settings are a fleet's."`
	At     string `default:"now" placeholder:"TIME" help:"A time, a position such as C:1234/P:1234, an event such as 4@maestro_output-block_9, or a range FROM..TO."`
	Around int    `default:"10" placeholder:"N" help:"How many inputs to list before that, and after it."`
	JSON   bool   `help:"Print JSON."`
}

func (explainCommand) Help() string {
	return `Lists the inputs around a moment, the count after each, and why each pull was or was not tensed. It writes nothing.
A time may be RFC 3339, "2027-01-02 14:30", "14:30", "yesterday 9am", "10m ago", or Unix seconds or milliseconds.
It is in this machine's zone, unless it ends in one such as UTC, +01:00 or Europe/Paris.

Examples:

	detecting-tension explain --store 'esdb://localhost:2113?tls=false' --node node_1 --at '10m ago'
	detecting-tension explain --store 'esdb://localhost:2113?tls=false' --node node_1 --at '14:30..14:35 UTC' --json
	detecting-tension explain node_7 --config fleet.yaml --at 4@maestro_output-block_9`
}

func (explainCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Flow | settings.Junction | settings.Fleet, Needs: settings.Store | settings.Node}
}

func (c explainCommand) Run(ctx context.Context, app *app) error {
	fleet := app.settings.Fleet()
	node, err := c.node(fleet)
	if err != nil {
		return err
	}
	if c.Around < 0 || c.Around > explain.MaxInputs {
		return wrongCallf("--around must be from 0 to %d, not %d", explain.MaxInputs, c.Around)
	}
	span, err := explain.ParseSpan(c.At, time.Now())
	if err != nil {
		return wrongCallf("--at: %w", err)
	}
	options := explain.Options{Around: c.Around, Zone: time.Local}
	if !span.From.Time.IsZero() {
		options.Zone = span.From.Time.Location()
	}
	return app.withStore(ctx, func(log eventlog.Log) error {
		slow := time.AfterFunc(slowExplanation, func() { fmt.Fprintln(app.stderr, stillReading) })
		explanation, err := explain.Explain(ctx, log, fleet, node, span, options)
		slow.Stop()
		if err != nil {
			return err
		}
		if c.JSON {
			return json.NewEncoder(app.stdout).Encode(explanation)
		}
		_, err = fmt.Fprint(app.stdout, explanation)
		return err
	})
}

// node returns the one that is asked about.
func (c explainCommand) node(fleet pipe.Fleet) (string, error) {
	named := fleet.Named()
	switch {
	case c.ID == "" && len(named) == 1:
		return named[0], nil
	case c.ID == "":
		return "", wrongCallf("these are a fleet's settings: say which node, as in `%s explain node_1`", program)
	case !fleet.Shard.Holds(c.ID):
		return "", wrongCallf("node %q is not in --shard %s", c.ID, fleet.Shard)
	case !fleet.AllNodes && !slices.Contains(named, c.ID):
		return "", wrongCallf("%q is not among the nodes that --node names; a time goes after --at", withoutURL(c.ID))
	}
	return c.ID, nil
}
