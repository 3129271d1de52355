package check

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// errCaughtUp ends a reading that has reached the end of upstream.
var errCaughtUp = errors.New("caught up")

// counter brings the nodes' counts up to date. It reads the service's own source of
// inputs, so it meets the losses that the service would, and none that the input stream makes up for.
type counter struct {
	roster *roster
	// awake holds the nodes that a pull may change.
	awake map[*node]bool

	// read is false if no node needed upstream, and caughtUp is false if time ran out.
	read, caughtUp bool
	// from is where the reading began.
	from       eventlog.Position
	pulls      int
	unreadable int
	// firstUnreadable names an event whose route could not read it.
	firstUnreadable eventlog.Locator
}

func count(ctx context.Context, r *roster, source *junction.Source, timeout time.Duration) (*counter, error) {
	c := &counter{roster: r, awake: map[*node]bool{}}
	for _, n := range c.concerned("") {
		c.wake(n)
	}
	var hindmost *pipe.State
	for n := range c.awake {
		state := n.fold.State()
		if hindmost == nil || hindmost.Cursor.Position.After(state.Cursor.Position) {
			hindmost = &state
		}
	}
	if hindmost == nil {
		return c, nil
	}

	c.read = true
	c.from = hindmost.Cursor.Position
	reading, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := source.Run(reading, hindmost.Cursor, hindmost.Known(), func(steps []junction.Step) error {
		for i := range steps {
			if err := c.take(&steps[i]); err != nil {
				return err
			}
		}
		return reading.Err()
	})
	c.caughtUp = errors.Is(err, errCaughtUp)
	if c.caughtUp || reading.Err() != nil {
		return c, ctx.Err()
	}
	return c, err
}

func (c *counter) wake(n *node) {
	if n.fold != nil {
		c.awake[n] = true
	}
}

func (c *counter) take(step *junction.Step) error {
	for _, loss := range step.Losses {
		for _, n := range c.concerned(loss.Node) {
			n.meetLoss(loss)
		}
	}
	for i := range step.Inputs {
		c.dispatch(&step.Inputs[i])
	}
	if step.CaughtUp {
		return errCaughtUp
	}
	return nil
}

// concerned returns the node with the id, if it is served, or for no id every node.
func (c *counter) concerned(id string) []*node {
	r := c.roster
	if id != "" {
		if n := c.nodeFor(id); n != nil {
			return []*node{n}
		}
		return nil
	}
	nodes := slices.Collect(maps.Values(r.nodes))
	if r.template != nil {
		nodes = append(nodes, r.template)
	}
	return nodes
}

// nodeFor makes a node from the template, if all nodes are served and this one is new.
func (c *counter) nodeFor(id string) *node {
	r := c.roster
	n := r.nodes[id]
	// The service keeps as many ids without a stream as nodes with one.
	if n != nil || r.template == nil || r.template.fold == nil || !r.fleet.Shard.Holds(id) || len(r.nodes) > 2*pipe.MaxNodes {
		return n
	}
	flow, err := r.fleet.NodeFlow(id)
	if err != nil {
		return nil
	}
	state := r.template.fold.State()
	start := r.starts.Of(flow)
	if start.InTransit != nil && start.Event.After(state.Cursor.Position) {
		state = start.State()
	}
	n = &node{flow: flow, fold: flow.Fold(state), isNew: r.template.isNew, lacksHistory: r.template.lacksHistory, loss: r.template.loss}
	r.nodes[id] = n
	c.wake(n)
	return n
}

func (c *counter) dispatch(in *input.Input) {
	if in.Owner != "" {
		c.begin(in.Owner, in.Origin)
	}
	switch in.Kind {
	case input.ConsensusReached:
		c.pulls++
	case input.Unreadable:
		if c.unreadable == 0 {
			c.firstUnreadable = in.Origin
		}
		c.unreadable++
	}
	if in.Kind == input.ConsensusReached && in.Node == "" {
		for n := range c.awake {
			c.apply(n, in)
		}
		return
	}
	for _, n := range c.concerned(in.Node) {
		c.apply(n, in)
	}
}

func (c *counter) begin(id string, event eventlog.Locator) {
	r := c.roster
	if n := c.nodeFor(id); n != nil {
		n.begin(event)
		return
	}
	if r.template == nil || !r.fleet.Shard.Holds(id) || len(r.unusable) >= listedNodes {
		return
	}
	if _, err := r.fleet.NodeFlow(id); err != nil {
		r.unusable[id] = err
	}
}

func (c *counter) apply(n *node, in *input.Input) {
	if n.fold == nil {
		return
	}
	outcome, fresh := n.fold.Apply(in)
	if fresh && in.Kind == input.InTransitSet && in.Correction.AppliesTo(n.flow.Routes.Node(), n.flow.OutputStream) {
		n.lacksHistory = false
	}
	n.advanced = n.advanced || fresh
	if outcome.Tensed {
		n.outputs++
	}
	if n.recomputing != nil {
		n.recomputing.Step(in)
		if len(n.recomputing.Ready().Outputs) > 0 {
			n.recomputing = nil // Upstream owes at least as many outputs as are gone.
		}
	}
	// In a fleet most nodes are idle, and further pulls leave their counts as they are.
	isIdle := n.fold.Count().FoundEmpty() && n.fold.Count().InTransit() == 0 && n.recomputing == nil
	if isIdle && !c.roster.fleet.IsSingle() {
		delete(c.awake, n)
	} else {
		c.awake[n] = true
	}
}
