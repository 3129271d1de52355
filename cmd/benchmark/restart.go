package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

type restartCommand struct {
	History history       `embed:""`
	Idle    time.Duration `default:"10s" help:"How long to watch the idle service, and the stalled one."`
}

func (c restartCommand) Run(ctx context.Context, b *bench) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "JUNCTION\tFIRST OUTPUT AFTER KILL -9, ms\tWORST\tIDLE CPU\tIDLE WRITES")
	if err := b.record(ctx, c.History, false); err != nil {
		return err
	}
	peak, err := b.stalled(ctx, c.Idle)
	if err != nil {
		return err
	}
	fmt.Printf("%d events; peak behind a stalled sink: %.0f MiB\n", c.History.Events, peak)
	for _, mode := range []junction.Mode{junction.Direct, junction.Projection} {
		if !b.runs(string(mode)) {
			continue
		}
		err := b.turn(ctx, contender{string(mode), b.serviceWith(mode)}, func(e *entry) error {
			if err := b.quiet(ctx, e); err != nil {
				return err
			}
			cpu, writes, err := c.idle(ctx, b, e)
			if err != nil {
				return err
			}
			samples, err := c.restarts(ctx, b, e, mode)
			if err == nil {
				fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.2f%%\t%d\n", mode, 1000*quantile(samples, 0.5).Seconds(), 1000*quantile(samples, 1).Seconds(), 100*cpu, writes)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return table.Flush()
}

// quiet waits until the entry is level and nothing has been written for longer than a checkpoint takes to fall due.
func (b *bench) quiet(ctx context.Context, e *entry) error {
	err := b.level(ctx, e)
	for before, head := (eventlog.Position{Commit: 1}), (eventlog.Position{}); err == nil && head != before; {
		before = head
		time.Sleep(6 * time.Second)
		head, err = eventlog.Head(ctx, b.log)
	}
	return err
}

func (c restartCommand) idle(ctx context.Context, b *bench, e *entry) (cpu float64, writes int, err error) {
	before, err := eventlog.Head(ctx, b.log)
	if err != nil {
		return 0, 0, err
	}
	used := e.service.cpu()
	time.Sleep(c.Idle)
	cpu = float64(e.service.cpu()-used) / float64(c.Idle)
	for record, err := range b.log.Recent(ctx, 1000) {
		if err != nil || !record.Position.After(before) {
			return cpu, writes, err
		}
		writes++
	}
	return cpu, writes, nil
}

// restarts kills the service, writes a tensed block, and times from the start of a new process to that block's output.
func (c restartCommand) restarts(ctx context.Context, b *bench, e *entry, mode junction.Mode) ([]time.Duration, error) {
	var samples []time.Duration
	for range b.Repeats {
		// The flow goes on as it was up to the kill, so a flow never tensed has no output near.
		if err := b.record(ctx, history{Events: 1500, Tensed: c.History.Tensed}, false); err != nil {
			return nil, err
		}
		time.Sleep(100 * time.Millisecond)
		e.service.kill()
		staging, consensus := b.block(0)
		if err := errors.Join(b.append(ctx, staging), b.append(ctx, consensus)); err != nil {
			return nil, err
		}
		began := time.Now()
		restarted, err := b.launch(ctx, mode, e.output)
		if err != nil {
			return nil, err
		}
		e.service = restarted
		if _, _, err := eventlog.First(b.log.Subscribe(ctx, e.output, uint64(len(b.owed)-1))); err != nil {
			return nil, err
		}
		samples = append(samples, time.Since(began))
	}
	return samples, nil
}
