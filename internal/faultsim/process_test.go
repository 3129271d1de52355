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
	version atomic.Pointer[version]
	process atomic.Pointer[process]
}

// process is one life of the service.
type process struct {
	*supervisor.Supervisor
	world   *world
	name    string
	role    role
	version version
	born    time.Time

	// alive ends at kill -9, and running at SIGTERM too.
	alive, running context.Context
	kill, stop     context.CancelFunc
	// held is set while a suspension is in effect, and wrote once the process knows of an output of its own.
	suspending, held, wrote atomic.Bool

	mu       sync.Mutex
	calls    map[string]uint64
	thawAt   time.Time
	resumeAt time.Time
}

func (w *world) newProcess(name string, r role, v version) *process {
	p := &process{world: w, name: name, role: r, version: v, born: time.Now(), calls: map[string]uint64{}}
	p.alive, p.kill = context.WithCancel(w.ctx)
	p.running, p.stop = context.WithCancel(p.alive)
	mode := junction.Projection
	if r == direct {
		mode = junction.Direct
	}
	p.Supervisor = supervisor.New(supervisor.Config{
		Dial: p.dial, Fleet: pipe.Fleet{Flow: w.flows[v]}, Junction: mode, Logger: slog.New(slog.DiscardHandler), Watchers: []supervisor.Watcher{p},
	})
	return p
}

func (w *world) launch(index int) {
	r := &w.replicas[index]
	w.tasks.Go(func() {
		for life := 1; w.deployed.Err() == nil; life++ {
			p := w.newProcess(fmt.Sprintf("%c%d", 'a'+index, life), w.roles[index], *r.version.Load())
			w.note(p.name, "starts: %s, %s", p.role, p.version)
			r.process.Store(p)
			unhook := context.AfterFunc(w.deployed, p.stop)
			p.Run(p.running)
			unhook()
			p.kill()
			w.note(p.name, "has ended")
			d := p.dice("pause")
			pause(w.deployed, d.upTo(pick(d, 50*time.Millisecond, 3*time.Second)))
		}
	})
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// dice are a function of the seed, the process, the kind of call, and how many such it has made.
func (p *process) dice(what string) dice {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls[what]++
	hash := fnv.New64a()
	fmt.Fprint(hash, p.name, what, p.calls[what])
	return newDice(p.world.seed, hash.Sum64())
}

// fate decides what befalls a call. Of the mishaps that fit only one kind of
// call, it may be the one given.
func (p *process) fate(what string, special mishap) (mishap, dice) {
	d, w := p.dice(what), p.world
	rarity := w.rarity
	if !strings.HasPrefix(what, "append") {
		rarity *= 5 // Reads are many, and it is writes that can do harm.
	}
	if len(w.mishaps) == 0 || !d.oneIn(rarity) || w.calm.Load() || p == w.operator || p.alive.Err() != nil {
		return "", d
	}
	fate := pick(d, w.mishaps...)
	if (fate == late || fate == silent) && fate != special {
		return "", d
	}
	w.meet(p.name, string(fate), what)
	return fate, d
}

// freeze holds every call and message. The process's timers run out meanwhile, as they do under SIGSTOP.
func (p *process) freeze(d dice) {
	span := d.upTo(8 * time.Second)
	p.world.note(p.name, "is frozen for %v", span.Round(time.Millisecond))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.thawAt = time.Now().Add(span)
}

// thaw returns once the process is not frozen.
func (p *process) thaw() {
	for p.alive.Err() == nil {
		p.mu.Lock()
		left := time.Until(p.thawAt)
		p.mu.Unlock()
		if left <= 0 {
			return
		}
		pause(p.alive, left)
	}
}

func (p *process) suspend(d dice) {
	if p.suspending.Swap(true) {
		return
	}
	span := d.upTo(5 * time.Second)
	p.world.tasks.Go(func() {
		defer p.suspending.Store(false)
		if p.Suspend(p.running) != nil {
			return
		}
		p.held.Store(true)
		pause(p.running, span)
		p.held.Store(p.running.Err() != nil)
		if p.held.Load() {
			return
		}
		if err := p.Resume(); err != nil {
			p.world.fail("%s does not resume: %v", p.name, err)
		}
	})
}

// Changed implements [supervisor.Watcher].
func (p *process) Changed(status supervisor.Status) {
	if p.alive.Err() != nil {
		return
	}
	p.world.note(p.name, "is %s at %d-%d %s", status.State, status.Staged, status.Released, status.Cause)
	p.mu.Lock()
	defer p.mu.Unlock()
	// A process that cannot account for the outputs has not yet started on anybody's.
	switch now := time.Now(); {
	case strings.Contains(status.Cause, pipe.ErrUnaccounted.Error()) && !p.wrote.Load():
		p.resumeAt = now.Add(time.Hour)
	case status.State == supervisor.CatchingUp && p.resumeAt.IsZero(), status.State.Ready() && p.resumeAt.After(now):
		p.resumeAt = now
	}
}

// NodeChanged implements [supervisor.Watcher].
func (*process) NodeChanged(supervisor.NodeSummary) {}

// Reported implements [supervisor.Watcher].
func (p *process) Reported(batch *pipe.Report) {
	if len(batch.Outputs) > 0 {
		p.wrote.Store(true)
	}
}
