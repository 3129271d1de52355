package simulate

import (
	"time"

	"github.com/detecting-tension/detecting-tension/output"
)

type stepKind int

const (
	// held is a step that the store need not hear of.
	held stepKind = iota
	staged
	repeated
	// took is half-way through a block, when the consensus stops waiting for proposals.
	took
	reached
)

// step is what the model did.
type step struct {
	kind stepKind
	// node and offset name the proposal that was staged or repeated.
	node   *node
	offset uint64
	lost   bool
	// requests were staged or, at the end of a block, were in the first node's proposal.
	requests proposal
}

// model is a consensus and its nodes. It has no I/O and no clock, and times count from its start.
type model struct {
	block  time.Duration
	policy Policy
	// remembers is a staging that keeps a Tensed which finds it empty, as the rule "once" requires.
	remembers bool

	nodes []*node
	byID  map[string]*node

	now        time.Duration
	halfBlocks int
	// tally is of the first node.
	tally tally
}

func newModel(scenario Scenario, policy Policy, members ...member) *model {
	m := &model{block: scenario.Block, policy: policy, byID: map[string]*node{}, tally: tally{waits: histogram{}, lightWaits: histogram{}}}
	for i, who := range members {
		n := newNode(who, uint64(i), scenario, policy.Timer)
		m.nodes = append(m.nodes, n)
		m.byID[n.id] = n
	}
	return m
}

// alone is the scenario's only node.
func (s Scenario) alone(id string) member { return member{id: id, load: s.Load, scale: 1} }

// first is the node whose figures are kept.
func (m *model) first() *node { return m.nodes[0] }

// next finds the time of the next step, and the node that takes it. That is nil for a step of the consensus.
func (m *model) next() (due time.Duration, taker *node) {
	due = time.Duration(m.halfBlocks+1) * m.block / 2
	for _, n := range m.nodes {
		if n.due() < due {
			due = n.due()
			taker = n
		}
	}
	return due, taker
}

// runUntil takes every step that is due by a time. Each is passed on before the next is taken.
func (m *model) runUntil(end time.Duration, pass func(step) error) error {
	for {
		due, taker := m.next()
		if due > end {
			m.now = end
			return nil
		}
		m.now = due
		if err := pass(m.advance(taker)); err != nil {
			return err
		}
	}
}

func (m *model) advance(taker *node) step {
	if taker != nil {
		return m.counted(taker.advance())
	}
	m.halfBlocks++
	if m.halfBlocks%2 == 0 {
		return m.endBlock()
	}
	for _, n := range m.nodes {
		n.offer()
	}
	return step{kind: took}
}

func (m *model) endBlock() step {
	agreed := m.first().taken
	m.tally.addWaits(m.first(), agreed, m.now)
	if len(m.first().inTransit) == 0 {
		m.tally.dryBlocks++
	}
	for _, n := range m.nodes {
		n.taken = nil
	}
	return step{kind: reached, requests: agreed}
}

// answer is what staging does when a Tensed reaches it now.
func (m *model) answer(tensed output.Tensed) step {
	n := m.byID[tensed.Node]
	if n == m.first() {
		m.tally.writtenOff += tensed.WrittenOff
	}
	if n == nil || !m.policy.Tensed || tensed.Stale(n.lastStaged) {
		return step{kind: held}
	}
	if len(n.holding) == 0 {
		n.owesCut = m.remembers
		return step{kind: held}
	}
	return m.counted(n.cut(m.now))
}

func (m *model) counted(taken step) step {
	if taken.node == m.first() {
		m.tally.addProposal(taken)
	}
	return taken
}

// unaided is what comes of the scenario with the size limit alone, which needs no store.
func (s Scenario) unaided(duration time.Duration) Result {
	m := newModel(s, Policy{}, s.alone(""))
	_ = m.runUntil(duration, func(step) error { return nil }) // It fails only if the function does.
	return m.result()
}
