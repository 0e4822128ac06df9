apiVersion: 1
providers:
  - name: triton-watchdog
    type: file
    options:
      path: /etc/grafana/dashboards
