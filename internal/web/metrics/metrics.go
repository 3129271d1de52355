// Package metrics shows the status to Prometheus. All but the histogram is read
// from one status at each scrape, so the two never disagree.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const prefix = "tension_"

// Metrics is a [supervisor.Watcher] that times the outputs.
type Metrics struct {
	version string
	delay   prometheus.Histogram
}

// New returns metrics with nothing observed.
func New(version string) *Metrics {
	delay := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    prefix + "detection_delay_seconds",
		Help:    "Time from the writing of an input to the acknowledgement of its output. Outputs for a backlog are left out.",
		Buckets: []float64{.001, .002, .003, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10},
	})
	return &Metrics{version: version, delay: delay}
}

// Changed implements [supervisor.Watcher].
func (*Metrics) Changed(supervisor.Status) {}

// NodeChanged implements [supervisor.Watcher].
func (*Metrics) NodeChanged(supervisor.NodeSummary) {}

// Reported implements [supervisor.Watcher].
func (m *Metrics) Reported(report *pipe.Report) {
	for _, written := range report.Outputs {
		if written.Live {
			delay := max(0, time.Since(written.CausedAt)) // The store's clock may be ahead.
			m.delay.Observe(delay.Seconds())
		}
	}
}

// Handler serves the metrics of the service and of the Go runtime.
func (m *Metrics) Handler(status func() supervisor.Status) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		m.delay,
		statusCollector{status: status, version: m.version},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
