package faultsim

import (
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
)

// blow is a fault that comes at a set time, whatever the service is doing.
type blow struct {
	name string
	// land reports whether there was anything to hit.
	land func(*world, dice) bool
	end  func(*world, dice)
}

func (b blow) strike(w *world, d dice) {
	if b.land(w, d) {
		w.meet("world", b.name, "")
	}
}

func onProcess(hit func(*process, dice)) func(*world, dice) bool {
	return func(w *world, d dice) bool {
		p := w.replicas[d.IntN(len(w.replicas))].process.Load()
		if p != nil {
			hit(p, d)
		}
		return p != nil
	}
}

func frozen() blow { return blow{name: "freeze", land: onProcess((*process).freeze)} }

func scavenged() blow { return blow{name: "upstream scavenged", land: (*world).scavengeUpstream} }

func processBlows() []blow {
	return []blow{
		{name: "kill -9", land: onProcess(func(p *process, _ dice) { p.kill() })},
		{name: "SIGTERM", land: onProcess(func(p *process, _ dice) { p.stop() })},
		frozen(),
		{name: "suspend", land: onProcess((*process).suspend)},
		{name: "store restarted", land: func(w *world, d dice) bool {
			w.restartStore(d.upTo(pick(d, time.Millisecond, 3*time.Second)))
			return true
		}},
		{name: "no projections", end: (*world).restoreProjections, land: func(w *world, _ dice) bool {
			w.restartStore(0, embedded.WithoutProjections())
			return true
		}},
	}
}

func projectionBlows() []blow {
	commands := func(commands ...eventlog.Command) func(*world, dice) bool {
		return func(w *world, _ dice) bool { return w.command(commands...) }
	}
	return []blow{
		{name: "projection reset", land: commands(eventlog.Reset)},
		{name: "projection disabled", land: commands(eventlog.Disable)},
		{name: "projection removed", land: commands(eventlog.Disable, eventlog.Remove)},
		{name: "projection faulted", land: func(w *world, d dice) bool {
			w.append(w.projection().Target, eventlog.Event{ID: uuid.New(), Type: pick(d, "Note", "ConsensusReached"), JSON: true, Data: []byte("{}")})
			return true
		}},
		{name: "projection stalled", land: (*world).stall, end: (*world).unstall},
		{name: "projection calls hang", end: (*world).unmute, land: func(w *world, _ dice) bool {
			w.mute.Store(true)
			return true
		}},
	}
}

func streamBlows() []blow {
	return []blow{
		{name: "input stream lost", land: func(w *world, d dice) bool {
			w.inputLost = true
			return w.lose(w.projection().Target, d)
		}},
		{name: "checkpoints lost", land: func(w *world, d dice) bool { return w.lose(checkpointStream, d) }},
		outputsLost(),
		scavenged(),
	}
}

func outputsLost() blow {
	return blow{name: "outputs lost", land: func(w *world, d dice) bool {
		// The store cannot be asked whether a deleted stream's only event was ours.
		if len(w.outputs()) < 2 && w.handedOver() {
			return false
		}
		w.outputLost = true
		return w.lose(outputStream, d)
	}}
}

// lose deletes a stream or sets retention on it, and may scavenge.
func (w *world) lose(stream string, d dice) bool {
	next, err := w.admin.Next(w.ctx, stream)
	w.must(err)
	retention := pick(d, eventlog.Retention{}, eventlog.Retention{MaxCount: 1 + d.Uint64N(3)},
		eventlog.Retention{MaxAge: 1 + d.Uint64N(3)}, eventlog.Retention{TruncateBefore: next - min(next, d.Uint64N(3))})
	if stream == outputStream && retention == (eventlog.Retention{}) && w.firstsInDoubt.Load() > 0 && next > 0 {
		// A deleted stream takes the append of a first event, however late, and no writer can prevent that.
		retention.TruncateBefore = next
	}
	if w.note("world", "%s at %d events: retention %+v, or deleted if none", stream, next, retention); retention == (eventlog.Retention{}) {
		w.must(w.admin.Delete(w.ctx, stream))
	} else {
		w.retain(stream, retention)
	}
	if d.oneIn(2) {
		w.scavenge()
	}
	return true
}

// retain never brings back what an earlier $tb has hidden.
func (w *world) retain(stream string, retention eventlog.Retention) {
	first, ok, err := eventlog.First(w.admin.Read(w.ctx, stream, eventlog.Range{Limit: 1}))
	w.must(err)
	if !ok {
		first.Revision, err = w.admin.Next(w.ctx, stream)
		w.must(err)
	}
	retention.TruncateBefore = max(retention.TruncateBefore, first.Revision)
	w.must(eventlog.SetRetention(w.ctx, w.admin, stream, eventlog.Any, retention))
}

func (w *world) scavenge() {
	w.harvest()
	w.note("world", "scavenge")
	w.must(w.store.Load().Scavenge(w.ctx))
}

// scavengeUpstream removes what the last output has counted, even if a replica
// has yet to read it. New routes would need that history, so then it stays.
func (w *world) scavengeUpstream(d dice) bool {
	outputs := w.outputs()
	if w.reroutes() || len(outputs) < 2 || outputs[len(outputs)-1].byHand() ||
		w.begun && time.Since(w.began) <= 3*time.Second {
		return false
	}
	folded, keep, last := outputs[len(outputs)-1].covers(), map[string]uint64{}, map[string]uint64{}
	for _, record := range w.upstream {
		if last[record.Stream] = record.Revision; !record.Position.After(folded) && !w.closed[record.Stream] {
			keep[record.Stream] = record.Revision + 1
		}
	}
	w.note("world", "upstream goes, up to %d", folded.Commit)
	for _, stream := range slices.Sorted(maps.Keys(keep)) {
		switch whole := keep[stream] > last[stream]; {
		case whole && w.pastBlock(stream) && d.oneIn(3):
			w.closed[stream] = true
			w.must(w.admin.Tombstone(w.ctx, stream))
		case whole && d.oneIn(2):
			w.must(w.admin.Delete(w.ctx, stream))
		default:
			w.retain(stream, eventlog.Retention{TruncateBefore: keep[stream]})
		}
	}
	w.scavenge()
	w.upstreamLost = true
	return true
}

func (w *world) appendByHand(dice) {
	w.meet("world", "output by hand", "")
	w.append(outputStream, eventlog.Event{ID: uuid.New(), Type: outputType, JSON: true, Data: []byte(`{"tag":"Tensed"}`)})
}

// command reports whether there was a projection to take the commands.
func (w *world) command(commands ...eventlog.Command) bool {
	for _, command := range commands {
		if w.commandVia(w.ctx, w.admin, w.projection().Name, command) != nil {
			return false
		}
	}
	return true
}

// stall stops the projection, and has the server call it running. A restart
// cures that, unless the subsystem is wedged.
func (w *world) stall(d dice) bool {
	name := w.projection().Name
	if finding, err := w.projection().Inspect(w.ctx, w.admin); err != nil || !finding.Running() {
		return false
	}
	w.must(w.admin.CommandProjection(w.ctx, name, eventlog.Disable))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stalled[name], w.wedged = true, d.oneIn(2)
	return true
}

func (w *world) unstall(dice) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wedged = false
	for name := range w.stalled {
		if w.admin.CommandProjection(w.ctx, name, eventlog.Enable) == nil {
			delete(w.stalled, name)
		}
	}
}

func (w *world) unmute(dice) { w.mute.Store(false) }

func (w *world) restoreProjections(dice) {
	if _, err := w.admin.Projections(w.ctx); err != nil {
		w.note("world", "projections are back")
		w.restartStore(0)
	}
}
