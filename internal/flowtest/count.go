package flowtest

import "slices"

// remembered is how many keys count as recent.
const remembered = 16

// Count is the plain count. It follows the manual in the simplest way, with lists
// in place of a state machine, and shares no code with the service. It knows
// nothing of the service's limits of 1,024 keys in transit and 64 charged places.
//
// Each method takes one upstream event, and reports whether an output is owed for it.
type Count struct {
	// Rule is "pull", "once" or "eager".
	Rule string
	// LostAfter is 0 if nothing is ever written off.
	LostAfter int

	Staged, Released int
	// WrittenOff and Forgiven are what the last pull gave up on.
	WrittenOff, Forgiven int

	// line is what is in transit, oldest first, and charges has a number for each place in it.
	line    []proposal
	charges []int
	// unsure is a line that a release without a key has taken from, so that its keys may be the wrong ones.
	unsure bool

	recentlyStaged   []proposal
	recentlyReleased []string
	// early lists the releases that wait for their Staged.
	early []string
	// keylessTookEarly is set once a Staged without a key has taken one of them, until a Staged has a key.
	keylessTookEarly bool

	everPulled, releasedSincePull bool
	// told is an idle spell that a pull has found already.
	told      bool
	debtPulls int
}

// proposal has an empty key if it has none.
type proposal struct{ stream, key string }

// InTransit is below zero in debt.
func (c *Count) InTransit() int { return c.Staged - c.Released }

// Stage takes a key for each proposal, which is empty for one that has none.
func (c *Count) Stage(stream string, keys ...string) (tensed bool) {
	before := c.Staged
	for _, key := range keys {
		c.stage(proposal{stream: stream, key: key})
	}
	if c.Staged == before {
		return false
	}
	c.told = false
	return c.afterChange()
}

func (c *Count) stage(staged proposal) {
	if staged.key != "" {
		if slices.Contains(c.recentlyStaged, staged) || slices.Contains(c.line, staged) {
			return
		}
		c.recentlyStaged = remember(c.recentlyStaged, staged)
	}
	c.Staged++

	ownRelease := slices.IndexFunc(c.early, func(key string) bool { return staged.key == "" || key == staged.key })
	c.keylessTookEarly = staged.key == "" && (c.keylessTookEarly || ownRelease >= 0)
	if ownRelease >= 0 {
		c.early = slices.Delete(c.early, ownRelease, ownRelease+1)
		c.Released++
		return
	}
	if c.InTransit() > 0 {
		c.line = append(c.line, staged)
		c.charges = append(c.charges, 0)
	}
}

// Release takes a key for each proposal, which is empty for one that is not named.
func (c *Count) Release(keys ...string) (tensed bool) {
	before := c.Released
	for _, key := range keys {
		c.release(key)
	}
	return c.Released != before && c.afterChange()
}

func (c *Count) release(key string) {
	if key == "" {
		c.releaseAny()
		return
	}
	named := c.find(key)
	if named < 0 && slices.Contains(c.recentlyReleased, key) {
		return
	}
	c.recentlyReleased = remember(c.recentlyReleased, key)
	switch {
	case named >= 0:
		c.takeOut(named)
	case c.find("") >= 0:
		c.takeOut(c.find(""))
	case c.unsure, c.keylessTookEarly:
		c.releaseAny()
	default:
		c.early = remember(c.early, key)
	}
}

// releaseAny takes out a proposal without a key, or else the oldest. With none in transit it makes a debt.
func (c *Count) releaseAny() {
	if slices.ContainsFunc(c.line, func(p proposal) bool { return p.key != "" }) {
		c.unsure = true
	}
	c.takeOut(max(0, c.find("")))
}

func (c *Count) find(key string) int {
	return slices.IndexFunc(c.line, func(p proposal) bool { return p.key == key })
}

// takeOut counts a release. Whichever proposal leaves, the newest place goes with its charges.
func (c *Count) takeOut(index int) {
	c.Released++
	c.releasedSincePull = true
	if len(c.line) <= 1 {
		c.emptyLine()
		return
	}
	c.line = slices.Delete(c.line, index, index+1)
	c.charges = c.charges[:len(c.line)]
}

func (c *Count) emptyLine() {
	c.line = nil
	c.charges = nil
	c.unsure = false
}

func (c *Count) afterChange() (tensed bool) {
	if c.InTransit() >= 0 {
		c.debtPulls = 0
	}
	return c.Rule == "eager" && c.everPulled && c.InTransit() == 0
}

// Pull is the consumer asking for more.
func (c *Count) Pull() (tensed bool) {
	gaveUp := c.passBy()
	c.everPulled = true
	c.releasedSincePull = false
	if c.InTransit() > 0 {
		return false
	}
	isNews := gaveUp || !c.told
	c.told = true
	switch c.Rule {
	case "once":
		return isNews
	case "eager":
		return c.InTransit() == 0
	}
	return true
}

// passBy charges a pull to the newest place or to the debt, and reports whether that was once too often.
func (c *Count) passBy() (gaveUp bool) {
	c.WrittenOff = 0
	c.Forgiven = 0
	if c.InTransit() > 0 && !c.releasedSincePull {
		newest := len(c.charges) - 1
		c.charges[newest]++
		if c.charges[newest] == c.LostAfter {
			c.writeOff()
		}
	}
	if c.InTransit() < 0 {
		c.debtPulls++
		if c.debtPulls == c.LostAfter {
			c.Forgiven = -c.InTransit()
			c.Staged = c.Released
			c.debtPulls = 0
		}
	}
	return c.WrittenOff+c.Forgiven > 0
}

// writeOff remembers the keys as released, so that a release which still comes is a repeat.
func (c *Count) writeOff() {
	for _, lost := range c.line {
		if lost.key != "" {
			c.recentlyReleased = remember(c.recentlyReleased, lost.key)
		}
	}
	c.WrittenOff = c.InTransit()
	c.Released = c.Staged
	c.emptyLine()
}

// SetInTransit is `correct --in-transit`, which forgets all that came before and is never tensed.
func (c *Count) SetInTransit(proposals int) {
	*c = Count{
		Rule:       c.Rule,
		LostAfter:  c.LostAfter,
		Staged:     proposals,
		line:       make([]proposal, proposals),
		charges:    make([]int, proposals),
		everPulled: true,
	}
}

func remember[T comparable](recent []T, newest T) []T {
	recent = append(recent, newest)
	return recent[max(0, len(recent)-remembered):]
}
