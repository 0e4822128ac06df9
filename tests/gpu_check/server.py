"""Stands in for a Triton whose models live inside it. The requests are made up; the CUDA allocations are real.

Run it with a port and `leak` or `pool`. It serves a model of that name, and a healthy one beside it.
"""

import ctypes
import itertools
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MIB = 2**20
LEAKED_PER_REQUEST = 2 * MIB  # the driver allocates in steps of this size
POOL_STEP, POOL_STEPS = 256 * MIB, 3
TICKS_PER_SECOND = 5


class Cuda:
    def __init__(self):
        self._driver, self._context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(self._context), 0)

    def allocate(self, size):
        self._call("cuCtxSetCurrent", self._context)  # Triton may call from another thread
        self._call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size))

    def _call(self, name, *arguments):
        if code := getattr(self._driver, name)(*arguments):
            raise OSError(f"{name} gave CUDA error {code}")


def statistics(name, count, seconds):
    spent, nothing = {"count": count, "ns": int(seconds * 1e9)}, {"count": 0, "ns": 0}
    stages = {"compute_input": nothing, "compute_infer": spent, "compute_output": nothing}
    return {
        "name": name,
        "version": "1",
        "execution_count": count,
        "inference_stats": {"success": spent, "fail": nothing, **stages},
        "batch_stats": [{"batch_size": 1, **stages}],
    }


def serve(port, totals):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            replies = {
                "/v2": {"version": "2.51.0"},
                "/v2/models/stats": {"model_stats": [statistics(name, *totals[name]) for name in totals]},
                "/v2/repository/index": [{"name": name, "version": "1", "state": "READY"} for name in totals],
                **{f"/v2/models/{name}/config": {"name": name, "backend": "tensorrt"} for name in totals},
            }
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200 if self.path in replies else 404)
            self.end_headers()
            self.wfile.write(json.dumps(replies.get(self.path, {"error": "not found"})).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    threading.Thread(
        target=ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever, daemon=True
    ).start()


def main(port, kind):
    cuda, totals = Cuda(), {kind: (0, 0), "healthy": (0, 0)}
    cuda.allocate(64 * MIB)
    serve(int(port), totals)
    input()  # until the daemon has started

    def request(model, seconds):
        totals[model] = totals[model][0] + 1, totals[model][1] + seconds

    for tick in itertools.count(1):
        time.sleep(1 / TICKS_PER_SECOND)
        second = tick // TICKS_PER_SECOND
        request("healthy", 0.001)
        if kind == "leak" and second % 12 < 7:
            cuda.allocate(LEAKED_PER_REQUEST)
            request(kind, 0.001)
        elif (
            kind == "pool"
            and tick % (4 * TICKS_PER_SECOND) == 0
            and 1 < (step := second // 4) <= 1 + POOL_STEPS
        ):
            cuda.allocate(POOL_STEP)
            request(kind, 0.001 * 3**step)


if __name__ == "__main__":
    main(*sys.argv[1:])
