# Preloads the heap sampler, so that a leak's finding names the native function. List it after `probe`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  # heap.yaml merges by name, so the container is called `triton` while it does.
  - target: {kind: Deployment|StatefulSet, labelSelector: triton-watchdog=enabled}
    patch: |
      - {op: copy, from: /spec/template/spec/containers/0/name, path: /spec/ownName}
      - {op: replace, path: /spec/template/spec/containers/0/name, value: triton}
  - target: {kind: Deployment|StatefulSet, labelSelector: triton-watchdog=enabled}
    path: heap.yaml
  - target: {kind: Deployment|StatefulSet, labelSelector: triton-watchdog=enabled}
    patch: |
      - {op: move, from: /spec/ownName, path: /spec/template/spec/containers/0/name}
