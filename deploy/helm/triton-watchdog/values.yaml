# In your chart, these go under the key `triton-watchdog`.

image: triton-watchdog # with your registry and a tag
container: triton # the name of Triton's container
user: 65532 # Triton's own user sees more. OpenShift assigns one instead

probe: false # names the leaking line of a Python model
heap: false # names the native function that leaks. It replaces Triton's LD_PRELOAD
gpu: variable # how the sidecar gets the driver: variable, nri or none

# Triton's model repository. A recycle needs it, to see that no file has changed.
models:
  volume: ""
  mountPath: /models # the same as in Triton's container
  subPath: ""

# Without either, the history and the incidents go with the pod.
state:
  claim: "" # a claim that all replicas can mount, in which each pod gets a folder
  claimTemplate: false # your StatefulSet has a volumeClaimTemplate named triton-watchdog-state

actions:
  allowModels: [] # globs
  recycleOnLeak: false
  recycleIdleAfter: ""
  sleepIdleAfter: ""
  restartTriton: false # gives Triton a liveness probe that fails shortly before a leak reaches the limit

sinks:
  secret: triton-watchdog # optional, with keys such as TRITON_WATCHDOG_SLACK_WEBHOOK_URL
  alertmanagerUrls: []

# A PodMonitor and a PrometheusRule, for the Prometheus Operator. They cover the namespace: enable them in one release.
monitoring:
  enabled: false
  labels: {} # kube-prometheus-stack wants `release`

tritonPort: 8000 # of its HTTP API

settings: {} # any other, by its key in docs/settings.md, such as confirm_after: 1h

# The daemon may use 70% of the memory. The rest is for commands run beside it.
# Requests equal limits, so that a Guaranteed pod stays one.
resources:
  requests: {cpu: 200m, memory: 512Mi}
  limits: {cpu: 200m, memory: 512Mi}
