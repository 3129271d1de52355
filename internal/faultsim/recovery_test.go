package faultsim

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const (
	// failover is how long a broken projection may hold up an output.
	failover = 2 * time.Second
	// liveness is how long after the last fault, or the last remedy, all that is
	// owed must be written. The heartbeat may take 30 s of it, if its own look hangs too.
	liveness = 45 * time.Second
	// repair is how long every replica has to be running again, on its own junction and with the right counts.
	repair = 3 * time.Minute
	// remedies is how often the operator does what a status asks.
	remedies = 6
)

// recover waits for the service to make up for the storm. The operator steps in
// only for a refusal that the stated limits allow, and does only what it asks.
func (w *world) recover() error {
	d := newDice(w.seed, 1<<32)
	if w.has(plain) && w.gapped() {
		// Without $all, a gap at the very end of the input stream shows only with the next input.
		w.sleep(4 * time.Second)
		w.produce(d, w.blockStream(), "ConsensusReached", "{}", meaning{pulled: true})
	}
	for since, left := time.Now(), remedies; ; w.sleep(500 * time.Millisecond) {
		missing, err := w.audit()
		if err != nil {
			return err
		}
		remedy, refusing, unwell := w.examine()
		switch waited := time.Since(since); {
		case len(missing) == 0 && unwell == nil:
			return nil
		case remedy != nil && left > 0 && (len(missing) == 0 || refusing == len(w.replicas)):
			if !remedy() {
				return nil
			}
			w.sleep(8 * time.Second) // A status may be out of date for a check and a pause.
			since, left = time.Now(), left-1
		case len(missing) > 0 && waited > liveness:
			return fmt.Errorf("stuck: %d outputs are owed, from %+v on: %w", len(missing), missing[0], unwell)
		case waited > repair:
			return fmt.Errorf("never well again: %w", unwell)
		}
	}
}

// examine finds a replica that is not as it should be, and a remedy if any is refusing rightly.
func (w *world) examine() (remedy func() bool, refusing int, unwell error) {
	_, staged, released := w.count(w.current)
	for i := range w.replicas {
		p := w.replicas[i].process.Load()
		status := p.Status()
		if p.running.Err() != nil || status.State != supervisor.Running || status.Source.Reading != status.Source.Junction ||
			status.Staged != staged || status.Released != released {
			unwell = fmt.Errorf("%s is %s at %d-%d of %d-%d, reading %q: %s%s",
				p.name, status.State, status.Staged, status.Released, staged, released, status.Source.Reading, status.Cause, status.Source.Why)
		}
		if r := w.remedy(p, status); r != nil && status.State == supervisor.Checking && status.Remedy != "" {
			remedy, refusing = r, refusing+1
		}
	}
	return remedy, refusing, unwell
}

// remedy is nil unless the status gives a refusal that this seed's faults
// justify. It returns false if no right output can ever follow.
func (w *world) remedy(p *process, status supervisor.Status) func() bool {
	says := func(refusal error) bool { return strings.Contains(status.Cause, refusal.Error()) }
	do := func(name string, act func()) func() bool {
		return func() bool {
			w.meet("operator", "refusal: "+name, p.name)
			if act != nil {
				act()
			}
			return act != nil
		}
	}
	switch {
	case says(errors.New("has been replaced")) && w.overtaken(p):
		return do("replaced", p.stop)
	case says(pipe.ErrUnaccounted) && w.outputLost && w.upstreamLost:
		return do("outputs and upstream gone", nil)
	case says(pipe.ErrUnaccounted) && w.outputLost && w.handedOver():
		return do("another's outputs gone", func() {
			w.retain(outputStream, eventlog.Retention{}) // Or the event may expire before a replica has read it.
			w.appendByHand(dice{})
		})
	case says(junction.ErrLost) && p.role == plain && w.gapped():
		return do("gap", func() { w.command(eventlog.Reset); w.install() })
	case strings.Contains(status.Remedy, "detecting-tension install") && p.role == plain:
		return do("projection", w.install)
	}
	return nil
}

// gapped reports whether the input stream may have lost events that no reset brings back.
func (w *world) gapped() bool { return w.inputLost || w.unfinishedRebuilds.Load() > 0 }

// overtaken reports whether the stream passed to another version during the process's life.
func (w *world) overtaken(p *process) bool {
	for i, o := range w.written {
		passed := i == 0 || w.written[i-1].Fingerprint != o.Fingerprint
		if passed && !o.byHand() && o.Fingerprint != w.fingerprint(p.version) && o.record.Created.After(p.born) {
			return true
		}
	}
	return false
}
