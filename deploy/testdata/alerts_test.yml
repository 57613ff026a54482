rule_files: [../alerts.yml]
tests:
  - name: one refusal fires, and then clears
    interval: 1m
    input_series:
      - {series: 'fenceproxy_crossings_total{mode="enforce"}', values: 0 0 1x20}
      - {series: 'fenceproxy_crossings_total{mode="observe"}', values: 0x22}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 1m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="FenceproxyUpsertRefused"}', value: 1}]
      - {expr: ALERTS, eval_time: 20m}

  - name: one failed dial is no outage
    interval: 1m
    input_series:
      - {series: 'fenceproxy_upstream_errors_total{stage="connect",instance="blip"}', values: 0 1x10}
      - {series: 'fenceproxy_upstream_errors_total{stage="connect",instance="outage"}', values: 0+5x11}
    promql_expr_test:
      - expr: count by (alertname, instance) (count_over_time(ALERTS{alertstate="firing"}[10m]))
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FenceproxyUpstreamUnreachable",instance="outage"}', value: 1}]

  - name: a row that may have changed is critical
    interval: 1m
    input_series:
      - {series: 'fenceproxy_crossings_total{mode="observe",protocol="mysql"}', values: 0+1x10}
      - {series: 'fenceproxy_foreign_writes_total{protocol="mysql"}', values: 0+1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FenceproxyUpsertCrossed"}', value: 1}]

  - name: a row that was spared is not
    interval: 1m
    input_series:
      - {series: 'fenceproxy_crossings_total{mode="observe",protocol="mysql"}', values: 0+1x10}
      - {series: 'fenceproxy_foreign_writes_total{protocol="mysql"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FenceproxyUpsertWouldBeRefused"}', value: 1}]

  - name: a lost fence
    interval: 1m
    input_series:
      - {series: 'fenceproxy_fences_lost_total', values: 0 1x9}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FenceproxyFenceLost"}', value: 1}]

  - name: a rejection
    interval: 1m
    input_series:
      - {series: 'fenceproxy_rejections_total{cause="form"}', values: 0+1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FenceproxyStatementRejected"}', value: 1}]

  - name: an upsert that cannot be fenced, among others that are
    interval: 1m
    input_series:
      - {series: 'fenceproxy_upserts_total{action="would_reject"}', values: 0+1x10}
      - {series: 'fenceproxy_upserts_total{action="inline"}', values: 0+1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FenceproxyUpsertNotFenced"}', value: 1}]

  - name: a routine
    interval: 1m
    input_series:
      - {series: 'fenceproxy_unreachable_routines_total', values: 0+1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FenceproxyRoutineHoldsUpsert"}', value: 1}]

  - name: a proxy that is down
    interval: 1m
    input_series:
      - {series: 'up{job="fenceproxy"}', values: 0x10}
      - {series: 'up{job="other"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FenceproxyDown"}', value: 1}]

  - name: a failed reload
    interval: 1m
    input_series:
      - {series: 'fenceproxy_last_reload_successful', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FenceproxyReloadFailed"}', value: 1}]

  - name: too many clients
    interval: 1m
    input_series:
      - {series: 'fenceproxy_connections_over_limit_total', values: 0+1x10}
      - {series: 'fenceproxy_accept_errors_total', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FenceproxyTurningClientsAway"}', value: 1}]

  - name: a panic
    interval: 1m
    input_series:
      - {series: 'fenceproxy_panics_total', values: 0+1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FenceproxyPanic"}', value: 1}]
