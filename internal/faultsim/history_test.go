package faultsim

import (
	"encoding/json"
	"strings"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	outputPrefix      = "detecting_tension_output-"
	correctionsPrefix = "detecting_tension_corrections-"
	checkpointPrefix  = "detecting_tension_checkpoint-"
	startsStream      = "detecting_tension_starts"
)

func outputStream(node string) string { return outputPrefix + node }

// history is $all as it was written: nothing that is deleted or scavenged leaves it.
type history struct {
	upstream []*upstreamEvent
	through  eventlog.Position
}

type upstreamEvent struct {
	record  eventlog.Record
	meaning meaning
	// isRemoved is set once the event is doomed to be scavenged.
	isRemoved bool
}

// tensed is what an output must say.
type tensed struct {
	Node                 string
	Staged, Released     uint64
	WrittenOff, Forgiven uint64
	LastStaged           eventName
	Cause                eventlog.Locator
	Causation            uuid.UUID `json:"$causationId"`
	Correlation          string    `json:"$correlationId"`
}

// written is an event of an output stream.
type written struct {
	tensed  tensed
	version version
	isStray bool
	record  eventlog.Record
}

// startPoint is an event that tells a flow where to begin.
type startPoint struct {
	OutputStream string
	AllNodes     bool
	InTransit    *uint64
	position     eventlog.Position
}

// harvest adds what has been written since it was last called.
func (w *world) harvest() {
	prefixes := []string{"proposing", "maestro", outputPrefix, correctionsPrefix, checkpointPrefix, startsStream}
	for message, err := range w.admin.SubscribeAll(w.ctx, w.history.through, prefixes) {
		w.must(err)
		if message.Kind == eventlog.CaughtUp {
			return
		}
		w.history.through = message.Position
		if message.Kind == eventlog.Appeared && !strings.HasPrefix(message.Type, "$") {
			w.enter(message.Record)
		}
	}
}

func (w *world) enter(record eventlog.Record) {
	if node, isOutput := strings.CutPrefix(record.Stream, outputPrefix); isOutput {
		w.ledgers[node].enterOutput(record)
		return
	}
	if node, isCheckpoint := strings.CutPrefix(record.Stream, checkpointPrefix); isCheckpoint {
		w.ledgers[node].enterCheckpoint(record)
		return
	}
	if record.Stream == startsStream {
		w.enterStart(record)
		return
	}
	event := &upstreamEvent{record: record, meaning: w.producer.meaningOf(record)}
	w.history.upstream = append(w.history.upstream, event)
	for node, ledger := range w.ledgers {
		if event.meaning.node == "" || event.meaning.node == node {
			ledger.events = append(ledger.events, event)
		}
	}
}

func (w *world) enterStart(record eventlog.Record) {
	start := &startPoint{position: record.Position}
	w.must(json.Unmarshal(record.Data, start))
	w.meet("world", metStart, start.OutputStream)
	for node, ledger := range w.ledgers {
		if ledger.start == nil && (start.AllNodes || start.OutputStream == outputStream(node)) {
			ledger.start = start
		}
	}
}

func (l *ledger) enterCheckpoint(record eventlog.Record) {
	if l.firstCheckpoint == (eventlog.Position{}) && record.ID != checkpointOfVersion24ID {
		l.firstCheckpoint = record.Position
	}
}

func (l *ledger) enterOutput(record eventlog.Record) {
	event := written{record: record, isStray: l.strays[record.Revision]}
	if !event.isStray {
		var body struct{ Fingerprint string }
		l.world.must(json.Unmarshal(record.Data, &body))
		l.world.must(json.Unmarshal(record.Data, &event.tensed))
		l.world.must(json.Unmarshal(record.Metadata, &event.tensed))
		event.version = l.versions[body.Fingerprint]
	}
	l.written = append(l.written, event)
}
