# promtool test rules infra/prometheus/alerts.test.yaml
# Each test has one sample a minute, and names every alert that fires.
rule_files: [alerts.yaml]
evaluation_interval: 30s

tests:
  - name: every node is down or unready
    interval: 1m
    input_series:
      - series: lakefront_router_node_standing{instance="r",node="n1",standing="healthy"}
        values: 1x4 0x20
      - series: lakefront_router_node_standing{instance="r",node="n2",standing="healthy"}
        values: 1x4 0x20
      - series: lakefront_router_node_standing{instance="r",node="n1",standing="down"}
        values: 0x4 1x20
      - series: lakefront_router_node_standing{instance="r",node="n2",standing="unready"}
        values: 0x4 1x20
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples: [{ labels: '{alertname="LakefrontNoNodeServes"}', value: 1 }]

  - name: a node loses the journal
    interval: 1m
    input_series:
      - series: lakefront_node_journal_up{instance="n1"}
        values: 1x4 0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples: [{ labels: '{alertname="LakefrontJournalDown"}', value: 1 }]

  - name: a condition needs an operator, and the alert names its cause
    interval: 1m
    input_series:
      - series: lakefront_node_condition{instance="n1",cause="journal_full"}
        values: 0x4 1x20
      - series: lakefront_node_condition{instance="n2",cause="journal_full"}
        values: 0x4 1x20
      - series: lakefront_node_condition{instance="n1",cause="journal_disk_full"}
        values: 0x25
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{ labels: '{alertname="LakefrontNeedsOperator",cause="journal_full"}', value: 1 }]

  - name: the object store is down while the journal is up
    interval: 1m
    input_series:
      - series: lakefront_node_condition{instance="n1",cause="objects_unavailable"}
        values: 0x4 1x20
      - series: lakefront_node_condition{instance="n1",cause="objects_full"}
        values: 0x25
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          [{ labels: '{alertname="LakefrontNeedsOperator",cause="objects_unavailable"}', value: 1 }]

  - name: one log is quarantined
    interval: 1m
    input_series:
      - series: lakefront_node_stopped_logs{instance="n1",reason="quarantined"}
        values: 0x4 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="LakefrontLogStopped"}', value: 1 }]

  - name: a node stays down for longer than a restart
    interval: 1m
    input_series:
      - series: up{instance="n1",job="lakefront-node"}
        values: 1x4 0x20
      - series: up{instance="other",job="other"}
        values: 0x25
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples: [{ labels: '{alertname="LakefrontServerDown"}', value: 1 }]

  - name: one of two nodes is down, and the other only demoted
    interval: 1m
    input_series:
      - series: lakefront_router_node_standing{instance="r",node="n1",standing="healthy"}
        values: 1x4 0x20
      - series: lakefront_router_node_standing{instance="r",node="n2",standing="demoted"}
        values: 1x25
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="LakefrontNoSpareNode"}', value: 1 }]

  - name: a single write is uncertain
    interval: 1m
    input_series:
      - series: lakefront_router_requests_total{instance="r",kind="mutate.insert",outcome="uncertain"}
        values: 0x4 1x20
      - series: lakefront_router_requests_total{instance="r",kind="mutate.insert",outcome="refused"}
        values: 0+9x25
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="LakefrontUncertainWrites"}', value: 1 }]

  - name: a tenth of the appends turn slow
    interval: 1m
    input_series:
      - series: lakefront_node_append_seconds_bucket{instance="n1",le="0.1"}
        values: 0+100x5 590+90x20
      - series: lakefront_node_append_seconds_bucket{instance="n1",le="0.25"}
        values: 0+100x26
      - series: lakefront_node_append_seconds_bucket{instance="n1",le="+Inf"}
        values: 0+100x26
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: [{ labels: '{alertname="LakefrontJournalSlow"}', value: 1 }]

  - name: half of the appends begin to lose
    interval: 1m
    input_series:
      - series: lakefront_node_appends_total{instance="n1",kind="board",outcome="accepted"}
        values: 0+100x30
      - series: lakefront_node_appends_total{instance="n1",kind="board",outcome="conflict"}
        values: 0+1x5 105+100x24
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 19m
        exp_samples: [{ labels: '{alertname="LakefrontAppendConflicts"}', value: 1 }]

  - name: the hedge budget stays empty
    interval: 1m
    input_series:
      - series: lakefront_router_copies_withheld_total{instance="r",reason="hedge"}
        values: 0x4 1+1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="LakefrontHedgeBudgetEmpty"}', value: 1 }]

  - name: a router keeps refusing
    interval: 1m
    input_series:
      - series: lakefront_router_admission_refusals_total{instance="r",resource="ordinary"}
        values: 0x4 5+5x20
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="LakefrontRouterOverloaded"}', value: 1 }]

  - name: a node keeps refusing
    interval: 1m
    input_series:
      - series: lakefront_node_replies_total{instance="n1",error="Overloaded"}
        values: 0x4 5+5x20
      - series: lakefront_node_replies_total{instance="n1",error="Forbidden"}
        values: 0+5x25
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="LakefrontNodeOverloaded"}', value: 1 }]

  - name: checkpoints fail more than once
    interval: 1m
    input_series:
      - series: lakefront_node_checkpoints_total{instance="n1",kind="board",result="failed"}
        values: 0x4 1x9 2 3 4x9
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: [{ labels: '{alertname="LakefrontCheckpointsFailing"}', value: 1 }]

  - name: evictions go from a few to many
    interval: 1m
    input_series:
      - series: lakefront_node_cache_evictions_total{instance="n1"}
        values: 0+6x5 630+600x24
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 22m
        exp_samples: [{ labels: '{alertname="LakefrontCacheThrashing"}', value: 1 }]

  - name: a process stays failed
    interval: 1m
    input_series:
      - series: lakefront_node_blocked_processes{instance="n1"}
        values: 0x4 2x20
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="LakefrontProcessesBlocked"}', value: 1 }]

  - name: a bridge stops
    interval: 1m
    input_series:
      - series: lakefront_node_stopped_bridges{instance="n1"}
        values: 0x4 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="LakefrontBridgeStopped"}', value: 1 }]

  - name: the two clocks part
    interval: 1m
    input_series:
      - series: lakefront_node_clock_error_seconds{instance="n1"}
        values: 0.25x4 3x20
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples: [{ labels: '{alertname="LakefrontClockUncertain"}', value: 1 }]

  - name: a task stays due
    interval: 1m
    input_series:
      - series: lakefront_node_maintenance_overdue_seconds{instance="n1"}
        values: 0x4 120+60x20
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="LakefrontMaintenanceOverdue"}', value: 1 }]

  - name: the archive falls behind
    interval: 1m
    input_series:
      - series: lakefront_node_archive_lag_seconds{instance="n1"}
        values: 30x4 90+60x20
      - series: lakefront_node_archive_lag_limit_seconds{instance="n1"}
        values: 60x25
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples: [{ labels: '{alertname="LakefrontArchiveBehind"}', value: 1 }]
