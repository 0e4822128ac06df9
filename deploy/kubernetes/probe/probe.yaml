apiVersion: apps/v1
kind: Deployment
metadata:
  name: triton
spec:
  template:
    spec:
      initContainers:
        - name: triton-watchdog-probe # writes the probe's files, makes a folder for the sidecar's group, and ends
          image: triton-watchdog
          args: [probe, /probe, --sockets, /run/triton-watchdog-probe/sockets]
          resources:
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
            - {name: triton-watchdog-probe-code, mountPath: /probe}
            - {name: triton-watchdog-probe, mountPath: /run/triton-watchdog-probe}
        - name: triton-watchdog
          env:
            - {name: TRITON_WATCHDOG_PROBE_DIR, value: /run/triton-watchdog-probe/sockets}
          volumeMounts:
            - {name: triton-watchdog-probe, mountPath: /run/triton-watchdog-probe, readOnly: true}
      containers:
        - name: triton
          env:
            - {name: TRITON_WATCHDOG_PROBE_DIR, value: /run/triton-watchdog-probe/sockets}
          volumeMounts:
            - {name: triton-watchdog-probe, mountPath: /run/triton-watchdog-probe}
            # In NVIDIA's images every version of Python looks in this folder.
            - name: triton-watchdog-probe-code
              subPath: triton_watchdog_probe.py
              mountPath: /usr/lib/python3/dist-packages/triton_watchdog_probe.py
              readOnly: true
            - name: triton-watchdog-probe-code
              subPath: triton_watchdog_probe.pth
              mountPath: /usr/lib/python3/dist-packages/triton_watchdog_probe.pth
              readOnly: true
            - name: triton-watchdog-probe-code
              subPath: libtriton_watchdog_heap.so
              mountPath: /usr/lib/python3/dist-packages/libtriton_watchdog_heap.so
              readOnly: true
      volumes:
        - name: triton-watchdog-probe-code
          emptyDir: {}
        - name: triton-watchdog-probe # a socket for each instance, and the heap sampler's tables
          emptyDir: {}
