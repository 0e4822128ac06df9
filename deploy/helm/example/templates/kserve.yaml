{{- if eq .Values.kind "InferenceService" }}
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: {{ .Release.Name }}
spec:
  supportedModelFormats:
    - {name: triton, version: "2"}
  protocolVersions: [v2, grpc-v2]
  labels:
    {{- include "triton-watchdog.labels" . | nindent 4 }}
  annotations:
    {{- include "triton-watchdog.annotations" . | nindent 4 }}
  containers:
    - {{- include "triton.container" . | nindent 6 }}
  volumes:
    {{- include "triton.volumes" . | nindent 4 }}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: {{ .Release.Name }}
  annotations:
    serving.kserve.io/deploymentMode: RawDeployment # Knative's pods take no native sidecar
spec:
  predictor:
    minReplicas: {{ .Values.replicas }}
    model:
      modelFormat: {name: triton}
      runtime: {{ .Release.Name }}
      protocolVersion: v2
      storageUri: {{ required "storageUri is needed for KServe" .Values.storageUri | quote }}
    {{- include "triton.pod" . | nindent 4 }}
{{- end }}
