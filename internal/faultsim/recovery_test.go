package faultsim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const (
	// liveness is how soon outputs must go on while any process is alive.
	liveness = 20 * time.Second
	// hangTimeout is the longest that the service waits for one call.
	hangTimeout = time.Minute
	// repairTimeout is how long every process has to be running again, on its own junction and with the right counts.
	repairTimeout = 3 * time.Minute
	// operatorDelay is how long a refusal must stand before the operator does what it asks, at most maxRemedies times.
	operatorDelay = 8 * time.Second
	maxRemedies   = 12
	pollInterval  = 500 * time.Millisecond
)

// recover waits for the service to make up for the storm, and then sees that it still works.
func (w *world) recover() error {
	d := newDice(w.plan.seed, 1<<32)
	if w.plan.hasRole(plain) {
		// Without $all, what is missing at the very end of the input stream shows only with the next input.
		w.sleep(4 * time.Second)
		w.plainPull()
	}
	if err := w.settle(d, w.lingering()); err != nil {
		return err
	}

	w.endSomeProcesses(d)
	for _, node := range w.plan.nodes {
		w.stage(d, queueName{node: node}) // Every node has now turned up.
		w.setInTransit(node, 0)
	}
	w.plainPull()
	return w.settle(d, w.lingering())
}

// lingering is how much longer the faults of the storm may keep a process from its work.
func (w *world) lingering() time.Duration {
	over := storm + 8*time.Second
	hangs := func(m mishap) bool { return m == hung || m == unanswered || m == halfOpen || m == silent }
	if slices.ContainsFunc(w.plan.mishaps, hangs) {
		over = storm + hangTimeout
	}
	return max(0, over-w.elapsed())
}

// endSomeProcesses retires the version that writes, if another stands by for all its nodes, and may restart the rest.
func (w *world) endSomeProcesses(d dice) {
	for _, r := range w.replicas {
		p := r.process.Load()
		hasStandby := func(other *process) bool {
			return other.scope.String() == r.scope.String() && other.settings.version != p.settings.version && isStandingBy(other.service.Status())
		}
		switch {
		case r.deployed.Err() != nil:
		case slices.ContainsFunc(w.running(), hasStandby) && !isStandingBy(p.service.Status()):
			w.retire(r, d)
		case d.oneIn(3):
			pick(d, p.kill, p.stop)()
		}
	}
}

func isStandingBy(status supervisor.Status) bool {
	return strings.Contains(status.Cause, "has been replaced")
}

func asksForInstall(status supervisor.Status) bool {
	return strings.Contains(status.Remedy, "detecting-tension install")
}

// settle waits until nothing is owed and every process is well. The operator
// steps in only for a refusal that the seed's faults justify, and does only what it asks.
func (w *world) settle(d dice, grace time.Duration) error {
	since := time.Now().Add(grace)
	var refusedSince time.Time
	for remedies := 0; ; w.sleep(pollInterval) {
		if err := w.audit(); err != nil {
			return err
		}
		found := w.examine()
		if found.owed == nil && found.unwell == nil {
			return nil
		}
		if found.remedy == nil || refusedSince.IsZero() {
			refusedSince = time.Now()
		}
		switch waited := time.Since(since); {
		case time.Since(refusedSince) >= operatorDelay && remedies < maxRemedies:
			found.remedy(d)
			remedies++
			refusedSince = time.Now()
			since = time.Now().Add(w.lingering())
		case found.owed != nil && waited > liveness && (found.remedy == nil || remedies == maxRemedies):
			return fmt.Errorf("stuck: %w", errors.Join(found.owed, found.unwell))
		case waited > repairTimeout:
			return fmt.Errorf("never well again: %w", found.unwell)
		}
	}
}

// findings says what is not yet as it should be.
type findings struct {
	owed, unwell error
	// remedy is set if a process is refusing rightly.
	remedy func(dice)
}

func (w *world) examine() (found findings) {
	for _, r := range w.replicas {
		if r.deployed.Err() == nil && !slices.Contains(w.running(), r.process.Load()) {
			found.unwell = fmt.Errorf("replica %s is down", r.name)
		}
	}
	for _, node := range w.plan.nodes {
		ledger := w.ledgers[node]
		if !w.isBarred(ledger) && !w.isPaid(ledger) {
			found.owed = fmt.Errorf("outputs of %s are owed after %s", node, ledger.covered())
		}
		for _, p := range w.running() {
			if !p.scope.serves(node) {
				continue
			}
			status, isServed := p.service.NodeStatus(node)
			if !isServed {
				status = p.service.Status()
			}
			if w.isWell(p, ledger, status, isServed) {
				continue
			}
			found.unwell = fmt.Errorf("%s has %s %s at %d-%d, reading %q: %s%s",
				p.name, node, status.State, status.Staged, status.Released, status.Source.Reading, status.Cause, status.Source.Why)
			if remedy := w.remedy(p, ledger, status); remedy != nil {
				found.remedy = remedy
			}
		}
	}
	return found
}

