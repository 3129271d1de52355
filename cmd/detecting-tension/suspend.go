package main

import (
	"context"

	"github.com/detecting-tension/detecting-tension/internal/web/client"
	"github.com/detecting-tension/detecting-tension/settings"
)

type suspendCommand struct{ services }

func (suspendCommand) Help() string {
	return `Returns once each process has flushed and will write no more. It stays ready, and holds until resume or a restart.
A replica that is not named goes on writing.

Example:

	detecting-tension suspend --token-file /run/secrets/token 10.0.0.1:8080 10.0.0.2:8080`
}

func (suspendCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Listen | settings.Token}
}

func (c suspendCommand) Run(ctx context.Context, app *app) error {
	return c.ask(ctx, app, client.Suspend(app.settings.Token), refused)
}
