package main

import (
	"context"

	"github.com/detecting-tension/detecting-tension/settings"
)

type resumeCommand struct {
	Target target `embed:""`
}

func (resumeCommand) Help() string {
	return `Each process goes on from where it was suspended, and appends the outputs owed meanwhile.
Exits 1 if one was not suspended.

Example:

	detecting-tension resume --token-file /run/secrets/token 10.0.0.1:8080 10.0.0.2:8080`
}

func (resumeCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Listen | settings.Token}
}

func (c resumeCommand) Run(ctx context.Context, app *app) error {
	services, err := c.Target.services(app)
	if err != nil {
		return err
	}
	return c.Target.show(app, services.Resume(ctx, app.settings.Token))
}