func (w *world) isBarred(ledger *ledger) bool {
	return ledger.tombstoned || w.isDenied(outputStream(ledger.node))
}

// isPaid reports whether nothing is owed under the version that wrote last, or under one that runs.
func (w *world) isPaid(ledger *ledger) bool {
	anyCount := func(count) bool { return true }
	if ledger.last != nil && ledger.isSettled(ledger.last.version, anyCount) {
		return true
	}
	// A node that had a process of its own may not have turned up for those that are left.
	hasTurnedUp := func(p *process) bool { return !p.scope.allNodes || ledger.turnsUp(p.settings.version) != never }
	return slices.ContainsFunc(w.running(), func(p *process) bool {
		return p.scope.serves(ledger.node) && (!hasTurnedUp(p) || ledger.isSettled(p.settings.version, anyCount))
	})
}

func (w *world) isWell(p *process, ledger *ledger, status supervisor.Status, isServed bool) bool {
	own := p.settings.version
	switch {
	case !isServed:
		return p.scope.allNodes && ledger.turnsUp(own) == never
	case w.isBarred(ledger):
		return true
	case isStandingBy(status) && asksForInstall(status):
		return slices.ContainsFunc(w.running(), func(other *process) bool {
			theirs, serves := other.service.NodeStatus(ledger.node)
			return serves && !isStandingBy(theirs)
		})
	case isStandingBy(status):
		return ledger.last != nil && ledger.last.version != own || ledger.outputsLost && len(w.plan.versions) > 1
	}
	// A version disables the junctions of the others, and they leave it at that.
	mayBeSuperseded := len(w.plan.versions) > 1 && p.role == guarded
	isRunning := status.State == supervisor.Running && status.Source.Reading == status.Source.Junction || mayBeSuperseded && status.State == supervisor.Degraded
	return isRunning && ledger.isSettled(own, func(c count) bool { return c.staged == status.Staged && c.released == status.Released })
}

// remedy is nil unless the status gives a refusal that this seed's faults justify.
func (w *world) remedy(p *process, ledger *ledger, status supervisor.Status) func(dice) {
	says := func(refusal error) bool { return strings.Contains(status.Cause, refusal.Error()) }
	asksForCount := strings.Contains(status.Remedy, "correct --in-transit N")
	sayTheCount := func(met string) {
		w.meet(operatorName, met, p.name)
		w.setInTransit(ledger.node, len(w.producer.queue(queueName{node: ledger.node}).waiting))
	}
	switch {
	case says(pipe.ErrUnaccounted) && asksForCount && ledger.outputsLost:
		return func(dice) { sayTheCount("refusal: outputs gone") }
	case says(junction.ErrLost) && asksForCount && w.mayHaveLostInputs():
		return func(d dice) {
			if strings.Contains(status.Remedy, "reset the projection") && !w.damage.upstreamLost && d.oneIn(2) {
				w.meet(operatorName, "refusal: gap, and a reset", p.name)
				w.command(p.settings.fleet.Flow.Projection(), eventlog.Reset)
				w.install(p.settings)
				return
			}
			sayTheCount(w.classifyLoss(p, ledger))
		}
	case asksForInstall(status) && p.role == plain:
		return func(dice) {
			w.meet(operatorName, "refusal: projection", p.name)
			w.install(p.settings)
		}
	}
	return nil
}

// classifyLoss tells a refusal for inputs that are gone from one for a loss that the service could only not rule out.
func (w *world) classifyLoss(p *process, ledger *ledger) string {
	isLost := func(event *upstreamEvent) bool {
		return event.isRemoved && event.record.Position.After(ledger.covered())
	}
	switch {
	case p.role == plain && w.hasGap():
		return "refusal: gap"
	case p.role == plain && w.damage.hiddenEventPassed:
		return "refusal: hidden event"
	case slices.ContainsFunc(ledger.events, isLost) || ledger.outputsLost:
		return metLossRefused
	}
	return "refusal: false stop"
}
