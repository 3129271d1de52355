package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// stalledCommand is the pipeline over a store that takes no append. No setting
// of the service does that, so the benchmark runs itself as the child.
type stalledCommand struct {
	Node string `required:""`
}

type stalledLog struct{ eventlog.Log }

func (stalledLog) Append(ctx context.Context, _ string, _ eventlog.Expected, _ ...eventlog.Event) (uint64, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

func (c stalledCommand) Run(ctx context.Context, b *bench) error {
	b.node = c.Node
	routes, err := junction.NewTable(b.node, junction.DefaultRoutes([]string{b.staging()}, []string{b.consensus()}))
	if err != nil {
		return err
	}
	config, err := esdb.Parse(b.Store)
	if err != nil {
		return err
	}
	supervisor.New(supervisor.Config{
		Dial: func(ctx context.Context) (eventlog.Log, error) {
			log, err := config.Dial(ctx)
			return stalledLog{log}, err
		},
		Fleet:    pipe.Fleet{Flow: pipe.Flow{Routes: routes, Rule: statemachine.Pull, OutputStream: "stalled_" + b.node, OutputType: "Tensed"}},
		Junction: junction.Direct, Logger: slog.Default(),
	}).Run(ctx)
	return nil
}

// stalled returns the peak memory, in MiB, of a pipeline that spends so long behind a stalled sink.
func (b *bench) stalled(ctx context.Context, duration time.Duration) (float64, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	command := exec.CommandContext(ctx, self, "stalled", "--node", b.node, "--binary", b.Binary)
	command.Env = append(os.Environ(), "TENSION_STORE="+b.Store)
	child, err := startService(command)
	if err != nil {
		return 0, err
	}
	defer child.kill()
	time.Sleep(duration)
	if child.ended() {
		return 0, fmt.Errorf("the stalled pipeline has ended: %s", &child.log)
	}
	return child.peakMiB(), nil
}
