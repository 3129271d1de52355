package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// history is the shape of the upstream events.
type history struct {
	Events  int     `default:"60000" help:"Events in the store, other people's included."`
	Tensed  string  `default:"half" enum:"half,never,always" help:"Which blocks are tensed: half, never (but for the last) or always."`
	Foreign float64 `default:"0" help:"The share of the events that belong to others, such as 0.95."`
	Seed    uint64  `default:"1" help:"Decides which blocks are tensed."`
}

// perBlock is how many upstream events a block has, on average.
const perBlock = 6

// write is one append.
type write struct {
	stream string
	events []eventlog.Event
}

// The consensus has one stream, not one a block. That favours the plain design,
// whose fromStreams over a category of streams would mix up their order.
func (b *bench) staging() string   { return b.node + "_staging" }
func (b *bench) consensus() string { return b.node + "_maestro" }

func event(kind, format string, args ...any) eventlog.Event {
	return eventlog.Event{ID: uuid.New(), Type: kind, JSON: true, Data: fmt.Appendf(fmt.Appendf(nil, `{"tag":%q,`, kind), format+"}", args...)}
}

// count is the plain count of all that was written, which every contender is held to.
type count struct {
	staged, released, blocks, revision int
	owed                               []tensed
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

// block gives the writes of a block with four proposers, that leaves so many of this node's proposals in transit.
func (b *bench) block(left int) (staging, consensus write) {
	staging, consensus = write{stream: b.staging()}, write{stream: b.consensus()}
	for b.released++; b.staged < b.released+left; b.staged++ {
		staging.events = append(staging.events, event("LocalProposalStaged", `"localOffset":%d`, b.staged))
	}
	for _, proposer := range []string{"node_a", b.node, "node_c", "node_d"} {
		consensus.events = append(consensus.events, event("ProposalAccepted", `"byProposer":{"blockOffset":%d,"proposerId":%q}`, b.blocks, proposer))
	}
	consensus.events = append(consensus.events, event("ConsensusReached", `"byBlockOffset":{"blockOffset":%d}`, b.blocks))
	b.blocks++
	if b.revision += len(consensus.events); b.staged <= b.released {
		b.owed = append(b.owed, tensed{"Tensed", b.staged, b.released, cause{b.consensus(), b.revision - 1}})
	}
	return staging, consensus
}

// record writes a history. With closed, its last block is tensed, so that the last output marks the end.
func (b *bench) record(ctx context.Context, h history, closed bool) error {
	if h.Foreign < 0 || h.Foreign >= 1 || h.Events < perBlock {
		return fmt.Errorf("--events is at least %d, and --foreign from 0 to below 1", perBlock)
	}
	blocks := max(1, int(float64(h.Events)*(1-h.Foreign)/perBlock+0.5))
	random := rand.New(rand.NewPCG(h.Seed, 0))
	return b.bare.write(ctx, func(yield func(write) bool) {
		for i := range blocks {
			left := map[string]int{"half": random.IntN(2), "never": 1, "always": 0}[h.Tensed]
			if closed && i == blocks-1 {
				left = 0
			}
			others := write{stream: fmt.Sprint("others-", i%100)}
			for range h.Events/blocks - perBlock {
				others.events = append(others.events, event("OrderPlaced", `"order":%d,"customer":"someone else"`, i))
			}
			staging, consensus := b.block(left)
			for _, w := range []write{others, staging, consensus} {
				if len(w.events) > 0 && !yield(w) {
					return
				}
			}
		}
	})
}

func (b *bench) append(ctx context.Context, w write) error {
	if len(w.events) == 0 {
		return nil
	}
	_, err := b.log.Append(ctx, w.stream, eventlog.Any, w.events...)
	return err
}

// check holds a contender's whole output stream to the plain count.
func (b *bench) check(ctx context.Context, stream string) error {
	n := 0
	for record, err := range b.log.Read(ctx, stream, eventlog.Range{}) {
		if err != nil {
			return err
		}
		var got tensed
		if json.Unmarshal(record.Data, &got) != nil || n >= len(b.owed) || got != b.owed[n] {
			return fmt.Errorf("output %d of %s is wrong: %s", n, stream, record.Data)
		}
		n++
	}
	if n < len(b.owed) {
		return fmt.Errorf("%s holds %d of %d outputs", stream, n, len(b.owed))
	}
	return nil
}
