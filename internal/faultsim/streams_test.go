package faultsim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// This file has the blows that write to streams, trim them or scavenge them.

// removalDelay is the time from a scavenge's point to its first removal. The service counts on 2.5 s.
const removalDelay = 2600 * time.Millisecond

// damage is what has been done to the store.
type damage struct {
	inputsLost, checkpointsLost, upstreamLost bool
	// hiddenEventPassed is a hidden event that the junction reports only after a later input.
	hiddenEventPassed bool
	// removalAt is when the scavenge that is under way removes its events, or zero.
	removalAt  time.Time
	tombstoned map[string]bool
}

// The names of the blows that others ask about.
const (
	outputsLostName       = "outputs lost"
	upstreamScavengedName = "upstream scavenged"
	checkpointsLostName   = "checkpoints lost"
	strayName             = "stray"
	otherProgramName      = "output of another program"
)

var (
	outputsLost       = blow{name: outputsLostName, land: (*world).loseOutputs}
	upstreamScavenged = blow{name: upstreamScavengedName, land: (*world).scavengeUpstream}
	stray             = blow{name: strayName, land: (*world).appendStray}
	otherProgram      = blow{name: otherProgramName, land: func(w *world, d dice) bool {
		return w.appendToOutputs(w.anyLedger(d), eventlog.Event{ID: uuid.New(), Type: outputType, JSON: true, Data: []byte(`{"tag":"Tensed"}`)})
	}}
	checkpointOfVersion24   = blow{name: "checkpoint at 2^64-1", land: (*world).saveCheckpointOfVersion24}
	checkpointOfVersion24ID = uuid.New()
)

func streamBlows() []blow {
	return []blow{
		{name: "input stream lost", land: func(w *world, d dice) bool {
			if w.mayOverlookNode() {
				return false
			}
			w.damage.inputsLost = true
			w.lose(d, w.anyProjection(d).Target, true)
			return true
		}},
		{name: checkpointsLostName, land: func(w *world, d dice) bool {
			w.damage.checkpointsLost = true
			w.lose(d, pick(d, w.replicas...).settings.Load().fleet.CheckpointStream(), true)
			return true
		}},
		outputsLost,
		upstreamScavenged,
		stray,
		stray,
	}
}

// nodeBlows hit one node of a fleet.
func nodeBlows() []blow {
	return []blow{
		{name: "output stream tombstoned", land: func(w *world, _ dice) bool {
			ledger := w.ledgers[w.plan.nodes[0]]
			if !ledger.tombstoned {
				w.must(w.admin.Tombstone(w.ctx, outputStream(ledger.node)))
			}
			ledger.tombstoned = true
			return true
		}},
		{
			name: "output stream denied",
			land: func(w *world, d dice) bool {
				w.deniedStream.Store(new(outputStream(pick(d, w.plan.nodes...))))
				return true
			},
			end: func(w *world, d dice) {
				if !d.oneIn(3) {
					w.deniedStream.Store(nil)
				}
			},
		},
	}
}

func (w *world) anyLedger(d dice) *ledger {
	w.harvest()
	return w.ledgers[pick(d, w.plan.nodes...)]
}

func (w *world) appendStray(d dice) bool {
	ledger := w.anyLedger(d)
	event := eventlog.Event{ID: uuid.New(), Type: outputType, JSON: true, Data: []byte(pick(d, "{}", "", `{"format":3,"staged":9}`))}
	outputs := slices.DeleteFunc(slices.Clone(ledger.written), func(event written) bool { return event.isStray })
	switch {
	case len(outputs) == 0 || d.oneIn(4):
	case d.oneIn(4) && !w.plan.hasBlow(outputsLostName):
		event.Type = "OrderPlaced" // With no output before it, the stream would rightly be refused as another's.
	default:
		event = edit(d, pick(d, outputs...).record.Event)
	}
	return w.appendToOutputs(ledger, event)
}

// edit returns an exact copy of an output, or one with another id or body.
func edit(d dice, event eventlog.Event) eventlog.Event {
	change := pick(d, [2]string{}, [2]string{}, [2]string{`"format":2`, `"format":3`}, [2]string{`"staged":`, `"staged":1`}, [2]string{`"commit":`, `"commit":9`})
	event.Data = bytes.Replace(event.Data, []byte(change[0]), []byte(change[1]), 1)
	if d.oneIn(3) {
		event.ID = uuid.New()
	}
	return event
}

