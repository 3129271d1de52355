package embedded_test

import (
	"fmt"
	"testing"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
)

func batch(size int) []eventlog.Event {
	events := make([]eventlog.Event, size)
	for i := range events {
		events[i] = event("LocalProposalStaged", `{"tag":"LocalProposalStaged","localOffset":3}`)
	}
	return events
}

func reportRate(b *testing.B, each int) {
	b.Helper()
	b.ReportMetric(float64(b.N*each)/b.Elapsed().Seconds(), "events/s")
}

func BenchmarkOpenAndClose(b *testing.B) {
	for b.Loop() {
		f := open(b, b.TempDir(), embedded.WithoutSync())
		f.NoError(f.store.Close())
	}
}

func BenchmarkAppend(b *testing.B) {
	for _, size := range []int{1, 1000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			f := open(b, b.TempDir())
			for b.Loop() {
				f.append("in", batch(size)...)
			}
			reportRate(b, size)
		})
	}
}

func BenchmarkBacklog(b *testing.B) {
	const size = 60_000
	f := open(b, b.TempDir())
	for range size / 1000 {
		f.append("in", batch(1000)...)
	}
	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			for _, err := range f.log.Read(b.Context(), "in", eventlog.Range{}) {
				if err != nil {
					b.Fatal(err)
				}
			}
		}
		reportRate(b, size)
	})
	b.Run("project", func(b *testing.B) {
		for run := 0; b.Loop(); run++ {
			name := fmt.Sprint("out", run)
			f.NoError(f.log.CreateProjection(b.Context(), name, forEach(`emit("`+name+`", e.eventType, {revision: e.sequenceNumber})`)))
			_, _, err := eventlog.First(f.log.Subscribe(b.Context(), name, size-1))
			f.NoError(err)
			f.NoError(f.log.CommandProjection(b.Context(), name, eventlog.Disable))
		}
		reportRate(b, size)
	})
}
