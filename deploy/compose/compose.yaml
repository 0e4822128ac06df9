# MODELS=/path/to/models docker compose -f deploy/compose/compose.yaml up
name: triton-watchdog

x-memory-limit: &memory-limit ${TRITON_MEMORY_LIMIT:-16GiB}
x-probe-dir: &probe-dir ${PROBE_DIR-/run/triton-watchdog-probe} # `PROBE_DIR=` switches the probe off
x-models: &models
  type: bind
  source: ${MODELS:-./models}
  target: /models
  read_only: true
  bind: {create_host_path: false}

services:
  triton:
    image: ${TRITON_IMAGE:-nvcr.io/nvidia/tritonserver:25.10-py3}
    command: [tritonserver, --model-repository=/models]
    restart: unless-stopped
    mem_limit: *memory-limit
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    environment:
      TRITON_WATCHDOG_PROBE_DIR: *probe-dir
    volumes:
      - *models
      - shm:/dev/shm
      - probe:/run/triton-watchdog-probe
      - ../../watchdog/triton_watchdog/probe:/usr/lib/python3/dist-packages/triton_watchdog_probe:ro
      - ../../watchdog/triton_watchdog/probe/triton_watchdog_probe.pth:/usr/lib/python3/dist-packages/triton_watchdog_probe.pth:ro
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  triton-watchdog:
    image: triton-watchdog
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    restart: unless-stopped
    # Not `service:triton`: that namespace ends when Triton does, and takes the watchdog with it.
    pid: host
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 256MiB
    environment:
      TRITON_WATCHDOG_TRITON_URL: http://triton:8000
      # A published port is reached from Docker's gateway, not from loopback.
      TRITON_WATCHDOG_EXPOSE_PAGE: localhost,127.0.0.1
      TRITON_WATCHDOG_SERVER_NAME: triton
      TRITON_WATCHDOG_MEMORY_LIMIT: *memory-limit
      TRITON_WATCHDOG_PROBE_DIR: *probe-dir
      TRITON_WATCHDOG_SLACK_WEBHOOK_URL: ${SLACK_WEBHOOK_URL:-}
    ports: ["127.0.0.1:19277:19277"]
    volumes: [*models, "shm:/dev/shm:ro", "probe:/run/triton-watchdog-probe:ro", "state:/var/lib/triton-watchdog"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu, utility]}]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["../prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro"]

  grafana:
    image: grafana/grafana:12.2.0
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/triton-watchdog.yaml:ro
      - ../../grafana:/etc/grafana/dashboards:ro

volumes:
  state:
  prometheus:
  probe: # sockets and heap tables; set-group-ID, so that the watchdog's group may ask
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=256m,gid=65532,mode=3777"}
  # Triton's /dev/shm, as a volume so that the watchdog sees it too.
  shm:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=${TRITON_SHM_SIZE:-1g},mode=1777"}
