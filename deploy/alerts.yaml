# Prometheus alert rules. They assume no job name. Replicas are the processes that share a
# node_id, or in a fleet a shard, and the namespace label if their targets have one.
# So give the targets of two fleets different namespace labels.
groups:
  - name: detecting-tension
    rules:
      # The flows that have a ready replica.
      - record: flow:tension_ready:group
        expr: group by (namespace, shard, node_id) (tension_flow_info and on (job, instance) tension_ready == 1)

      # How many shards a fleet lacks. While it goes from 2 shards to 4 both splits are seen, and the more complete one counts.
      - record: fleet:tension_shards_missing:min
        expr: |
          min by (namespace) (
            max by (namespace, split) (label_replace(tension_fleet_shards, "split", "$1", "shard", ".*/(.*)"))
            - count by (namespace, split) (label_replace(flow:tension_ready:group{shard!=""}, "split", "$1", "shard", ".*/(.*)"))
          )

      # The notices of the ready replicas: a backlog may yet mend what the others see. A series
      # with no node_id is about a whole shard, or about the nodes that its metrics leave out.
      - record: node:tension_notices:max
        expr: |
          max by (namespace, shard, node_id, kind) (
            (tension_node_notices or tension_notices_left_out > 0) * on (job, instance) group_left (shard) tension_flow_info
            and on (job, instance) tension_ready == 1
          )

      # A flow whose replicas have all gone is remembered for 6 hours, and for good if no other is left.
      # A shard is not missed once another split serves the whole fleet.
      - alert: TensionDown
        expr: |
          (
            (
              group by (namespace, node_id) (last_over_time(tension_flow_info{shard=""}[6h]))
              or (
                group by (namespace, shard) (last_over_time(tension_flow_info{shard!=""}[6h]))
                unless on (namespace) fleet:tension_shards_missing:min == 0
              )
            )
            unless flow:tension_ready:group
          )
          or on () absent(tension_ready)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'No replica of {{ or $labels.node_id (and $labels.shard (print "shard " $labels.shard)) "any node" }} is ready.'
          runbook_url: docs/alerts.md#tensiondown

      # This finds a shard that was never started too, which TensionDown cannot know of.
      - alert: TensionShardMissing
        expr: fleet:tension_shards_missing:min > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The fleet lacks {{ $value }} of its shards.
          runbook_url: docs/alerts.md#tensionshardmissing

      - alert: TensionLagging
        expr: min by (namespace, shard, node_id) (tension_lag_seconds * on (job, instance) group_right () tension_flow_info) > 5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Every replica of {{ or $labels.node_id (print "shard " $labels.shard) }} is at least {{ $value | humanizeDuration }} behind.
          runbook_url: docs/alerts.md#tensionlagging

      # tension_stuck does not say which of a fleet's nodes are stuck, and the notices do.
      - alert: TensionCountStuck
        expr: |
          group by (namespace, shard, node_id) (
            (tension_flow_info{shard=""} and on (job, instance) tension_stuck == 1 and on (job, instance) tension_ready == 1)
            or node:tension_notices:max{kind="stuck", shard!=""}
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The count of {{ or $labels.node_id "further nodes" }} is stuck.
          runbook_url: docs/alerts.md#tensioncountstuck

      # A rolling update to other routes parks nodes in the old pods until those are stopped.
      - alert: TensionNodeParked
        expr: node:tension_notices:max{kind="parked"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Nothing is written for {{ or $labels.node_id "further nodes" }}.
          runbook_url: docs/alerts.md#tensionnodeparked

      - alert: TensionNodeUnserved
        expr: node:tension_notices:max{kind="unserved"}
        labels: {severity: warning}
        annotations:
          summary: Shard {{ $labels.shard }} leaves out nodes that have turned up.
          runbook_url: docs/alerts.md#tensionnodeunserved

      - alert: TensionRoutesSuspect
        expr: node:tension_notices:max{kind="routes"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A stream name or the id of {{ or $labels.node_id (print "shard " $labels.shard) }} looks wrong.
          runbook_url: docs/alerts.md#tensionroutessuspect

      # A release may overtake its Staged, so some node of a large fleet is nearly always in debt.
      # Each node has a series of its own, and so only a debt that stands gets through the wait.
      - alert: TensionCountInDebt
        expr: node:tension_notices:max{kind="debt"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More is released than staged for {{ or $labels.node_id "further nodes" }}.
          runbook_url: docs/alerts.md#tensioncountindebt

      - alert: TensionCountUncertain
        expr: node:tension_notices:max{kind=~"history|fallback"}
        labels: {severity: warning}
        annotations:
          summary: A count of {{ or $labels.node_id (print "shard " $labels.shard) }} may be wrong.
          runbook_url: docs/alerts.md#tensioncountuncertain

      # A process that writes off in its backlog shows a counter that has never been 0, and so has no increase.
      - alert: TensionWrittenOff
        expr: |
          group by (namespace, shard, node_id) (
            tension_flow_info and on (job, instance) (
              increase(tension_written_off_total[15m]) > 0
              or increase(tension_forgiven_total[15m]) > 0
              or (tension_written_off_total + tension_forgiven_total > 0 unless tension_written_off_total offset 15m)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: Proposals were written off, or a debt forgiven, for {{ or $labels.node_id (print "shard " $labels.shard) }}.
          runbook_url: docs/alerts.md#tensionwrittenoff

      - alert: TensionUnreadableEvents
        expr: node:tension_notices:max{kind="unreadable"}
        labels: {severity: warning}
        annotations:
          summary: An upstream event could not be counted for {{ or $labels.node_id (print "shard " $labels.shard) }}.
          runbook_url: docs/alerts.md#tensionunreadableevents

      - alert: TensionStrayEvents
        expr: node:tension_notices:max{kind=~"stray|takeover"}
        labels: {severity: warning}
        annotations:
          summary: Another program has written to an output stream of {{ or $labels.node_id (print "shard " $labels.shard) }}.
          runbook_url: docs/alerts.md#tensionstrayevents

      - alert: TensionWriteRefused
        expr: node:tension_notices:max{kind=~"checkpoint|retention"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The store refuses a {{ $labels.kind }} write for {{ or $labels.node_id (print "shard " $labels.shard) }}.
          runbook_url: docs/alerts.md#tensionwriterefused

      - alert: TensionDegraded
        expr: tension_state{state="degraded"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is working around its projection.'
          runbook_url: docs/alerts.md#tensiondegraded

      - alert: TensionReplicaNotReady
        expr: tension_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is not ready.'
          runbook_url: docs/alerts.md#tensionreplicanotready
