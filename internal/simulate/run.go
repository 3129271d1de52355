package simulate

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// peerCount is how many other nodes a single node's consensus has.
const peerCount = 3

// Simulation is one scenario, played around a service that someone else runs.
type Simulation struct {
	Scenario Scenario
	Policy   Policy
	Dial     eventlog.Dialer
	// Flow is the service's.
	Flow pipe.Flow
	// Fleet is zero for the flow's one node. Otherwise the flow must leave
	// {node} open, and the store must be a new one that can be thrown away.
	Fleet Fleet
	// Duration is zero to go on until the context ends.
	Duration time.Duration
	// Watch, if not nil, is told of each block when the next stops waiting for proposals.
	Watch func(Block)
}

// Block is what one block took from the first node, and what followed.
type Block struct {
	Number uint64
	// Arriving is the mean of the requests that arrive during it.
	Arriving float64
	// Wait is of the requests in the node's proposal, of which there may be none.
	Wait Spread
	// InTransit proposals were left at its consensus.
	InTransit int
	// Tensed is whether one came, and Cut how many requests staging then cut.
	Tensed bool
	Cut    int
}

// Run plays the scenario. When the context ends, it returns the result so far.
func (s Simulation) Run(ctx context.Context) (Result, error) {
	p, err := newPlayer(s)
	if err != nil {
		return Result{}, err
	}
	err = p.run(ctx)
	result := p.model.result()
	result.Delay = p.delays.spread()
	if ctx.Err() != nil {
		return result, nil //nolint:nilerr // That is how a run with no duration ends.
	}
	return result, err
}

// player holds the model to the clock.
type player struct {
	simulation Simulation
	model      *model
	upstream   *upstream

	start  time.Time
	delays histogram
	// block is the last that was agreed on.
	block Block
}

func newPlayer(s Simulation) (*player, error) {
	members := []member{s.Scenario.alone(s.Flow.Routes.Node())}
	if s.Fleet > 0 {
		members = s.Fleet.members(s.Scenario)
	}
	writer, err := newUpstream(s.Flow.Routes, members[0].id)
	if err != nil {
		return nil, err
	}
	p := &player{simulation: s, model: newModel(s.Scenario, s.Policy, members...), upstream: writer, delays: histogram{}}
	p.model.remembers = s.Flow.Rule == statemachine.Once
	return p, nil
}

func (p *player) run(ctx context.Context) error {
	log, err := p.simulation.Dial(ctx)
	if err != nil {
		return err
	}
	defer log.Close()
	p.upstream.append = log.Append
	head, err := eventlog.Head(ctx, log)
	if err != nil {
		return fmt.Errorf("finding the end of the log: %w", err)
	}
	open := p.openNode
	if p.simulation.Fleet > 0 {
		open = p.openFleet
	}
	if err := open(ctx, log); err != nil {
		return err
	}

	var following sync.WaitGroup
	defer following.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	signals := make(chan output.Tensed)
	following.Go(func() { stop(followOutputs(ctx, log, p.simulation.Flow, head, signals)) })
	return p.play(ctx, signals)
}

// openNode goes on where an earlier simulation left off. It has the consensus
// accept what that one left in transit, or no pull would be tensed.
func (p *player) openNode(ctx context.Context, log eventlog.Log) error {
	earlier, err := survey(ctx, log, p.simulation.Flow)
	if err != nil {
		return err
	}
	n := p.model.first()
	n.nextOffset = earlier.nextOffset
	n.lastStaged = earlier.lastStaged
	p.upstream.block += earlier.blocks
	for peer := range peerCount {
		p.upstream.peers = append(p.upstream.peers, fmt.Sprintf("peer_%d_of_%s", peer+1, n.id))
	}
	// Under the rule "once" the last output is not said again, and may still be owed a cut.
	last, found, err := eventlog.Last(ctx, log, p.simulation.Flow.OutputStream)
	if err != nil {
		return err
	}
	n.owesCut = found && p.model.remembers && !output.Decode(last).Stale(n.lastStaged)

	stranded := slices.Repeat([]string{n.id}, int(max(0, earlier.inTransit)))
	return p.upstream.writeAccepted(ctx, stranded, time.Now())
}

// followOutputs passes on the outputs of all the flow's nodes, over one subscription. It ends only with an error.
func followOutputs(ctx context.Context, log eventlog.AllReader, flow pipe.Flow, after eventlog.Position, signals chan<- output.Tensed) error {
	prefix, _, isFleet := strings.Cut(flow.OutputStream, "{node}")
	for message, err := range log.SubscribeAll(ctx, after, []string{prefix}) {
		if err != nil {
			return err
		}
		if message.Kind != eventlog.Appeared || !isFleet && message.Stream != flow.OutputStream {
			continue
		}
		select {
		case signals <- output.Decode(message.Record).Tensed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (p *player) play(ctx context.Context, signals <-chan output.Tensed) error {
	p.start = time.Now()
	end := p.simulation.Duration
	if end == 0 {
		end = never
	}
	pass := func(taken step) error {
		p.watch(taken)
		return p.write(ctx, taken)
	}
	for {
		var signal *output.Tensed
		due, _ := p.model.next()
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(min(due, end) - time.Since(p.start)):
		case tensed := <-signals:
			signal = &tensed
		}

		err := p.model.runUntil(min(time.Since(p.start), end), pass)
		if err != nil || p.model.now == end {
			return err
		}
		if signal == nil {
			continue
		}
		if err := p.answer(ctx, *signal); err != nil {
			return err
		}
	}
}

// watch keeps the last block up to date, and tells of it when no Tensed can get a proposal into the next.
func (p *player) watch(taken step) {
	if taken.kind == took && p.block.Number > 0 && p.simulation.Watch != nil {
		p.simulation.Watch(p.block)
	}
	if taken.kind == reached {
		p.block = Block{
			Number:    p.upstream.block,
			Arriving:  p.model.first().arriving(p.model.halfBlocks/2 - 1),
			Wait:      taken.requests.wait(p.model.now),
			InTransit: len(p.model.first().inTransit),
		}
	}
}

// answer gives staging a Tensed, and notes how long one of this run took to come.
func (p *player) answer(ctx context.Context, tensed output.Tensed) error {
	cut := p.model.answer(tensed)
	due, simulated := dueOf(tensed.CorrelationID)
	ofThisRun := simulated && !due.Before(p.start)
	if ofThisRun && tensed.Node == p.model.first().id {
		p.delays.add(p.clock().Sub(due))
		p.block.Tensed = true
		p.block.Cut += len(cut.requests)
	}
	return p.write(ctx, cut)
}

func (p *player) write(ctx context.Context, taken step) error {
	return p.upstream.write(ctx, taken, p.model.nodes, p.clock())
}

// clock is the time up to which the model has been played.
func (p *player) clock() time.Time { return p.start.Add(p.model.now) }
