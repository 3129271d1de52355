package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

const (
	// eventsBeforeKill come just before each kill, so that the service has inputs that no checkpoint covers.
	eventsBeforeKill = 1500
	// checkpointQuiet is longer than a single node's checkpoint takes to fall due.
	checkpointQuiet = 6 * time.Second
)

type restartCommand struct {
	Idle time.Duration `default:"10s" help:"How long to watch the idle service."`
}

func (c restartCommand) Run(ctx context.Context, b *bench) error {
	h := b.history
	if err := b.bare.write(ctx, h.writes(h.shape.blocks(), false)); err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "JUNCTION\tFIRST OUTPUT AFTER KILL -9, ms\tWORST\tIDLE CPU\tIDLE WRITES")
	for _, mode := range []junction.Mode{junction.Direct, junction.Projection} {
		if !slices.Contains(b.options.Only, string(mode)) {
			continue
		}
		v := variant{junction: mode, key: defaultKey}
		_, err := b.turn(ctx, contender{string(mode), b.serviceWith(v)}, func(e *entry) error {
			cpu, writes, err := c.watchIdle(ctx, b, e)
			if err != nil {
				return err
			}
			samples, err := restarts(ctx, b, e, v)
			if err != nil {
				return err
			}
			fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.1f%%\t%d\n", mode, milliseconds(quantile(samples, 0.5)), milliseconds(quantile(samples, 1)), 100*cpu, writes)
			return nil
		})
		if err != nil {
			return err
		}
	}
	fmt.Printf("%d nodes, %d events\n", len(h.nodes), h.shape.Events)
	return table.Flush()
}

// watchIdle returns the share of a core that the service uses once it has caught up, and how much it writes.
func (c restartCommand) watchIdle(ctx context.Context, b *bench, e *entry) (cpu float64, writes int, err error) {
	if err := b.awaitOutputs(ctx, e); err != nil {
		return 0, 0, err
	}
	if err := b.awaitQuiet(ctx, checkpointQuiet); err != nil {
		return 0, 0, err
	}
	before, err := eventlog.Head(ctx, b.log)
	if err != nil {
		return 0, 0, err
	}
	used := cpuTime(e.service.process.Pid)
	time.Sleep(c.Idle)
	cpu = float64(cpuTime(e.service.process.Pid)-used) / float64(c.Idle)
	for record, err := range b.log.Recent(ctx, 1000) {
		if err != nil || !record.Position.After(before) {
			return cpu, writes, err
		}
		writes++
	}
	return cpu, writes, nil
}

// restarts kills the service, writes a tensed block, and times from the start of a new process to the first output.
func restarts(ctx context.Context, b *bench, e *entry, v variant) ([]time.Duration, error) {
	h := b.history
	var samples []time.Duration
	for range b.options.Repeats {
		if err := b.bare.write(ctx, h.writes(eventsBeforeKill/h.shape.perBlock(), false)); err != nil {
			return nil, err
		}
		if err := b.awaitOutputs(ctx, e); err != nil {
			return nil, err
		}
		e.service.kill()
		if err := b.append(ctx, h.block("always")...); err != nil {
			return nil, err
		}

		awaitOutputs, stop, err := b.subscribe(ctx, e.outputs)
		if err != nil {
			return nil, err
		}
		began := time.Now()
		restarted, err := b.launch(ctx, v, e.outputs)
		if err == nil {
			e.service = restarted
			err = awaitOutputs(1)
		}
		samples = append(samples, time.Since(began))
		stop()
		if err != nil {
			return nil, err
		}
	}
	return samples, b.awaitOutputs(ctx, e)
}
