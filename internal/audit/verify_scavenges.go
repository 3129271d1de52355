package audit

import (
	"context"
	"errors"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

// scavenges is what scavenges have done to upstream.
type scavenges struct {
	// points are where they began, oldest first.
	points []eventlog.Position
	// losses has the last of each node. The key "" is every node.
	losses map[string]junction.Loss
}

// findScavenges looks at upstream after a position.
func findScavenges(ctx context.Context, log eventlog.Log, routes *junction.Table, after eventlog.Position) (scavenges, error) {
	points, err := readScavengePoints(ctx, log)
	if err != nil || len(points) == 0 {
		return scavenges{}, err
	}
	if after == (eventlog.Position{}) {
		// From the very beginning the junction says only that history is missing, and not where.
		first, _, err := log.FirstAfter(ctx, after, []string{""})
		if err != nil {
			return scavenges{}, err
		}
		after = first.Position
	}
	losses, err := junction.FindLosses(ctx, log, routes, after, junction.Revisions{})
	found := scavenges{points: points, losses: map[string]junction.Loss{}}
	for _, loss := range losses {
		found.losses[loss.Node] = loss
	}
	return found, err
}

func readScavengePoints(ctx context.Context, log eventlog.Reader) ([]eventlog.Position, error) {
	var points []eventlog.Position
	for record, err := range log.Read(ctx, eventlog.ScavengePoints, eventlog.Range{}) {
		if err != nil {
			return nil, err
		}
		points = append(points, record.Position)
	}
	return points, nil
}

// lostAfter reports whether an input of the node may have lain after the position, and be gone.
func (s scavenges) lostAfter(node string, position eventlog.Position) bool {
	return s.losses[""].Before.After(position) || s.losses[node].Before.After(position)
}

// beganBetween reports whether a scavenge began between two positions.
func (s scavenges) beganBetween(after, before eventlog.Position) bool {
	index, _ := slices.BinarySearchFunc(s.points, after, eventlog.Position.Compare)
	return index < len(s.points) && before.After(s.points[index])
}

// writtenBetween is how many bytes of log were written between two positions.
// It leaves out the rest of the chunk that a store skips after a scavenge point.
func (s scavenges) writtenBetween(from, to eventlog.Position) int64 {
	written := int64(to.Commit - from.Commit)
	first, _ := slices.BinarySearchFunc(s.points, from, eventlog.Position.Compare)
	for _, point := range s.points[first:] {
		nextChunk := eventlog.ChunkEnd(point.Commit + 1)
		if nextChunk > to.Commit {
			break
		}
		written -= int64(nextChunk - point.Commit)
	}
	return written
}

// checkUnchanged fails if a scavenge has begun since these were found. What it removes looks like a difference.
func (s scavenges) checkUnchanged(ctx context.Context, log eventlog.Reader) error {
	points, err := readScavengePoints(ctx, log)
	if err == nil && !slices.Equal(points, s.points) {
		return &eventlog.Problem{Cause: errors.New("a scavenge began while upstream was being read"), Remedy: "run verify again when it has ended"}
	}
	return err
}
