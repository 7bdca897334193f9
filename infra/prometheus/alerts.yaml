groups:
  - name: lakefront
    rules:
      - alert: LakefrontNoNodeServes
        expr: sum by (instance) (lakefront_router_node_standing{standing=~"healthy|demoted"}) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Router {{ $labels.instance }} has no node that can serve"
          remedy: See each node's standing in the console, and run lakefront doctor.

      - alert: LakefrontJournalDown
        expr: lakefront_node_journal_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Node {{ $labels.instance }} cannot use the journal"
          remedy: The node's log names the cause. Redis may be down or no longer durable, or the node may be waiting for lakefront upgrade.

      - alert: LakefrontNeedsOperator
        expr: max by (cause) (lakefront_node_condition) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "A node reports {{ $labels.cause }}"
          remedy: Run lakefront doctor, which names the nodes and the remedy. Their logs have the details.

      - alert: LakefrontLogStopped
        expr: max by (reason) (lakefront_node_stopped_logs{reason=~"quarantined|corrupt"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "A board or realm is {{ $labels.reason }}, and refuses every request"
          remedy: The nodes' logs name it. Run lakefront verify, then restore it or accept the loss.

      - alert: LakefrontServerDown
        expr: up{job=~"lakefront-.+"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          remedy: Start it again. It held no data.

      - alert: LakefrontNoSpareNode
        expr: sum by (instance) (lakefront_router_node_standing{standing=~"healthy|demoted"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Router {{ $labels.instance }} has one node left, so it cannot hedge or fail over"
          remedy: Bring a node back, or add one.

      - alert: LakefrontUncertainWrites
        expr: sum(increase(lakefront_router_requests_total{outcome="uncertain"}[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Callers were told that a write may or may not have been applied"
          remedy: The router logs each with its request id. A caller settles it by sending it again with its key.

      - alert: LakefrontJournalSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(lakefront_node_append_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Appends of node {{ $labels.instance }} take over 100 ms at the 99th percentile"
          remedy: Look at the journal's disk, and at the network between it and the node.

      - alert: LakefrontAppendConflicts
        expr: >-
          sum(rate(lakefront_node_appends_total{outcome="conflict"}[5m]))
          / sum(rate(lakefront_node_appends_total[5m])) > 0.2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a fifth of the appends lose a race with another node"
          remedy: Give every router the same node URLs, and send clients through a router.

      - alert: LakefrontHedgeBudgetEmpty
        expr: rate(lakefront_router_copies_withheld_total{reason="hedge"}[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Router {{ $labels.instance }} keeps withholding hedges for want of budget"
          remedy: Every node is slow at once, for one tenant or for all. Look at the journal, and at the nodes' CPU.

      - alert: LakefrontRouterOverloaded
        expr: rate(lakefront_router_admission_refusals_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Router {{ $labels.instance }} keeps refusing for want of room ({{ $labels.resource }})"
          remedy: Add a router or raise that bound, unless one tenant is only being held to its share.

      - alert: LakefrontNodeOverloaded
        expr: sum by (instance) (rate(lakefront_node_replies_total{error="Overloaded"}[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.instance }} keeps refusing for want of room"
          remedy: Add a node or raise the bound, unless one tenant is only being held to its share.

      - alert: LakefrontCheckpointsFailing
        expr: increase(lakefront_node_checkpoints_total{result="failed"}[15m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "Checkpoints of node {{ $labels.instance }} keep failing, so the journal grows"
          remedy: The node's log has the cause. The object store may be down or full.

      - alert: LakefrontCacheThrashing
        expr: rate(lakefront_node_cache_evictions_total[5m]) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.instance }} evicts more than one log a second"
          remedy: Raise --cache-bytes-max, or add a node.

      - alert: LakefrontProcessesBlocked
        expr: max(lakefront_node_blocked_processes) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A failed turn blocks a process"
          remedy: Mend the worker, then retry or skip the input.

      - alert: LakefrontBridgeStopped
        expr: max(lakefront_node_stopped_bridges) > 0
        labels: { severity: warning }
        annotations:
          summary: "A bridge has stopped and waits for an operator"
          remedy: Find why it stopped, then resume it.

      - alert: LakefrontClockUncertain
        expr: lakefront_node_clock_error_seconds > 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The clock of node {{ $labels.instance }} may be wrong by over a second, so timers may not fire"
          remedy: Check NTP on the node's machine and on the journal's.

      - alert: LakefrontMaintenanceOverdue
        expr: max(lakefront_node_maintenance_overdue_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A realm's timers or collection are over a minute late"
          remedy: Check the nodes' clocks and logs.

      - alert: LakefrontArchiveBehind
        expr: max(lakefront_node_archive_lag_seconds / lakefront_node_archive_lag_limit_seconds) > 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The objects trail the journal by more than --archive-lag-ms, so a recovery would lose more"
          remedy: Check the object store, and look for a stopped log or failed flushes in the nodes' logs.
