package main

import (
	"cmp"
	"context"
	"fmt"
	"text/tabwriter"

	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/settings"
)

type configCommand struct{}

func (configCommand) Help() string {
	return `Checks the settings without touching the store, and prints them with the names that follow from them.
It shows no password, no token, and only the host of the notify URL.

Example:

	detecting-tension config --config tension.yaml --node node_1`
}

func (configCommand) Uses() settings.Use { return settings.Use{Takes: settings.All} }

func (configCommand) Run(_ context.Context, app *app) error {
	table := tabwriter.NewWriter(app.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SETTING\tFROM\tVALUE")
	for _, line := range app.settings.Lines() {
		fmt.Fprintf(table, "%s\t%s\t%s\n", line.Key, line.Source, cmp.Or(line.Value, "(not set)"))
	}
	for _, line := range app.settings.Routes() {
		fmt.Fprintf(table, "%s\t%s\t%s\n", line.Key, line.Source, line.Value)
	}
	if app.settings.Node == "" {
		fmt.Fprintln(table, "\nWith a node, this also prints the names of its streams and its projection.")
		return table.Flush()
	}
	flow := app.settings.Flow()
	projection := flow.Projection()
	fmt.Fprintln(table, "\nDERIVED\tNAME")
	fmt.Fprintf(table, "projection\t%s\n", projection.Name)
	fmt.Fprintf(table, "input stream\t%s\n", projection.Target)
	fmt.Fprintf(table, "output stream\t%s\n", flow.OutputStream)
	fmt.Fprintf(table, "checkpoint stream\t%s\n", flow.CheckpointStream())
	fmt.Fprintf(table, "corrections stream\t%s\n", junction.CorrectionsStream(app.settings.Node))
	fmt.Fprintf(table, "fingerprint\t%s\n", flow.Output().Fingerprint)
	return table.Flush()
}
