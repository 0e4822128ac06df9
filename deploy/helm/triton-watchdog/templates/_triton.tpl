{{/* What goes into Triton's container. In NVIDIA's images, every Python looks in dist-packages. */}}

{{- define "triton-watchdog.tritonEnv" -}}
{{- $values := index .Values "triton-watchdog" -}}
{{- if or $values.probe $values.heap -}}
- {name: TRITON_WATCHDOG_PROBE_DIR, value: /run/triton-watchdog-probe/sockets}
{{- end }}
{{- if $values.heap }}
- {name: LD_PRELOAD, value: /usr/lib/python3/dist-packages/libtriton_watchdog_heap.so}
{{- end }}
{{- end }}

{{- define "triton-watchdog.tritonMounts" -}}
{{- $values := index .Values "triton-watchdog" -}}
{{- if or $values.probe $values.heap -}}
- {name: triton-watchdog-probe, mountPath: /run/triton-watchdog-probe}
{{- $files := list "libtriton_watchdog_heap.so" }}
{{- if $values.probe }}{{ $files = concat $files (list "triton_watchdog_probe.py" "triton_watchdog_probe.pth") }}{{ end }}
{{- range $files }}
- name: triton-watchdog-probe-code
  subPath: {{ . }}
  mountPath: /usr/lib/python3/dist-packages/{{ . }}
  readOnly: true
{{- end }}
{{- end }}
{{- end }}

{{/* Not httpGet, for which a watchdog that is down would get a healthy Triton killed. */}}
{{- define "triton-watchdog.tritonLivenessProbe" -}}
{{- $values := index .Values "triton-watchdog" -}}
{{- if $values.actions.restartTriton -}}
livenessProbe:
  exec:
    command:
      - sh
      - -c
      - |
        curl -fs --max-time 4 http://127.0.0.1:{{ $values.tritonPort }}/v2/health/live || exit 1
        test "$(curl -s --max-time 4 -o /dev/null -w '%{http_code}' http://127.0.0.1:19277/triton/livez)" != 503
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 3
  terminationGracePeriodSeconds: 60 # longer than Triton's --exit-timeout-secs
startupProbe: # keeps the liveness probe away while models load
  httpGet: {path: /v2/health/live, port: {{ $values.tritonPort }}}
  periodSeconds: 10
  failureThreshold: 180
{{- end }}
{{- end }}