func (w *world) appendToOutputs(ledger *ledger, event eventlog.Event) bool {
	if ledger.tombstoned {
		return false
	}
	next := w.next(outputStream(ledger.node))
	ledger.strays[next] = true
	w.note("world", "stray %d of %s: %s", next, ledger.node, event.Data)
	_, err := w.admin.Append(w.ctx, outputStream(ledger.node), eventlog.ExpectNext(next), event)
	w.must(err)
	return true
}

// saveCheckpointOfVersion24 stores what the first release did at its first start on such a server.
func (w *world) saveCheckpointOfVersion24(d dice) bool {
	ledger := w.anyLedger(d)
	data := fmt.Appendf(nil, `{"format":1,"outputStream":%q,"fingerprint":%q,"nextOutput":0,"staged":0,"released":0,"position":{"commit":%[3]d,"prepare":%[3]d}}`,
		outputStream(ledger.node), pick(d, w.fingerprint(w.plan.versions[0], ledger.node), "0123456789abcdef-pull"), uint64(math.MaxUint64))
	w.append(checkpointPrefix+ledger.node, eventlog.Event{ID: checkpointOfVersion24ID, Type: "Checkpoint", JSON: true, Data: data})
	return true
}

func (w *world) loseOutputs(d dice) bool {
	ledger := w.anyLedger(d)
	// The store cannot be asked whether a deleted stream's only event was the one that a process computes.
	hasOneAnswer := len(w.plan.versions) == 1 && !w.plan.isFleet() && !w.plan.hasBlow(strayName, otherProgramName, upstreamScavengedName)
	if ledger.tombstoned || len(ledger.written) < 2 && !hasOneAnswer {
		return false
	}
	ledger.outputsLost = true
	// A deleted stream takes the append of a first event, however late, and no writer can prevent that.
	w.lose(d, outputStream(ledger.node), w.firstsInDoubt.Load() == 0)
	return true
}

// lose deletes a stream or sets retention on it, and may scavenge.
func (w *world) lose(d dice, stream string, mayDelete bool) {
	next := w.next(stream)
	retention := pick(d,
		eventlog.Retention{TruncateBefore: next},
		eventlog.Retention{TruncateBefore: next - min(next, d.Uint64N(3))},
		eventlog.Retention{MaxCount: 1 + d.Uint64N(3)},
		eventlog.Retention{MaxAge: 1 + d.Uint64N(3)})
	if mayDelete && d.oneIn(4) {
		w.note("world", "%s is deleted at %d events", stream, next)
		w.must(w.admin.Delete(w.ctx, stream))
	} else {
		w.note("world", "%s gets retention %+v at %d events", stream, retention, next)
		w.retain(stream, retention)
	}
	if d.oneIn(2) {
		w.beginScavenge()
	}
}

// retain never brings back what an earlier $tb has hidden.
func (w *world) retain(stream string, retention eventlog.Retention) {
	first, found, err := eventlog.First(w.admin.Read(w.ctx, stream, eventlog.Range{Limit: 1}))
	w.must(err)
	if !found {
		first.Revision = w.next(stream)
	}
	retention.TruncateBefore = max(retention.TruncateBefore, first.Revision)
	w.must(eventlog.SetRetention(w.ctx, w.admin, stream, eventlog.Any, retention))
}

// pointBody marks the scavenge points that the service is shown. The store writes another as it removes the events.
const pointBody = `{"removal":"later"}`

func (w *world) beginScavenge() {
	if !w.damage.removalAt.IsZero() {
		return
	}
	w.note("world", "a scavenge begins")
	w.append(eventlog.ScavengePoints, eventlog.Event{ID: uuid.New(), Type: eventlog.ScavengePointType, JSON: true, Data: []byte(pointBody)})
	w.damage.removalAt = time.Now().Add(removalDelay)
}

func (w *world) finishScavenge() {
	w.damage.removalAt = time.Time{}
	w.harvest()
	w.note("world", "the scavenge removes")
	w.must(w.store.Load().Scavenge(w.ctx))
}

// scavengeUpstream truncates, deletes and tombstones upstream streams, whether or not anyone has counted their events.
func (w *world) scavengeUpstream(d dice) bool {
	w.harvest()
	limit := w.scavengeLimit()
	if !w.damage.removalAt.IsZero() || limit == (eventlog.Position{}) {
		return false
	}
	streams := map[string][]*upstreamEvent{}
	for _, event := range w.history.upstream {
		streams[event.record.Stream] = append(streams[event.record.Stream], event)
	}
	for _, stream := range slices.Sorted(maps.Keys(streams)) {
		if !w.damage.tombstoned[stream] && !d.oneIn(4) {
			w.trim(d, streams[stream], limit)
		}
	}
	w.damage.upstreamLost = true
	w.beginScavenge()
	return true
}

