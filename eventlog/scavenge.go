package eventlog

import (
	"context"
	"math/bits"
)

const (
	// ScavengePoints is the stream to which a store writes one event as it begins a
	// scavenge. That scavenge removes only records that lie before the event.
	ScavengePoints = "$scavengePoints"
	// ScavengePointType is the type of those events.
	ScavengePointType = "$scavengePoint"
	// ChunkSize is how many bytes of the log one of a server's files holds.
	ChunkSize = 256 << 20
)

// recordOverhead is the fixed part of an event's record in a server's log: its
// length before and after it (8), kind, version and position (10), flags (2),
// transaction (12), revision (8), two ids (32), time (8), and the lengths of the
// data and the metadata (8).
const recordOverhead = 88

// smallestRecord has a stream of one letter, and nothing else.
const smallestRecord = recordOverhead + 3

// LastScavenge returns the position of the newest scavenge point, or zero if
// there is none. No record after it has been removed. By default only an
// administrator may read it.
func LastScavenge(ctx context.Context, log Reader) (Position, error) {
	point, _, err := Last(ctx, log, ScavengePoints)
	return point.Position, err
}

// StoredSize is how many bytes the record takes in a server's log, and so how
// far its position lies from that of the record that was written next.
func (r Record) StoredSize() uint64 {
	return uint64(recordOverhead + storedTextSize(r.Stream) + storedTextSize(r.Type) + len(r.Data) + len(r.Metadata))
}

// storedTextSize counts the text, and its length in groups of seven bits.
func storedTextSize(text string) int {
	return len(text) + (bits.Len(uint(len(text))|1)+6)/7
}

// Adjoins reports whether the log certainly never had a record between r, as it
// was read from $all, and the record at next. The zero Record stands for the
// start of the log.
//
// False proves nothing. Besides a scavenge, a gap can come from the unused end
// of a chunk, an old TCP transaction, or records that $all does not show: those
// of an election, and the checkpoints of a persistent subscription to $all.
// [Elections.Adjoins] explains the first of these.
func (r Record) Adjoins(next Position) bool {
	if r.Position.Commit != r.Position.Prepare || next.Commit != next.Prepare {
		return false
	}
	if r.Stream == "" {
		return next.Commit < smallestRecord
	}
	end := r.Position.Commit + r.StoredSize()
	if next.Commit == end {
		return true
	}
	if next.Commit != ChunkEnd(end) {
		return false
	}
	// A server closes its chunk after a scavenge point, and when a record does not fit.
	isScavengePoint := r.Stream == ScavengePoints && r.Type == ScavengePointType
	return isScavengePoint || next.Commit-end < smallestRecord
}

// ChunkEnd returns the first border between two chunks that is not before the offset.
func ChunkEnd(offset uint64) uint64 {
	return (offset + ChunkSize - 1) / ChunkSize * ChunkSize
}
