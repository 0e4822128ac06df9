# Adds the watchdog to each Deployment or StatefulSet labelled `triton-watchdog: enabled`. Triton is its first container.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  # sidecar.yaml merges by name, so the container is called `triton` while it does.
  - target: {kind: Deployment|StatefulSet, labelSelector: triton-watchdog=enabled}
    patch: |
      - {op: copy, from: /spec/template/spec/containers/0/name, path: /spec/ownName}
      - {op: replace, path: /spec/template/spec/containers/0/name, value: triton}
  - target: {kind: Deployment|StatefulSet, labelSelector: triton-watchdog=enabled}
    path: sidecar.yaml
  - target: {kind: Deployment|StatefulSet, labelSelector: triton-watchdog=enabled}
    patch: |
      - {op: test, path: /spec/template/spec/volumes/0/name, value: triton-watchdog-limit}
      - op: copy
        from: /spec/ownName
        path: /spec/template/spec/volumes/0/downwardAPI/items/0/resourceFieldRef/containerName
      - {op: move, from: /spec/ownName, path: /spec/template/spec/containers/0/name}
