# The watchdog confirms a finding before it exports it, so those rules need no `for`.
# `keep_firing_for` (Prometheus 2.42 or later) bridges a restart of the watchdog.
groups:
  - name: triton-watchdog-findings
    rules:
      - alert: TritonMemoryLeak
        # The value is the seconds left, or -1 when no limit is known.
        expr: |
          max without (series, driver) (
            (
              triton_watchdog_finding_time_to_limit_seconds{kind="leak", severity!="info"}
              or -triton_watchdog_finding{kind="leak", severity!="info"}
            )
            unless triton_watchdog_finding_silenced
          )
        keep_firing_for: 3m
        annotations:
          summary: >-
            Memory leak on {{ $labels.instance }}{{ with $labels.model }}, caused by model {{ . }}{{ end }}.
          description: >-
            {{ if ge $value 0.0 }}Memory runs out in about {{ humanizeDuration $value }}.
            {{- else }}The time left is unknown.{{ end }}
            The watchdog's page has the evidence and the remedy.
          runbook: docs/runbook.md#tritonmemoryleak

      - alert: TritonMemoryRunningOut
        expr: |
          max without (series, driver) (
            triton_watchdog_finding_time_to_limit_seconds{kind="running_out", severity!="info"}
            unless triton_watchdog_finding_silenced
          )
        keep_firing_for: 3m
        annotations:
          summary: Memory on {{ $labels.instance }} runs out in about {{ humanizeDuration $value }}.
          description: It grows too fast to wait for proof of a leak. Take traffic away from this replica.
          runbook: docs/runbook.md#tritonmemoryrunningout

      - alert: TritonLimitTooSmall
        expr: triton_watchdog_finding{kind="limit_too_small", severity!="info"}
        keep_firing_for: 3m
        annotations:
          summary: The models on {{ $labels.instance }} need more memory than its limit gives.
          description: Nothing is growing, but a busy moment or a reload can end in an OOM kill.
          runbook: docs/runbook.md#tritonlimittoosmall

      - alert: TritonProblem
        expr: |
          max without (series, driver) (
            triton_watchdog_finding{kind!~"leak|running_out|limit_too_small|blind_source", severity!="info"}
            unless triton_watchdog_finding_silenced
          )
        keep_firing_for: 3m
        annotations:
          summary: >-
            {{ $labels.kind }} on {{ $labels.instance }}{{ with $labels.model }}, model {{ . }}{{ end }}.
          description: The watchdog's page has the evidence and the remedy.
          runbook: docs/runbook.md#{{ $labels.kind }}

  - name: triton-watchdog-health
    rules:
      - alert: TritonWatchdogDown
        expr: up{job=~".*triton-watchdog.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The watchdog on {{ $labels.instance }} does not answer.
          description: A leak on this server would go unnoticed.
          runbook: docs/runbook.md#tritonwatchdogdown

      - alert: TritonWatchdogAbsent
        expr: absent(up{job=~".*triton-watchdog.*"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no job with triton-watchdog in its name.
          description: Either no watchdog is scraped, or TritonWatchdogDown cannot fire.
          runbook: docs/runbook.md#tritonwatchdogabsent

      - alert: TritonWatchdogStalled
        expr: triton_watchdog_stalled == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The watchdog on {{ $labels.instance }} has stopped sampling.
          description: Its findings and metrics are out of date.
          runbook: docs/runbook.md#tritonwatchdogstalled

      - alert: TritonWatchdogBlind
        expr: |
          max without (finding, kind, severity, model, series, driver, server, version, triton_version) (
            triton_watchdog_finding{kind="blind_source", severity!="info"}
            or (triton_watchdog_info unless on (job, instance) triton_watchdog_memory_bytes)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The watchdog on {{ $labels.instance }} has lost a source, or sees no memory at all.
          description: A leak could go unnoticed. Its page says what it cannot see, and the fix.
          runbook: docs/runbook.md#tritonwatchdogblind

      - alert: TritonWatchdogCannotNotify
        expr: |
          min_over_time(triton_watchdog_sink_queued_messages[15m]) > 0
            and increase(triton_watchdog_sink_errors_total[15m]) > 1
          or increase(triton_watchdog_sink_dropped_total[1h]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The watchdog on {{ $labels.instance }} cannot deliver its alerts to {{ $labels.sink }}.
          description: Its page shows the last error.
          runbook: docs/runbook.md#tritonwatchdogcannotnotify
