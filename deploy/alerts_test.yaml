# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one ready replica is enough, and another node is no help
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{instance="a",node_id="n1"}', values: '1x30'}
      - {series: 'tension_ready{instance="a"}', values: '0x30'}
      - {series: 'tension_flow_info{instance="b",node_id="n1"}', values: '1x30'}
      - {series: 'tension_ready{instance="b"}', values: '1x19 0x10'}
      - {series: 'tension_flow_info{instance="c",node_id="n2"}', values: '1x30'}
      - {series: 'tension_ready{instance="c"}', values: '1x30'}
    alert_rule_test:
      - {eval_time: 14m, alertname: TensionReplicaNotReady}
      - eval_time: 16m
        alertname: TensionReplicaNotReady
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: 'a is not ready.', runbook_url: 'docs/alerts.md#tensionreplicanotready'}
      - {eval_time: 20m, alertname: TensionDown}
      - eval_time: 22m
        alertname: TensionDown
        exp_alerts:
          - exp_labels: {severity: critical, node_id: n1}
            exp_annotations: {summary: 'No replica of n1 is ready.', runbook_url: 'docs/alerts.md#tensiondown'}

  - name: a node of the same id in another namespace is no help
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{instance="a",namespace="live",node_id="n1"}', values: '1x30'}
      - {series: 'tension_ready{instance="a",namespace="live"}', values: '0x30'}
      - {series: 'tension_flow_info{instance="b",namespace="trial",node_id="n1"}', values: '1x30'}
      - {series: 'tension_ready{instance="b",namespace="trial"}', values: '1x30'}
    alert_rule_test:
      - eval_time: 2m
        alertname: TensionDown
        exp_alerts:
          - exp_labels: {severity: critical, namespace: live, node_id: n1}
            exp_annotations: {summary: 'No replica of n1 is ready.', runbook_url: 'docs/alerts.md#tensiondown'}

  - name: a node that vanishes is down
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{instance="a",node_id="n1"}', values: '1x4 stale'}
      - {series: 'tension_ready{instance="a"}', values: '1x4 stale'}
    alert_rule_test:
      - {eval_time: 4m, alertname: TensionDown}
      - eval_time: 30m
        alertname: TensionDown
        exp_alerts:
          - exp_labels: {severity: critical, node_id: n1}
            exp_annotations: {summary: 'No replica of n1 is ready.', runbook_url: 'docs/alerts.md#tensiondown'}
      - eval_time: 7h
        alertname: TensionDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 'No replica of any node is ready.', runbook_url: 'docs/alerts.md#tensiondown'}

  - name: a shard is down once both its replicas are, and another shard is no help
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{instance="a",shard="0/2"}', values: '1x30'}
      - {series: 'tension_ready{instance="a"}', values: '0x30'}
      - {series: 'tension_fleet_shards{instance="a",shard="0/2"}', values: '2x30'}
      - {series: 'tension_flow_info{instance="b",shard="0/2"}', values: '1x9 stale'}
      - {series: 'tension_ready{instance="b"}', values: '1x9 stale'}
      - {series: 'tension_fleet_shards{instance="b",shard="0/2"}', values: '2x9 stale'}
      - {series: 'tension_flow_info{instance="c",shard="1/2"}', values: '1x30'}
      - {series: 'tension_ready{instance="c"}', values: '1x30'}
      - {series: 'tension_fleet_shards{instance="c",shard="1/2"}', values: '2x30'}
    alert_rule_test:
      - {eval_time: 9m, alertname: TensionDown}
      - eval_time: 12m
        alertname: TensionDown
        exp_alerts:
          - exp_labels: {severity: critical, shard: 0/2}
            exp_annotations: {summary: 'No replica of shard 0/2 is ready.', runbook_url: 'docs/alerts.md#tensiondown'}

  - name: a shard that never started is missed, until a new split is whole and the old one may go
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{instance="old",shard="0/1"}', values: '1x2 stale'}
      - {series: 'tension_ready{instance="old"}', values: '1x2 stale'}
      - {series: 'tension_fleet_shards{instance="old",shard="0/1"}', values: '1x2 stale'}
      - {series: 'tension_flow_info{instance="a",shard="0/2"}', values: '1x30'}
      - {series: 'tension_ready{instance="a"}', values: '1x30'}
      - {series: 'tension_fleet_shards{instance="a",shard="0/2"}', values: '2x30'}
      - {series: 'tension_flow_info{instance="b",shard="0/2"}', values: '1x30'}
      - {series: 'tension_ready{instance="b"}', values: '1x30'}
      - {series: 'tension_fleet_shards{instance="b",shard="0/2"}', values: '2x30'}
      - {series: 'tension_flow_info{instance="c",shard="1/2"}', values: '_x20 1x10'}
      - {series: 'tension_ready{instance="c"}', values: '_x20 1x10'}
      - {series: 'tension_fleet_shards{instance="c",shard="1/2"}', values: '_x20 2x10'}
    alert_rule_test:
      - {eval_time: 2m, alertname: TensionDown}
      - {eval_time: 12m, alertname: TensionShardMissing}
      - eval_time: 14m
        alertname: TensionShardMissing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 'The fleet lacks 1 of its shards.', runbook_url: 'docs/alerts.md#tensionshardmissing'}
      - eval_time: 14m
        alertname: TensionDown
        exp_alerts:
          - exp_labels: {severity: critical, shard: 0/1}
            exp_annotations: {summary: 'No replica of shard 0/1 is ready.', runbook_url: 'docs/alerts.md#tensiondown'}
      - {eval_time: 22m, alertname: TensionShardMissing}
      - {eval_time: 22m, alertname: TensionDown}

  - name: lag counts only when every replica has it
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{instance="a",node_id="n1"}', values: '1x30'}
      - {series: 'tension_ready{instance="a"}', values: '1x30'}
      - {series: 'tension_flow_info{instance="b",node_id="n1"}', values: '1x30'}
      - {series: 'tension_ready{instance="b"}', values: '1x30'}
      - {series: 'tension_flow_info{instance="c",shard="0/2"}', values: '1x30'}
      - {series: 'tension_ready{instance="c"}', values: '1x30'}
      - {series: 'tension_fleet_shards{instance="c",shard="0/2"}', values: '2x30'}
      - {series: 'tension_flow_info{instance="d",shard="1/2"}', values: '1x30'}
      - {series: 'tension_ready{instance="d"}', values: '1x30'}
      - {series: 'tension_fleet_shards{instance="d",shard="1/2"}', values: '2x30'}
      - {series: 'tension_lag_seconds{instance="a"}', values: '600x30'}
      - {series: 'tension_lag_seconds{instance="b"}', values: '0x9 30x20'}
      - {series: 'tension_lag_seconds{instance="c"}', values: '0x30'}
      - {series: 'tension_lag_seconds{instance="d"}', values: '0x9 9x20'}
    alert_rule_test:
      - {eval_time: 11m, alertname: TensionLagging}
      - eval_time: 12m
        alertname: TensionLagging
        exp_alerts:
          - exp_labels: {severity: critical, node_id: n1}
            exp_annotations: {summary: 'Every replica of n1 is at least 30s behind.', runbook_url: 'docs/alerts.md#tensionlagging'}
          - exp_labels: {severity: critical, shard: 1/2}
            exp_annotations: {summary: 'Every replica of shard 1/2 is at least 9s behind.', runbook_url: 'docs/alerts.md#tensionlagging'}

  - name: a stuck count alerts once for its replicas, and not in a backlog
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{instance="a",node_id="n1"}', values: '1x30'}
      - {series: 'tension_ready{instance="a"}', values: '0x9 1x20'}
      - {series: 'tension_flow_info{instance="b",node_id="n1"}', values: '1x30'}
      - {series: 'tension_ready{instance="b"}', values: '0x9 1x20'}
      - {series: 'tension_stuck{instance="a"}', values: '1x9 0x4 1x4 0x10'}
      - {series: 'tension_stuck{instance="b"}', values: '1x9 0x4 1x4 0x10'}
    alert_rule_test:
      - {eval_time: 9m, alertname: TensionCountStuck}
      - {eval_time: 16m, alertname: TensionCountStuck}
      - eval_time: 18m
        alertname: TensionCountStuck
        exp_alerts:
          - exp_labels: {severity: critical, node_id: n1}
            exp_annotations: {summary: 'The count of n1 is stuck.', runbook_url: 'docs/alerts.md#tensioncountstuck'}
      - {eval_time: 21m, alertname: TensionCountStuck}

  - name: a fleet names its parked and stuck nodes, and alerts for those that it leaves out
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{instance="a",shard="1/2"}', values: '1x30'}
      - {series: 'tension_ready{instance="a"}', values: '1x30'}
      - {series: 'tension_fleet_shards{instance="a",shard="1/2"}', values: '2x30'}
      - {series: 'tension_flow_info{instance="b",shard="1/2"}', values: '1x30'}
      - {series: 'tension_ready{instance="b"}', values: '1x30'}
      - {series: 'tension_fleet_shards{instance="b",shard="1/2"}', values: '2x30'}
      - {series: 'tension_node_notices{instance="a",kind="parked",node_id="p"}', values: '1x30'}
      - {series: 'tension_node_notices{instance="b",kind="parked",node_id="p"}', values: '1x30'}
      - {series: 'tension_node_notices{instance="a",kind="stuck",node_id="s"}', values: '1x30'}
      - {series: 'tension_node_notices{instance="b",kind="stuck",node_id="s"}', values: '1x30'}
      - {series: 'tension_notices_left_out{instance="a",kind="parked"}', values: '0x30'}
      - {series: 'tension_notices_left_out{instance="a",kind="stuck"}', values: '500x30'}
    alert_rule_test:
      - {eval_time: 4m, alertname: TensionNodeParked}
      - eval_time: 6m
        alertname: TensionNodeParked
        exp_alerts:
          - exp_labels: {severity: critical, shard: 1/2, node_id: p, kind: parked}
            exp_annotations: {summary: 'Nothing is written for p.', runbook_url: 'docs/alerts.md#tensionnodeparked'}
      - eval_time: 6m
        alertname: TensionCountStuck
        exp_alerts:
          - exp_labels: {severity: critical, shard: 1/2, node_id: s}
            exp_annotations: {summary: 'The count of s is stuck.', runbook_url: 'docs/alerts.md#tensioncountstuck'}
          - exp_labels: {severity: critical, shard: 1/2}
            exp_annotations: {summary: 'The count of further nodes is stuck.', runbook_url: 'docs/alerts.md#tensioncountstuck'}

  - name: debts that pass from node to node are no alert, and one that stands is
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{instance="a",shard="0/1"}', values: '1x30'}
      - {series: 'tension_ready{instance="a"}', values: '1x30'}
      - {series: 'tension_fleet_shards{instance="a",shard="0/1"}', values: '1x30'}
      - {series: 'tension_node_notices{instance="a",kind="debt",node_id="x"}', values: '1x7 stale'}
      - {series: 'tension_node_notices{instance="a",kind="debt",node_id="y"}', values: '_x7 1x7 stale'}
      - {series: 'tension_node_notices{instance="a",kind="debt",node_id="z"}', values: '_x14 1x16'}
    alert_rule_test:
      - {eval_time: 20m, alertname: TensionCountInDebt}
      - eval_time: 30m
        alertname: TensionCountInDebt
        exp_alerts:
          - exp_labels: {severity: warning, shard: 0/1, node_id: z, kind: debt}
            exp_annotations: {summary: 'More is released than staged for z.', runbook_url: 'docs/alerts.md#tensioncountindebt'}

  - name: a write-off or a forgiven debt alerts for a while, also from before the first scrape
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{instance="a",node_id="n1"}', values: '1x60'}
      - {series: 'tension_ready{instance="a"}', values: '1x60'}
      - {series: 'tension_flow_info{instance="b",node_id="n2"}', values: '1x60'}
      - {series: 'tension_ready{instance="b"}', values: '1x60'}
      - {series: 'tension_flow_info{instance="c",shard="0/1"}', values: '1x60'}
      - {series: 'tension_written_off_total{instance="a"}', values: '0x19 1x40'}
      - {series: 'tension_forgiven_total{instance="a"}', values: '0x60'}
      - {series: 'tension_written_off_total{instance="b"}', values: '0x60'}
      - {series: 'tension_forgiven_total{instance="b"}', values: '0x19 2x40'}
      - {series: 'tension_written_off_total{instance="c"}', values: '3x60'}
      - {series: 'tension_forgiven_total{instance="c"}', values: '0x60'}
    alert_rule_test:
      - eval_time: 1m
        alertname: TensionWrittenOff
        exp_alerts:
          - exp_labels: {severity: warning, shard: 0/1}
            exp_annotations: {summary: 'Proposals were written off, or a debt forgiven, for shard 0/1.', runbook_url: 'docs/alerts.md#tensionwrittenoff'}
      - {eval_time: 19m, alertname: TensionWrittenOff}
      - eval_time: 21m
        alertname: TensionWrittenOff
        exp_alerts:
          - exp_labels: {severity: warning, node_id: n1}
            exp_annotations: {summary: 'Proposals were written off, or a debt forgiven, for n1.', runbook_url: 'docs/alerts.md#tensionwrittenoff'}
          - exp_labels: {severity: warning, node_id: n2}
            exp_annotations: {summary: 'Proposals were written off, or a debt forgiven, for n2.', runbook_url: 'docs/alerts.md#tensionwrittenoff'}
      - {eval_time: 40m, alertname: TensionWrittenOff}

  - name: the other notices, of a single node and of a whole shard
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{instance="a",node_id="n1"}', values: '1x30'}
      - {series: 'tension_ready{instance="a"}', values: '1x30'}
      - {series: 'tension_flow_info{instance="b",shard="0/1"}', values: '1x30'}
      - {series: 'tension_ready{instance="b"}', values: '1x30'}
      - {series: 'tension_fleet_shards{instance="b",shard="0/1"}', values: '1x30'}
      - {series: 'tension_node_notices{instance="a",kind="routes",node_id="n1"}', values: '1x9 stale'}
      - {series: 'tension_node_notices{instance="a",kind="fallback",node_id="n1"}', values: '1x9 stale'}
      - {series: 'tension_node_notices{instance="a",kind="unreadable",node_id="n1"}', values: '1x9 stale'}
      - {series: 'tension_node_notices{instance="a",kind="stray",node_id="n1"}', values: '1x9 stale'}
      - {series: 'tension_node_notices{instance="b",kind="unserved"}', values: '1x9 stale'}
      - {series: 'tension_node_notices{instance="b",kind="checkpoint"}', values: '1x9 stale'}
    alert_rule_test:
      - eval_time: 6m
        alertname: TensionRoutesSuspect
        exp_alerts:
          - exp_labels: {severity: warning, node_id: n1, kind: routes}
            exp_annotations: {summary: 'A stream name or the id of n1 looks wrong.', runbook_url: 'docs/alerts.md#tensionroutessuspect'}
      - eval_time: 6m
        alertname: TensionCountUncertain
        exp_alerts:
          - exp_labels: {severity: warning, node_id: n1, kind: fallback}
            exp_annotations: {summary: 'A count of n1 may be wrong.', runbook_url: 'docs/alerts.md#tensioncountuncertain'}
      - eval_time: 6m
        alertname: TensionUnreadableEvents
        exp_alerts:
          - exp_labels: {severity: warning, node_id: n1, kind: unreadable}
            exp_annotations: {summary: 'An upstream event could not be counted for n1.', runbook_url: 'docs/alerts.md#tensionunreadableevents'}
      - eval_time: 6m
        alertname: TensionStrayEvents
        exp_alerts:
          - exp_labels: {severity: warning, node_id: n1, kind: stray}
            exp_annotations: {summary: 'Another program has written to an output stream of n1.', runbook_url: 'docs/alerts.md#tensionstrayevents'}
      - eval_time: 6m
        alertname: TensionNodeUnserved
        exp_alerts:
          - exp_labels: {severity: warning, shard: 0/1, kind: unserved}
            exp_annotations: {summary: 'Shard 0/1 leaves out nodes that have turned up.', runbook_url: 'docs/alerts.md#tensionnodeunserved'}
      - eval_time: 6m
        alertname: TensionWriteRefused
        exp_alerts:
          - exp_labels: {severity: warning, shard: 0/1, kind: checkpoint}
            exp_annotations: {summary: 'The store refuses a checkpoint write for shard 0/1.', runbook_url: 'docs/alerts.md#tensionwriterefused'}
      - {eval_time: 11m, alertname: TensionUnreadableEvents}

  - name: a short failover passes, and a long one does not
    interval: 1m
    input_series:
      - {series: 'tension_state{instance="a",state="degraded"}', values: '1x2 0x6 1x20'}
      - {series: 'tension_state{instance="b",state="running"}', values: '1x30'}
    alert_rule_test:
      - {eval_time: 6m, alertname: TensionDegraded}
      - eval_time: 16m
        alertname: TensionDegraded
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, state: degraded}
            exp_annotations: {summary: 'a is working around its projection.', runbook_url: 'docs/alerts.md#tensiondegraded'}
