package statemachine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/looplab/fsm"
)

// Rule is a timing of Tensed.
type Rule string

const (
	// Pull is tensed at every pull that finds nothing in transit.
	Pull Rule = "pull"
	// Once is tensed at the first of those pulls only, until the producer stages again.
	Once Rule = "once"
	// Eager is tensed at every signal that leaves exactly nothing in transit.
	Eager Rule = "eager"
)

// Rules lists the rules.
func Rules() []Rule { return []Rule{Pull, Once, Eager} }

// Validate reports a rule that does not exist.
func (r Rule) Validate() error {
	if !slices.Contains(Rules(), r) {
		return fmt.Errorf("%q is no rule: write one of %v", r, Rules())
	}
	return nil
}

// The states.
const (
	drained      = "drained"        // Nothing is in transit, and no pull has found that yet.
	slack        = "slack"          // Something is in transit.
	tensed       = "tensed"         // Nothing is in transit, and a pull has found that.
	inDebt       = "in debt"        // As drained, with more released than staged.
	tensedInDebt = "tensed in debt" // As tensed, with more released than staged.
)

// states gives each state the number that a [Memory] stores, so it may only grow at its end.
var states = []string{drained, slack, tensed, inDebt, tensedInDebt}

// The events.
const (
	filled     = "filled"      // A Staged or a release leaves something in transit.
	emptied    = "emptied"     // A Staged or a release leaves exactly nothing.
	repaid     = "repaid"      // A Staged leaves a debt.
	overdrawn  = "overdrawn"   // A release leaves a debt.
	pulled     = "pulled"      // The consumer asks for more.
	writtenOff = "written off" // A pull gives up on what is in transit, or forgives a debt.
)

type transition struct {
	event string
	from  []string
	to    string
	// tenses lists the rules under which the transition causes an output.
	tenses []Rule
}

// table is the rule. Nothing is tensed before the first pull.
var table = []transition{
	{event: filled, from: states, to: slack},
	{event: emptied, from: states, to: drained, tenses: []Rule{Eager}},
	{event: repaid, from: states, to: inDebt},
	{event: overdrawn, from: []string{slack, drained, inDebt}, to: inDebt},
	{event: overdrawn, from: []string{tensed, tensedInDebt}, to: tensedInDebt},

	{event: pulled, from: []string{slack}, to: slack},
	{event: pulled, from: []string{drained}, to: tensed, tenses: []Rule{Pull, Once, Eager}},
	{event: pulled, from: []string{tensed}, to: tensed, tenses: []Rule{Pull, Eager}},
	{event: pulled, from: []string{inDebt}, to: tensedInDebt, tenses: []Rule{Pull, Once}},
	{event: pulled, from: []string{tensedInDebt}, to: tensedInDebt, tenses: []Rule{Pull}},

	{event: writtenOff, from: states, to: tensed, tenses: []Rule{Pull, Once, Eager}},
}

// step is where an event leads from one state, and under which rules it causes an output.
type step struct {
	to     string
	tenses []Rule
}

type stepKey struct{ from, event string }

// steps holds what the table's FSM does for each event in each state. An FSM weighs kilobytes,
// and a process may serve thousands of nodes. So they share its answers, and each keeps only its state.
var steps = runTable()

func runTable() map[stepKey]step {
	var events fsm.Events
	for _, row := range table {
		events = append(events, fsm.EventDesc{Name: row.event, Src: row.from, Dst: row.to})
	}
	automaton := fsm.NewFSM(drained, events, nil)

	steps := map[stepKey]step{}
	for _, row := range table {
		for _, from := range states {
			automaton.SetState(from)
			err := automaton.Event(context.Background(), row.event)
			if _, stayed := errors.AsType[fsm.NoTransitionError](err); err != nil && !stayed {
				panic(fmt.Sprintf("statemachine: the table is incomplete: %v", err))
			}
			if slices.Contains(row.from, from) {
				steps[stepKey{from, row.event}] = step{to: automaton.Current(), tenses: row.tenses}
			}
		}
	}
	return steps
}

// next returns the state to which an event leads, and whether it causes an output.
func (r Rule) next(from, event string) (to string, tenses bool) {
	taken := steps[stepKey{from, event}]
	return taken.to, slices.Contains(taken.tenses, r)
}
