package simulate

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAHistogramRanksSmallDurationsExactly(t *testing.T) {
	h := histogram{}
	require.Zero(t, h.spread())
	for duration := range time.Duration(200) {
		h.add(duration + 1)
	}
	require.Equal(t, Spread{Count: 200, Median: 100, P99: 198}, h.spread())
}

func TestAHistogramStaysSmallAndClose(t *testing.T) {
	const count = 1_000_000
	h := histogram{}
	for i := range time.Duration(count) {
		h.add(time.Second + i*time.Microsecond)
	}
	require.Less(t, len(h), count/50)
	spread := h.spread()
	require.Equal(t, count, spread.Count)
	require.InEpsilon(t, 1.5, spread.Median.Seconds(), 1e-4)
	require.InEpsilon(t, 1.99, spread.P99.Seconds(), 1e-4)
}
