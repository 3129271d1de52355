package main

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/web/client"
	"github.com/detecting-tension/detecting-tension/settings"
)

// statusCommand has a --node of its own, and does not take the setting. The setting's
// variable is set in a container, whose health check is about the whole process.
type statusCommand struct {
	Target target `embed:""`

	Node   string `placeholder:"ID" xor:"list,search" help:"Show one node of a fleet, as those of the services that serve it see it."`
	List   bool   `xor:"list" help:"List the nodes, those that need attention first."`
	Search string `placeholder:"TEXT" xor:"search" help:"List the nodes whose id holds the text."`
	Limit  int    `placeholder:"N" default:"100" help:"How many nodes to list for each service, up to 1000 (default ${default})."`
}

func (statusCommand) Help() string {
	return `Exits 0 only if every service is ready, so it serves as a container's health check.
A fleet is ready while some of its nodes are parked. With --node, the exit status is that node's.

Example:

	detecting-tension status
	detecting-tension status --json 10.0.0.1:8080 10.0.0.2:8080
	detecting-tension status --node node_7 10.0.0.1:8080 10.0.1.1:8080
	detecting-tension status --list --limit 500`
}

func (statusCommand) Uses() settings.Use { return settings.Use{Takes: settings.Listen} }

func (c statusCommand) Run(ctx context.Context, app *app) error {
	if c.Limit < 1 {
		return wrongCallf("--limit must be at least 1")
	}
	services, err := c.Target.services(app)
	if err != nil {
		return err
	}
	answers := c.ask(ctx, services)
	if err := c.Target.show(app, answers); err != nil {
		return err
	}
	if slices.ContainsFunc(answers, func(answer client.Answer) bool { return !answer.Ready }) {
		return errFinding
	}
	return nil
}

func (c statusCommand) ask(ctx context.Context, services client.Services) []client.Answer {
	switch {
	case c.Node != "":
		return services.NodeStatus(ctx, c.Node)
	case c.List || c.Search != "":
		return services.List(ctx, c.Search, c.Limit)
	}
	return services.Status(ctx)
}

// target holds the arguments that status, suspend and resume share.
type target struct {
	Addresses []string `arg:"" optional:"" name:"address" help:"HOST:PORT or URL of each service. The default is the listen setting."`
	JSON      bool     `help:"Print a line of JSON for each service, in place of the table."`
}

func (t target) services(app *app) (client.Services, error) {
	addresses := t.Addresses
	if len(addresses) == 0 {
		addresses = []string{app.settings.Listen}
	}
	var services client.Services
	for i, address := range addresses {
		base, err := client.Parse(address)
		if err != nil {
			return nil, wrongCallf("address %d: %w", i+1, err)
		}
		services = append(services, base)
	}
	return services, nil
}

// show prints every answer, and returns [errFinding] if any is an error.
func (t target) show(app *app, answers []client.Answer) error {
	if err := t.print(app, answers); err != nil {
		return err
	}
	if slices.ContainsFunc(answers, func(answer client.Answer) bool { return answer.Error != "" }) {
		return errFinding
	}
	return nil
}

func (t target) print(app *app, answers []client.Answer) error {
	if !t.JSON {
		return client.Table(app.stdout, answers, time.Now())
	}
	encoder := json.NewEncoder(app.stdout)
	for _, answer := range answers {
		if err := encoder.Encode(answer); err != nil {
			return err
		}
	}
	return nil
}
