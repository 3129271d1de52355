package faultsim

import (
	"cmp"
	"context"
	"fmt"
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
	process *process
	world   *world
	store   *embedded.Store
	inner   eventlog.Log
	// down ends with the connection.
	down context.Context
	cut  context.CancelFunc
	// isDark is a connection on which nothing arrives any more.
	isDark atomic.Bool
}

func (p *process) dial(ctx context.Context) (eventlog.Log, error) {
	c := &wire{process: p, world: p.world, store: p.world.store.Load()}
	c.down, c.cut = context.WithCancel(p.alive)
	err := c.call(ctx, "dial", func(ctx context.Context) (err error) {
		c.inner, err = c.store.Dial(ctx)
		if err == nil {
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
	c.plantInClose()
	c.cut()
	return nil
}

// travel is one leg of a call. A frozen process notices nothing, not even its deadline.
func (c *wire) travel(ctx context.Context, takes time.Duration) error {
	if c.isDark.Load() {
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
	c.process.thaw()
	if ctx.Err() == nil && c.down.Err() != nil {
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
	fate, d := c.process.fate(what, cutBefore)
	return c.undergo(ctx, fate, d, latency, effect)
}

func (c *wire) undergo(ctx context.Context, fate mishap, d dice, usual time.Duration, effect func(context.Context) error) error {
	var there, back time.Duration
	if usual > 0 {
		there = d.upTo(usual)
		back = d.upTo(usual)
	}
	switch fate { //nolint:exhaustive // The rest come after the effect.
	case killedBefore:
		c.process.kill()
	case frozenBefore:
		// The request is on its way out when the process thaws, deadline or not.
		c.process.freeze(d)
		c.process.thaw()
		if c.down.Err() == nil && !c.isDark.Load() {
			answer := effect(context.WithoutCancel(ctx))
			return cmp.Or(c.travel(ctx, back), answer)
		}
	case cutBefore:
		c.cut()
	case halfOpen:
		c.isDark.Store(true)
	case hung, silent:
		there = forever
	}
	if err := c.travel(ctx, there); err != nil {
		return err
	}
	answer := effect(ctx)
	switch fate { //nolint:exhaustive // The rest came before it.
	case killedAfter:
		c.process.kill()
	case frozenAfter:
		c.process.freeze(d)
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
