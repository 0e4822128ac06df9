apiVersion: v2
type: library
name: triton-watchdog
description: Adds triton-watchdog to the pods of your own Triton chart.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