// trim hides the events of one stream up to a position. A scavenge keeps a stream's last event, or its tombstone.
func (w *world) trim(d dice, events []*upstreamEvent, limit eventlog.Position) {
	last := events[len(events)-1].record
	isOver := w.producer.isPastBlock(last.Stream) && !last.Position.After(limit)
	// If such a stream is tombstoned, neither upstream nor the input stream keeps a trace of its last events.
	endsUnseen := last.JSON && (!json.Valid(last.Data) || string(last.Metadata) == cutShortMetadata)
	removed := len(events) - 1
	for removed > 0 && events[removed-1].record.Position.After(limit) {
		removed--
	}
	switch {
	case isOver && !endsUnseen && d.oneIn(2):
		removed = len(events)
		w.damage.tombstoned[last.Stream] = true
		w.must(w.admin.Tombstone(w.ctx, last.Stream))
	case isOver && d.oneIn(2):
		w.must(w.admin.Delete(w.ctx, last.Stream))
	default:
		w.retain(last.Stream, eventlog.Retention{TruncateBefore: uint64(removed)})
	}
	for _, event := range events[:removed] {
		event.isRemoved = true
	}
}

// scavengeLimit is the position up to which upstream may go.
func (w *world) scavengeLimit() eventlog.Position {
	limit := never
	for _, ledger := range w.ledgers {
		switch {
		case ledger.tombstoned:
		case ledger.last == nil && !w.hasSavedState(ledger), w.mayLookForeign():
			// Such a flow counts what is left, and gives notice of that.
			return eventlog.Position{}
		case w.plan.hasRole(plain) && limit.After(ledger.covered()):
			// Without $all, nothing shows that a stream was scavenged before the junction had read it.
			limit = ledger.covered()
		}
	}
	if w.plan.hasRole(plain) && len(w.plan.versions) > 1 {
		return eventlog.Position{}
	}
	return limit
}

// mayLookForeign reports whether an output stream may come to hold only strays, with no checkpoint of it.
func (w *world) mayLookForeign() bool {
	mayLackCheckpoint := w.plan.isFleet() || w.plan.hasBlow(checkpointsLostName) || w.ledgers[w.plan.nodes[0]].firstCheckpoint == eventlog.Position{}
	return mayLackCheckpoint && w.plan.hasBlow(outputsLostName) && w.plan.hasBlow(strayName, otherProgramName)
}

// hasSavedState reports whether every process will find a checkpoint to count a node from, which has no output yet.
func (w *world) hasSavedState(ledger *ledger) bool {
	if len(w.plan.versions) > 1 || w.plan.hasBlow(checkpointsLostName, strayName, otherProgramName) {
		return false
	}
	// Nothing shows that a node had been released, or corrected, before it turned up.
	first := slices.IndexFunc(ledger.events, func(event *upstreamEvent) bool { return event.meaning.node == ledger.node })
	isNamedEarly := first >= 0 && ledger.turnsUp(w.plan.versions[0]).After(ledger.events[first].record.Position)
	for _, r := range w.replicas {
		last, found, err := eventlog.Last(w.ctx, w.admin, r.settings.Load().fleet.CheckpointStream())
		w.must(err)
		if !found || last.ID == checkpointOfVersion24ID || r.scope.allNodes && isNamedEarly {
			return false
		}
	}
	return true
}

// mayHaveLostInputs reports whether some reader may have been left without an input.
func (w *world) mayHaveLostInputs() bool {
	return w.damage.upstreamLost || w.plan.hasRole(plain) && (w.hasGap() || w.damage.hiddenEventPassed)
}

// hasGap reports whether an input stream may have lost events.
func (w *world) hasGap() bool { return w.damage.inputsLost || w.inputsDeleted.Load() }

// mayOverlookNode reports whether a node could turn up within a gap of the input stream.
// A plain account that serves all nodes would not learn of it before its next event.
func (w *world) mayOverlookNode() bool {
	for _, r := range w.replicas {
		if r.role != plain || !r.scope.allNodes {
			continue
		}
		checkpoints, err := r.settings.Load().fleet.ReadCheckpoints(w.ctx, w.admin)
		w.must(err)
		isUnknown := func(node string) bool {
			isServed := false
			if p := r.process.Load(); p != nil {
				_, isServed = p.service.NodeStatus(node)
			}
			isStored := slices.ContainsFunc(checkpoints[node], pipe.Checkpoint.IsServed)
			return r.scope.serves(node) && (!isServed || !isStored)
		}
		if w.plan.hasBlow(checkpointsLostName) || slices.ContainsFunc(w.plan.nodes, isUnknown) {
			return true
		}
	}
	return false
}
