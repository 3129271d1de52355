package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/detecting-tension/detecting-tension/internal/audit"
	"github.com/detecting-tension/detecting-tension/internal/audit/bar"
	"github.com/detecting-tension/detecting-tension/internal/audit/survey"
	"github.com/detecting-tension/detecting-tension/settings"
)

type replayCommand struct {
	File string `arg:"" optional:"" help:"Events as JSON Lines, a JSON array or a feed, or - for stdin. Without it the store is read."`
}

func (replayCommand) Help() string {
	return `A dry run: prints each output's body as a line of JSON, and a summary on stderr.
FILE holds events as an official client exports them, or feeds of the HTTP API (with ?embed=body).
A record written by hand has "type", and may have "stream", "revision" and "data". With no stream, the type alone routes.
Each event counts once. A file that is not oldest first is put in order by its positions or times, or refused.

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
	display := app.progress("replaying")
	replay := c.replayFile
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
	case err != nil:
		return err
	}
	fmt.Fprint(app.stderr, summary)
	if slices.ContainsFunc(summary.Hints, survey.IsLikely) {
		return errFinding
	}
	return nil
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
	if c.File == "-" {
		// No context ends a read of stdin, so the signals must end the process.
		signal.Reset(os.Interrupt, syscall.SIGTERM)
		return replayNamed(ctx, app, display, "stdin", app.stdin)
	}
	file, err := os.Open(c.File)
	if err != nil {
		// A connection string without its flag would show its password.
		return audit.Summary{}, wrongCallf("%s", withoutURL(err.Error()))
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return audit.Summary{}, err
	}
	if info.IsDir() {
		return audit.Summary{}, wrongCallf("%s is a directory", c.File)
	}
	display.Progress.Total.Store(info.Size())
	return replayNamed(ctx, app, display, c.File, file)
}

func replayNamed(ctx context.Context, app *app, display *bar.Bar, name string, events io.Reader) (audit.Summary, error) {
	summary, err := audit.ReplayFile(ctx, events, app.settings.Flow(), display, &display.Progress)
	if err != nil {
		return summary, fmt.Errorf("%s: %w", name, err)
	}
	return summary, nil
}
