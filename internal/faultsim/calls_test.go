package faultsim

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// This file makes a wire an [eventlog.Log].

func (c *wire) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (revision uint64, err error) {
	if c.process.isHeld.Load() {
		c.world.fail("%s appends to %s while it is suspended", c.process.name, stream)
	}
	node, isOutput := strings.CutPrefix(stream, outputPrefix)
	if isOutput {
		expected = c.plantInAppend(ctx, node, expected, events)
	}
	wroteAt := c.process.lastWrote(node)
	calledAt := time.Now()
	land := func(ctx context.Context, log eventlog.Log) (uint64, error) {
		if c.world.isDenied(stream) {
			return 0, eventlog.ErrDenied
		}
		last, err := log.Append(ctx, stream, expected, events...)
		c.world.note(c.process.name, "append of %d to %s after %d: %d, %v; last %s", len(events), stream, expected, last, err, events[len(events)-1].Data)
		if err == nil && isOutput {
			c.world.landed(landing{by: c.process, node: node, revision: last + 1 - uint64(len(events)), calledAt: calledAt, wroteAt: wroteAt})
		}
		return last, err
	}

	isFirst := isOutput && expected == eventlog.NoStream
	defer c.world.doubt(isFirst)()
	fate, d := c.process.fate("append to "+stream, late)
	if fate == late && c.down.Err() == nil {
		c.landLate(d, isFirst, land)
		fate = pick(d, hung, cutBefore, killedBefore)
	}
	err = c.undergo(ctx, fate, d, latency, func(ctx context.Context) (err error) {
		revision, err = land(ctx, c.inner)
		return err
	})
	return revision, err
}

// landLate has an append reach the store after a while, whatever has become of its process.
func (c *wire) landLate(d dice, isFirst bool, land func(context.Context, eventlog.Log) (uint64, error)) {
	delay := d.upTo(pick(d, 500*time.Millisecond, 8*time.Second))
	settled := c.world.doubt(isFirst)
	c.world.tasks.Go(func() {
		defer settled()
		time.Sleep(delay)
		if log, err := c.store.Dial(c.world.ctx); err == nil {
			_, _ = land(c.world.ctx, log)
			_ = log.Close()
		}
	})
}

// doubt counts a call among firstsInDoubt, if it is one, until it is settled.
func (w *world) doubt(isFirst bool) (settled func()) {
	if !isFirst {
		return func() {}
	}
	w.firstsInDoubt.Add(1)
	return func() { w.firstsInDoubt.Add(-1) }
}

func (c *wire) Next(ctx context.Context, stream string) (next uint64, err error) {
	defer c.world.doubt(strings.HasPrefix(stream, outputPrefix))()
	err = c.call(ctx, "next of "+stream, func(ctx context.Context) (err error) {
		if c.world.isDenied(stream) {
			return eventlog.ErrDenied
		}
		next, err = c.inner.Next(ctx, stream)
		return err
	})
	return next, err
}

func (c *wire) Delete(ctx context.Context, stream string) error {
	return c.call(ctx, "delete of "+stream, func(ctx context.Context) error {
		c.world.note(c.process.name, "deletes %s", stream)
		c.world.inputsDeleted.Store(true)
		return c.inner.Delete(ctx, stream)
	})
}

func (c *wire) Tombstone(ctx context.Context, stream string) error {
	c.world.fail("%s tombstones %s", c.process.name, stream)
	return c.inner.Tombstone(ctx, stream)
}

// asAdmin refuses a plain account.
func asAdmin[T any](c *wire, open func() iter.Seq2[T, error]) iter.Seq2[T, error] {
	if c.process.role != plain {
		return open()
	}
	return denied[T]
}

func denied[T any](yield func(T, error) bool) { yield(*new(T), eventlog.ErrDenied) }

func (c *wire) read(ctx context.Context, what string, open func(context.Context) iter.Seq2[eventlog.Record, error]) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		var records []eventlog.Record
		err := c.call(ctx, what, func(ctx context.Context) error {
			for record, err := range open(ctx) {
				if err != nil {
					return err
				}
				if c.plantInRecord(&record) {
					records = append(records, record)
				}
			}
			return nil
		})
		if err != nil {
			yield(eventlog.Record{}, err)
			return
		}
		for _, record := range records {
			if !yield(record, nil) {
				return
			}
		}
	}
}

func (c *wire) Read(ctx context.Context, stream string, within eventlog.Range) iter.Seq2[eventlog.Record, error] {
	return c.read(ctx, "read of "+stream, func(ctx context.Context) iter.Seq2[eventlog.Record, error] {
		switch {
		case c.world.isDenied(stream):
			return denied[eventlog.Record]
		case stream == eventlog.ScavengePoints:
			return asAdmin(c, func() iter.Seq2[eventlog.Record, error] { return c.scavengePoints(ctx, within) })
		}
		return c.inner.Read(ctx, stream, within)
	})
}

