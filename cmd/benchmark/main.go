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
	"slices"
	"time"

	"github.com/alecthomas/kong"
	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
)

type options struct {
	Store   string   `required:"" env:"TENSION_STORE" help:"Connection string of one node, best an empty one. The benchmark leaves its events there."`
	Binary  string   `help:"The service to measure. By default it is built from this module."`
	Repeats int      `default:"5" help:"Rounds that count."`
	Warmups uint8    `default:"1" help:"Rounds before those."`
	Only    []string `default:"limit,plain,server,projection,direct" enum:"limit,plain,server,projection,direct" help:"The contenders to run."`

	Backlog backlogCommand `cmd:"" help:"Time each contender over a history that is already there."`
	Delay   delayCommand   `cmd:"" help:"Time each contender from an upstream append to its output."`
	Restart restartCommand `cmd:"" help:"Measure the service after kill -9, when idle, and behind a stalled sink."`
	Stalled stalledCommand `cmd:"" hidden:""`
}

// Validate is called by kong.
func (o options) Validate() error {
	if o.Repeats < 1 {
		return errors.New("--repeats is at least 1")
	}
	return nil
}

func main() {
	var options options
	parsed := kong.Parse(&options, kong.Description("Measures the service beside the alternatives, and checks every output first."),
		kong.Exit(func(status int) { os.Exit(min(status, 2)) }))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, parsed, options)
	stop()
	parsed.FatalIfErrorf(err)
}

func run(ctx context.Context, parsed *kong.Context, options options) error {
	config, err := esdb.Parse(options.Store)
	if err != nil {
		return err
	}
	b := &bench{options: options, node: "bench" + uuid.NewString()[:8]}
	if b.log, err = config.Dial(ctx); err != nil {
		return err
	}
	defer b.log.Close()
	if b.bare, err = dialBare(options.Store); err != nil {
		return err
	}
	defer b.bare.Close()
	if b.dir, err = os.MkdirTemp("", "benchmark"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.Binary == "" {
		b.Binary = filepath.Join(b.dir, "detecting-tension")
		if said, err := exec.CommandContext(ctx, "go", "build", "-o", b.Binary, "github.com/detecting-tension/detecting-tension/cmd/detecting-tension").CombinedOutput(); err != nil {
			return fmt.Errorf("building the service: %w: %s", err, said)
		}
	}
	parsed.BindTo(ctx, (*context.Context)(nil))
	return parsed.Run(b)
}

// bench is one run: a store, and one node's history in it.
type bench struct {
	options
	log  eventlog.Log
	bare *bare
	dir  string
	node string
	// entries numbers the contenders' turns, so that each has streams of its own.
	entries int
	count
}

func (b *bench) runs(contender string) bool { return slices.Contains(b.Only, contender) }

func quantile(samples []time.Duration, q float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)-1)+0.5)]
}
