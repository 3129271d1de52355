package simulate

import (
	"maps"
	"math"
	"math/bits"
	"slices"
	"time"
)

// significantBits keeps a duration to within one part in 16,384.
const significantBits = 15

// Spread sums up some durations.
type Spread struct {
	Count       int
	Median, P99 time.Duration
}

// histogram counts durations, each rounded down to its significant bits.
// A list of them would grow for as long as a run lasts, and by gigabytes with large proposals.
type histogram map[time.Duration]int

func (h histogram) add(duration time.Duration) {
	droppedBits := max(0, bits.Len64(uint64(duration))-significantBits)
	h[duration>>droppedBits<<droppedBits]++
}

func (h histogram) spread() Spread {
	total := 0
	for _, count := range h {
		total += count
	}
	durations := slices.Sorted(maps.Keys(h))
	quantile := func(share float64) time.Duration {
		rank := int(math.Ceil(share * float64(total)))
		for _, duration := range durations {
			rank -= h[duration]
			if rank <= 0 {
				return duration
			}
		}
		return 0
	}
	return Spread{Count: total, Median: quantile(0.5), P99: quantile(0.99)}
}
