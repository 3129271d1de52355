package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/audit"
	"github.com/detecting-tension/detecting-tension/internal/audit/bar"
	"github.com/detecting-tension/detecting-tension/settings"
)

type verifyCommand struct {
	Workers int           `default:"4" help:"How many stretches to check at once, from 1 to 64. The report is the same."`
	From    uint64        `placeholder:"REVISION" help:"Begin at this output, and trust the one before it."`
	Wait    time.Duration `default:"5s" help:"How long the service has to write an output that is owed."`
}

func (verifyCommand) Help() string {
	return `Folds upstream again and compares each output's id, type, body and metadata. It writes nothing, and may run beside the service.
It exits 1 at the first missing, extra or different output, or if outputs are owed and none comes.

Example:

	detecting-tension verify --store 'esdb://localhost:2113?tls=false' --node node_1`
}

func (verifyCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Flow | settings.Junction, Needs: settings.Store | settings.Node}
}

func (c verifyCommand) Run(ctx context.Context, app *app) error {
	if c.Workers < 1 || c.Workers > 64 {
		return wrongCallf("--workers must be from 1 to 64, not %d", c.Workers)
	}
	log, err := app.settings.Store.Dial(ctx)
	if err != nil {
		return err
	}
	defer log.Close()
	display := app.progress("verifying")
	report, err := audit.Verify(ctx, log, app.settings.Flow(), audit.Options{From: c.From, Workers: c.Workers, Wait: c.Wait}, &display.Progress)
	display.Stop()
	switch {
	case err != nil && ctx.Err() != nil:
		fmt.Fprintf(app.stdout, "%sinterrupted, with no difference so far: go on with --from %d\n", report.Tally(), report.Next)
		return errFinding
	case err != nil && report.Next > c.From:
		fmt.Fprintf(app.stdout, "%sbroken off, with no difference so far: go on with --from %d\n", report.Tally(), report.Next)
		return err
	case err != nil:
		return err
	}
	if fmt.Fprint(app.stdout, report); !report.OK() {
		return errFinding
	}
	return nil
}

// progress shows no bar if stdout is a pipe, whose reader would print across it.
func (a *app) progress(title string) *bar.Bar {
	terminal := io.Discard
	if file, ok := a.stdout.(*os.File); ok && isTerminal(a.stderr) {
		if info, err := file.Stat(); err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 {
			terminal = a.stderr
		}
	}
	return bar.Start(title, terminal, a.stdout)
}
