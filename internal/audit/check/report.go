package check

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/detecting-tension/detecting-tension/internal/audit"
	"github.com/detecting-tension/detecting-tension/internal/audit/survey"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const (
	// listedNodes is how many lines of each grade a fleet's nodes get.
	listedNodes = 10
	// longHistory is how many outputs for the past make --start now worth a mention.
	longHistory = 1000
)

// checkNodes tells how each node would start and where its count stands, and returns the counts of them all.
func (c *checker) checkNodes(ctx context.Context) survey.Counts {
	r, err := readRoster(ctx, c.log, c.config)
	if err != nil {
		c.fail("output", err)
		return survey.Counts{}
	}
	counted, err := r.countAll(ctx, c.source, c.config.CountFor)
	if err != nil {
		c.fail("count", err)
		return survey.Counts{}
	}

	nodes := r.begun()
	if r.fleet.IsSingle() {
		c.tellNode(nodes[0], counted)
	} else {
		c.tellFleet(r, nodes, counted)
	}
	c.tellHistory(ctx, r, nodes, counted)
	return totals(nodes, counted)
}

func totals(nodes []*node, counted *counter) survey.Counts {
	counts := survey.Counts{Pulled: counted.pulls > 0, Nodes: len(nodes)}
	for _, n := range nodes {
		counts.Pulled = counts.Pulled || n.inspection != nil && n.inspection.Tail.Last != nil
		if n.fold == nil {
			continue
		}
		count := n.fold.Count()
		counts.Staged += count.Staged
		counts.Released += count.Released
		counts.Pulled = counts.Pulled || count.FoundEmpty() || count.UnansweredPulls() > 0
		if counted.caughtUp {
			counts.UnansweredPulls = max(counts.UnansweredPulls, count.UnansweredPulls())
		}
	}
	return counts
}

func (c *checker) tellNode(n *node, counted *counter) {
	if n.refusal == nil {
		c.tell(n.outputStep())
	}
	findings := n.findings(counted)
	for _, step := range findings {
		c.tell(step)
	}
	isAboutCount := func(step Step) bool { return step.Subject == "count" }
	if n.fold != nil && counted.caughtUp && !slices.ContainsFunc(findings, isAboutCount) {
		count := n.fold.Count()
		step := stepf(gradePassed, "count", "%d staged, %d released, %d in transit", count.Staged, count.Released, count.InTransit())
		if !c.source.ReadsAll() {
			step.Detail += ", as far as the projection has emitted"
		}
		c.tell(step)
	}
}

func (n *node) outputStep() Step {
	stream := n.flow.Output()
	tail := n.inspection.Tail
	switch {
	case tail.Next == 0:
		return stepf(gradePassed, "output", "%q is empty, and can be written", stream.Name)
	case tail.Last != nil && tail.Last.Fingerprint != stream.Fingerprint:
		return stepf(gradeNoted, "output", "%q was last written under other routes or another rule; the service will take it over", stream.Name)
	}
	return stepf(gradePassed, "output", "%q has had %s, and can be written", stream.Name, audit.Count(tail.Next, "event"))
}

// findings are the node's failures and notes.
func (n *node) findings(counted *counter) []Step {
	if n.refusal != nil {
		return []Step{stepf(gradeFailed, "output", "%v", n.refusal)}
	}
	var steps []Step
	for _, notice := range n.notices {
		step := stepf(gradeNoted, "output", "%v", notice.Problem)
		if !slices.Contains(steps, step) {
			steps = append(steps, step)
		}
	}
	if n.lacksHistory {
		steps = append(steps, stepf(gradeNoted, "count", "the count may be wrong, since upstream has been scavenged; if it differs from the producer's, run `%s`",
			pipe.CorrectCommand(n.flow.Routes.Node(), n.flow.OutputStream, "--in-transit N")))
	}
	// A count that was left in the middle of the history says nothing of the present.
	if n.fold == nil || n.advanced && !counted.caughtUp {
		return steps
	}

	count := pipe.CountOf(n.fold.Count())
	notice := supervisor.CountNotice(pipe.NodeStatus{Stream: n.flow.Output(), Count: &count})
	switch {
	case notice.Kind == "":
		return steps
	case count.Stuck && n.flow.LostAfter > 0:
		return append(steps, stepf(gradeNoted, "count", "%s; --lost-after %d will write that off", notice.Cause, n.flow.LostAfter))
	case count.Stuck:
		return append(steps, stepf(gradeFailed, "count", "%s; %s", notice.Cause, notice.Remedy))
	}
	return append(steps, stepf(gradeNoted, "count", "%s; %s", notice.Cause, notice.Remedy))
}