// scavengePoints leaves out those that the store writes at the moment of removal, as a server does not.
func (c *wire) scavengePoints(ctx context.Context, within eventlog.Range) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		within.Limit = 0
		for record, err := range c.inner.Read(ctx, eventlog.ScavengePoints, within) {
			if (err != nil || string(record.Data) == pointBody) && !yield(record, err) {
				return
			}
		}
	}
}

func (c *wire) Recent(ctx context.Context, limit int) iter.Seq2[eventlog.Record, error] {
	return c.read(ctx, "read of $all", func(ctx context.Context) iter.Seq2[eventlog.Record, error] {
		return asAdmin(c, func() iter.Seq2[eventlog.Record, error] { return c.inner.Recent(ctx, limit) })
	})
}

func (c *wire) FirstAfter(ctx context.Context, after eventlog.Position, prefixes []string) (eventlog.Record, bool, error) {
	return eventlog.First(c.read(ctx, "read of $all", func(ctx context.Context) iter.Seq2[eventlog.Record, error] {
		return asAdmin(c, func() iter.Seq2[eventlog.Record, error] {
			return func(yield func(eventlog.Record, error) bool) {
				record, found, err := c.inner.FirstAfter(ctx, after, prefixes)
				if found || err != nil {
					yield(record, err)
				}
			}
		})
	}))
}

// follow delivers most messages at once, so that batches form.
func follow[T any](ctx context.Context, c *wire, stream string, messages iter.Seq2[T, error]) iter.Seq2[T, error] {
	nothing := func(context.Context) error { return nil }
	return func(yield func(T, error) bool) {
		if err := c.call(ctx, "subscription to "+stream, nothing); err != nil {
			yield(*new(T), err)
			return
		}
		what := "message of " + stream
		for message, err := range messages {
			if err == nil {
				fate, d := c.process.fate(what, silent)
				err = c.undergo(ctx, fate, d, pick(d, 0, 0, latency), nothing)
			}
			if err != nil {
				yield(*new(T), err)
				return
			}
			if !yield(message, nil) {
				return
			}
		}
	}
}

func (c *wire) Subscribe(ctx context.Context, stream string, from uint64) iter.Seq2[eventlog.Record, error] {
	return follow(ctx, c, stream, c.plantInInputs(c.inner.Subscribe(ctx, stream, from)))
}

func (c *wire) SubscribeAll(ctx context.Context, after eventlog.Position, prefixes []string) iter.Seq2[eventlog.Message, error] {
	return follow(ctx, c, "$all", asAdmin(c, func() iter.Seq2[eventlog.Message, error] {
		return c.plantInMessages(c.inner.SubscribeAll(ctx, after, prefixes))
	}))
}

func (c *wire) manage(ctx context.Context, what string, effect func(context.Context) error) error {
	if c.world.projectionsHang.Load() {
		return c.travel(ctx, forever)
	}
	return c.call(ctx, what, func(ctx context.Context) error {
		if strings.HasPrefix(what, "list") {
			return effect(ctx)
		}
		err := eventlog.ErrDenied
		if c.process.role != plain {
			err = effect(ctx)
		}
		c.world.note(c.process.name, "%s: %v", what, err)
		return err
	})
}

func (c *wire) Projections(ctx context.Context) (listed []eventlog.Projection, err error) {
	err = c.manage(ctx, "list of projections", func(ctx context.Context) (err error) {
		listed, err = c.inner.Projections(ctx)
		c.world.stalls.mu.Lock()
		defer c.world.stalls.mu.Unlock()
		for i := range listed {
			if c.world.stalls.stalled[listed[i].Name] {
				listed[i].Status = "Running"
			}
		}
		return err
	})
	return listed, err
}

func (c *wire) Projection(ctx context.Context, name string) (eventlog.Projection, error) {
	listed, err := c.Projections(ctx)
	if err != nil {
		return eventlog.Projection{}, err
	}
	for _, projection := range listed {
		if projection.Name == name {
			return projection, nil
		}
	}
	return eventlog.Projection{}, eventlog.ErrNoSuchProjection
}

func (c *wire) CreateProjection(ctx context.Context, name, script string) error {
	return c.manage(ctx, "create "+name, func(ctx context.Context) error { return c.inner.CreateProjection(ctx, name, script) })
}

func (c *wire) CommandProjection(ctx context.Context, name string, command eventlog.Command) error {
	return c.manage(ctx, string(command)+" "+name, func(ctx context.Context) error {
		return c.world.commandVia(ctx, c.inner, name, command)
	})
}
