package main

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/web/client"
	"github.com/detecting-tension/detecting-tension/settings"
)

type statusCommand struct{ services }

func (statusCommand) Help() string {
	return `Exits 0 only if every service is ready, so it serves as a container's health check.

Example:

	detecting-tension status
	detecting-tension status --json 10.0.0.1:8080 10.0.0.2:8080`
}

func (statusCommand) Uses() settings.Use { return settings.Use{Takes: settings.Listen} }

func (c statusCommand) Run(ctx context.Context, app *app) error {
	return c.ask(ctx, app, client.Status(), func(answer client.Answer) bool { return !answer.Ready })
}

// services are the arguments that status, suspend and resume share.
type services struct {
	Addresses []string `arg:"" optional:"" name:"address" help:"HOST:PORT or URL of each service. The default is the listen setting."`
	JSON      bool     `help:"Print a line of JSON for each service, in place of the table."`
}

// ask prints every answer, and returns [errFinding] if any is bad.
func (s services) ask(ctx context.Context, app *app, request client.Request, bad func(client.Answer) bool) error {
	if len(s.Addresses) == 0 {
		s.Addresses = []string{app.settings.Listen}
	}
	bases := make([]*url.URL, len(s.Addresses))
	for i, address := range s.Addresses {
		var err error
		if bases[i], err = client.Parse(address); err != nil {
			return wrongCallf("address %d: %w", i+1, err)
		}
	}
	answers := request.Ask(ctx, bases)
	if err := s.print(app, answers); err != nil {
		return err
	}
	if slices.ContainsFunc(answers, bad) {
		return errFinding
	}
	return nil
}

func (s services) print(app *app, answers []client.Answer) error {
	if !s.JSON {
		return client.Table(app.stdout, answers, time.Now())
	}
	for _, answer := range answers {
		if err := json.NewEncoder(app.stdout).Encode(answer); err != nil {
			return err
		}
	}
	return nil
}

func refused(answer client.Answer) bool { return answer.Error != "" }
