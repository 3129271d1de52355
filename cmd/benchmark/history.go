package main

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// shape describes the upstream events.
type shape struct {
	Events    int     `default:"60000" help:"Events in the history, other people's included."`
	Nodes     int     `default:"1" help:"Nodes that are served. More than one make a fleet."`
	Active    int     `default:"50" help:"How many of those have a proposal in each block."`
	Strangers int     `default:"3" help:"Proposals in each block from nodes that are not served."`
	Streams   int     `default:"1" help:"Streams that the consensus fills one after another, or 0 for a stream a block."`
	Rule      string  `default:"pull" enum:"pull,once" help:"The rule."`
	Tensed    string  `default:"half" enum:"half,never,always" help:"Which blocks leave an active node tensed: half, never (but for the last) or always."`
	Foreign   float64 `default:"0" help:"The share of the events that belong to others, such as 0.95."`
	Seed      uint64  `default:"1" help:"Decides who is active and tensed."`
}

func (s shape) validate() error {
	if s.Nodes < 1 || s.Active < 1 || s.Strangers < 0 || s.Streams < 0 || s.Foreign < 0 || s.Foreign >= 1 {
		return errors.New("--nodes and --active are at least 1, --strangers and --streams at least 0, and --foreign from 0 to below 1")
	}
	return nil
}

func (s shape) isOneNodeUnderPull() bool { return s.Nodes == 1 && s.Rule == "pull" }

func (s shape) active() int { return min(s.Active, s.Nodes) }

// perBlock is how many upstream events a block has, on average.
func (s shape) perBlock() int { return 2*s.active() + s.Strangers + 1 }

func (s shape) blocks() int {
	return max(1, int(float64(s.Events)*(1-s.Foreign)/float64(s.perBlock())+0.5))
}

// write is one append.
type write struct {
	stream string
	events []eventlog.Event
}

// history makes the upstream events, and keeps the plain count that every contender is held to.
type history struct {
	shape shape
	// name begins the names of all streams of this run.
	name   string
	random *rand.Rand
	nodes  []*node
	// lastTensed is the node of the last output owed.
	lastTensed *node

	// upstream counts the events that the routes read, and outputs those that are owed.
	blocks, upstream, outputs int
	// consensus is the stream of the last block, and revision that of its next event.
	consensus string
	revision  int
}

type node struct {
	id               string
	staged, released int
	// told is a node that has had an output since it last staged.
	told bool
	owed []tensed
}

// tensed is the part of an output's body that every contender can give.
type tensed struct {
	Tag      string `json:"tag"`
	Staged   int    `json:"staged"`
	Released int    `json:"released"`
	Cause    cause  `json:"cause"`
}

type cause struct {
	Stream   string `json:"stream"`
	Revision int    `json:"revision"`
}

func newHistory(name string, shape shape) *history {
	h := &history{shape: shape, name: name, random: rand.New(rand.NewPCG(shape.Seed, 0))}
	for i := range shape.Nodes {
		h.nodes = append(h.nodes, &node{id: fmt.Sprint(name, "n", i)})
	}
	return h
}

// A node's id follows stagingPrefix, and a number follows consensusPrefix.
func (h *history) stagingPrefix() string   { return h.name + "_staging-" }
func (h *history) consensusPrefix() string { return h.name + "_maestro-" }

func event(kind, format string, args ...any) eventlog.Event {
	body := fmt.Appendf(nil, `{"tag":%q,%s}`, kind, fmt.Sprintf(format, args...))
	return eventlog.Event{ID: uuid.New(), Type: kind, JSON: true, Data: body}
}

// writes gives so many blocks of the shape. With closed, the last leaves its nodes tensed, so that the last output marks the end.
func (h *history) writes(blocks int, closed bool) iter.Seq[write] {
	foreignPerBlock := int(float64(h.shape.perBlock())*h.shape.Foreign/(1-h.shape.Foreign) + 0.5)
	return func(yield func(write) bool) {
		for i := range blocks {
			others := write{stream: fmt.Sprint("others-", i%100)}
			for range foreignPerBlock {
				others.events = append(others.events, event("OrderPlaced", `"order":%d,"customer":"someone else"`, i))
			}
			tensed := h.shape.Tensed
			if closed && i == blocks-1 {
				tensed = "always"
			}
			for _, w := range append([]write{others}, h.block(tensed)...) {
				if len(w.events) > 0 && !yield(w) {
					return
				}
			}
		}
	}
}

// block gives the writes of one block. The consensus makes the last.
func (h *history) block(tensed string) []write {
	h.chooseConsensusStream()
	consensus := write{stream: h.consensus}
	accept := func(proposer string) {
		consensus.events = append(consensus.events, event("ProposalAccepted", `"byProposer":{"blockOffset":%d,"proposerId":%q}`, h.blocks, proposer))
	}
	for i := range h.shape.Strangers {
		accept(fmt.Sprint("stranger_", i))
	}

	var writes []write
	for _, n := range h.chooseActive() {
		leftInTransit := map[string]int{"half": h.random.IntN(2), "never": 1, "always": 0}[tensed]
		n.released++
		staging := write{stream: h.stagingPrefix() + n.id}
		for ; n.staged < n.released+leftInTransit; n.staged++ {
			staging.events = append(staging.events, event("LocalProposalStaged", `"localOffset":%d`, n.staged))
			n.told = false
		}
		h.upstream += len(staging.events)
		writes = append(writes, staging)
		accept(n.id)
	}

	consensus.events = append(consensus.events, event("ConsensusReached", `"byBlockOffset":{"blockOffset":%d}`, h.blocks))
	h.blocks++
	h.upstream += len(consensus.events)
	h.revision += len(consensus.events)
	h.pull(cause{Stream: h.consensus, Revision: h.revision - 1})
	return append(writes, consensus)
}

func (h *history) chooseConsensusStream() {
	number := h.blocks
	if h.shape.Streams > 0 {
		number = min(h.blocks*h.shape.Streams/h.shape.blocks(), h.shape.Streams-1)
	}
	stream := fmt.Sprint(h.consensusPrefix(), number)
	if stream != h.consensus {
		h.consensus = stream
		h.revision = 0
	}
}

func (h *history) chooseActive() []*node {
	for i := range h.shape.active() {
		other := i + h.random.IntN(len(h.nodes)-i)
		h.nodes[i], h.nodes[other] = h.nodes[other], h.nodes[i]
	}
	return h.nodes[:h.shape.active()]
}

// pull notes the outputs that a pull makes owed. A node that has never staged has not begun.
func (h *history) pull(at cause) {
	for _, n := range h.nodes {
		if n.staged == 0 || n.staged > n.released || n.told && h.shape.Rule == "once" {
			continue
		}
		n.told = true
		n.owed = append(n.owed, tensed{Tag: "Tensed", Staged: n.staged, Released: n.released, Cause: at})
		h.outputs++
		h.lastTensed = n
	}
}
