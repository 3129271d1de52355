package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/settings"
)

type configCommand struct{}

func (configCommand) Help() string {
	return `Checks the settings without touching the store, and prints them with the routes and the names that follow from them.
It shows no password, no token, and only the host of the notify URL.

Example:

	detecting-tension config --config tension.yaml --node node_1`
}

func (configCommand) Uses() settings.Use { return settings.Use{Takes: settings.All} }

func (configCommand) Run(_ context.Context, app *app) error {
	table := tabwriter.NewWriter(app.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SETTING\tFROM\tVALUE")
	printLines(table, app.settings.Lines())
	fmt.Fprintln(table, "\nROUTE OF\tFROM\tRULE (THE FIRST THAT MATCHES DECIDES)")
	printLines(table, app.settings.Routes())

	fleet := app.settings.Fleet()
	if fleet.IsSingle() && app.settings.Node == "" {
		fmt.Fprintln(table, "\nWith a node, this also prints the names of its streams and its projection.")
	} else {
		printNames(table, fleet)
	}
	return table.Flush()
}

func printLines(table io.Writer, lines []settings.Line) {
	for _, line := range lines {
		fmt.Fprintf(table, "%s\t%s\t%s\n", line.Key, line.Source, cmp.Or(line.Value, "(not set)"))
	}
}

func printNames(table io.Writer, fleet pipe.Fleet) {
	flow := fleet.Flow
	projection := flow.Projection()
	fmt.Fprintln(table, "\nDERIVED\tNAME")
	fmt.Fprintf(table, "projection\t%s\n", projection.Name)
	fmt.Fprintf(table, "input stream\t%s\n", projection.Target)
	fmt.Fprintf(table, "output stream\t%s\n", flow.OutputStream)
	fmt.Fprintf(table, "checkpoint stream\t%s\n", fleet.CheckpointStream())
	fmt.Fprintf(table, "corrections stream\t%s\n", junction.CorrectionsStream(cmp.Or(flow.Routes.Node(), "{node}")))
	fmt.Fprintf(table, "start point stream\t%s\n", pipe.StartsStream)
	if fleet.IsSingle() {
		fmt.Fprintf(table, "fingerprint\t%s\n", flow.Output().Fingerprint)
		return
	}
	fmt.Fprintf(table, "fleet's fingerprint\t%s (each node's outputs carry that node's own)\n", flow.Output().Fingerprint)
	if !fleet.AllNodes {
		fmt.Fprintf(table, "nodes served\t%d of %d\n", len(fleet.Named()), len(fleet.Nodes))
	}
}
