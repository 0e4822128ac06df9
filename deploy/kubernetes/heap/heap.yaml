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
            - {name: LD_PRELOAD, value: /usr/lib/python3/dist-packages/libtriton_watchdog_heap.so}
