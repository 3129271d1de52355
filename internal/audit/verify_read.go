package audit

import (
	"context"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/audit/link"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// maxUnusable is how many ids that cannot be served are named.
const maxUnusable = 5

// reading is one reading of upstream, which stretches of different nodes share.
type reading struct {
	stretches []*stretch
	byNode    map[string]*stretch
}

// read gives upstream to the stretches. Those that are not done after it need another reading.
func (v *verifier) read(ctx context.Context, stretches []*stretch, nodes *census) error {
	r := reading{stretches: stretches, byNode: map[string]*stretch{}}
	for _, s := range stretches {
		s.goesBack = false
		r.byNode[s.stream.Node] = s
	}
	findsNodes := nodes != nil && v.fleet.AllNodes
	routes := v.fleet.Flow.Routes
	reached := v.earliest(stretches, findsNodes)

	var inputs []input.Input
	for record, err := range eventlog.ReadAll(ctx, v.log, reached, v.head.Position, routes.Prefixes()) {
		if err != nil {
			return err
		}
		v.progress.Done.Add(v.scavenges.writtenBetween(reached, record.Position))
		reached = record.Position

		inputs = routes.Match(inputs[:0], record)
		if findsNodes && len(inputs) > 0 {
			if err := nodes.meet(inputs[0].Owner, record.Position); err != nil {
				return err
			}
		}
		if err := r.give(ctx, inputs); err != nil {
			return err
		}
		if !findsNodes && !slices.ContainsFunc(stretches, (*stretch).isReading) {
			break
		}
	}
	return eachStretch(ctx, stretches, func(ctx context.Context, s *stretch) error { return s.finish(ctx) })
}

// give hands the inputs of one event to the nodes that they are for.
func (r reading) give(ctx context.Context, inputs []input.Input) error {
	for i := range inputs {
		in := &inputs[i]
		if in.Node == "" {
			return r.giveAll(ctx, inputs)
		}
		if s := r.byNode[in.Node]; s != nil {
			if err := s.unlessOwnError(s.take(ctx, in)); err != nil {
				return err
			}
		}
	}
	return nil
}

// giveAll hands on an event that is for every node. A node that had an input of
// its own from that event passes over it, as it does over any that it has had.
func (r reading) giveAll(ctx context.Context, inputs []input.Input) error {
	// One pull may tense thousands of nodes, and each would then wait for its next page in turn.
	var needingPage []*stretch
	for _, s := range r.stretches {
		if s.isReading() && s.outputs.NeedsPage() {
			needingPage = append(needingPage, s)
		}
	}
	if err := eachStretch(ctx, needingPage, func(ctx context.Context, s *stretch) error { return s.fill(ctx) }); err != nil {
		return err
	}
	for _, s := range r.stretches {
		if err := s.unlessOwnError(s.take(ctx, link.For(s.stream.Node, inputs))); err != nil {
			return err
		}
	}
	return nil
}

// census finds a fleet's nodes.
type census struct {
	verifier *verifier
	// stretches has each node's, and nil for an id in unusable.
	stretches map[string]*stretch
	unusable  []string
	// fresh are the stretches that have not been taken yet.
	fresh []*stretch
}

// newCensus begins with the nodes that the settings name or, for all nodes, the checkpoints.
func newCensus(v *verifier) *census {
	c := &census{verifier: v, stretches: map[string]*stretch{}}
	for _, node := range v.fleet.Named() {
		c.add(node)
	}
	for node, checkpoints := range v.checkpoints {
		if v.fleet.AllNodes && slices.ContainsFunc(checkpoints, pipe.Checkpoint.IsServed) {
			c.add(node)
		}
	}
	return c
}

func (c *census) add(node string) {
	flow, err := c.verifier.fleet.NodeFlow(node)
	if err != nil {
		if len(c.unusable) < maxUnusable {
			c.stretches[node] = nil
			c.unusable = append(c.unusable, err.Error())
		}
		return
	}
	s := c.verifier.newStretch(flow, 0, eventlog.End)
	s.dormant = c.verifier.fleet.AllNodes
	c.stretches[node] = s
	c.fresh = append(c.fresh, s)
}

// meet is for an event in a node's own stream. The node owes outputs from the first of those.
func (c *census) meet(owner string, at eventlog.Position) error {
	if owner == "" || !c.verifier.fleet.Shard.Holds(owner) {
		return nil
	}
	if _, known := c.stretches[owner]; !known {
		c.add(owner)
	}
	if len(c.stretches)-len(c.unusable) > pipe.MaxNodes {
		return eventlog.Problemf("verify each --shard by itself", "more than %d nodes have turned up, which is more than a process serves", pipe.MaxNodes)
	}
	if s := c.stretches[owner]; s != nil {
		s.begin(at)
	}
	return nil
}

// takeNew returns the stretches that were added since the last call, and shares out the pages among them.
func (c *census) takeNew() []*stretch {
	fresh := c.fresh
	c.fresh = nil
	c.verifier.pageSize = min(max(eventsAhead/max(len(fresh), 1), smallestPage), largestPage)
	return fresh
}
