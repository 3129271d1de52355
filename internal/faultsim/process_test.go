package faultsim

import (
	"context"
	"fmt"
	"hash/fnv"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// replica is a place in the deployment: whenever its process ends, another starts.
type replica struct {
	name     string
	role     role
	scope    scope
	settings atomic.Pointer[settings]
	process  atomic.Pointer[process]
	// deployed ends when the replica is to stop for good.
	deployed context.Context
	undeploy context.CancelFunc
}

type settings struct {
	version version
	fleet   pipe.Fleet
}

// process is one life of the service.
type process struct {
	service  *supervisor.Supervisor
	world    *world
	name     string
	role     role
	scope    scope
	settings *settings

	// alive ends at kill -9, and running at SIGTERM too.
	alive, running context.Context
	kill, stop     context.CancelFunc
	// isSuspending is set from the call of Suspend, and isHeld once that has returned.
	isSuspending, isHeld atomic.Bool

	mu     sync.Mutex
	calls  map[string]uint64
	thawAt time.Time
	// wroteAt is when the process last learnt of an output of its own, for each node.
	wroteAt map[string]time.Time
}

func (w *world) newProcess(name string, r *replica) *process {
	p := &process{world: w, name: name, role: r.role, scope: r.scope, settings: r.settings.Load(), calls: map[string]uint64{}, wroteAt: map[string]time.Time{}}
	p.alive, p.kill = context.WithCancel(w.ctx)
	p.running, p.stop = context.WithCancel(p.alive)
	mode := junction.Projection
	if r.role == direct {
		mode = junction.Direct
	}
	p.service = supervisor.New(supervisor.Config{
		Dial:     p.dial,
		Fleet:    p.settings.fleet,
		Start:    w.plan.start,
		Junction: mode,
		Logger:   slog.New(slog.DiscardHandler),
		Watchers: []supervisor.Watcher{p},
	})
	return p
}

func (w *world) configure(r *replica, v version) {
	fleet, err := w.plan.fleet(v, r.scope)
	w.must(err)
	r.settings.Store(&settings{version: v, fleet: fleet})
}

func (w *world) launch(r *replica) {
	if r.role == plain {
		w.install(r.settings.Load())
	}
	w.tasks.Go(func() {
		for life := 1; r.deployed.Err() == nil; life++ {
			p := w.newProcess(fmt.Sprint(r.name, life), r)
			w.note(p.name, "starts: %s, %s, %s", p.role, p.scope, p.settings.version)
			r.process.Store(p)
			unhook := context.AfterFunc(r.deployed, p.stop)
			p.service.Run(p.running)
			unhook()
			p.kill()
			w.note(p.name, "has ended")

			d := p.dice("pause")
			pause(r.deployed, d.upTo(pick(d, 50*time.Millisecond, 3*time.Second)))
			if until := w.downUntil.Load(); until != nil {
				pause(r.deployed, time.Until(*until))
			}
		}
	})
}

func (w *world) upgrade(r *replica, next version) {
	w.meet("world", metUpgrade, next.String())
	w.configure(r, next)
	if r.role == plain {
		w.install(r.settings.Load())
	}
	if p := r.process.Load(); p != nil {
		p.stop()
	}
}

func (w *world) retire(r *replica, d dice) {
	w.meet("world", metVisitor, r.name)
	r.undeploy()
	if p := r.process.Load(); p != nil && d.oneIn(2) {
		p.kill()
	}
}

// running lists the processes that have not been told to end.
func (w *world) running() (processes []*process) {
	for _, r := range w.replicas {
		if p := r.process.Load(); p != nil && p.running.Err() == nil && r.deployed.Err() == nil {
			processes = append(processes, p)
		}
	}
	return processes
}

func (w *world) isAnyRunning() bool { return len(w.running()) > 0 }

func pause(ctx context.Context, span time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(span):
	}
}

// dice are a function of the seed, the process, the kind of call, and how many such it has made.
func (p *process) dice(what string) dice {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls[what]++
	hash := fnv.New64a()
	hash.Write([]byte(p.name + what))
	return newDice(p.world.plan.seed<<20+p.calls[what], hash.Sum64())
}

// fate decides what befalls a call. Of the mishaps that fit only one kind of
// call, it may be the one given.
func (p *process) fate(what string, special mishap) (mishap, dice) {
	d := p.dice(what)
	plan := p.world.plan
	rarity := plan.rarity * len(plan.nodes)
	if !strings.HasPrefix(what, "append") {
		rarity *= 5 // Reads are many, and it is writes that can do harm.
	}
	if len(plan.mishaps) == 0 || !d.oneIn(rarity) || p.world.isCalm.Load() || p.name == operatorName || p.alive.Err() != nil {
		return "", d
	}
	fate := pick(d, plan.mishaps...)
	if (fate == late || fate == silent) && fate != special {
		return "", d
	}
	p.world.meet(p.name, string(fate), what)
	return fate, d
}

func (p *process) freeze(d dice) { p.freezeFor(d.upTo(8 * time.Second)) }

// freezeFor holds every call and message. The process's timers run out meanwhile, as they do under SIGSTOP.
func (p *process) freezeFor(span time.Duration) {
	p.world.note(p.name, "is frozen for %v", span.Round(time.Millisecond))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.thawAt = time.Now().Add(span)
}

func (p *process) frozenFor() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Until(p.thawAt)
}

// thaw returns once the process is not frozen.
func (p *process) thaw() {
	for p.alive.Err() == nil && p.frozenFor() > 0 {
		pause(p.alive, p.frozenFor())
	}
}

func (p *process) suspend(d dice) {
	if p.isSuspending.Swap(true) {
		return
	}
	span := d.upTo(5 * time.Second)
	p.world.tasks.Go(func() {
		defer p.isSuspending.Store(false)
		if p.service.Suspend(p.running) != nil {
			return
		}
		p.isHeld.Store(true)
		pause(p.running, span)
		if p.running.Err() != nil {
			return
		}
		p.isHeld.Store(false)
		if err := p.service.Resume(); err != nil {
			p.world.fail("%s does not resume: %v", p.name, err)
		}
	})
}

func (p *process) lastWrote(node string) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.wroteAt[node]
}

// Changed implements [supervisor.Watcher].
func (p *process) Changed(status supervisor.Status) {
	if p.alive.Err() == nil {
		p.world.note(p.name, "is %s at %d-%d %s", status.State, status.Staged, status.Released, status.Cause)
	}
}

// NodeChanged implements [supervisor.Watcher].
func (p *process) NodeChanged(node supervisor.NodeSummary) {
	if p.alive.Err() == nil {
		p.world.note(p.name, "has %s %s at %d-%d %s", node.Node, node.State, node.Staged, node.Released, node.Cause)
	}
}

// Reported implements [supervisor.Watcher].
func (p *process) Reported(report *pipe.Report) {
	for _, notice := range report.Notices {
		if notice.Problem != nil {
			p.world.note(p.name, "gives notice: %v", notice.Problem)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, output := range report.Outputs {
		p.wroteAt[output.Node] = time.Now()
	}
}
