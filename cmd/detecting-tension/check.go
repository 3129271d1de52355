package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/detecting-tension/detecting-tension/internal/audit/check"
	"github.com/detecting-tension/detecting-tension/settings"
)

type checkCommand struct {
	Recent int `default:"10000" help:"How many of the store's newest events to hold the routes against."`
}

func (checkCommand) Help() string {
	return `Tries the connection, the account's rights, the output stream and the projections, and counts the recent events that each route matches.
It writes nothing, and exits 1 if a line says FAIL.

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
	checker := check.Checker{Dial: app.settings.Store.Dial, Flow: app.settings.Flow(), Junction: app.settings.Junction, Recent: c.Recent}
	switch passed := checker.Check(ctx, func(step check.Step) { fmt.Fprintln(app.stdout, step) }); {
	case ctx.Err() != nil:
		return errors.New("interrupted")
	case !passed:
		return errFinding
	}
	return nil
}
