package faultsim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const (
	node             = "node_1"
	outputStream     = "detecting_tension_output-" + node
	checkpointStream = "detecting_tension_checkpoint-" + node
	outputType       = "Tensed"

	// storm is how long faults come.
	storm = 12 * time.Second
)

// dice are a seeded source of choices.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) upTo(limit time.Duration) time.Duration {
	return 1 + time.Duration(d.Int64N(int64(limit)))
}

func pick[T any](d dice, among ...T) T { return among[d.IntN(len(among))] }

// version is what a deployment sets.
type version struct {
	rule statemachine.Rule
	// wide routes the side streams too.
	wide bool
}

func (v version) String() string {
	if v.wide {
		return string(v.rule) + "/wide"
	}
	return string(v.rule)
}

func (v version) flow() (pipe.Flow, error) {
	staging, consensus := []string{stagingStream}, []string{blockPrefix + "*"}
	if v.wide {
		staging, consensus = append(staging, sideStaging), append(consensus, sideConsensus)
	}
	table, err := junction.NewTable(node, junction.DefaultRoutes(staging, consensus))
	return pipe.Flow{Routes: table, Rule: v.rule, OutputStream: outputStream, OutputType: outputType}, err
}

// role is how a replica reads.
type role string

const (
	direct  role = "direct"
	guarded role = "projection"
	// plain is the projection, with an account that may neither read $all nor manage projections.
	plain role = "plain"
)

// plan is all that a seed decides beforehand.
type plan struct {
	seed  uint64
	roles []role
	// versions are deployed in this order.
	versions []version
	// begun is an output stream that another program began.
	begun bool
	// prompt is a seed in which only the projection fails, and upstream is there to fall back on.
	prompt bool
	// mishaps may befall a call, at odds of one in rarity.
	mishaps []mishap
	rarity  int
	agenda  []entry
}

// entry is something that happens at a set time. Its own dice keep it apart from what went before.
type entry struct {
	at  time.Duration
	act func(*world, dice)
}

func (p *plan) String() string {
	return fmt.Sprintf("seed %d: replicas %v, versions %v, begun by another %t, calls %q at 1 in %d", p.seed, p.roles, p.versions, p.begun, p.mishaps, p.rarity)
}

func (p *plan) has(r role) bool { return slices.Contains(p.roles, r) }

// blind is a deployment in which nobody sees what the projection does not.
func (p *plan) blind() bool { return !p.has(direct) && !p.has(guarded) }

func (p *plan) reroutes() bool {
	return len(p.versions) > 1 && p.versions[0].wide != p.versions[1].wide
}

func (p *plan) add(at time.Duration, act func(*world, dice)) {
	p.agenda = append(p.agenda, entry{at, act})
}

// newPlan gives each seed a few kinds of fault, and those often: all kinds at
// once would keep the service too far down for any of them to bite.
func newPlan(seed uint64) *plan {
	d := newDice(seed, 0)
	p := &plan{seed: seed, prompt: d.oneIn(10), rarity: pick(d, 4, 8, 20)}
	p.versions = []version{{rule: pick(d, statemachine.Pull, statemachine.Eager), wide: d.oneIn(4)}}
	roles, blows := []role{guarded}, projectionBlows()
	if !p.prompt {
		roles = pick(d, roles, []role{direct}, []role{plain}, []role{direct, guarded}, []role{direct, guarded, plain})
		blows = slices.Concat(blows, processBlows(), streamBlows(), streamBlows())
		for range d.IntN(5) {
			p.mishaps = append(p.mishaps, pick(d, mishaps()...))
		}
	}
	for replica := range 1 + d.IntN(3) {
		p.roles = append(p.roles, pick(d, roles...))
		p.add(time.Millisecond+d.upTo(time.Second), func(w *world, _ dice) { w.launch(replica) })
	}
	for range 1 + d.IntN(5) {
		b := pick(d, blows...)
		for range 1 + d.IntN(2) {
			at := d.upTo(storm)
			p.add(at, b.strike)
			if b.end != nil {
				p.add(min(storm, at+d.upTo(6*time.Second)), b.end)
			}
		}
	}
	if !p.prompt {
		p.addHandovers(d)
	}
	if !p.prompt && d.oneIn(6) {
		// Chance would seldom have a replica sleep through a scavenge.
		at := d.upTo(storm - 3*time.Second)
		p.add(at, frozen().strike)
		p.add(at+d.upTo(3*time.Second), scavenged().strike)
		if d.oneIn(3) {
			p.add(at+d.upTo(3*time.Second), outputsLost().strike)
		}
	}
	p.addTraffic(d)
	slices.SortStableFunc(p.agenda, func(a, b entry) int { return cmp.Compare(a.at, b.at) })
	return p
}

func (p *plan) addHandovers(d dice) {
	if p.begun = d.oneIn(8); p.begun {
		for range 1 + d.IntN(3) {
			// The other program may go on for a while beside the service.
			p.add(d.upTo(pick(d, time.Millisecond, time.Millisecond, 3*time.Second)), (*world).appendByHand)
		}
	}
	if !d.oneIn(4) {
		return
	}
	old := p.versions[0]
	otherRule := map[statemachine.Rule]statemachine.Rule{statemachine.Pull: statemachine.Eager, statemachine.Eager: statemachine.Pull}[old.rule]
	p.versions = append(p.versions, pick(d, version{otherRule, old.wide}, version{old.rule, !old.wide}, version{otherRule, !old.wide}))
	if d.oneIn(2) {
		p.versions = append(p.versions, old)
	}
	at := time.Second
	for _, next := range p.versions[1:] {
		at += d.upTo(2 * time.Second)
		p.add(at, func(w *world, _ dice) { w.release(next) })
		for replica := range p.roles {
			at += d.upTo(time.Second)
			p.add(at, func(w *world, _ dice) { w.replace(replica, next) })
		}
	}
}

func (p *plan) addTraffic(d dice) {
	for range d.IntN(4) {
		p.add(d.upTo(time.Millisecond), (*world).traffic)
	}
	for range 8 + d.IntN(12) {
		p.add(d.upTo(storm), (*world).traffic)
	}
	if d.oneIn(200) {
		p.add(d.upTo(storm), (*world).flood)
	}
}

// faultNames lists what a run of the default length must have met.
func faultNames() []string {
	names := []string{"upgrade", "output by hand"}
	for _, m := range mishaps() {
		names = append(names, string(m))
	}
	for _, b := range slices.Concat(projectionBlows(), processBlows(), streamBlows()) {
		names = append(names, b.name)
	}
	return names
}
