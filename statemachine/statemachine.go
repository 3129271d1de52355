// Package statemachine decides when a flow is tensed. A producer stages batches,
// a consumer releases them and pulls for more, and the [Rule] says at which of
// these signals the producer should be told to hurry. It has no I/O and no clock.
package statemachine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/looplab/fsm"
)

// Signal is what the machine is told.
type Signal int

const (
	// Staged puts one more batch in transit.
	Staged Signal = iota
	// Released takes one out of transit.
	Released
	// Pulled is the consumer asking for more.
	Pulled
)

// Counts is all that a machine needs to go on where another left off.
type Counts struct {
	Staged   uint64 `json:"staged"`
	Released uint64 `json:"released"`
	// Pulled is whether anything has ever been pulled.
	Pulled bool `json:"pulled"`
}

// InTransit is below zero when more was released than was seen staged. The debt
// is kept, since a late Staged pays it.
func (c Counts) InTransit() int64 { return int64(c.Staged) - int64(c.Released) }

// Machine applies one rule to one flow. It is not safe for concurrent use.
type Machine struct {
	counts Counts
	states *fsm.FSM
}

// New returns a machine that has counted so far. The rule must be valid.
func New(rule Rule, counts Counts) *Machine {
	m := &Machine{counts: counts, states: fsm.NewFSM(start, rule.transitions(), nil)}
	if counts.Pulled {
		m.fire(pulled)
	}
	m.fire(m.level())
	return m
}

// Counts returns what the machine has counted.
func (m *Machine) Counts() Counts { return m.counts }

// Apply takes one signal, and reports whether the flow is tensed at it.
func (m *Machine) Apply(signal Signal) bool {
	before := m.level()
	switch signal {
	case Staged:
		m.counts.Staged++
	case Released:
		m.counts.Released++
	case Pulled:
		m.counts.Pulled = true
		return m.fire(pulled)
	}
	after := m.level()
	return after != before && m.fire(after)
}

// level is the event that stands for the present sign of the count.
func (m *Machine) level() string {
	return [...]string{overdrawn, emptied, filled}[1+cmp.Compare(m.counts.Staged, m.counts.Released)]
}

func (m *Machine) fire(event string) bool {
	// A context that can end would leave the FSM "in transition" for good.
	err := m.states.Event(context.Background(), event)
	if _, stayed := errors.AsType[fsm.NoTransitionError](err); err != nil && !stayed {
		panic(fmt.Sprintf("statemachine: the rule's table is incomplete: %v", err))
	}
	return m.states.Is(tensed)
}
