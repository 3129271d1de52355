package pipe

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/detecting-tension/detecting-tension/junction"
)

// MaxNodes is the most nodes that one process serves.
const MaxNodes = 20_000

// Fleet is the nodes that one process serves. A single node is a fleet of one, with only Flow set.
type Fleet struct {
	// Flow is the single node's. For several nodes, {node} is left open in its routes and its output stream.
	Flow Flow
	// Nodes names the nodes, unless AllNodes takes every one that turns up.
	Nodes    []string
	AllNodes bool
	Shard    Shard
}

// IsSingle reports whether the fleet is one node, under that node's own names.
func (f Fleet) IsSingle() bool { return !f.Flow.Routes.Fleet() }

// Named lists the nodes that are served from the start.
func (f Fleet) Named() []string {
	if f.IsSingle() {
		return []string{f.Flow.Routes.Node()}
	}
	nodes := slices.Compact(slices.Sorted(slices.Values(f.Nodes)))
	return slices.DeleteFunc(nodes, func(node string) bool { return !f.Shard.Holds(node) })
}

// NodeFlow is the flow that a process of the node's own would run. It fails for an id that cannot be used.
func (f Fleet) NodeFlow(node string) (Flow, error) {
	flow := f.Flow
	if f.IsSingle() {
		return flow, nil
	}
	routes, err := flow.Routes.ForNode(node)
	if err != nil {
		return Flow{}, err
	}
	flow.Routes = routes
	flow.OutputStream = junction.ForNode(flow.OutputStream, node)
	if strings.HasPrefix(flow.OutputStream, "$") || f.Flow.Routes.Reads(flow.OutputStream) {
		return Flow{}, fmt.Errorf("the output stream of node %q would be %q, which is a system stream or is read by a route", node, flow.OutputStream)
	}
	return flow, nil
}

// CheckpointStream names the stream of the fleet's checkpoints. Replicas and
// versions of a fleet share it, and a fleet of other nodes has another.
func (f Fleet) CheckpointStream() string {
	if f.IsSingle() {
		return f.Flow.CheckpointStream()
	}
	identity := append([]string{f.Flow.OutputStream, f.Shard.String()}, f.Named()...)
	return FleetCheckpointPrefix + shortHash(strings.Join(identity, "\n"))
}

// Shard is the Index-th of Count parts of a fleet, counted from 0. The zero value is the whole fleet.
type Shard struct{ Index, Count uint32 }

// ParseShard reads I/N.
func ParseShard(text string) (Shard, error) {
	before, after, _ := strings.Cut(text, "/")
	index, indexErr := strconv.ParseUint(strings.TrimSpace(before), 10, 32)
	count, countErr := strconv.ParseUint(strings.TrimSpace(after), 10, 32)
	if indexErr != nil || countErr != nil || index >= count {
		return Shard{}, fmt.Errorf("%q is no shard: write I/N with I from 0 to N-1, such as 0/4", text)
	}
	return Shard{Index: uint32(index), Count: uint32(count)}, nil
}

func (s Shard) String() string { return fmt.Sprintf("%d/%d", s.Index, max(1, s.Count)) }

// Holds reports whether the node belongs to the shard: whether the first four
// bytes of the SHA-256 of its id, divided by Count, leave Index.
func (s Shard) Holds(node string) bool {
	if s.Count <= 1 {
		return true
	}
	sum := sha256.Sum256([]byte(node))
	return binary.BigEndian.Uint32(sum[:])%s.Count == s.Index
}

// FleetCheckpointPrefix begins the name of every fleet's checkpoint stream.
const FleetCheckpointPrefix = "detecting_tension_fleet_checkpoint-"
