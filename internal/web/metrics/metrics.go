// Package metrics shows the status to Prometheus. All but the histogram is read
// from one status at each scrape, so the two never disagree.
package metrics

import (
	"net/http"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/detecting-tension/detecting-tension/healthcheck"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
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
	return &Metrics{version: version, delay: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    prefix + "detection_delay_seconds",
		Help:    "Time from the writing of an input to the acknowledgement of its output. Outputs for a backlog are left out.",
		Buckets: []float64{.001, .002, .003, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10},
	})}
}

// Changed implements [supervisor.Watcher].
func (*Metrics) Changed(supervisor.Status) {}

// NodeChanged implements [supervisor.Watcher].
func (*Metrics) NodeChanged(supervisor.NodeSummary) {}

// Reported implements [supervisor.Watcher].
func (m *Metrics) Reported(report *pipe.Report) {
	for _, written := range report.Outputs {
		if written.Live {
			m.delay.Observe(max(0, time.Since(written.CausedAt).Seconds())) // The store's clock may be ahead.
		}
	}
}

// Handler serves the metrics of the service and of the Go runtime.
func (m *Metrics) Handler(status func() supervisor.Status) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.delay, collector{status, m.version},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

type collector struct {
	status  func() supervisor.Status
	version string
}

// Describe declares nothing, since the lag comes and goes.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	type labels = prometheus.Labels
	sender := func(kind prometheus.ValueType) func(string, string, float64, labels) {
		return func(name, help string, value float64, with labels) {
			desc := prometheus.NewDesc(prefix+name, help, nil, with)
			metric, err := prometheus.NewConstMetric(desc, kind, value)
			if err != nil {
				metric = prometheus.NewInvalidMetric(desc, err)
			}
			metrics <- metric
		}
	}
	gauge, counter := sender(prometheus.GaugeValue), sender(prometheus.CounterValue)
	s := c.status()

	gauge("build_info", "The running program.", 1, labels{"version": c.version, "goversion": runtime.Version()})
	gauge("flow_info", "The flow that this process serves.", 1,
		labels{"node_id": s.Node, "rule": string(s.Rule), "junction": string(s.Source.Junction), "fingerprint": string(s.Fingerprint)})
	gauge("ready", "1 while /readyz answers 200.", one(s.State.Ready()), nil)
	for _, state := range supervisor.States() {
		gauge("state", "1 for the present state of the lifecycle.", one(state == s.State), labels{"state": string(state)})
	}
	for _, mode := range []junction.Mode{junction.Projection, junction.Direct} {
		gauge("source", "1 for the source being read.", one(mode == s.Source.Reading), labels{"source": string(mode)})
	}
	for _, check := range s.Checks {
		gauge("check_healthy", "1 if the check last passed.", one(check.Health == healthcheck.Healthy), labels{"check": check.Name})
	}
	if s.State != supervisor.Checking {
		gauge("in_transit", "Proposals staged less those released. Absent while checking.", float64(s.InTransit), nil)
	}
	gauge("unanswered_pulls", "Pulls that have found proposals in transit since the last was released.", float64(s.UnansweredPulls), nil)
	gauge("notices", "Notices in the status.", float64(len(s.Notices)), nil)
	if s.LagSeconds != nil {
		gauge("lag_seconds", "Age of the oldest input that is not flushed. Absent while unknown.", *s.LagSeconds, nil)
	}
	if s.LastTensed != nil {
		gauge("last_output_timestamp_seconds", "When the flow was last tensed.", float64(s.LastTensed.At.UnixMilli())/1e3, nil)
	}

	for kind, total := range map[string]uint64{"staged": s.Totals.Staged, "released": s.Totals.Released, "pulled": s.Totals.Pulled} {
		counter("inputs_total", "Inputs folded.", float64(total), labels{"kind": kind})
	}
	counter("outputs_total", "Outputs appended.", float64(s.Totals.Outputs), nil)
	counter("unreadable_events_total", "Upstream events not counted because their route could not read the body.", float64(s.Totals.Unreadable), nil)
	counter("append_conflicts_total", "Appends that lost to another writer.", float64(s.Totals.Conflicts), nil)
	counter("restarts_total", "Runs of the pipeline that ended in an error.", float64(s.Totals.Restarts), nil)
}

func one(is bool) float64 {
	if is {
		return 1
	}
	return 0
}
