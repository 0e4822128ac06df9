# kubectl apply -k deploy/kubernetes/example
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - triton.yaml

components:
  - ../sidecar
  - ../probe # optional: names the leaking line of a Python model
  - ../heap # optional: names the native function that leaks
  - ../monitoring # remove this if the cluster has no Prometheus Operator

images:
  - name: triton-watchdog
    newName: registry.example.com/triton-watchdog # where you pushed it
    newTag: 0.2.0

configMapGenerator:
  - name: triton-watchdog
    options: {disableNameSuffixHash: true} # a change then reaches the running pods
    literals:
      - TRITON_WATCHDOG_CONFIRM_AFTER=30m # any setting goes here

patches:
  # Optional. A recycle needs it, to see that the model's files have not changed.
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: triton}
      spec:
        template:
          spec:
            initContainers:
              - name: triton-watchdog
                volumeMounts:
                  - {name: models, mountPath: /models, readOnly: true}
