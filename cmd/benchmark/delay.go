package main

import (
	"context"
	"fmt"
	"iter"
	"os"
	"text/tabwriter"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

type delayCommand struct {
	Samples int           `default:"100" help:"Tensed blocks in each contender's turn."`
	Pause   time.Duration `default:"10ms" help:"The rest before each append."`
}

// settle is long enough for the service to have changed from upstream to its projection.
const settle = 2500 * time.Millisecond

func (c delayCommand) Run(ctx context.Context, b *bench) error {
	if err := b.record(ctx, history{Events: perBlock, Tensed: "always"}, true); err != nil {
		return err
	}
	results, err := b.rounds(ctx, func() ([]time.Duration, error) {
		b.entries++
		echo := fmt.Sprintf("out%d_%s", b.entries, b.node)
		reply := func() error {
			return b.append(ctx, write{echo, []eventlog.Event{event("Tensed", `"node":%q`, b.node)}})
		}
		if err := reply(); err != nil {
			return nil, err
		}
		return c.sample(ctx, b, echo, 0, reply)
	}, func(contender contender) (samples []time.Duration, err error) {
		err = b.turn(ctx, contender, func(e *entry) (err error) {
			if err := b.level(ctx, e); err != nil {
				return err
			}
			time.Sleep(settle)
			samples, err = c.sample(ctx, b, e.output, len(b.owed)-1, func() error { return nil })
			return err
		})
		return samples, err
	})
	if err != nil {
		return err
	}
	fmt.Printf("from the start of the append that ends a block until a subscriber has the output; %d samples each\n", c.Samples*b.Repeats)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CONTENDER\tMEDIAN ms\t99TH ms\tDELAY OVER PLAIN\tOVER SERVER\tOVER LIMIT")
	for _, name := range results.names {
		samples := results.samples[name]
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%s\t%s\t%s\n", name, 1000*quantile(samples, 0.5).Seconds(), 1000*quantile(samples, 0.99).Seconds(),
			results.ratio(name, "plain"), results.ratio(name, "server"), results.ratio(name, "limit"))
	}
	return table.Flush()
}

// sample writes tensed blocks one at a time, and times each until the output
// stream, which ends at the given revision, has one more event.
func (c delayCommand) sample(ctx context.Context, b *bench, output string, last int, reply func() error) ([]time.Duration, error) {
	next, stop := iter.Pull2(b.log.Subscribe(ctx, output, uint64(last)))
	defer stop()
	var samples []time.Duration
	_, err, _ := next()
	for err == nil && len(samples) < max(1, c.Samples) {
		staging, consensus := b.block(0)
		if err := b.append(ctx, staging); err != nil {
			return nil, err
		}
		time.Sleep(c.Pause)
		began := time.Now()
		if err = b.append(ctx, consensus); err == nil {
			err = reply()
		}
		if err == nil {
			_, err, _ = next()
		}
		samples = append(samples, time.Since(began))
	}
	return samples, err
}
