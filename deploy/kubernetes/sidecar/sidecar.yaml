# Added to Triton's pod. docs/deploy.md says why each part is needed.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: triton
spec:
  template:
    metadata:
      labels:
        triton-watchdog: enabled
    spec:
      shareProcessNamespace: true
      initContainers:
        - name: triton-watchdog
          image: triton-watchdog
          restartPolicy: Always # a native sidecar: starts before Triton and stops after it
          env:
            - {name: TRITON_WATCHDOG_MEMORY_LIMIT_FILE, value: /run/triton-watchdog-limit/memory}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          envFrom:
            - configMapRef: {name: triton-watchdog, optional: true}
            - secretRef: {name: triton-watchdog, optional: true}
          ports:
            - {name: watchdog, containerPort: 19277}
          # No readiness or start-up probe: either would let the watchdog hold Triton back.
          livenessProbe:
            httpGet: {path: /healthz, port: watchdog}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
          resources: # equal, so that a Guaranteed pod stays one
            requests: {cpu: 200m, memory: 256Mi}
            limits: {cpu: 200m, memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: triton-watchdog-state, mountPath: /var/lib/triton-watchdog}
            - {name: triton-watchdog-limit, mountPath: /run/triton-watchdog-limit, readOnly: true}
            - {name: dshm, mountPath: /dev/shm, readOnly: true}
      containers:
        - name: triton
          volumeMounts:
            - {name: dshm, mountPath: /dev/shm}
      volumes:
        - name: triton-watchdog-limit # unlike a variable, it follows a resize in place
          downwardAPI:
            items:
              - path: memory
                resourceFieldRef: {containerName: triton, resource: limits.memory}
        - name: triton-watchdog-state
          emptyDir: {} # no sizeLimit: passing one would evict Triton too
        - name: dshm
          emptyDir: {medium: Memory}
