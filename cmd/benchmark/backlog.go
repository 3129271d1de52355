package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"
)

type backlogCommand struct {
	History history `embed:""`
}

func (c backlogCommand) Run(ctx context.Context, b *bench) error {
	if err := b.record(ctx, c.History, true); err != nil {
		return err
	}
	events, peaks := b.staged+b.revision, map[string]float64{}
	results, err := b.rounds(ctx, func() ([]time.Duration, error) {
		began := time.Now()
		err := b.bare.read(ctx, events, b.staging(), b.consensus())
		return []time.Duration{time.Since(began)}, err
	}, func(c contender) (took []time.Duration, err error) {
		began := time.Now()
		err = b.turn(ctx, c, func(e *entry) error {
			err := b.level(ctx, e)
			if took = append(took, time.Since(began)); e.service != nil {
				peaks[c.name] = max(peaks[c.name], e.service.peakMiB())
			}
			return err
		})
		return took, err
	})
	if err != nil {
		return err
	}
	fmt.Printf("%d events, %d of them upstream; %d outputs; medians of %d\n", c.History.Events, events, len(b.owed), b.Repeats)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CONTENDER\tSECONDS\tRANGE\tUPSTREAM EVENTS/S\tSPEED OVER PLAIN\tOVER SERVER\tOVER LIMIT\tPEAK MiB")
	for _, name := range results.names {
		samples, peak := results.samples[name], "-"
		if peaks[name] > 0 {
			peak = fmt.Sprintf("%.0f", peaks[name])
		}
		median := quantile(samples, 0.5).Seconds()
		fmt.Fprintf(table, "%s\t%.2f\t%.2f-%.2f\t%.0f\t%s\t%s\t%s\t%s\n", name, median, quantile(samples, 0).Seconds(), quantile(samples, 1).Seconds(),
			float64(events)/median, results.ratio("plain", name), results.ratio("server", name), results.ratio("limit", name), peak)
	}
	return table.Flush()
}

// results are the samples of the rounds that count, by contender.
type results struct {
	names   []string
	samples map[string][]time.Duration
}

// ratio divides one contender's median by another's.
func (r results) ratio(name, by string) string {
	if r.samples[name] == nil || r.samples[by] == nil {
		return "-"
	}
	return fmt.Sprintf("%.2f", float64(quantile(r.samples[name], 0.5))/float64(quantile(r.samples[by], 0.5)))
}

// rest lets the server finish what the last turn left it, such as merging its index.
const rest = time.Second

// rounds gives the limit and every contender a turn in each round, so that the machine's moods fall on all alike.
func (b *bench) rounds(ctx context.Context, limit func() ([]time.Duration, error), measure func(contender) ([]time.Duration, error)) (results, error) {
	r, faulted := results{samples: map[string][]time.Duration{}}, map[string]bool{}
	for round := -int(b.Warmups); round < b.Repeats && ctx.Err() == nil; round++ {
		for _, c := range append([]contender{{name: "limit"}}, b.contenders()...) {
			if faulted[c.name] || !b.runs(c.name) {
				continue
			}
			var (
				samples []time.Duration
				err     error
			)
			time.Sleep(rest)
			if c.start == nil {
				samples, err = limit()
			} else {
				samples, err = measure(c)
			}
			if faulted[c.name] = errors.Is(err, errFaulted); faulted[c.name] {
				fmt.Fprintln(os.Stderr, "left out from here on:", err)
				continue
			} else if err != nil {
				return r, err
			}
			fmt.Fprintf(os.Stderr, "round %d: %s %v\n", round+1, c.name, quantile(samples, 0.5).Round(10*time.Microsecond))
			if round < 0 {
				continue
			}
			if r.samples[c.name] == nil {
				r.names = append(r.names, c.name)
			}
			r.samples[c.name] = append(r.samples[c.name], samples...)
		}
	}
	return r, ctx.Err()
}
