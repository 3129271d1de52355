package simulate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// Simulation is one scenario, played around a service that someone else runs.
type Simulation struct {
	Scenario
	Policy Policy
	Dial   eventlog.Dialer
	// Flow is the service's.
	Flow pipe.Flow
	// Duration is zero to go on until the context ends.
	Duration time.Duration
	// Watch, if not nil, is told of each block when the next stops waiting for proposals.
	Watch func(Block)
}

// Block is what one block took, and what followed.
type Block struct {
	Number uint64
	// Arriving is the mean of the requests that arrive during it.
	Arriving float64
	// Wait is of the requests in this node's proposal, of which there may be none.
	Wait Spread
	// InTransit proposals were left at its consensus.
	InTransit int
	// Tensed is whether one came, and Cut how many requests staging then held.
	Tensed bool
	Cut    int
}

// Run plays the scenario. When the context ends, it returns the result so far.
func (s Simulation) Run(ctx context.Context) (Result, error) {
	result, err := s.run(ctx)
	if ctx.Err() != nil {
		return result, nil //nolint:nilerr // That is how a run with no duration ends.
	}
	return result, err
}

func (s Simulation) run(ctx context.Context) (Result, error) {
	log, err := s.Dial(ctx)
	if err != nil {
		return Result{}, err
	}
	defer log.Close() //nolint:errcheck // All that was written has been acknowledged.
	p := &player{Simulation: s, model: newModel(s.Scenario, s.Policy.Timer)}
	if p.upstream, err = openUpstream(ctx, log, s.Flow.Routes); err != nil {
		return Result{}, err
	}

	p.start = time.Now()
	group, ctx := errgroup.WithContext(ctx)
	signals := make(chan output.Recorded)
	group.Go(func() error {
		follower := output.Follower{Dial: s.Dial, Stream: s.Flow.OutputStream, Retrying: func(error) {}} // A store that is down fails the next append.
		for tensed, err := range follower.Latest(ctx, output.FromStart()) {
			if err != nil {
				return err
			}
			select {
			case signals <- tensed:
			case <-ctx.Done():
			}
		}
		return nil
	})
	group.Go(func() error { return p.play(ctx, signals) })
	err = group.Wait()
	result := p.model.result(p.now)
	result.Delay = spread(p.delays)
	if errors.Is(err, errOver) {
		return result, nil
	}
	return result, err
}

var errOver = errors.New("the time is up")

// player holds the model to the clock.
type player struct {
	Simulation
	model    *model
	upstream *upstream

	start time.Time
	// now is how far the model has been played.
	now    time.Duration
	delays []time.Duration
	// block is the last that was agreed on.
	block Block
}

func (p *player) play(ctx context.Context, signals <-chan output.Recorded) error {
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(p.model.due() - time.Since(p.start)):
			err = p.catchUp(ctx)
		case tensed := <-signals:
			if err = p.catchUp(ctx); err == nil {
				err = p.stage(ctx, tensed)
			}
		}
		if err != nil {
			return err
		}
	}
}

// catchUp takes every step that is due by now.
func (p *player) catchUp(ctx context.Context) error {
	now := time.Since(p.start)
	over := p.Duration > 0 && now >= p.Duration
	if over {
		now = p.Duration
	}
	for p.model.due() <= now {
		p.now = p.model.due()
		agreed := len(p.model.waits)
		step := p.model.advance()
		if step == reached {
			p.block = Block{
				Number: p.upstream.block, Arriving: p.Load.share(p.model.halves/2-1) * float64(p.Size),
				Wait: spread(p.model.waits[agreed:]), InTransit: len(p.model.inTransit),
			}
		} else if step == took && p.block.Number > 0 && p.Watch != nil {
			p.Watch(p.block)
		}
		if err := p.write(ctx, step); err != nil {
			return err
		}
	}
	if p.now = now; over {
		return errOver
	}
	return nil
}

// stage is staging's answer to a Tensed. It passes over those of earlier runs.
func (p *player) stage(ctx context.Context, tensed output.Recorded) error {
	due, simulated := dueOf(tensed.CorrelationID)
	if !simulated || due.Before(p.start) {
		return nil
	}
	p.delays = append(p.delays, p.start.Add(p.now).Sub(due))
	if !p.Policy.Tensed {
		return nil
	}
	p.block.Tensed, p.block.Cut = true, p.block.Cut+len(p.model.holding)
	return p.write(ctx, p.model.cut())
}

func (p *player) write(ctx context.Context, step step) error {
	if err := p.upstream.write(ctx, step, p.start.Add(p.now), len(p.model.taken) > 0); err != nil {
		return fmt.Errorf("playing block %d: %w", p.upstream.block, err)
	}
	return nil
}
