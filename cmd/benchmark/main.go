// Command benchmark measures the service beside the designs that one would pick
// instead, on the same history in the same run. docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"

	"github.com/alecthomas/kong"
	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
)

const servicePackage = "github.com/detecting-tension/detecting-tension/cmd/detecting-tension"

type options struct {
	Store   string   `required:"" env:"TENSION_STORE" help:"Connection string of one server, best an empty one. The benchmark leaves its events there."`
	Binary  string   `help:"The service to measure. By default it is built from this module."`
	Repeats int      `default:"5" help:"Rounds that count."`
	Warmups uint8    `default:"1" help:"Rounds before those."`
	Only    []string `default:"limit,plain,server,projection,direct" enum:"limit,plain,server,projection,direct,keyless" help:"The contenders to run."`
	Shape   shape    `embed:""`

	Backlog backlogCommand `cmd:"" help:"Time each contender over a history that is already there."`
	Delay   delayCommand   `cmd:"" help:"Time each contender from an upstream append to its last output."`
	Restart restartCommand `cmd:"" help:"Measure the service after kill -9, and when idle."`
	Steady  steadyCommand  `cmd:"" help:"Compare what a fleet and a process for each node cost the server."`
}

// Validate is called by kong.
func (o options) Validate() error {
	if o.Repeats < 1 {
		return errors.New("--repeats is at least 1")
	}
	return o.Shape.validate()
}

func main() {
	var options options
	parsed := kong.Parse(&options,
		kong.Description("Measures the service beside the alternatives, and checks every output first."),
		kong.Exit(func(status int) { os.Exit(min(status, 2)) }))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, parsed, options)
	stop()
	parsed.FatalIfErrorf(err)
}

// bench is one run: a store, and one history in it.
type bench struct {
	options options
	log     eventlog.Log
	bare    *bare
	history *history
	// dir holds the service's binary and settings.
	dir string
	// turns numbers the contenders' turns, so that each has streams of its own.
	turns int
}

func run(ctx context.Context, parsed *kong.Context, options options) error {
	b := &bench{options: options, history: newHistory("bench"+uuid.NewString()[:8], options.Shape)}
	config, err := esdb.Parse(options.Store)
	if err != nil {
		return err
	}
	b.log, err = config.Dial(ctx)
	if err != nil {
		return err
	}
	defer b.log.Close()
	b.bare, err = dialBare(options.Store)
	if err != nil {
		return err
	}
	defer b.bare.conn.Close()
	b.dir, err = os.MkdirTemp("", "benchmark")
	if err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)

	if options.Binary == "" {
		b.options.Binary = filepath.Join(b.dir, "detecting-tension")
		said, err := exec.CommandContext(ctx, "go", "build", "-o", b.options.Binary, servicePackage).CombinedOutput()
		if err != nil {
			return fmt.Errorf("building the service: %w: %s", err, said)
		}
	}
	parsed.BindTo(ctx, (*context.Context)(nil))
	return parsed.Run(b)
}
