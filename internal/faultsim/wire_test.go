package faultsim

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"strings"
	"sync/atomic"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
)

// mishap is a fault that befalls one call, or one message of a subscription.
type mishap string

const (
	killedBefore mishap = "killed before a call"
	killedAfter  mishap = "killed after a call"
	frozenBefore mishap = "frozen before a call"
	frozenAfter  mishap = "frozen after a call"
	cutBefore    mishap = "connection cut"
	cutAfter     mishap = "connection cut before the answer"
	halfOpen     mishap = "connection half-open"
	hung         mishap = "call hangs"
	unanswered   mishap = "answer lost"
	slow         mishap = "answer delayed"
	late         mishap = "append lands late"
	silent       mishap = "subscription silent"
)

func mishaps() []mishap {
	return []mishap{killedBefore, killedAfter, frozenBefore, frozenAfter, cutBefore, cutAfter, halfOpen, hung, unanswered, slow, late, silent}
}

var errCut = fmt.Errorf("%w: the connection is cut", eventlog.ErrUnavailable)

// wire is one process's connection to the store, with all that can go wrong on it.
type wire struct {
	*process
	store *embedded.Store
	inner eventlog.Log
	// down ends with the connection.
	down context.Context
	cut  context.CancelFunc
	dark atomic.Bool
}

func (p *process) dial(ctx context.Context) (eventlog.Log, error) {
	c := &wire{process: p, store: p.world.store.Load()}
	c.down, c.cut = context.WithCancel(p.alive)
	err := c.call(ctx, "dial", func(ctx context.Context) (err error) {
		if c.inner, err = c.store.Dial(ctx); err == nil {
			context.AfterFunc(c.down, func() { _ = c.inner.Close() })
		}
		return err
	})
	if err != nil {
		c.cut()
		return nil, err
	}
	return c, nil
}

func (c *wire) Close() error {
	c.cut()
	return nil
}

// travel is one leg of a call. A frozen process notices nothing, not even its deadline.
func (c *wire) travel(ctx context.Context, takes time.Duration) error {
	if c.dark.Load() {
		takes = forever
	}
	if takes > 0 {
		timer := time.NewTimer(takes)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		case <-c.down.Done():
		}
	}
	if c.thaw(); ctx.Err() == nil && c.down.Err() != nil {
		return errCut
	}
	return ctx.Err()
}

const (
	forever = 24 * time.Hour
	// latency differs from call to call, so that few goroutines wake at one instant.
	latency = 2 * time.Millisecond
)

func (c *wire) call(ctx context.Context, what string, effect func(context.Context) error) error {
	fate, d := c.fate(what, cutBefore)
	return c.undergo(ctx, fate, d, latency, effect)
}

func (c *wire) undergo(ctx context.Context, fate mishap, d dice, usual time.Duration, effect func(context.Context) error) error {
	var there, back time.Duration
	if usual > 0 {
		there, back = d.upTo(usual), d.upTo(usual)
	}
	switch fate { //nolint:exhaustive // The rest come after the effect.
	case killedBefore:
		c.kill()
	case frozenBefore:
		// The request is on its way out when the process thaws, deadline or not.
		c.freeze(d)
		c.thaw()
		if c.down.Err() == nil && !c.dark.Load() {
			answer := effect(context.WithoutCancel(ctx))
			return cmp.Or(c.travel(ctx, back), answer)
		}
	case cutBefore:
		c.cut()
	case halfOpen:
		c.dark.Store(true)
	case hung, silent:
		there = forever
	}
	if err := c.travel(ctx, there); err != nil {
		return err
	}
	answer := effect(ctx)
	switch fate { //nolint:exhaustive // The rest came before it.
	case killedAfter:
		c.kill()
	case frozenAfter:
		c.freeze(d)
	case cutAfter:
		c.cut()
	case unanswered:
		back = forever
	case slow:
		back = d.upTo(4 * time.Second)
	}
	if err := c.travel(ctx, back); err != nil {
		return err
	}
	return answer
}

