package main

import (
	"context"

	"github.com/detecting-tension/detecting-tension/settings"
)

type suspendCommand struct {
	Target target `embed:""`
}

func (suspendCommand) Help() string {
	return `Returns once each process has flushed and will write no more. It stays ready, and holds until resume or a restart.
All the nodes of a process are held together. A replica or a shard that is not named goes on writing.

Example:

	detecting-tension suspend --token-file /run/secrets/token 10.0.0.1:8080 10.0.0.2:8080`
}

func (suspendCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Listen | settings.Token}
}

func (c suspendCommand) Run(ctx context.Context, app *app) error {
	services, err := c.Target.services(app)
	if err != nil {
		return err
	}
	return c.Target.show(app, services.Suspend(ctx, app.settings.Token))
}
