kind: Deployment # or StatefulSet, or InferenceService for KServe
replicas: 1
image: nvcr.io/nvidia/tritonserver:25.10-py3
args: [--model-control-mode=explicit, --load-model=*, --strict-readiness=false]
user: 1000
resources:
  limits: {cpu: 4, memory: 16Gi}
gpus: 1
shmSize: 1Gi

models:
  persistentVolumeClaim: {claimName: triton-models}
storageUri: "" # for KServe, in place of `models`

# See ../triton-watchdog/values.yaml.
triton-watchdog:
  image: registry.example.com/triton-watchdog:0.2.0
  container: triton
  probe: true
  models: {volume: models}
