package faultsim

import (
	"fmt"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const outputType = "Tensed"

// version is the routes and the rule that a process is given.
type version struct {
	rule      string
	lostAfter uint64
	// wide routes the side streams too.
	wide bool
}

func newVersion(d dice) version {
	return version{rule: pick(d, "pull", "pull", "once", "eager"), lostAfter: pick[uint64](d, 0, 0, 2, 3), wide: d.oneIn(3)}
}

func (v version) String() string {
	return fmt.Sprintf("%s/lost-after=%d/wide=%t", v.rule, v.lostAfter, v.wide)
}

// role is how a replica reads.
type role string

const (
	direct  role = "direct"
	guarded role = "projection"
	// plain is the projection, with an account that may neither read $all nor manage projections.
	plain role = "plain"
)

// scope is the nodes that a replica serves. One named node is a process of that node's own.
type scope struct {
	named    []string
	allNodes bool
	shard    pipe.Shard
}

func (s scope) String() string {
	if s.allNodes {
		return "shard " + s.shard.String()
	}
	return fmt.Sprint(s.named)
}

func (s scope) serves(node string) bool {
	return s.allNodes && s.shard.Holds(node) || slices.Contains(s.named, node)
}

// replicaPlan is a place in the deployment, with the version that it first runs.
type replicaPlan struct {
	role    role
	scope   scope
	version version
}

func (r replicaPlan) String() string { return fmt.Sprintf("(%s, %s, %s)", r.role, r.scope, r.version) }

// fleet is the settings of a process.
func (p *plan) fleet(v version, served scope) (pipe.Fleet, error) {
	staging := []string{stagingPrefix + "{node}"}
	consensus := []string{blockPrefix + "*"}
	if v.wide {
		staging = append(staging, sideStagingPrefix+"{node}")
		consensus = append(consensus, sideConsensus)
	}
	routes := junction.DefaultRoutes(staging, consensus)
	for i := range routes {
		if p.namesReleases && routes[i].Type == "ProposalAccepted" {
			routes[i].Key = "localOffset"
		}
	}

	flow := pipe.Flow{Rule: statemachine.Rule(v.rule), LostAfter: v.lostAfter, OutputStream: output.DefaultStream, OutputType: outputType}
	var err error
	if len(served.named) == 1 {
		flow.OutputStream = outputStream(served.named[0])
		flow.Routes, err = junction.NewTable(served.named[0], routes)
		return pipe.Fleet{Flow: flow}, err
	}
	flow.Routes, err = junction.NewFleetTable(routes)
	return pipe.Fleet{Flow: flow, Nodes: served.named, AllNodes: served.allNodes, Shard: served.shard}, err
}

// addReplicas adds those that stay to the end. Between them they serve every node.
func (p *plan) addReplicas(d dice, roles []role) {
	scopes := slices.Repeat([]scope{{named: p.nodes}}, 1+d.IntN(3))
	if p.isFleet() {
		scopes = p.fleetScopes(d)
	}
	latest := time.Second
	if p.isFleet() && !p.isPrompt && d.oneIn(4) {
		latest = storm / 2
	}
	for _, served := range scopes {
		p.addReplica(time.Millisecond+d.upTo(latest), replicaPlan{pick(d, roles...), served, p.versions[0]})
	}
}

func (p *plan) fleetScopes(d dice) []scope {
	all := scope{allNodes: true}
	named := scope{named: p.nodes}
	shards := []scope{{allNodes: true, shard: pipe.Shard{Count: 2}}, {allNodes: true, shard: pipe.Shard{Index: 1, Count: 2}}}
	return pick(d, []scope{all}, []scope{all}, []scope{all, all}, []scope{named}, []scope{named, named}, shards)
}

func (p *plan) addReplica(at time.Duration, replica replicaPlan) (index int) {
	index = len(p.replicas)
	p.replicas = append(p.replicas, replica)
	p.add(at, func(w *world, _ dice) { w.launch(w.replicas[index]) })
	return index
}

// addVisitor adds a replica that starts at any time, and mostly ends for good before the storm does.
func (p *plan) addVisitor(d dice, replica replicaPlan) {
	at := d.upTo(pick(d, time.Second, storm))
	index := p.addReplica(at, replica)
	if !d.oneIn(4) {
		p.add(at+d.upTo(storm-at+1), func(w *world, d dice) { w.retire(w.replicas[index], d) })
	}
}

// addMove has some nodes served in another way too, for a while.
func (p *plan) addMove(d dice, roles []role) {
	own := scope{named: []string{pick(d, p.nodes...)}}
	overlapping := scope{allNodes: true, shard: pipe.Shard{Index: d.Uint32N(3), Count: 3}}
	p.addVisitor(d, replicaPlan{pick(d, roles...), pick(d, own, own, overlapping), p.versions[0]})
}

// addVersions adds other versions, as visitors or in rolling upgrades.
func (p *plan) addVersions(d dice, roles []role) {
	staying := len(p.replicas)
	at := time.Second
	for range 1 + d.IntN(2) {
		next := pick(d, newVersion(d), newVersion(d), p.versions[0])
		if !slices.Contains(p.versions, next) {
			p.versions = append(p.versions, next)
		}
		if d.oneIn(2) {
			p.addVisitor(d, replicaPlan{pick(d, roles...), p.replicas[d.IntN(staying)].scope, next})
			continue
		}
		at += d.upTo(2 * time.Second)
		for index := range staying {
			at += d.upTo(time.Second)
			p.add(at, func(w *world, _ dice) { w.upgrade(w.replicas[index], next) })
		}
	}
}
