# Preloads the heap sampler: add `-f deploy/compose/heap.yaml`.
services:
  heap-sampler: # writes the library, and ends
    image: triton-watchdog
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [probe, /var/lib/triton-watchdog]
    read_only: true
    cap_drop: [ALL]
    volumes: ["heap-sampler:/var/lib/triton-watchdog"]

  triton:
    depends_on:
      heap-sampler: {condition: service_completed_successfully}
    environment:
      LD_PRELOAD: /opt/triton-watchdog/libtriton_watchdog_heap.so
    volumes: ["heap-sampler:/opt/triton-watchdog:ro"]

volumes:
  heap-sampler:
