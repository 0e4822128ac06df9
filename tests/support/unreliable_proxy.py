"""Stands between the watchdog and a test's Triton, and spoils the replies on demand."""

import functools
import json
import random
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import urllib3

# Another loopback address with Triton's own ports, from which the watchdog finds Triton's process.
HOST = "127.0.0.2"
LATE_SECONDS = 1.5  # longer than a cycle, and shorter than the timeout
MEBIBYTE = b" " * 2**20


class UnreliableProxy:
    def __init__(self, triton):
        self.fault = None
        self._servers = [
            ThreadingHTTPServer((HOST, urlsplit(url).port), _Handler)
            for url in (triton.url, triton.metrics_url)
        ]
        self.flags = [flag.replace("127.0.0.1", HOST) for flag in triton.flags]

    def __enter__(self):
        for server in self._servers:
            server.proxy = self
            threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        return self

    @contextmanager
    def spoiling(self, fault):
        """`fault` names a method of `_Handler`."""
        self.fault = fault
        try:
            yield
        finally:
            self.fault = None

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError, urllib3.exceptions.HTTPError):  # either side may hang up
            super().handle()

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        getattr(self, self.server.proxy.fault or "forward")()

    do_POST = do_GET

    def forward(self):
        url = f"http://127.0.0.1:{self.server.server_port}{self.path}"
        reply = urllib3.request(self.command, url, body=self.body or None, retries=False, timeout=120)
        self._reply(reply.status, reply.data)

    def late(self):
        time.sleep(LATE_SECONDS)
        self.forward()

    def trickle(self):
        """Each byte comes in time for a socket's timeout, and the reply never ends."""
        self._begin(200, 2**20)
        while self.server.proxy.fault == "trickle":
            self.wfile.write(b" ")
            time.sleep(0.2)
        self.close_connection = True

    def garbage(self):
        self._reply(200, random.Random(1).randbytes(4096))

    def not_http(self):
        self.wfile.write(random.Random(2).randbytes(4096))
        self.close_connection = True

    def wrong_types(self):
        counts = {"success": {"count": "many", "ns": None}, "fail": [], "queue": -1}
        self._reply(
            200, json.dumps({"version": [], "model_stats": [{"name": 7, "inference_stats": counts}]}).encode()
        )

    def forbidden(self):
        self._reply(403, b'{"error":"This API is restricted, expecting header \'key\'"}')

    def huge(self):
        self._begin(200, 1024 * len(MEBIBYTE))
        for _ in range(1024):
            self.wfile.write(MEBIBYTE)

    def huge_when_unpacked(self):
        self._reply(200, _gzipped_spaces(), {"Content-Encoding": "gzip"})

    def _reply(self, status, body, headers=None):
        self._begin(status, len(body), headers)
        self.wfile.write(body)

    def _begin(self, status, length, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": length, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@functools.cache
def _gzipped_spaces():
    packer = zlib.compressobj(1, wbits=31)
    return b"".join(packer.compress(MEBIBYTE) for _ in range(400)) + packer.flush()
