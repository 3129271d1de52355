package faultsim

import (
	"fmt"
	"slices"
	"time"
)

// This file judges when outputs were written, and by whom.

const (
	// failover is how long a broken projection may hold up an output.
	failover = 2 * time.Second
	// standbyTime is how long a process that was replaced must leave the stream to its rival.
	standbyTime = 10 * time.Second
)

// landing is an append that an output stream took.
type landing struct {
	by       *process
	node     string
	revision uint64
	// wroteAt is when the process had learnt of its previous output, or zero.
	calledAt, wroteAt time.Time
}

// findFight finds a process that took a stream back from another version without standing by.
func (w *world) findFight() error {
	for i, l := range w.diary.landings {
		isSame := func(other landing) bool { return other.node == l.node && other.revision == l.revision }
		if l.wroteAt.IsZero() || slices.IndexFunc(w.diary.landings, isSame) < i {
			continue
		}
		ledger := w.ledgers[l.node]
		previous := int(l.revision) - 1
		for previous >= 0 && ledger.written[previous].isStray {
			previous--
		}
		if previous < 0 || ledger.written[previous].version == l.by.settings.version || ledger.outputsLost {
			continue
		}
		if l.calledAt.Sub(l.wroteAt) < standbyTime {
			return fmt.Errorf("a fight: %s took the stream of %s back at output %d", l.by.name, l.node, l.revision)
		}
		w.meet("oracle", metTakeBack, l.by.name)
	}
	return nil
}

// findDelay finds an output that a broken projection held up, although upstream could be read.
func (w *world) findDelay() error {
	if !w.plan.isPrompt {
		return nil
	}
	ready := w.began.Add(2 * time.Second) // Each replica has started, and tried to install.
	for _, ledger := range w.ledgers {
		for revision, output := range ledger.written {
			isCause := func(event *upstreamEvent) bool { return event.record.ID == output.tensed.Causation }
			causedAt := ledger.events[slices.IndexFunc(ledger.events, isCause)].record.Created
			isInStorm := causedAt.After(ready) && causedAt.Before(w.began.Add(storm))
			if delay := output.record.Created.Sub(causedAt); isInStorm && delay > failover {
				return fmt.Errorf("output %d of %s came %v after its cause", revision, ledger.node, delay)
			}
		}
	}
	return nil
}
