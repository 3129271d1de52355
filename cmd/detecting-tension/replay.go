package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/detecting-tension/detecting-tension/internal/audit"
	"github.com/detecting-tension/detecting-tension/internal/audit/bar"
	"github.com/detecting-tension/detecting-tension/settings"
)

type replayCommand struct {
	File string `arg:"" optional:"" help:"Events as JSON Lines or a JSON array, or - for stdin. Without it the store is read."`
}

func (replayCommand) Help() string {
	return `A dry run: prints each output's body as a line of JSON, and a summary on stderr.
A record in FILE has "type" or "eventType", and may have "stream" or "streamId", "revision" and "data".
With no stream, the type alone routes.

Examples:

	detecting-tension replay events.jsonl --node node_1
	detecting-tension replay --store 'esdb://localhost:2113?tls=false' --node node_1 --rule eager`
}

func (c replayCommand) Uses() settings.Use {
	use := settings.Use{Takes: settings.Store | settings.Flow | settings.Junction, Needs: settings.Node}
	if c.File == "" {
		use.Needs |= settings.Store
	}
	return use
}

func (c replayCommand) Run(ctx context.Context, app *app) error {
	signal.Ignore(syscall.SIGPIPE)
	display, replay := app.progress("replaying"), c.replayFile
	if c.File == "" {
		replay = replayStore
	}
	summary, err := replay(ctx, app, display)
	display.Stop()
	switch {
	case errors.Is(err, syscall.EPIPE):
		return nil // The reader has all that it wants.
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("interrupted after %d events", summary.Events)
	case err == nil:
		fmt.Fprint(app.stderr, summary)
	}
	return err
}

func replayStore(ctx context.Context, app *app, display *bar.Bar) (audit.Summary, error) {
	log, err := app.settings.Store.Dial(ctx)
	if err != nil {
		return audit.Summary{}, err
	}
	defer log.Close()
	return audit.Replay(ctx, log, app.settings.Flow(), display, &display.Progress)
}

func (c replayCommand) replayFile(ctx context.Context, app *app, display *bar.Bar) (audit.Summary, error) {
	name, events := "stdin", app.stdin
	if c.File == "-" {
		// No context ends a read of stdin, and no output waits for one.
		signal.Reset(os.Interrupt, syscall.SIGTERM)
	} else {
		file, err := os.Open(c.File)
		if err != nil {
			// A connection string without its flag would show its password.
			return audit.Summary{}, wrongCallf("%s", strayURL.ReplaceAllString(err.Error(), "://..."))
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.IsDir() {
			return audit.Summary{}, wrongCallf("%s is a directory", c.File)
		} else if err == nil {
			display.Progress.Total.Store(info.Size())
		}
		name, events = c.File, file
	}
	summary, err := audit.ReplayFile(ctx, events, app.settings.Flow(), display, &display.Progress)
	if err != nil {
		err = fmt.Errorf("%s: %w", name, err)
	}
	return summary, err
}
