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
	stagingPrefix = "proposing_staging_output-"
	blockPrefix   = "maestro_output-"
	// Only wide routes read these.
	sideStagingPrefix = "proposing_staging_output_v2-"
	sideConsensus     = "maestro_output_v2"
)

// cutShortMetadata makes the junction emit nothing for an event that is marked as JSON.
const cutShortMetadata = "{"

// signal is what an upstream event says.
type signal string

const (
	meansNothing signal = ""
	stages       signal = "stages"
	releases     signal = "releases"
	pulls        signal = "pulls"
	setsCount    signal = "sets the count"
)

// meaning is what the producer of an upstream event meant by it. The oracle goes by this, and reads no body.
type meaning struct {
	signal signal
	// node is empty for every node.
	node        string
	key         string
	inTransit   uint64
	side        bool
	correlation string
}

// producer plays staging and the consensus.
type producer struct {
	meanings map[uuid.UUID]meaning
	block    int
	// lastKey is the last that any node has used.
	lastKey int
	// queues has one for each node and each of its staging streams.
	queues map[queueName]*queue
}

type queueName struct {
	node string
	side bool
}

// queue holds the keys of the proposals that the consensus has yet to release, and the last that passed each end.
type queue struct {
	waiting                  []string
	lastStaged, lastReleased string
}

func (p *producer) blockStream() string { return blockPrefix + "block_" + strconv.Itoa(p.block) }

func (p *producer) isPastBlock(stream string) bool {
	return strings.HasPrefix(stream, blockPrefix) && stream != p.blockStream()
}

func (p *producer) queue(name queueName) *queue {
	if p.queues[name] == nil {
		p.queues[name] = &queue{}
	}
	return p.queues[name]
}

func (p *producer) newKey() string {
	p.lastKey++
	return strconv.Itoa(p.lastKey)
}

// meaningOf also knows the corrections, whose ids the producer does not choose.
func (p *producer) meaningOf(record eventlog.Record) meaning {
	node, isCorrection := strings.CutPrefix(record.Stream, correctionsPrefix)
	switch {
	case !isCorrection:
		return p.meanings[record.ID]
	case record.Type == "LocalProposalStaged":
		return meaning{signal: stages, node: node}
	case record.Type == "LocalProposalAccepted":
		return meaning{signal: releases, node: node}
	}
	var body struct{ InTransit uint64 }
	_ = json.Unmarshal(record.Data, &body) // A body that says something else makes the outputs wrong.
	return meaning{signal: setsCount, node: node, inTransit: body.InTransit}
}

// traffic appends a few events at one instant. It keeps the counts near zero, where outputs are.
func (w *world) traffic(d dice) {
	for range 1 + d.IntN(4) {
		name := queueName{node: w.activeNode(d), side: d.oneIn(6)}
		hasWaiting := len(w.producer.queue(name).waiting) > 0
		switch n := d.IntN(40); {
		case n < 14:
			w.pull(d)
		case n < 30 && hasWaiting != d.oneIn(8):
			w.release(d, name)
		case n < 30:
			w.stage(d, name)
		case n < 34:
			w.repeat(d, name)
		case n < 36:
			w.noise(d, name.node)
		case n < 37 && hasWaiting:
			w.producer.queue(name).waiting = nil // The consensus loses them.
		case n < 38:
			w.hide(d, name.node)
		default:
			w.correct(d, name.node)
		}
	}
}

// activeNode keeps a fleet's last node quiet for the first half of the storm.
func (w *world) activeNode(d dice) string {
	nodes := w.plan.nodes
	if w.plan.isFleet() && w.elapsed() < storm/2 {
		nodes = nodes[:len(nodes)-1]
	}
	return pick(d, nodes...)
}

func (w *world) pull(d dice) {
	w.produce(d, w.producer.blockStream(), "ConsensusReached", "", meaning{signal: pulls})
	w.producer.block += d.IntN(2)
}

