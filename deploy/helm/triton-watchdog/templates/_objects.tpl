{{- define "triton-watchdog.name" -}}
{{ .Release.Name }}-watchdog
{{- end }}

{{/* The settings, and what Prometheus needs. Include it once, as a template of its own. */}}
{{- define "triton-watchdog.objects" -}}
{{- $values := index .Values "triton-watchdog" -}}
{{- $actions := $values.actions -}}
{{- $settings := dict
  "triton_url" (printf "http://localhost:%d" (int $values.tritonPort))
  "alertmanager_url" $values.sinks.alertmanagerUrls
  "allow_model" $actions.allowModels
  "recycle_on_leak" $actions.recycleOnLeak
  "recycle_idle_after" $actions.recycleIdleAfter
  "sleep_idle_after" $actions.sleepIdleAfter -}}
{{- range $key, $value := $settings }}{{ if not $value }}{{ $_ := unset $settings $key }}{{ end }}{{ end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "triton-watchdog.name" . }}
data:
  {{- range $key, $value := mergeOverwrite $settings $values.settings }}
  {{- if kindIs "slice" $value }}{{ $value = join "\n" $value }}{{ else if not (kindIs "string" $value) }}{{ $value = toJson $value }}{{ end }}
  TRITON_WATCHDOG_{{ $key | upper | replace "-" "_" }}: {{ toJson $value }}
  {{- end }}
{{- if $values.monitoring.enabled }}
---
{{ include "triton-watchdog.podMonitor" . }}
---
{{ include "triton-watchdog.prometheusRule" . }}
{{- end }}
{{- end }}

{{- define "triton-watchdog.podMonitor" -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: triton-watchdog # the rules look for it in the job's name
  labels: {{ toJson (index .Values "triton-watchdog").monitoring.labels }}
spec:
  selector:
    matchLabels:
      {{- include "triton-watchdog.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: watchdog
      interval: 30s
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
{{- end }}

{{- define "triton-watchdog.prometheusRule" -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: triton-watchdog
  labels: {{ toJson (index .Values "triton-watchdog").monitoring.labels }}
spec:
  {{- (index .Subcharts "triton-watchdog").Files.Get "rules.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
