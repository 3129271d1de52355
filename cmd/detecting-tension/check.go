package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/audit/check"
	"github.com/detecting-tension/detecting-tension/settings"
)

type checkCommand struct {
	Recent   int           `default:"10000" help:"How many of the store's newest events to hold the routes against."`
	CountFor time.Duration `default:"3s" help:"How long to read upstream, to bring the count up to date."`
}

func (checkCommand) Help() string {
	return `Tries the connection, the account's rights, the saved state and the projections, and reports a count that is stuck.
It holds the routes against the recent events, and prints the route that would take those that they miss.
Give it the settings of run. It writes nothing, and exits 1 if a line says FAIL.

Example:

	detecting-tension check --store 'esdb://localhost:2113?tls=false' --node node_1`
}

func (checkCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.All, Needs: settings.Store | settings.Node}
}

func (c checkCommand) Run(ctx context.Context, app *app) error {
	if c.Recent < 1 {
		return wrongCallf("--recent must be at least 1, not %d", c.Recent)
	}
	if c.CountFor <= 0 {
		return wrongCallf("--count-for must be more than 0, not %s", c.CountFor)
	}
	config := check.Config{
		Dial:     app.settings.Store.Dial,
		Fleet:    app.settings.Fleet(),
		Start:    app.settings.Start,
		Junction: app.settings.Junction,
		Recent:   c.Recent,
		CountFor: c.CountFor,
	}
	passed := check.Run(ctx, config, func(step check.Step) { fmt.Fprintln(app.stdout, step) })
	switch {
	case ctx.Err() != nil:
		return errors.New("interrupted")
	case !passed:
		return errFinding
	}
	return nil
}