func (w *world) stage(d dice, name queueName) {
	key := ""
	if w.plan.namesReleases || !d.oneIn(3) {
		key = w.producer.newKey()
	}
	if len(w.producer.queue(name).waiting) == 0 && !w.isAnyRunning() {
		w.meetIfNew(name.node)
	}
	queue := w.producer.queue(name)
	queue.waiting = append(queue.waiting, key)
	w.produceStaged(d, name, key)
}

// meetIfNew notes a node that turns up while the service is down.
func (w *world) meetIfNew(node string) {
	w.harvest()
	if w.plan.isFleet() && w.ledgers[node].turnsUp(version{wide: true}) == never {
		w.meet("world", metLateNode, node)
	}
}

func (w *world) produceStaged(d dice, name queueName, key string) {
	stream := stagingPrefix + name.node
	if name.side {
		stream = sideStagingPrefix + name.node
	}
	body := ""
	if key != "" {
		body = `{"localOffset":` + key + `}`
	}
	w.producer.queue(name).lastStaged = key
	w.produce(d, stream, "LocalProposalStaged", body, meaning{signal: stages, node: name.node, key: key, side: name.side})
}

// release releases the oldest proposal or, if there is none, one whose Staged may come later.
func (w *world) release(d dice, name queueName) {
	queue := w.producer.queue(name)
	if len(queue.waiting) > 0 {
		w.produceRelease(d, name, queue.waiting[0])
		queue.waiting = queue.waiting[1:]
		return
	}
	key := w.producer.newKey()
	w.produceRelease(d, name, key)
	if !d.oneIn(3) {
		w.pull(d)
		w.produceStaged(d, name, key)
	}
}

func (w *world) produceRelease(d dice, name queueName, key string) {
	stream := w.producer.blockStream()
	if name.side {
		stream = sideConsensus
	}
	meant := meaning{signal: releases, node: name.node, side: name.side}
	if w.plan.namesReleases {
		meant.key = key
	}
	w.producer.queue(name).lastReleased = key
	// This type names no proposer. A node that has not turned up cannot know that it has lost one.
	mayBeLostUnseen := w.plan.isFleet() && w.plan.hasBlow(upstreamScavengedName)
	if !w.plan.namesReleases && d.oneIn(3*len(w.plan.nodes)) && !mayBeLostUnseen {
		meant.node = ""
		w.produce(d, stream, "LocalProposalAccepted", "", meant)
		return
	}
	w.produce(d, stream, "ProposalAccepted", pick(d, "", "", "\ufeff")+accepted(name.node, key), meant)
}

func accepted(proposer, key string) string {
	return fmt.Sprintf(`{"byProposer":{"blockOffset":7,"proposerId":%q},"localOffset":%q}`, proposer, key)
}

// repeat writes the last Staged again, or the last release if that can be told for a repeat.
func (w *world) repeat(d dice, name queueName) {
	const keysRemembered = 16
	queue := w.producer.queue(name)
	isRecent := func(key string) bool {
		number, err := strconv.Atoi(key)
		return err == nil && w.producer.lastKey-number < keysRemembered/2
	}
	switch {
	case w.plan.namesReleases && isRecent(queue.lastReleased) && d.oneIn(2):
		w.produceRelease(d, name, queue.lastReleased)
	case isRecent(queue.lastStaged):
		w.produceStaged(d, name, queue.lastStaged)
	default:
		return
	}
	w.meet("world", metRepeat, name.node)
}

func (w *world) noise(d dice, node string) {
	body := pick(d, accepted("stranger", "1"), accepted(node+"0", "1"), "[1]", accepted(node, "1")[:40], "{}")
	w.produce(d, w.producer.blockStream(), "ProposalAccepted", body, meaning{})
}

