package faultsim

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

const (
	stagingStream = "proposing_staging_output"
	blockPrefix   = "maestro_output-"
	// Only wide routes read these, but the server's filter lets the first through for all.
	sideStaging   = stagingStream + "_v2"
	sideConsensus = "maestro_output_v2"
)

// meaning is what the producer of an upstream event meant by it. The oracle goes by this, and reads no body.
type meaning struct {
	staged, released uint64
	pulled           bool
	side             bool
	// hidden is an event that the server shows to no projection.
	hidden      bool
	correlation string
}

// producer plays staging and the consensus.
type producer struct {
	meanings             map[uuid.UUID]meaning
	block                int
	inTransit, onTheSide int
}

func (p *producer) blockStream() string { return blockPrefix + "block_" + strconv.Itoa(p.block) }

func (p *producer) pastBlock(stream string) bool {
	return strings.HasPrefix(stream, blockPrefix) && stream != p.blockStream()
}

func accepted(proposer string) string {
	return `{"tag":"ProposalAccepted","byProposer":{"blockOffset":7,"proposerId":"` + proposer + `"}}`
}

// traffic appends a few events at one instant. It keeps the count near zero, where outputs are.
func (w *world) traffic(d dice) {
	for range 1 + d.IntN(4) {
		switch n := d.IntN(20); {
		case n < 7:
			w.produce(d, w.blockStream(), "ConsensusReached", "", meaning{pulled: true})
			w.block += d.IntN(2)
		case n < 15 && (w.inTransit > 0) != d.oneIn(6):
			if d.oneIn(3) {
				w.produce(d, w.blockStream(), "LocalProposalAccepted", "", meaning{released: 1})
			} else {
				w.produce(d, w.blockStream(), "ProposalAccepted", pick(d, "", "", "\ufeff")+accepted(node), meaning{released: 1})
			}
		case n < 15:
			w.produce(d, stagingStream, "LocalProposalStaged", "", meaning{staged: 1})
		case n < 17:
			w.produce(d, w.blockStream(), "ProposalAccepted", pick(d, accepted("node_2"), accepted(node+"0"), "[1]", accepted(node)[:40], "{}"), meaning{})
		case n < 19 && w.onTheSide > 0:
			w.produce(d, sideConsensus, "LocalProposalAccepted", "", meaning{released: 1, side: true})
		case n < 19:
			w.produce(d, sideStaging, "LocalProposalStaged", "", meaning{staged: 1, side: true})
		default:
			w.correct(d)
		}
	}
}

// produce gives the event any body at all, unless it is told which.
func (w *world) produce(d dice, stream, kind, body string, m meaning) {
	event := eventlog.Event{ID: uuid.New(), Type: kind, JSON: true, Data: []byte(body)}
	if body == "" {
		event.Data = []byte(pick(d, "{}", "{}", "{}", "{}", "{}", "null", "", `{"tag":`, "\xff\x00"))
	}
	if !json.Valid(event.Data) {
		// Replicas that see different events have no one right answer.
		m.hidden = d.oneIn(2) && (w.blind() || !w.has(plain))
		event.JSON = m.hidden
	}
	if d.oneIn(3) {
		m.correlation = pick(d, "request-7", "007", "2020-01-01T00:00:00Z")
		event.Metadata = fmt.Appendf(nil, `{"$correlationId":%q}`, m.correlation)
	} else {
		event.Metadata = []byte(pick(d, "", "", "{", "\xff", "[]", `{"$correlationId":7}`, `{"$c":1,"$p":1}`))
	}
	switch change := int(m.staged) - int(m.released); {
	case m.hidden && w.blind():
	case m.side:
		w.onTheSide += change
	default:
		w.inTransit += change
	}
	w.meanings[event.ID] = m
	w.append(stream, event)
}

func (w *world) correct(d dice) {
	n, kind := 1+d.IntN(2), input.LocalProposalStaged
	if w.inTransit > 0 {
		n, kind = w.inTransit, input.LocalProposalAccepted
		w.inTransit = 0
	} else {
		w.inTransit += n
	}
	w.must(junction.Correct(w.ctx, w.admin, node, kind, n, ""))
}

// meant also knows the corrections, whose ids the producer does not choose.
func (p *producer) meant(record eventlog.Record) (meaning, bool) {
	switch {
	case record.Stream != junction.CorrectionsStream(node):
		m, ok := p.meanings[record.ID]
		return m, ok
	case record.Type == string(input.LocalProposalStaged):
		return meaning{staged: 1}, true
	}
	return meaning{released: 1}, true
}

// flood is more than the guard lets wait for the projection.
func (w *world) flood(dice) {
	events := make([]eventlog.Event, 1200)
	for i := range events {
		events[i] = eventlog.Event{ID: uuid.New(), Type: "ConsensusReached"}
		w.meanings[events[i].ID] = meaning{pulled: true}
	}
	w.meet("world", "flood", "")
	w.append(w.blockStream(), events...)
}
