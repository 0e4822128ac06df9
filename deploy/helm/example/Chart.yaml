apiVersion: v2
name: triton
description: Triton Inference Server with triton-watchdog beside it.
version: 0.2.0
dependencies:
  - name: triton-watchdog
    version: 0.2.0
    repository: file://../triton-watchdog
