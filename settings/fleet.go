package settings

import (
	"slices"
	"strings"

	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// placeholder stands for a node's id in the names of streams.
const placeholder = "{node}"

// The values of the start setting.
const (
	startBeginning = "beginning"
	startNow       = "now"
)

// members is whom a command is for.
type members struct {
	// nodes are the usable ids, each once.
	nodes []string
	all   bool
	shard pipe.Shard
	// isFleet is false for one node with no shard, and for no node at all.
	isFleet bool
}

// idInNames is what stands for {node} in the names of streams: a single node's id, or else the placeholder itself.
func (m members) idInNames() string {
	if m.isFleet || len(m.nodes) == 0 {
		return placeholder
	}
	return m.nodes[0]
}

func (l *loader) members() members {
	l.refuseEmptyFlags("node", "shard")
	if l.use.PicksNodes && l.isFlag("node") && !l.isFlag("shard") {
		l.override("node", "shard")
	}
	all := l.boolean("all-nodes") && l.choose("node", "all-nodes") == "all-nodes"
	m := members{all: all}
	seen := map[string]bool{}
	for _, node := range l.values["node"] {
		isUnset := node.text == "" && len(l.values["node"]) == 1
		if isUnset || seen[node.text] {
			continue
		}
		seen[node.text] = true
		if l.usableNode(node) {
			m.nodes = append(m.nodes, node.text)
		}
	}
	if len(seen) > pipe.MaxNodes {
		l.fault("node", "names %d nodes, and a process serves at most %d: give each process a part of them", len(seen), pipe.MaxNodes)
		m.nodes = nil
	}
	shardText := l.text("shard")
	if shardText != "" {
		shard, err := pipe.ParseShard(shardText)
		if err != nil {
			l.fault("shard", "%v", err)
		}
		m.shard = shard
	}
	m.isFleet = all || len(seen) > 1 || shardText != ""
	return m
}

// refuseEmptyFlags is for the flags that narrow a command. Taken as unset,
// --node "$ID" with no ID would turn a correction or a purge on the whole fleet.
func (l *loader) refuseEmptyFlags(keys ...string) {
	for _, key := range keys {
		if l.isFlag(key) && len(l.values[key]) == 1 && l.text(key) == "" {
			l.fault(key, "is empty")
		}
	}
}

func (l *loader) usableNode(node value) bool {
	if !plain(node.text) {
		return false // That is a fault already.
	}
	if err := junction.ValidateNode(node.text); err != nil {
		l.faultAt("node", node.source, "%v", err)
		return false
	}
	return true
}

// fleet checks all that it can even without a node, so that one run shows every fault.
func (l *loader) fleet(m members) pipe.Fleet {
	faultsBefore := len(l.faults)
	fleet := pipe.Fleet{Flow: l.flow(m)}
	if !m.isFleet {
		return fleet
	}
	fleet.Nodes = m.nodes
	fleet.AllNodes = m.all
	fleet.Shard = m.shard
	if len(l.faults) > faultsBefore || !l.use.takes(Routes) {
		return fleet
	}
	for _, node := range m.nodes {
		if _, err := fleet.NodeFlow(node); err != nil {
			l.fault("node", "%v", err)
			break
		}
	}
	return fleet
}

// refuseSharedStaging refuses routes by which every node of a fleet would count the proposals of all.
func (l *loader) refuseSharedStaging(routes []sourcedRoute, m members) {
	namesNode := func(route sourcedRoute) bool {
		return route.Input == input.LocalProposalStaged && route.namesNode()
	}
	inStream := func(route sourcedRoute) bool { return strings.Contains(route.Stream, placeholder) }
	key := "staging-stream"
	source := l.source(key)
	remedy := "give --staging-stream with {node} in it, such as 'staging-{node}'"
	if l.routes.source != "" {
		key = l.routes.key
		source = l.routes.source
		remedy = `put {node} in the stream of a route whose input is LocalProposalStaged, such as "staging-{node}"`
	}
	if !slices.ContainsFunc(routes, namesNode) {
		l.faultAt(key, source, "nothing tells which node of the fleet has staged a proposal: %s", remedy)
		return
	}
	if m.all && !slices.ContainsFunc(routes, inStream) {
		l.faultAt(key, source, "all-nodes finds the nodes by the names of their streams: %s", remedy)
	}
}

func (l *loader) start(m members) pipe.StartAt {
	start := pipe.StartAt{Now: l.choice("start") == startNow}
	if l.text("in-transit") == "" {
		return start
	}
	inTransit := l.number("in-transit", input.MaxInTransit)
	start.InTransit = &inTransit
	if !start.Now {
		l.fault("in-transit", "is the count at the start point: add --start now")
	}
	if m.isFleet && inTransit > 0 {
		l.fault("in-transit", "can only be 0 for a fleet: set one node's count afterwards, with correct --in-transit")
	}
	return start
}
