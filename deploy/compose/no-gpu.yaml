# For a machine without an NVIDIA GPU: add `-f deploy/compose/no-gpu.yaml`.
services:
  triton:
    deploy: !reset null
  triton-watchdog:
    deploy: !reset null