func (c *wire) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (revision uint64, err error) {
	expected = c.plantInAppend(ctx, stream, expected, events)
	if c.held.Load() {
		c.world.fail("%s appends to %s while it is suspended", c.name, stream)
	}
	again := c.wrote.Load()
	land := func(ctx context.Context, log eventlog.Log) (uint64, error) {
		revision, err := log.Append(ctx, stream, expected, events...)
		c.world.note(c.name, "append of %d to %s after %d: %d, %v; last %s", len(events), stream, expected, revision, err, events[len(events)-1].Data)
		if err == nil && stream == outputStream {
			c.world.landed(c.process, revision+1-uint64(len(events)), revision+1, again)
		}
		return revision, err
	}
	first := stream == outputStream && expected == eventlog.NoStream
	defer c.world.doubt(first)()
	fate, d := c.fate("append to "+stream, late)
	if fate == late && c.down.Err() == nil {
		delay := d.upTo(pick(d, 500*time.Millisecond, 8*time.Second))
		settled := c.world.doubt(first)
		c.world.tasks.Go(func() {
			defer settled()
			time.Sleep(delay)
			if log, err := c.store.Dial(c.world.ctx); err == nil {
				_, _ = land(c.world.ctx, log)
				_ = log.Close()
			}
		})
		fate = pick(d, hung, cutBefore, killedBefore)
	}
	err = c.undergo(ctx, fate, d, latency, func(ctx context.Context) (err error) {
		revision, err = land(ctx, c.inner)
		return err
	})
	return revision, err
}

// doubt counts a call among firstsInDoubt, if it is one, until it is settled.
func (w *world) doubt(first bool) (settled func()) {
	if !first {
		return func() {}
	}
	w.firstsInDoubt.Add(1)
	return func() { w.firstsInDoubt.Add(-1) }
}

func (c *wire) Next(ctx context.Context, stream string) (next uint64, err error) {
	defer c.world.doubt(stream == outputStream)()
	err = c.call(ctx, "next of "+stream, func(ctx context.Context) (err error) {
		next, err = c.inner.Next(ctx, stream)
		return err
	})
	return next, err
}

func (c *wire) Delete(ctx context.Context, stream string) error {
	return c.call(ctx, "delete of "+stream, func(ctx context.Context) error {
		c.world.note(c.name, "deletes %s", stream)
		c.world.unfinishedRebuilds.Add(1)
		return c.inner.Delete(ctx, stream)
	})
}

func (c *wire) Tombstone(ctx context.Context, stream string) error {
	c.world.fail("%s tombstones %s", c.name, stream)
	return c.inner.Tombstone(ctx, stream)
}

// asAdmin refuses a plain account.
func asAdmin[T any](c *wire, open func() iter.Seq2[T, error]) iter.Seq2[T, error] {
	if c.role != plain {
		return open()
	}
	return func(yield func(T, error) bool) { yield(*new(T), eventlog.ErrDenied) }
}

func (c *wire) read(ctx context.Context, what string, open func(context.Context) iter.Seq2[eventlog.Record, error]) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		var records []eventlog.Record
		err := c.call(ctx, what, func(ctx context.Context) error {
			for record, err := range open(ctx) {
				if err != nil {
					return err
				}
				records = append(records, record)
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
	return c.read(ctx, "read of "+stream, func(ctx context.Context) iter.Seq2[eventlog.Record, error] { return c.inner.Read(ctx, stream, within) })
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
				fate, d := c.fate(what, silent)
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
	return follow(ctx, c, "$all", asAdmin(c, func() iter.Seq2[eventlog.Message, error] { return c.inner.SubscribeAll(ctx, after, prefixes) }))
}

func (c *wire) manage(ctx context.Context, what string, effect func(context.Context) error) error {
	if c.world.mute.Load() {
		return c.travel(ctx, forever)
	}
	return c.call(ctx, what, func(ctx context.Context) error {
		if strings.HasPrefix(what, "list") {
			return effect(ctx)
		}
		err := eventlog.ErrDenied
		if c.role != plain {
			err = effect(ctx)
		}
		c.world.note(c.name, "%s: %v", what, err)
		return err
	})
}

func (c *wire) Projections(ctx context.Context) (listed []eventlog.Projection, err error) {
	err = c.manage(ctx, "list of projections", func(ctx context.Context) (err error) {
		listed, err = c.inner.Projections(ctx)
		c.world.mu.Lock()
		defer c.world.mu.Unlock()
		for i := range listed {
			if c.world.stalled[listed[i].Name] {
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
		err := c.world.commandVia(ctx, c.inner, name, command)
		if err == nil && command == eventlog.Reset {
			c.world.unfinishedRebuilds.Add(-1)
		}
		return err
	})
}

// commandVia is a command to a server whose projections may be stalled.
func (w *world) commandVia(ctx context.Context, log eventlog.Projector, name string, command eventlog.Command) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	stalls := command == eventlog.Enable && w.wedged
	if stalls {
		command = eventlog.Disable
	}
	err := log.CommandProjection(ctx, name, command)
	if err == nil && stalls {
		w.stalled[name] = true
	} else if err == nil && command != eventlog.Reset {
		delete(w.stalled, name)
	}
	return err
}
