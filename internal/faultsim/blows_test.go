package faultsim

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/projections"
)

// blow is a fault that comes at a set time, whatever the service is doing.
type blow struct {
	name string
	// land reports whether there was anything to hit.
	land func(*world, dice) bool
	// end is nil for a blow that is over at once.
	end func(*world, dice)
}

func (b blow) strike(w *world, d dice) {
	if b.land(w, d) {
		w.meet("world", b.name, "")
	}
}

func onProcess(hit func(*process, dice)) func(*world, dice) bool {
	return func(w *world, d dice) bool {
		running := w.running()
		if len(running) > 0 {
			hit(pick(d, running...), d)
		}
		return len(running) > 0
	}
}

var (
	freeze    = blow{name: "freeze", land: onProcess((*process).freeze)}
	allFrozen = blow{name: "all frozen", land: func(w *world, d dice) bool {
		for _, p := range w.running() {
			p.freezeFor(4*time.Second + d.upTo(4*time.Second))
		}
		return w.isAnyRunning()
	}}
	allDown = blow{name: "all down", land: func(w *world, d dice) bool {
		w.downUntil.Store(new(time.Now().Add(4*time.Second + d.upTo(4*time.Second))))
		for _, p := range w.running() {
			pick(d, p.kill, p.stop)()
		}
		return true
	}}
)

func processBlows() []blow {
	return []blow{
		{name: "kill -9", land: onProcess(func(p *process, _ dice) { p.kill() })},
		{name: "SIGTERM", land: onProcess(func(p *process, _ dice) { p.stop() })},
		freeze,
		allFrozen,
		allDown,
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
		return func(w *world, d dice) bool { return w.command(w.anyProjection(d), commands...) }
	}
	return []blow{
		{name: "projection reset", land: commands(eventlog.Reset)},
		{name: "projection disabled", land: commands(eventlog.Disable)},
		{name: "projection removed", land: commands(eventlog.Disable, eventlog.Remove)},
		{name: "projection faulted", land: func(w *world, d dice) bool {
			stranger := eventlog.Event{ID: uuid.New(), Type: pick(d, "Note", "ConsensusReached"), JSON: true, Data: []byte("{}")}
			w.append(w.anyProjection(d).Target, stranger)
			return true
		}},
		{name: "projection stalled", land: (*world).stall, end: (*world).unstall},
		{
			name: "projection calls hang",
			land: func(w *world, _ dice) bool { return !w.projectionsHang.Swap(true) },
			end:  func(w *world, _ dice) { w.projectionsHang.Store(false) },
		},
	}
}

func (w *world) anyProjection(d dice) projections.Definition {
	return pick(d, w.replicas...).settings.Load().fleet.Flow.Projection()
}

// command reports whether there was a projection to take the commands.
func (w *world) command(projection projections.Definition, commands ...eventlog.Command) bool {
	for _, command := range commands {
		if w.commandVia(w.ctx, w.admin, projection.Name, command) != nil {
			return false
		}
	}
	return true
}

// commandVia is a command to a server whose projections may be stalled.
func (w *world) commandVia(ctx context.Context, log eventlog.Projector, name string, command eventlog.Command) error {
	w.stalls.mu.Lock()
	defer w.stalls.mu.Unlock()
	staysStalled := command == eventlog.Enable && w.stalls.wedged
	if staysStalled {
		command = eventlog.Disable
	}
	err := log.CommandProjection(ctx, name, command)
	if err == nil && command != eventlog.Reset {
		w.stalls.stalled[name] = staysStalled
	}
	return err
}

// stall stops a projection, and has the server call it running. A restart
// cures that, unless the subsystem is wedged.
func (w *world) stall(d dice) bool {
	projection := w.anyProjection(d)
	finding, err := projection.Inspect(w.ctx, w.admin)
	if err != nil || !finding.Running() {
		return false
	}
	w.must(w.admin.CommandProjection(w.ctx, projection.Name, eventlog.Disable))
	w.stalls.mu.Lock()
	defer w.stalls.mu.Unlock()
	w.stalls.stalled[projection.Name] = true
	w.stalls.wedged = d.oneIn(2)
	return true
}

func (w *world) unstall(dice) {
	w.stalls.mu.Lock()
	defer w.stalls.mu.Unlock()
	w.stalls.wedged = false
	for name, isStalled := range w.stalls.stalled {
		if isStalled && w.admin.CommandProjection(w.ctx, name, eventlog.Enable) == nil {
			delete(w.stalls.stalled, name)
		}
	}
}

func (w *world) restoreProjections(dice) {
	if _, err := w.admin.Projections(w.ctx); err != nil {
		w.note("world", "projections are back")
		w.restartStore(0)
	}
}
