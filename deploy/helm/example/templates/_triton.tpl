{{- define "triton.container" -}}
{{- $watchdog := index .Values "triton-watchdog" -}}
{{- $isKServe := eq .Values.kind "InferenceService" -}}
name: {{ $watchdog.container }}
image: {{ quote .Values.image }}
args:
  - tritonserver
  - --model-repository={{ ternary "/mnt/models" "/models" $isKServe }}
  - --http-port={{ $watchdog.tritonPort }}
  - --grpc-port={{ ternary 9000 8001 $isKServe }}
  {{- range .Values.args }}
  - {{ quote . }}
  {{- end }}
readinessProbe:
  httpGet: {path: /v2/health/ready, port: {{ $watchdog.tritonPort }}}
  timeoutSeconds: 5
{{ include "triton-watchdog.tritonLivenessProbe" . }}
{{- $resources := deepCopy .Values.resources }}
{{- with .Values.gpus }}{{ $_ := set $resources.limits "nvidia.com/gpu" . }}{{ end }}
resources: {{ toJson $resources }}
securityContext:
  {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  runAsUser: {{ int .Values.user }}
  {{- end }}
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- with include "triton-watchdog.tritonEnv" . }}
env:
  {{- nindent 2 . }}
{{- end }}
volumeMounts:
  - {name: dshm, mountPath: /dev/shm}
  {{- if not $isKServe }}
  - {name: models, mountPath: /models, readOnly: true}
  {{- end }}
  {{- include "triton-watchdog.tritonMounts" . | nindent 2 }}
{{- end }}

{{/* What a ServingRuntime cannot hold. */}}
{{- define "triton.pod" -}}
shareProcessNamespace: true
{{- $state := (index .Values "triton-watchdog").state }}
{{- if and (or $state.claim $state.claimTemplate) (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
securityContext: {fsGroup: {{ int .Values.user }}, fsGroupChangePolicy: OnRootMismatch} # makes the claim writable
{{- end }}
initContainers:
  {{- include "triton-watchdog.initContainers" . | nindent 2 }}
{{- end }}

{{- define "triton.volumes" -}}
- name: dshm
  emptyDir: {medium: Memory, sizeLimit: {{ .Values.shmSize }}}
{{ include "triton-watchdog.volumes" . }}
{{- end }}
