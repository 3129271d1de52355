package statemachine

import (
	"fmt"

	"github.com/looplab/fsm"
)

// Rule is a timing of Tensed.
type Rule string

const (
	// Pull is tensed at every pull that finds nothing in transit.
	Pull Rule = "pull"
	// Eager is tensed, once anything has been pulled, at every signal that leaves
	// exactly nothing in transit.
	Eager Rule = "eager"
)

// Validate reports a rule that does not exist.
func (r Rule) Validate() error {
	if r != Pull && r != Eager {
		return fmt.Errorf("%q is no rule: write %s or %s", r, Pull, Eager)
	}
	return nil
}

// The events: a pull, or the count in transit changing its sign.
const (
	pulled    = "pulled"
	filled    = "filled"
	emptied   = "emptied"
	overdrawn = "overdrawn"
)

// The states. Every event that ends in tensed emits, even from tensed.
const (
	start    = "start"
	unpulled = "unpulled"
	slack    = "slack"
	drained  = "drained"
	tensed   = "tensed"
)

// transitions has a row for every event in every state that the rule can reach.
func (r Rule) transitions() fsm.Events {
	if r == Eager {
		return fsm.Events{
			{Name: filled, Src: []string{start, unpulled}, Dst: unpulled},
			{Name: overdrawn, Src: []string{start, unpulled}, Dst: unpulled},
			{Name: emptied, Src: []string{start, unpulled}, Dst: start},
			{Name: pulled, Src: []string{start, tensed}, Dst: tensed},
			{Name: pulled, Src: []string{unpulled, slack}, Dst: slack},
			{Name: filled, Src: []string{slack, tensed}, Dst: slack},
			{Name: overdrawn, Src: []string{slack, tensed}, Dst: slack},
			{Name: emptied, Src: []string{slack, tensed}, Dst: tensed},
		}
	}
	anywhere := []string{start, slack, drained, tensed}
	return fsm.Events{
		{Name: filled, Src: anywhere, Dst: slack},
		{Name: emptied, Src: anywhere, Dst: drained},
		{Name: overdrawn, Src: anywhere, Dst: drained},
		{Name: pulled, Src: []string{slack}, Dst: slack},
		{Name: pulled, Src: []string{start, drained, tensed}, Dst: tensed},
	}
}
