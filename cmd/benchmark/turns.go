package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// restBetweenTurns lets the server finish what the last turn left it, such as merging its index.
	restBetweenTurns = time.Second
	pollInterval     = 20 * time.Millisecond
	// quietInterval is how long the log must stand still before every node's stream is looked at.
	quietInterval = 300 * time.Millisecond
)

// results are the samples of the rounds that count, by contender.
type results struct {
	names   []string
	samples map[string][]time.Duration
}

func (r *results) add(name string, samples []time.Duration) {
	if r.samples[name] == nil {
		r.names = append(r.names, name)
	}
	r.samples[name] = append(r.samples[name], samples...)
}

// ratio divides one contender's median by another's.
func (r *results) ratio(name, by string) string {
	if r.samples[name] == nil || r.samples[by] == nil {
		return "-"
	}
	return fmt.Sprintf("%.2f", float64(quantile(r.samples[name], 0.5))/float64(quantile(r.samples[by], 0.5)))
}

func quantile(samples []time.Duration, q float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)-1)+0.5)]
}

func milliseconds(d time.Duration) float64 { return 1000 * d.Seconds() }

// rounds gives every contender a turn in each round, so that a change in the machine's speed falls on all alike.
func (b *bench) rounds(ctx context.Context, measure func(contender) ([]time.Duration, error)) (*results, error) {
	measured := &results{samples: map[string][]time.Duration{}}
	faulted := map[string]bool{}
	for round := -int(b.options.Warmups); round < b.options.Repeats && ctx.Err() == nil; round++ {
		for _, c := range b.contenders() {
			if faulted[c.name] {
				continue
			}
			time.Sleep(restBetweenTurns)
			samples, err := measure(c)
			if errors.Is(err, errFaulted) {
				fmt.Fprintln(os.Stderr, "left out from here on:", err)
				faulted[c.name] = true
				continue
			}
			if err != nil {
				return nil, err
			}
			fmt.Fprintf(os.Stderr, "round %d: %s %v\n", round+1, c.name, quantile(samples, 0.5).Round(10*time.Microsecond))
			if round >= 0 {
				measured.add(c.name, samples)
			}
		}
	}
	return measured, ctx.Err()
}

// outputPrefix begins a turn. A node's id follows it, in the name of that node's output stream.
func (b *bench) outputPrefix() string {
	b.turns++
	return fmt.Sprintf("out%d_%s-", b.turns, b.history.name)
}

// turn starts a contender, measures it, stops it, and checks all its outputs. It returns when the store recorded the last.
func (b *bench) turn(ctx context.Context, c contender, measure func(*entry) error) (finished time.Time, err error) {
	outputs := b.outputPrefix()
	e, err := c.start(ctx, outputs)
	if err == nil {
		e.outputs = outputs
		err = errors.Join(measure(e), e.stop())
	}
	if err == nil {
		finished, err = b.check(ctx, outputs)
	}
	if err != nil {
		return finished, fmt.Errorf("%s: %w", c.name, err)
	}
	return finished, nil
}

// awaitOutputs waits until the entry has written as many outputs as are owed.
func (b *bench) awaitOutputs(ctx context.Context, e *entry) error {
	if b.history.lastTensed == nil {
		return nil
	}
	if err := b.awaitNode(ctx, e, b.history.lastTensed); err != nil || len(b.history.nodes) == 1 {
		return err
	}
	// Looking at every stream would slow a contender that is still at work.
	if err := b.awaitQuiet(ctx, quietInterval); err != nil {
		return err
	}
	for _, n := range b.history.nodes {
		if err := b.awaitNode(ctx, e, n); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) awaitNode(ctx context.Context, e *entry, n *node) error {
	for polls := 1; len(n.owed) > 0; polls++ {
		last, found, err := eventlog.Last(ctx, b.log, e.outputs+n.id)
		if err != nil || found && int(last.Revision)+1 >= len(n.owed) {
			return err
		}
		if polls%int(time.Second/pollInterval) == 0 {
			if err := b.failure(ctx, e); err != nil {
				return err
			}
		}
		time.Sleep(pollInterval)
	}
	return nil
}

// awaitQuiet waits until nothing has been written for so long.
func (b *bench) awaitQuiet(ctx context.Context, interval time.Duration) error {
	var before eventlog.Position
	for {
		head, err := eventlog.Head(ctx, b.log)
		if err != nil || head == before {
			return err
		}
		before = head
		time.Sleep(interval)
	}
}

// failure reports an entry that will write no more.
func (b *bench) failure(ctx context.Context, e *entry) error {
	if e.service != nil && e.service.hasEnded() {
		return fmt.Errorf("the service has ended: %s", &e.service.log)
	}
	if e.projection == "" {
		return nil
	}
	projection, err := b.log.Projection(ctx, e.projection)
	if err == nil && projection.Faulted() {
		return fmt.Errorf("%w: %s", errFaulted, projection.Reason)
	}
	return err
}

// check holds every output stream of a turn to the plain count. It returns when the store recorded the last output.
func (b *bench) check(ctx context.Context, outputs string) (finished time.Time, err error) {
	for _, n := range b.history.nodes {
		stream := outputs + n.id
		count := 0
		for record, err := range b.log.Read(ctx, stream, eventlog.Range{}) {
			if err != nil {
				return finished, err
			}
			var got tensed
			if json.Unmarshal(record.Data, &got) != nil || count >= len(n.owed) || got != n.owed[count] {
				return finished, fmt.Errorf("output %d of %s is wrong: %s", count, stream, record.Data)
			}
			count++
			if record.Created.After(finished) {
				finished = record.Created
			}
		}
		if count < len(n.owed) {
			return finished, fmt.Errorf("%s holds %d of %d outputs", stream, count, len(n.owed))
		}
	}
	return finished, nil
}

// storeTime reads the store's clock, by which the outputs are timed.
func (b *bench) storeTime(ctx context.Context) (time.Time, error) {
	stream := b.history.name + "_clock"
	if err := b.append(ctx, write{stream: stream, events: []eventlog.Event{event("Tick", `"turn":%d`, b.turns)}}); err != nil {
		return time.Time{}, err
	}
	record, _, err := eventlog.Last(ctx, b.log, stream)
	return record.Created, err
}

func (b *bench) append(ctx context.Context, writes ...write) error {
	for _, w := range writes {
		if len(w.events) == 0 {
			continue
		}
		if _, err := b.log.Append(ctx, w.stream, eventlog.Any, w.events...); err != nil {
			return err
		}
	}
	return nil
}
