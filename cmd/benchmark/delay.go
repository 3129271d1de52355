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
	Pause   time.Duration `default:"10ms" help:"The rest before each pull."`
}

// settleTime is long enough for the service to have changed from upstream to its projection.
const settleTime = 2500 * time.Millisecond

func (c delayCommand) Run(ctx context.Context, b *bench) error {
	// Every node begins in the first block. From then on few are active, and under the rule pull all are tensed.
	h := b.history
	h.shape.Rule = "pull"
	h.shape.Active = h.shape.Nodes
	if err := b.bare.write(ctx, h.writes(1, true)); err != nil {
		return err
	}
	h.shape.Active = 1

	measured, err := b.rounds(ctx, func(contender contender) (samples []time.Duration, err error) {
		_, err = b.turn(ctx, contender, func(e *entry) (err error) {
			if err := b.awaitOutputs(ctx, e); err != nil {
				return err
			}
			// The service writes its backlog's outputs before its projection has gone through that backlog.
			if err := b.awaitQuiet(ctx, time.Second); err != nil {
				return err
			}
			time.Sleep(settleTime)
			samples, err = c.sample(ctx, b, e, contender.name == limitName)
			return err
		})
		return samples, err
	})
	if err != nil {
		return err
	}

	fmt.Printf("%d nodes; from the start of the append that ends a block until a subscriber has its last output; %d samples each\n", len(h.nodes), c.Samples*b.options.Repeats)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CONTENDER\tMEDIAN ms\t99TH ms\tDELAY OVER PLAIN\tOVER SERVER\tOVER LIMIT")
	for _, name := range measured.names {
		samples := measured.samples[name]
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%s\t%s\t%s\n", name, milliseconds(quantile(samples, 0.5)), milliseconds(quantile(samples, 0.99)),
			measured.ratio(name, "plain"), measured.ratio(name, "server"), measured.ratio(name, limitName))
	}
	return table.Flush()
}

// sample writes blocks one at a time, and times each until every node has one more
// output. The limit has no way of its own to write them, so with byHand they are appended here.
func (c delayCommand) sample(ctx context.Context, b *bench, e *entry, byHand bool) ([]time.Duration, error) {
	awaitOutputs, stop, err := b.subscribe(ctx, e.outputs)
	if err != nil {
		return nil, err
	}
	defer stop()

	var samples []time.Duration
	for range max(1, c.Samples) {
		writes := b.history.block("always")
		if err := b.append(ctx, writes[:len(writes)-1]...); err != nil {
			return nil, err
		}
		time.Sleep(c.Pause)
		began := time.Now()
		err := b.append(ctx, writes[len(writes)-1])
		if err == nil && byHand {
			err = b.appendOwed(ctx, e.outputs, true)
		}
		if err == nil {
			err = awaitOutputs(len(b.history.nodes))
		}
		if err != nil {
			return nil, err
		}
		samples = append(samples, time.Since(began))
	}
	return samples, nil
}

// subscribe follows the output streams with a prefix from now on. await returns when so many more outputs have come.
func (b *bench) subscribe(ctx context.Context, outputs string) (await func(count int) error, stop func(), err error) {
	head, err := eventlog.Head(ctx, b.log)
	if err != nil {
		return nil, nil, err
	}
	next, stop := iter.Pull2(b.log.SubscribeAll(ctx, head, []string{outputs}))
	awaitKind := func(kind eventlog.MessageKind, count int) error {
		for count > 0 {
			message, err, _ := next()
			if err != nil {
				return err
			}
			if message.Kind == kind {
				count--
			}
		}
		return nil
	}
	if err := awaitKind(eventlog.CaughtUp, 1); err != nil {
		stop()
		return nil, nil, err
	}
	return func(count int) error { return awaitKind(eventlog.Appeared, count) }, stop, nil
}
