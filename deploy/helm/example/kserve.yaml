# helm install triton . -f kserve.yaml --set storageUri=s3://bucket/models
kind: InferenceService
triton-watchdog:
  container: kserve-container
  tritonPort: 8080
  user: 1000 # Triton's, so that it can read the models that KServe downloads
  models: {volume: ""}
