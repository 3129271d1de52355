package faultsim

import (
	"slices"
	"strings"
)

// This file is the plain count. It follows the manual, and shares no code with the service.

// count is what is known of one node's proposals. A copy is independent of its
// original, since no slice is ever changed in place.
type count struct {
	staged, released uint64
	lastStaged       eventName

	everPulled        bool
	releasedSincePull bool
	// foundIdle is set by a pull that finds nothing in transit, until the producer stages again.
	foundIdle bool
	// charges has an element for each place in the queue, oldest first.
	charges   []uint64
	debtPulls uint64

	// The producers repeat only their last few keys, so none need be forgotten.
	stagedKeys, releasedKeys, keysInTransit, earlyKeys []string
}

type eventName struct {
	Stream   string
	Revision uint64
}

// verdict is what an event causes.
type verdict struct {
	tensed               bool
	writtenOff, forgiven uint64
}

// countOf is the count after someone has said how many are in transit.
func countOf(inTransit uint64) count {
	return count{staged: inTransit, everPulled: true, charges: make([]uint64, inTransit)}
}

func (c *count) inTransit() int { return int(c.staged) - int(c.released) }

func (c *count) apply(event *upstreamEvent, v version) verdict {
	var counted bool
	switch event.meaning.signal {
	case stages:
		counted = c.stage(event)
	case releases:
		counted = c.release(event.meaning.key)
	case pulls:
		return c.pull(v)
	case setsCount:
		*c = countOf(event.meaning.inTransit)
	case meansNothing:
	}
	if c.inTransit() >= 0 {
		c.debtPulls = 0
	}
	return verdict{tensed: v.rule == "eager" && counted && c.everPulled && c.inTransit() == 0}
}

func (c *count) stage(event *upstreamEvent) (counted bool) {
	if !strings.HasPrefix(event.record.Stream, correctionsPrefix) {
		c.lastStaged = eventName{event.record.Stream, event.record.Revision}
	}
	key := event.meaning.key
	if key != "" && slices.Contains(c.stagedKeys, key) {
		return false
	}
	c.stagedKeys = with(c.stagedKeys, key)
	c.staged++
	c.foundIdle = false
	if slices.Contains(c.earlyKeys, key) {
		c.released++
		return true
	}
	c.keysInTransit = with(c.keysInTransit, key)
	if c.inTransit() > 0 {
		c.charges = with(c.charges, 0)
	}
	return true
}

func (c *count) release(key string) (counted bool) {
	if key != "" && !c.releaseKey(key) {
		return false
	}
	c.released++
	c.releasedSincePull = true
	c.charges = c.charges[:max(0, c.inTransit())]
	return true
}

// releaseKey reports whether a proposal leaves transit: the one that is named, or else one that has no key.
func (c *count) releaseKey(key string) bool {
	isRepeat := slices.Contains(c.releasedKeys, key)
	c.releasedKeys = with(c.releasedKeys, key)
	index := slices.Index(c.keysInTransit, key)
	switch {
	case index >= 0:
		c.keysInTransit = slices.Concat(c.keysInTransit[:index], c.keysInTransit[index+1:])
		return true
	case isRepeat:
		return false
	case c.inTransit() > len(c.keysInTransit):
		return true
	}
	c.earlyKeys = with(c.earlyKeys, key)
	return false
}

func (c *count) pull(v version) verdict {
	var result verdict
	passesBy := c.inTransit() > 0 && !c.releasedSincePull
	c.everPulled = true
	c.releasedSincePull = false
	if passesBy {
		result.writtenOff = c.charge(v.lostAfter)
	}
	if c.inTransit() < 0 && v.lostAfter > 0 {
		result.forgiven = c.ageDebt(v.lostAfter)
	}
	if c.inTransit() > 0 {
		return result
	}

	switch {
	case result.writtenOff+result.forgiven > 0, v.rule == "pull":
		result.tensed = true
	case v.rule == "once":
		result.tensed = !c.foundIdle
	default:
		result.tensed = c.inTransit() == 0
	}
	c.foundIdle = true
	return result
}

func (c *count) charge(lostAfter uint64) (writtenOff uint64) {
	newest := len(c.charges) - 1
	c.charges = with(c.charges[:newest], c.charges[newest]+1)
	if lostAfter == 0 || c.charges[newest] < lostAfter {
		return 0
	}
	writtenOff = c.staged - c.released
	c.released = c.staged
	c.releasedKeys = slices.Concat(c.releasedKeys, c.keysInTransit)
	c.keysInTransit = nil
	c.charges = nil
	return writtenOff
}

func (c *count) ageDebt(lostAfter uint64) (forgiven uint64) {
	c.debtPulls++
	if c.debtPulls < lostAfter {
		return 0
	}
	forgiven = c.released - c.staged
	c.staged = c.released
	c.debtPulls = 0
	return forgiven
}

// with appends to a copy of the list.
func with[T any](list []T, element T) []T { return append(slices.Clip(list), element) }
