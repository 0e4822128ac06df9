# An ordinary Triton. The label on the Deployment is all that the watchdog asks of it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: triton
  labels:
    triton-watchdog: enabled
spec:
  selector:
    matchLabels: {app: triton}
  template:
    metadata:
      labels: {app: triton}
    spec:
      containers:
        - name: server
          image: nvcr.io/nvidia/tritonserver:25.10-py3
          args: [tritonserver, --model-repository=/models]
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
          resources:
            limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: dshm, mountPath: /dev/shm}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: triton-models}
        - name: dshm
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: triton
spec:
  selector: {app: triton}
  ports:
    - {name: http, port: 8000}
    - {name: grpc, port: 8001}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: triton-models # copy your model repository into it
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
