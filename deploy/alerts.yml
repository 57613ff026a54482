# Prometheus alert rules. They expect the scrape job to be named fenceproxy.
groups:
  - name: fenceproxy
    rules:
      # These three use counters that are there at zero from the start. A series
      # of refusals can be born at 1, and increase() would miss that step.
      - alert: FenceproxyUpsertRefused
        expr: increase(fenceproxy_crossings_total{mode="enforce"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A write met a row out of its reach on {{ $labels.instance }}, and was kept from it.
          description: Nothing was written to it. The log line "upsert refused", "write refused" or "foreign row left out" names the app, the table and the statement.

      - alert: FenceproxyUpsertCrossed
        expr: increase(fenceproxy_foreign_writes_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A write met a row out of its reach on {{ $labels.instance }}, and observe mode let it through.
          description: Another tenant's row may have changed. See the log lines with may_have_changed=true; [log] tenants = true makes them name the row.

      - alert: FenceproxyUpsertWouldBeRefused
        expr: >
          increase(fenceproxy_crossings_total{mode="observe"}[10m]) > 0
          unless ignoring (mode) increase(fenceproxy_foreign_writes_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: An upsert met a row out of its reach on {{ $labels.instance }}, and left it as it was.
          description: Nothing changed, and enforce would give the app an error. See the log line "upsert would be refused".

      - alert: FenceproxyFenceLost
        expr: increase(fenceproxy_fences_lost_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: A table that {{ $labels.instance }} fenced no longer has a tenant column.
          description: Its upserts now run with no fence. The log line "table is no longer fenced" names it.

      - alert: FenceproxyStatementRejected
        expr: increase(fenceproxy_rejections_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A statement was not run on {{ $labels.instance }} ({{ $labels.cause }}).
          description: The app got an error. The log line "statement rejected" says why.

      - alert: FenceproxyUpsertNotFenced
        expr: increase(fenceproxy_upserts_total{action=~"passed_opaque|would_reject"}[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: An upsert that cannot be fenced ran on {{ $labels.instance }} ({{ $labels.action }}).
          description: The policy lets it through, by opaque = "pass" or by observe mode.

      - alert: FenceproxyRoutineHoldsUpsert
        expr: increase(fenceproxy_unreachable_routines_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: A routine, trigger or rule with an upsert inside was created through {{ $labels.instance }}.
          description: It runs where the proxy cannot fence it. fenceproxy audit lists them all.

      - alert: FenceproxyDown
        expr: up{job="fenceproxy"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: FenceproxyUpstreamUnreachable
        expr: increase(fenceproxy_upstream_errors_total{stage="connect"}[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps failing to reach its {{ $labels.protocol }} server."

      - alert: FenceproxyReloadFailed
        expr: fenceproxy_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not reload, and still runs its old policy."
          description: The log line "reload failed" says why. Mend it before the next restart.

      - alert: FenceproxyTurningClientsAway
        expr: increase(fenceproxy_connections_over_limit_total[5m]) + increase(fenceproxy_accept_errors_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at limits.connections, or out of file descriptors."

      - alert: FenceproxyPanic
        expr: increase(fenceproxy_panics_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A bug in the proxy ended a connection on {{ $labels.instance }}.
          description: The log has the stack trace.