// hide stages a proposal that the server shows to no projection. A plain account learns
// of it at the stream's next event, so nothing that could cause an output comes before that.
func (w *world) hide(d dice, node string) {
	if w.plan.namesReleases {
		return
	}
	w.meet("world", metHidden, node)
	name := queueName{node: node}
	queue := w.producer.queue(name)
	queue.waiting = append(queue.waiting, "")
	hidden := eventlog.Event{ID: uuid.New(), Type: "LocalProposalStaged", JSON: true, Data: []byte(pick(d, "", `{"tag":`, "\xff\x00"))}
	w.producer.meanings[hidden.ID] = meaning{signal: stages, node: node}
	w.append(stagingPrefix+node, hidden)
	// A checkpoint may fall before the report, and a replica that reads $all would go on from it.
	if !w.plan.hasRole(direct) && !w.plan.hasRole(guarded) && d.oneIn(3) {
		w.damage.hiddenEventPassed = true
		w.produce(d, w.producer.blockStream(), "ProposalAccepted", "[1]", meaning{})
	}
	w.stage(d, name)
}

// produce gives the event any body at all, unless it is told which.
func (w *world) produce(d dice, stream, eventType, body string, meant meaning) {
	event := eventlog.Event{ID: uuid.New(), Type: eventType, JSON: true, Data: []byte(body)}
	if body == "" {
		event.Data = []byte(pick(d, "{}", "{}", "{}", "{}", "{}", "null", "", `{"tag":`, "\xff\x00"))
	}
	if !json.Valid(event.Data) {
		// Marked as JSON, it is hidden from the projection.
		event.JSON = !w.plan.hasRole(plain) && d.oneIn(2)
	}
	if d.oneIn(3) {
		meant.correlation = pick(d, "request-7", "007", "2020-01-01T00:00:00Z")
		event.Metadata = fmt.Appendf(nil, `{"$correlationId":%q}`, meant.correlation)
	} else {
		event.Metadata = []byte(pick(d, "", "", "\xff", "[]", `{"$correlationId":7}`, `{"$c":1,"$p":1}`))
	}
	if len(event.Metadata) == 0 && !w.plan.hasRole(plain) && d.oneIn(3) {
		event.Metadata = []byte(cutShortMetadata)
	}
	w.producer.meanings[event.ID] = meant
	w.append(stream, event)
}

// plainPull is one that every reader sees at once.
func (w *world) plainPull() {
	event := eventlog.Event{ID: uuid.New(), Type: "ConsensusReached"}
	w.producer.meanings[event.ID] = meaning{signal: pulls}
	w.append(w.producer.blockStream(), event)
}

func (w *world) correct(d dice, node string) {
	queue := w.producer.queue(queueName{node: node})
	switch {
	case w.plan.namesReleases || d.oneIn(2):
		w.setInTransit(node, len(queue.waiting))
	case d.oneIn(2):
		w.must(junction.Correct(w.ctx, w.admin, node, input.LocalProposalAccepted, max(1, len(queue.waiting)), ""))
		queue.waiting = nil
	default:
		w.must(junction.Correct(w.ctx, w.admin, node, input.LocalProposalStaged, 2, ""))
		queue.waiting = append(queue.waiting, "", "")
	}
}

// setInTransit is `detecting-tension correct --in-transit`.
func (w *world) setInTransit(node string, proposals int) {
	correction := input.Correction{InTransit: uint64(proposals)}
	if next, err := w.admin.Next(w.ctx, outputStream(node)); err == nil {
		correction.Seen = input.StreamEnd{Stream: outputStream(node), Next: next}
	}
	w.must(junction.SetInTransit(w.ctx, w.admin, node, correction))
}

// flood is more than the guard lets wait for the projection.
func (w *world) flood(dice) {
	events := make([]eventlog.Event, 1200)
	for i := range events {
		events[i] = eventlog.Event{ID: uuid.New(), Type: "ConsensusReached"}
		w.producer.meanings[events[i].ID] = meaning{signal: pulls}
	}
	w.meet("world", "flood", "")
	w.append(w.producer.blockStream(), events...)
}
