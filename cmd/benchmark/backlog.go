package main

import (
	"context"
	"fmt"
	"os"
	"text/tabwriter"
	"time"
)

type backlogCommand struct{}

func (backlogCommand) Run(ctx context.Context, b *bench) error {
	h := b.history
	if err := b.bare.write(ctx, h.writes(h.shape.blocks(), true)); err != nil {
		return err
	}
	peaks := map[string]float64{}
	measured, err := b.rounds(ctx, func(c contender) ([]time.Duration, error) {
		began, err := b.storeTime(ctx)
		if err != nil {
			return nil, err
		}
		finished, err := b.turn(ctx, c, func(e *entry) error {
			err := b.awaitOutputs(ctx, e)
			if e.service != nil {
				peaks[c.name] = max(peaks[c.name], e.service.peakMiB())
			}
			return err
		})
		return []time.Duration{finished.Sub(began)}, err
	})
	if err != nil {
		return err
	}

	fmt.Printf("%d nodes, %d upstream events, %d outputs; medians of %d\n", len(h.nodes), h.upstream, h.outputs, b.options.Repeats)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CONTENDER\tSECONDS\tRANGE\tµs AN EVENT\tSPEED OVER PLAIN\tOVER SERVER\tOVER LIMIT\tPEAK MiB")
	for _, name := range measured.names {
		samples := measured.samples[name]
		median := quantile(samples, 0.5).Seconds()
		peak := "-"
		if peaks[name] > 0 {
			peak = fmt.Sprintf("%.0f", peaks[name])
		}
		fmt.Fprintf(table, "%s\t%.2f\t%.2f-%.2f\t%.1f\t%s\t%s\t%s\t%s\n",
			name, median, quantile(samples, 0).Seconds(), quantile(samples, 1).Seconds(), 1e6*median/float64(h.upstream),
			measured.ratio("plain", name), measured.ratio("server", name), measured.ratio(limitName, name), peak)
	}
	return table.Flush()
}
