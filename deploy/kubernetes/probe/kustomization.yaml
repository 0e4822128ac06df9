# Runs the probe in each Python model, so that a leak's finding names the line. List it after `sidecar`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  # probe.yaml merges by name, so the container is called `triton` while it does.
  - target: {kind: Deployment|StatefulSet, labelSelector: triton-watchdog=enabled}
    patch: |
      - {op: copy, from: /spec/template/spec/containers/0/name, path: /spec/ownName}
      - {op: replace, path: /spec/template/spec/containers/0/name, value: triton}
  - target: {kind: Deployment|StatefulSet, labelSelector: triton-watchdog=enabled}
    path: probe.yaml
  - target: {kind: Deployment|StatefulSet, labelSelector: triton-watchdog=enabled}
    patch: |
      - {op: move, from: /spec/ownName, path: /spec/template/spec/containers/0/name}
