package faultsim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/pipe"
)

// storm is how long faults come.
const storm = 12 * time.Second

// dice are a seeded source of choices.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) upTo(limit time.Duration) time.Duration {
	return 1 + time.Duration(d.Int64N(int64(limit)))
}

func pick[T any](d dice, among ...T) T { return among[d.IntN(len(among))] }

// plan is all that a seed decides beforehand.
type plan struct {
	seed     uint64
	nodes    []string
	versions []version
	replicas []replicaPlan
	start    pipe.StartAt
	// namesReleases is a consensus whose releases have keys.
	namesReleases bool
	// onVersion24 is a store that behaves as the servers from 24.2 do.
	onVersion24 bool
	// isPrompt is a seed in which only the projection fails, and upstream is there to fall back on.
	isPrompt bool
	// mishaps may befall a call, at odds of one in rarity.
	mishaps []mishap
	rarity  int
	// blows names those that are on the agenda.
	blows  []string
	agenda []entry
}

// entry is something that happens at a set time. Its own dice keep it apart from what went before.
type entry struct {
	at  time.Duration
	act func(*world, dice)
}

func (p *plan) String() string {
	return fmt.Sprintf("seed %d: nodes %v, replicas %v, named releases %t, starts now %t, calls %q at 1 in %d",
		p.seed, p.nodes, p.replicas, p.namesReleases, p.start.Now, p.mishaps, p.rarity)
}

func (p *plan) hasRole(wanted role) bool {
	return slices.ContainsFunc(p.replicas, func(r replicaPlan) bool { return r.role == wanted })
}

func (p *plan) hasBlow(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(p.blows, name) })
}

func (p *plan) isFleet() bool { return len(p.nodes) > 1 }

func (p *plan) add(at time.Duration, act func(*world, dice)) {
	p.agenda = append(p.agenda, entry{at, act})
}

func (p *plan) addBlow(d dice, at time.Duration, b blow) {
	p.blows = append(p.blows, b.name)
	p.add(at, b.strike)
	if b.end != nil {
		p.add(min(storm, at+d.upTo(6*time.Second)), b.end)
	}
}

// newPlan gives each seed a few kinds of fault, and those often: all kinds at
// once would keep the service too far down for any of them to bite.
func newPlan(seed uint64) *plan {
	d := newDice(seed, 0)
	p := &plan{
		seed:          seed,
		nodes:         []string{"node_1", "node_2", "node_3"}[:pick(d, 1, 1, 1, 2, 3)],
		versions:      []version{newVersion(d)},
		namesReleases: d.oneIn(5),
		onVersion24:   d.oneIn(4),
		isPrompt:      d.oneIn(12),
		rarity:        pick(d, 4, 8, 20),
	}
	if p.isPrompt {
		p.addReplicas(d, []role{guarded})
		p.addBlows(d, projectionBlows())
	} else {
		p.addFaults(d)
	}
	p.addTraffic(d)
	slices.SortStableFunc(p.agenda, func(a, b entry) int { return cmp.Compare(a.at, b.at) })
	return p
}

func (p *plan) addFaults(d dice) {
	roles := pick(d, []role{guarded}, []role{direct}, []role{plain}, []role{direct, guarded}, []role{direct, guarded, plain})
	p.addReplicas(d, roles)
	if d.oneIn(4) {
		p.addVersions(d, roles)
	}
	if p.isFleet() && d.oneIn(2) {
		p.addMove(d, roles)
	}
	if d.oneIn(8) {
		p.addStart(d)
	}
	for range d.IntN(5) {
		p.mishaps = append(p.mishaps, pick(d, mishaps()...))
	}
	blows := slices.Concat(projectionBlows(), processBlows(), streamBlows(), streamBlows())
	if p.isFleet() {
		blows = slices.Concat(blows, nodeBlows())
	}
	p.addBlows(d, blows)
	p.addPast(d)
	if d.oneIn(4) {
		p.addUnseenScavenge(d)
	}
}

func (p *plan) addBlows(d dice, among []blow) {
	for range 1 + d.IntN(5) {
		chosen := pick(d, among...)
		for range 1 + d.IntN(2) {
			p.addBlow(d, d.upTo(storm), chosen)
		}
	}
}

// addPast adds what other programs, and the first release, have left in the store.
func (p *plan) addPast(d dice) {
	if d.oneIn(8) {
		for range 1 + d.IntN(3) {
			// The other program may go on for a while beside the service.
			p.addBlow(d, d.upTo(pick(d, time.Millisecond, time.Millisecond, 3*time.Second)), otherProgram)
		}
	}
	if d.oneIn(10) {
		p.addBlow(d, d.upTo(time.Millisecond), checkpointOfVersion24)
	}
}

// addUnseenScavenge has the service sleep through a scavenge, as chance would seldom have it.
func (p *plan) addUnseenScavenge(d dice) {
	at := time.Second + d.upTo(storm-5*time.Second)
	p.addBlow(d, at, pick(d, freeze, allFrozen, allDown))
	for range 2 {
		p.add(at+d.upTo(time.Second), (*world).traffic)
	}
	p.addBlow(d, at+time.Second+d.upTo(time.Second), upstreamScavenged)
	if d.oneIn(4) {
		p.addBlow(d, at+d.upTo(3*time.Second), outputsLost)
	}
}

// addStart leaves out fleets that are served both by name and as all nodes, since each way stores its own start point.
func (p *plan) addStart(d dice) {
	differs := func(r replicaPlan) bool { return r.scope.allNodes != p.replicas[0].scope.allNodes }
	if slices.ContainsFunc(p.replicas, differs) {
		return
	}
	p.start.Now = true
	if !p.hasRole(plain) && !d.oneIn(3) {
		p.start.InTransit = new(d.Uint64N(3))
	}
}

func (p *plan) addTraffic(d dice) {
	for range d.IntN(4) {
		p.add(d.upTo(time.Millisecond), (*world).traffic)
	}
	for range 8 + d.IntN(12) + 4*(len(p.nodes)-1) {
		p.add(d.upTo(storm), (*world).traffic)
	}
	if len(p.versions) == 1 && d.oneIn(200) {
		p.add(d.upTo(storm), (*world).flood)
	}
}

// faultNames lists what a run of the default length must have met.
func faultNames() []string {
	names := []string{metUpgrade, metVisitor, metTakeBack, metHidden, metRepeat, metWriteOff, metStart, metLossRefused, metLateNode}
	for _, m := range mishaps() {
		names = append(names, string(m))
	}
	others := []blow{otherProgram, checkpointOfVersion24}
	for _, b := range slices.Concat(projectionBlows(), processBlows(), streamBlows(), nodeBlows(), others) {
		names = append(names, b.name)
	}
	return names
}
