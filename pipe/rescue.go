package pipe

import (
	"context"
	"fmt"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

// A node that moves to another process goes on from its last output. If it has been
// idle, that output is old, and upstream may have been scavenged since. The fleet that
// it came from has counted past the scavenge, and its checkpoint rescues the node. A
// fleet's checkpoint stream is named by a hash, so each fleet lists its own in [StartsStream].

const (
	fleetListedType = "FleetListed"
	// maxRescuers is how many of the fleets that were listed last are asked.
	maxRescuers = 64
)

// listedFleet is the body of an event of fleetListedType.
type listedFleet struct {
	Format int `json:"format"`
	// OutputStream has {node} in it.
	OutputStream     string `json:"outputStream"`
	CheckpointStream string `json:"checkpointStream"`
}

func (f Fleet) listing() listedFleet {
	return listedFleet{Format: startFormat, OutputStream: f.Flow.OutputStream, CheckpointStream: f.CheckpointStream()}
}

// list makes the fleet known to later ones, if it is not yet. An account that may not do so goes without.
func (l loader) list(ctx context.Context) error {
	listing := l.fleet.listing()
	if l.fleet.IsSingle() || slices.Contains(l.starts.fleets, listing) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err := l.log.Append(ctx, StartsStream, eventlog.Any, newEvent(fleetListedType, listing))
	if err != nil && !eventlog.IsBarred(err) {
		return fmt.Errorf("listing the fleet in %q: %w", StartsStream, err)
	}
	return nil
}

// Stranded is a node's flow, and the loss that keeps it from going on.
type Stranded struct {
	Flow Flow
	Loss junction.Loss
}

// ReadRescues returns the checkpoints that other fleets hold of the stranded nodes: those
// of the same version that lie past the loss. Like any others, read them before the nodes' tails.
func (s Starts) ReadRescues(ctx context.Context, log eventlog.Reader, own Fleet, stranded []Stranded) (Checkpoints, error) {
	rescues := Checkpoints{}
	asked := 0
	for _, other := range slices.Backward(s.fleets) {
		if other == own.listing() || asked == maxRescuers || !slices.ContainsFunc(stranded, other.couldServe) {
			continue
		}
		asked++
		saved, err := readSnapshots(ctx, log, other.CheckpointStream, other.OutputStream)
		if err != nil {
			return nil, err
		}
		for _, node := range stranded {
			id := node.Flow.Routes.Node()
			checkpoint, found := ownCheckpoint(node.Flow, saved[id])
			if found && other.couldServe(node) && checkpoint.isPast(node.Loss) {
				rescues[id] = append(rescues[id], checkpoint)
			}
		}
		stranded = slices.DeleteFunc(slices.Clone(stranded), func(node Stranded) bool { return len(rescues[node.Flow.Routes.Node()]) > 0 })
	}
	return rescues, nil
}

func (f listedFleet) couldServe(node Stranded) bool { return node.Flow.writesTo(f.OutputStream) }

// isPast reports whether the checkpoint is of a node that was served, with its stream in sight, until after the loss.
func (c Checkpoint) isPast(loss junction.Loss) bool {
	return c.IsServed() && !c.AssumesEmpty && !loss.Before.After(c.Cursor.Position)
}
