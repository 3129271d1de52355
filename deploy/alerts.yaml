# Prometheus alert rules. They assume no job name: replicas are grouped by the node_id
# of tension_flow_info. docs/operations.md has a section for each alert.
groups:
  - name: detecting-tension
    rules:
      # A node whose replicas have all gone is remembered for 6 hours, and for good if no other is left.
      - alert: TensionDown
        expr: |
          (
            group by (node_id) (last_over_time(tension_flow_info[6h]))
            unless group by (node_id) (tension_flow_info and on (job, instance) tension_ready == 1)
          )
          or on () absent(tension_ready)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'No replica of {{ or $labels.node_id "any node" }} is ready.'

      - alert: TensionLagging
        expr: |
          min by (node_id) (
            tension_lag_seconds * on (job, instance) group_right () tension_flow_info
          ) > 5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Every replica of {{ $labels.node_id }} is at least {{ $value | humanizeDuration }} behind.

      - alert: TensionCountStuck
        expr: |
          max by (node_id) (
            tension_unanswered_pulls * on (job, instance) group_right () tension_flow_info
            and on (job, instance) tension_ready == 1
          ) >= 50
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.node_id }} has seen {{ $value }} pulls with proposals in transit and none released.'

      - alert: TensionDegraded
        expr: tension_state{state="degraded"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is working around its projection.'

      - alert: TensionReplicaNotReady
        expr: tension_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is not ready.'

      - alert: TensionUnreadableEvents
        expr: increase(tension_unreadable_events_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} could not count an upstream event.'
