apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: triton-watchdog
spec:
  selector:
    matchLabels:
      triton-watchdog: enabled
  podMetricsEndpoints:
    - port: watchdog
      interval: 30s
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
