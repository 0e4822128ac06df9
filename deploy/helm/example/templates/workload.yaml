{{- if ne .Values.kind "InferenceService" }}
apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels:
        app: {{ .Release.Name }}
        {{- include "triton-watchdog.labels" . | nindent 8 }}
      annotations:
        {{- include "triton-watchdog.annotations" . | nindent 8 }}
    spec:
      {{- include "triton.pod" . | nindent 6 }}
      containers:
        - {{- include "triton.container" . | nindent 10 }}
      volumes:
        - {{ merge (dict "name" "models") .Values.models | toJson }}
        {{- include "triton.volumes" . | nindent 8 }}
  {{- if eq .Values.kind "StatefulSet" }}
  serviceName: {{ .Release.Name }}
  {{- if (index .Values "triton-watchdog").state.claimTemplate }}
  volumeClaimTemplates:
    - metadata: {name: triton-watchdog-state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
  {{- end }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports:
    - {name: http, port: {{ (index .Values "triton-watchdog").tritonPort }}}
    - {name: grpc, port: 8001}
{{- end }}
