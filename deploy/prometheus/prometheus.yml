# For the Compose example. Your own Prometheus needs only the rule file and the first job.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yaml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: triton-watchdog
    static_configs:
      - targets: ["triton-watchdog:19277"]
  - job_name: triton
    static_configs:
      - targets: ["triton:8002"]
