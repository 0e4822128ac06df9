rule_files: [../../deploy/prometheus/rules.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy server, with no GPU and a slow leak, raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="triton-watchdog", instance="a"}', values: 1x60}
      - {series: 'up{job="other", instance="b"}', values: 0x60}
      - {series: 'triton_watchdog_info{job="triton-watchdog", instance="a"}', values: 1x60}
      - {series: 'triton_watchdog_stalled{job="triton-watchdog", instance="a"}', values: 0x60}
      - {series: 'triton_watchdog_memory_bytes{job="triton-watchdog", instance="a", series="host/tritonserver"}', values: 100x60}
      - {series: 'triton_watchdog_finding{instance="a", kind="blind_source", severity="info"}', values: 1x60}
      - {series: 'triton_watchdog_finding{instance="a", kind="retention", severity="info"}', values: 1x60}
      - {series: 'triton_watchdog_finding{instance="a", kind="leak", severity="info"}', values: 1x60}
      - {series: 'triton_watchdog_finding_time_to_limit_seconds{instance="a", kind="leak", severity="info"}', values: 9000000x60}
      - {series: 'triton_watchdog_sink_queued_messages{instance="a", sink="slack"}', values: 0x20 1x3 0x37}
      - {series: 'triton_watchdog_sink_errors_total{instance="a", sink="slack"}', values: 0x20 1+2x3 7x37}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 1h, exp_samples: []}

  - name: a leak fires at once, lasts through a restart of the watchdog, and ends
    interval: 1m
    input_series:
      - series: triton_watchdog_finding{instance="a", finding="x", kind="leak", severity="critical", model="bert", series="host/model/bert", driver="requests"}
        values: 1x4 stale _ 1x3 stale
      - series: triton_watchdog_finding_time_to_limit_seconds{instance="a", finding="x", kind="leak", severity="critical", model="bert", series="host/model/bert", driver="requests"}
        values: 7200x4 stale _ 7200x3 stale
    alert_rule_test:
      - alertname: TritonMemoryLeak
        eval_time: 0m
        exp_alerts: &leak
          - exp_labels: {instance: a, finding: x, kind: leak, severity: critical, model: bert}
            exp_annotations:
              summary: Memory leak on a, caused by model bert.
              description: Memory runs out in about 2h 0m 0s. The watchdog's page has the evidence and the remedy.
              runbook: docs/runbook.md#tritonmemoryleak
      - {alertname: TritonMemoryLeak, eval_time: 6m, exp_alerts: *leak}
      - {alertname: TritonMemoryLeak, eval_time: 16m, exp_alerts: []}
      - {alertname: TritonProblem, eval_time: 2m, exp_alerts: []}

  - name: a silenced finding raises nothing, and silences no other
    interval: 1m
    input_series:
      - {series: 'triton_watchdog_finding{instance="a", kind="leak", severity="warning", model="a"}', values: 1x5}
      - {series: 'triton_watchdog_finding_time_to_limit_seconds{instance="a", kind="leak", severity="warning", model="a"}', values: 90000x5}
      - {series: 'triton_watchdog_finding_silenced{instance="a", kind="leak", severity="warning", model="a"}', values: 1x5}
      - {series: 'triton_watchdog_finding{instance="a", kind="resource_leak", severity="warning", model="a"}', values: 1x5}
      - {series: 'triton_watchdog_finding_silenced{instance="a", kind="resource_leak", severity="warning", model="a"}', values: 1x5}
      - {series: 'triton_watchdog_finding{instance="a", kind="leak", severity="warning", model="b"}', values: 1x5}
    promql_expr_test:
      - expr: count by (model) (ALERTS{model!=""})
        eval_time: 2m
        exp_samples: [{labels: '{model="b"}', value: 1}]

  - name: a leak with no known limit and no suspect
    interval: 1m
    input_series:
      - {series: 'triton_watchdog_finding{instance="a", kind="leak", severity="warning"}', values: 1x5}
    alert_rule_test:
      - alertname: TritonMemoryLeak
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: leak, severity: warning}
            exp_annotations:
              summary: Memory leak on a.
              description: The time left is unknown. The watchdog's page has the evidence and the remedy.
              runbook: docs/runbook.md#tritonmemoryleak

  - name: other findings
    interval: 1m
    input_series:
      - {series: 'triton_watchdog_finding{instance="a", kind="running_out", severity="critical"}', values: 1x5}
      - {series: 'triton_watchdog_finding_time_to_limit_seconds{instance="a", kind="running_out", severity="critical"}', values: 300x5}
      - {series: 'triton_watchdog_finding{instance="a", kind="instance_died", severity="critical", model="bert"}', values: 1x5}
    alert_rule_test:
      - alertname: TritonMemoryRunningOut
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: running_out, severity: critical}
            exp_annotations:
              summary: Memory on a runs out in about 5m 0s.
              description: It grows too fast to wait for proof of a leak. Take traffic away from this replica.
              runbook: docs/runbook.md#tritonmemoryrunningout
      - alertname: TritonProblem
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: instance_died, severity: critical, model: bert}
            exp_annotations:
              summary: instance_died on a, model bert.
              description: The watchdog's page has the evidence and the remedy.
              runbook: docs/runbook.md#instance_died

  - name: a watchdog that is down, stalled or blind, or cannot notify
    interval: 1m
    input_series:
      - {series: 'up{job="ml/triton-watchdog", instance="down"}', values: 0x30}
      - {series: 'triton_watchdog_stalled{instance="stalled"}', values: 1x30}
      - {series: 'triton_watchdog_info{instance="no-memory", server="s", version="1"}', values: 1x30}
      - {series: 'triton_watchdog_finding{instance="no-memory", finding="x", kind="blind_source", severity="warning"}', values: 1x30}
      - {series: 'triton_watchdog_info{instance="never-saw", server="s", version="1"}', values: 1x30}
      - {series: 'triton_watchdog_finding{instance="lost-gpu", kind="blind_source", severity="warning"}', values: 1x30}
      - {series: 'triton_watchdog_sink_queued_messages{instance="stuck", sink="slack"}', values: 1x30}
      - {series: 'triton_watchdog_sink_errors_total{instance="stuck", sink="slack"}', values: 0+1x30}
      - {series: 'triton_watchdog_sink_dropped_total{instance="refused", sink="slack"}', values: 0x10 1x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", severity="warning"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="TritonWatchdogDown", instance="down"}', value: 1}
          - {labels: '{alertname="TritonWatchdogStalled", instance="stalled"}', value: 1}
          - {labels: '{alertname="TritonWatchdogBlind", instance="no-memory"}', value: 1}
          - {labels: '{alertname="TritonWatchdogBlind", instance="never-saw"}', value: 1}
          - {labels: '{alertname="TritonWatchdogBlind", instance="lost-gpu"}', value: 1}
          - {labels: '{alertname="TritonWatchdogCannotNotify", instance="stuck"}', value: 1}
          - {labels: '{alertname="TritonWatchdogCannotNotify", instance="refused"}', value: 1}

  - name: a limit that is too small alerts once, under its own name
    interval: 1m
    input_series:
      - {series: 'triton_watchdog_finding{instance="a", kind="limit_too_small", severity="warning"}', values: 1x30}
      - {series: 'triton_watchdog_finding{instance="b", kind="limit_too_small", severity="info"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", kind="limit_too_small"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TritonLimitTooSmall", instance="a"}', value: 1}

  - name: nothing is scraped
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="TritonWatchdogAbsent", alertstate="firing", severity="warning"}', value: 1}