func (c *checker) tellFleet(r *roster, nodes []*node, counted *counter) {
	byGrade := map[Grade][]Step{}
	var failing, idle int
	for _, n := range nodes {
		failuresBefore := len(byGrade[gradeFailed])
		for _, step := range n.findings(counted) {
			step.Detail = fmt.Sprintf("node %q: %s", n.flow.Routes.Node(), step.Detail)
			byGrade[step.Grade] = append(byGrade[step.Grade], step)
		}
		if len(byGrade[gradeFailed]) > failuresBefore {
			failing++
		}
		if n.fold != nil && n.fold.Count().Staged == 0 {
			idle++
		}
	}
	c.tellSome(byGrade[gradeFailed], "failure")
	if len(nodes) > pipe.MaxNodes {
		c.tell(stepf(gradeFailed, "nodes", "more than %d nodes have turned up, and the later ones would not be served; split the fleet with --shard", pipe.MaxNodes))
	}
	for _, id := range slices.Sorted(maps.Keys(r.unusable)) {
		c.tell(stepf(gradeNoted, "nodes", "a node is not served: %v; rename its streams, or narrow the route", r.unusable[id]))
	}
	c.tellSome(byGrade[gradeNoted], "note")

	switch {
	case failing > 0:
		c.tell(stepf(gradeFailed, "nodes", "%d of %s would be parked or stuck", failing, audit.Count(len(nodes), "node")))
	case len(nodes) == 0 && r.template != nil && !counted.read:
		c.tell(stepf(gradeNoted, "nodes", "with --in-transit the history is not read, so a node turns up at its next event"))
	case len(nodes) == 0:
		c.tell(stepf(gradeNoted, "nodes", "no node has been found"))
	case idle > 0 && counted.caughtUp:
		c.tell(stepf(gradeNoted, "nodes", "%s can go on, but %d of them staged nothing so far; if they are not new, check their ids", audit.Count(len(nodes), "node"), idle))
	default:
		c.tell(stepf(gradePassed, "nodes", "%s can go on", audit.Count(len(nodes), "node")))
	}
	if len(nodes) > r.inspected {
		c.tell(stepf(gradeNoted, "nodes", "the output streams of only %d nodes were read, so another's may still be refused; check a node with --node, or a part with --shard", r.inspected))
	}
}

func (c *checker) tellSome(steps []Step, noun string) {
	for _, step := range steps[:min(len(steps), listedNodes)] {
		c.tell(step)
	}
	if len(steps) > listedNodes {
		c.tell(stepf("", "", "and %s", audit.Count(len(steps)-listedNodes, "more "+noun)))
	}
}

// tellHistory says how far the count has come, and what a first start would make of the past.
func (c *checker) tellHistory(ctx context.Context, r *roster, nodes []*node, counted *counter) {
	if counted.unreadable > 0 {
		c.tell(stepf(gradeNoted, "count", "%s not counted, the first being %s: a route tests a body that is not a JSON object",
			audit.Count(counted.unreadable, "event"), counted.firstUnreadable))
	}
	if counted.read && !counted.caughtUp {
		c.tell(stepf(gradeNoted, "count", "upstream was not read to its end within %s, so a stuck count, a loss or a node may have been missed; to read on, raise --count-for", c.config.CountFor))
	}

	isNew := r.template != nil && r.template.isNew
	staleOutputs := 0
	for _, n := range nodes {
		isNew = isNew || n.isNew
		// A takeover writes nothing for the past either.
		if n.isNew && (n.inspection == nil || n.inspection.Tail.Next == 0) {
			staleOutputs += n.outputs
		}
	}
	switch {
	case !isNew:
	case r.start.Now:
		c.try(ctx, "start", func(ctx context.Context) (Grade, string, error) {
			err := r.mayWrite(ctx, pipe.StartsStream)
			return gradePassed, "there is no saved state, so the service will store its start point, and write no output for the past", err
		})
	case !counted.caughtUp && counted.read, staleOutputs >= longHistory:
		c.tell(stepf(gradeNoted, "start", "the history is long and there is no saved state, so the service would read it all and write every output that it owes; "+
			"to write none for the past use --start now, and to read none of it add --in-transit N"))
	}
}
