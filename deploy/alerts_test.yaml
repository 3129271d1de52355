# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one ready replica is enough, and another node is no help
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{job="j",instance="a",node_id="n1"}', values: '1x30'}
      - {series: 'tension_flow_info{job="j",instance="b",node_id="n1"}', values: '1x30'}
      - {series: 'tension_flow_info{job="j",instance="c",node_id="n2"}', values: '1x30'}
      - {series: 'tension_ready{job="j",instance="a"}', values: '0x30'}
      - {series: 'tension_ready{job="j",instance="b"}', values: '1x19 0x10'}
      - {series: 'tension_ready{job="j",instance="c"}', values: '1x30'}
    alert_rule_test:
      - {eval_time: 14m, alertname: TensionReplicaNotReady}
      - eval_time: 16m
        alertname: TensionReplicaNotReady
        exp_alerts:
          - exp_labels: {severity: warning, job: j, instance: a}
            exp_annotations: {summary: a is not ready.}
      - {eval_time: 20m, alertname: TensionDown}
      - eval_time: 22m
        alertname: TensionDown
        exp_alerts:
          - exp_labels: {severity: critical, node_id: n1}
            exp_annotations: {summary: No replica of n1 is ready.}

  - name: a node that vanishes is down
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{job="j",instance="a",node_id="n1"}', values: '1x4 stale'}
      - {series: 'tension_ready{job="j",instance="a"}', values: '1x4 stale'}
    alert_rule_test:
      - {eval_time: 4m, alertname: TensionDown}
      - eval_time: 30m
        alertname: TensionDown
        exp_alerts:
          - exp_labels: {severity: critical, node_id: n1}
            exp_annotations: {summary: No replica of n1 is ready.}
      - eval_time: 7h
        alertname: TensionDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No replica of any node is ready.}

  - name: lag counts only when every replica has it
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{job="j",instance="a",node_id="n1"}', values: '1x30'}
      - {series: 'tension_flow_info{job="j",instance="b",node_id="n1"}', values: '1x30'}
      - {series: 'tension_lag_seconds{job="j",instance="a"}', values: '600x30'}
      - {series: 'tension_lag_seconds{job="j",instance="b"}', values: '0x9 30x20'}
    alert_rule_test:
      - {eval_time: 9m, alertname: TensionLagging}
      - {eval_time: 11m, alertname: TensionLagging}
      - eval_time: 12m
        alertname: TensionLagging
        exp_alerts:
          - exp_labels: {severity: critical, node_id: n1}
            exp_annotations: {summary: Every replica of n1 is at least 30s behind.}

  - name: a stuck count, but not in a backlog
    interval: 1m
    input_series:
      - {series: 'tension_flow_info{job="j",instance="a",node_id="n1"}', values: '1x30'}
      - {series: 'tension_ready{job="j",instance="a"}', values: '0x9 1x20'}
      - {series: 'tension_unanswered_pulls{job="j",instance="a"}', values: '900x9 49x4 60x4 0x10'}
    alert_rule_test:
      - {eval_time: 9m, alertname: TensionCountStuck}
      - {eval_time: 14m, alertname: TensionCountStuck}
      - eval_time: 18m
        alertname: TensionCountStuck
        exp_alerts:
          - exp_labels: {severity: critical, node_id: n1}
            exp_annotations: {summary: n1 has seen 60 pulls with proposals in transit and none released.}
      - {eval_time: 21m, alertname: TensionCountStuck}

  - name: a short failover passes, and a long one does not
    interval: 1m
    input_series:
      - {series: 'tension_state{job="j",instance="a",state="degraded"}', values: '1x2 0x6 1x20'}
      - {series: 'tension_state{job="j",instance="b",state="running"}', values: '1x30'}
    alert_rule_test:
      - {eval_time: 6m, alertname: TensionDegraded}
      - eval_time: 16m
        alertname: TensionDegraded
        exp_alerts:
          - exp_labels: {severity: warning, job: j, instance: a, state: degraded}
            exp_annotations: {summary: a is working around its projection.}

  - name: an unreadable event
    interval: 1m
    input_series:
      - {series: 'tension_unreadable_events_total{job="j",instance="a"}', values: '0x4 1x30'}
    alert_rule_test:
      - {eval_time: 4m, alertname: TensionUnreadableEvents}
      - eval_time: 6m
        alertname: TensionUnreadableEvents
        exp_alerts:
          - exp_labels: {severity: warning, job: j, instance: a}
            exp_annotations: {summary: a could not count an upstream event.}
      - {eval_time: 25m, alertname: TensionUnreadableEvents}
