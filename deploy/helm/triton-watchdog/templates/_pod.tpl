{{/* What goes into Triton's pod. Give each of these your chart's root context. */}}

{{- define "triton-watchdog.labels" -}}
triton-watchdog: enabled
{{- end }}

{{- define "triton-watchdog.annotations" -}}
{{- if eq (index .Values "triton-watchdog").gpu "nri" -}}
nvidia.cdi.k8s.io/container.triton-watchdog: management.nvidia.com/gpu=all
{{- end }}
{{- end }}

{{- define "triton-watchdog.initContainers" -}}
{{- $values := index .Values "triton-watchdog" -}}
- name: triton-watchdog
  args: [sidecar]
  restartPolicy: Always # starts before Triton and stops after it
  # It has no probes: each would let a fault of the watchdog make the pod unready.
  {{- include "triton-watchdog.container" . | nindent 2 }}
  env:
    - name: TRITON_WATCHDOG_OWN_MEMORY_LIMIT
      valueFrom: {resourceFieldRef: {resource: limits.memory}}
    - {name: TRITON_WATCHDOG_VARIABLES_DIR, value: /etc/triton-watchdog}
    - {name: TRITON_WATCHDOG_MEMORY_LIMIT_FILE, value: /run/triton-watchdog-limit/memory}
    {{- if $values.state.claim }}
    - name: POD_NAME
      valueFrom: {fieldRef: {fieldPath: metadata.name}}
    - {name: TRITON_WATCHDOG_PODS_DIR, value: /var/lib/triton-watchdog}
    - {name: TRITON_WATCHDOG_STATE_DIR, value: "/var/lib/triton-watchdog/$(POD_NAME)"}
    {{- else if not $values.state.claimTemplate }}
    - {name: TRITON_WATCHDOG_STATE_IS_TEMPORARY, value: "true"}
    {{- end }}
    {{- if or $values.probe $values.heap }}
    - {name: TRITON_WATCHDOG_PROBE_DIR, value: /run/triton-watchdog-probe/sockets}
    {{- end }}
    {{- if eq $values.gpu "variable" }}
    - {name: NVIDIA_VISIBLE_DEVICES, value: all}
    {{- end }}
    - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
  ports:
    - {name: watchdog, containerPort: 19277, protocol: TCP}
  volumeMounts:
    - {name: triton-watchdog-state, mountPath: /var/lib/triton-watchdog}
    - {name: triton-watchdog-settings, mountPath: /etc/triton-watchdog, readOnly: true}
    - {name: triton-watchdog-limit, mountPath: /run/triton-watchdog-limit, readOnly: true}
    - {name: dshm, mountPath: /dev/shm, readOnly: true}
    {{- with $values.models }}
    {{- if .volume }}
    - {name: {{ quote .volume }}, mountPath: {{ quote .mountPath }}, subPath: {{ quote .subPath }}, readOnly: true}
    {{- end }}
    {{- end }}
{{- if or $values.probe $values.heap }}
    - {name: triton-watchdog-probe, mountPath: /run/triton-watchdog-probe, readOnly: true}
- name: triton-watchdog-probe # writes the probe's files, makes a folder for the sidecar's group, and ends
  args: [probe, /probe, --sockets, /run/triton-watchdog-probe/sockets]
  {{- include "triton-watchdog.container" . | nindent 2 }}
  volumeMounts:
    - {name: triton-watchdog-probe-code, mountPath: /probe}
    - {name: triton-watchdog-probe, mountPath: /run/triton-watchdog-probe}
{{- end }}
{{- end }}

{{- define "triton-watchdog.container" -}}
{{- $values := index .Values "triton-watchdog" -}}
image: {{ quote $values.image }}
resources: {{ toJson $values.resources }}
securityContext:
  {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  runAsUser: {{ int $values.user }}
  runAsGroup: {{ int $values.user }}
  {{- end }}
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Your pod must also have a volume `dshm` in memory, which Triton mounts at /dev/shm. */}}
{{- define "triton-watchdog.volumes" -}}
{{- $values := index .Values "triton-watchdog" -}}
- name: triton-watchdog-limit # unlike a variable, it follows a resize in place
  downwardAPI:
    items:
      - path: memory
        resourceFieldRef: {containerName: {{ quote $values.container }}, resource: limits.memory}
- name: triton-watchdog-settings # unlike variables, they can be changed while Triton serves
  projected:
    sources:
      - configMap: {name: {{ include "triton-watchdog.name" . }}, optional: true}
      {{- with $values.sinks.secret }}
      - secret: {name: {{ quote . }}, optional: true}
      {{- end }}
{{- if $values.state.claim }}
- name: triton-watchdog-state
  persistentVolumeClaim: {claimName: {{ quote $values.state.claim }}}
{{- else if not $values.state.claimTemplate }}
- name: triton-watchdog-state
  emptyDir: {} # no sizeLimit: passing one would evict Triton too
{{- end }}
{{- if or $values.probe $values.heap }}
- name: triton-watchdog-probe-code
  emptyDir: {}
- name: triton-watchdog-probe # a socket for each instance, and the heap sampler's tables
  emptyDir: {}
{{- end }}
{{- end }}
