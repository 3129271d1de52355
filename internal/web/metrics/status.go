package metrics

import (
	"cmp"
	"runtime"
	"strings"
	"unicode"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/detecting-tension/detecting-tension/healthcheck"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// statusCollector turns the status into metrics.
type statusCollector struct {
	status  func() supervisor.Status
	version string
}

// Describe declares nothing, since several of the metrics come and go.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (c statusCollector) Collect(metrics chan<- prometheus.Metric) {
	s := scrape{status: c.status(), metrics: metrics}
	s.gauge("build_info", "The running program.", 1, labels{"version": c.version, "goversion": runtime.Version()})
	s.flow()
	s.health()
	s.count()
	s.fleet()
	s.notices()
	s.totals()
}

// scrape sends the metrics of one status.
type scrape struct {
	status  supervisor.Status
	metrics chan<- prometheus.Metric
}

type labels = prometheus.Labels

func (s scrape) flow() {
	flow := labels{
		"node_id":     s.status.Node,
		"rule":        string(s.status.Rule),
		"junction":    string(s.status.Source.Junction),
		"fingerprint": string(s.status.Fingerprint),
	}
	if s.status.Fleet != nil {
		flow["shard"] = s.status.Fleet.Shard
	}
	s.gauge("flow_info", "The flow that this process serves. A fleet has a shard, and no node_id.", 1, flow)
	if last := s.status.LastTensed; last != nil {
		s.gauge("last_output_timestamp_seconds", "When the flow was last tensed.", float64(last.At.UnixMilli())/1e3, nil)
	}
}

func (s scrape) health() {
	s.gauge("ready", "1 while /readyz answers 200.", oneIf(s.status.State.Ready()), nil)
	for _, state := range supervisor.States() {
		s.gauge("state", "1 for the present state of the lifecycle.", oneIf(state == s.status.State), labels{"state": string(state)})
	}
	for _, mode := range []junction.Mode{junction.Projection, junction.Direct} {
		s.gauge("source", "1 for the source being read.", oneIf(mode == s.status.Source.Reading), labels{"source": string(mode)})
	}
	for _, check := range s.status.Checks {
		s.gauge("check_healthy", "1 if the check last passed.", oneIf(check.Health == healthcheck.Healthy), labels{"check": check.Name})
	}
	if lag := s.status.LagSeconds; lag != nil {
		s.gauge("lag_seconds", "Age of the oldest input whose outputs may still be owed. Absent while unknown.", *lag, nil)
	}
}

// isReading is false in an outage or a suspension. The status then holds the last that was known of each node.
func (s scrape) isReading() bool {
	state := s.status.State
	return state == supervisor.Running || state == supervisor.Degraded || state == supervisor.CatchingUp
}

// count sends nothing while the count is not known, since a zero would read as a flow that has run dry.
func (s scrape) count() {
	count := s.status.Count
	if !count.Counted || !s.isReading() {
		return
	}
	s.gauge("in_transit", "Proposals staged less those released. A fleet gives the sum.", float64(count.InTransit), nil)
	s.gauge("unanswered_pulls", "Pulls that have found proposals in transit since the last was released. A fleet gives the highest.",
		float64(count.UnansweredPulls), nil)
	s.gauge("passed_by_pulls", "The most pulls that have passed by one place in the queue. A fleet gives the highest.",
		float64(count.PassedBy), nil)
	s.gauge("stuck", "1 if the count is stuck, or that of any node of a fleet.", oneIf(count.Stuck), nil)
	if fleet := s.status.Fleet; fleet != nil {
		s.gauge("fleet_nodes_stuck", "Nodes whose count is stuck.", float64(fleet.Stuck), nil)
		s.gauge("fleet_nodes_in_debt", "Nodes that have released more than they staged.", float64(fleet.InDebt), nil)
	}
}

func (s scrape) fleet() {
	fleet := s.status.Fleet
	if fleet == nil {
		return
	}
	inState := map[supervisor.State]int{supervisor.Parked: fleet.Parked}
	if s.isReading() {
		inState[supervisor.Running] = fleet.Running
		inState[supervisor.CatchingUp] = fleet.CatchingUp
	}
	for state, nodes := range inState {
		s.gauge("fleet_nodes", "Nodes in each state. Only the parked ones while upstream is not read.", float64(nodes), labels{"state": string(state)})
	}
	shard, _ := pipe.ParseShard(fleet.Shard) // The status holds what a Shard printed.
	s.gauge("fleet_shards", "How many shards the whole fleet has.", float64(shard.Count), labels{"shard": fleet.Shard})
}

// notices names a node only for a notice that the status lists, so there are at
// most [supervisor.MaxNotices] such series however large the fleet is.
func (s scrape) notices() {
	type series struct {
		kind pipe.NoticeKind
		node string
	}
	listed := map[series]int{}
	listedOfKind := map[pipe.NoticeKind]int{}
	for _, notice := range s.status.Notices {
		// An id comes from upstream, and one label that is not UTF-8 would fail the whole scrape.
		node := strings.ToValidUTF8(cmp.Or(notice.Node, s.status.Node), string(unicode.ReplacementChar))
		listed[series{kind: notice.Kind, node: node}]++
		listedOfKind[notice.Kind]++
	}
	for key, notices := range listed {
		s.gauge("node_notices", "The most urgent notices, by node. One about a whole fleet has no node_id.",
			float64(notices), labels{"kind": string(key.kind), "node_id": key.node})
	}

	total := 0
	for _, kind := range supervisor.NoticeKinds() {
		notices := s.status.NoticeCounts[kind]
		total += notices
		ofKind := labels{"kind": string(kind)}
		s.gauge("notices_by_kind", "Notices of each kind.", float64(notices), ofKind)
		s.gauge("notices_left_out", "Notices that tension_node_notices leaves out.", float64(notices-listedOfKind[kind]), ofKind)
	}
	s.gauge("notices", "Notices of all kinds.", float64(total), nil)
}

func (s scrape) totals() {
	totals := s.status.Totals
	inputs := map[string]uint64{"staged": totals.Staged, "released": totals.Released, "pulled": totals.Pulled}
	for kind, total := range inputs {
		s.counter("inputs_total", "Proposals staged and released, repeats aside, and pulls.", total, labels{"kind": kind})
	}
	s.counter("repeats_total", "Proposals staged or released again, and not counted again.", totals.Repeats, nil)
	s.counter("written_off_total", "Proposals that lost-after wrote off.", totals.WrittenOff, nil)
	s.counter("forgiven_total", "Releases without a Staged that lost-after forgave.", totals.Forgiven, nil)
	s.counter("outputs_total", "Outputs appended.", totals.Outputs, nil)
	s.counter("unreadable_events_total", "Upstream events not counted because their route could not read the body.", totals.Unreadable, nil)
	s.counter("append_conflicts_total", "Appends that lost to another writer.", totals.Conflicts, nil)
	s.counter("restarts_total", "Runs of the pipeline that ended in an error.", totals.Restarts, nil)
}

func (s scrape) gauge(name, help string, value float64, with labels) {
	s.send(prometheus.NewDesc(prefix+name, help, nil, with), prometheus.GaugeValue, value)
}

func (s scrape) counter(name, help string, total uint64, with labels) {
	s.send(prometheus.NewDesc(prefix+name, help, nil, with), prometheus.CounterValue, float64(total))
}

func (s scrape) send(desc *prometheus.Desc, kind prometheus.ValueType, value float64) {
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.metrics <- metric
}

func oneIf(is bool) float64 {
	if is {
		return 1
	}
	return 0
}
