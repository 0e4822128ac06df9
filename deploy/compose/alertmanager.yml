route:
  receiver: on-call
  group_by: [alertname, instance]

receivers:
  # Alerts show at http://localhost:9093. Add your pager or chat here.
  - name: on-call
