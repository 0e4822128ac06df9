apiVersion: apps/v1
kind: Deployment
metadata:
  name: triton
spec:
  template:
    spec:
      containers:
        - name: triton
          env:
            # This replaces any LD_PRELOAD of yours or of the image. Add that here, after a colon.
            - {name: LD_PRELOAD, value: /opt/triton-watchdog/libtriton_watchdog_heap.so}
          volumeMounts:
            - name: triton-watchdog-probe-code
              subPath: libtriton_watchdog_heap.so
              mountPath: /opt/triton-watchdog/libtriton_watchdog_heap.so
              readOnly: true
