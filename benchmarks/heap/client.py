"""A client that costs much less than the server does."""

import json
import socket


class Client:
    def __init__(self, triton, model, values=4):
        host, port = triton.url.removeprefix("http://").split(":")
        self._socket = socket.create_connection((host, int(port)), timeout=60)
        self._replies = self._socket.makefile("rb")
        tensor = {"name": "IN", "shape": [1, values], "datatype": "FP32", "data": [1] * values}
        body = json.dumps({"inputs": [tensor]})
        head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: triton\r\nContent-Length: {len(body)}"
        self._request = f"{head}\r\n\r\n{body}".encode()

    def send(self, count):
        """How many failed."""
        failed = 0
        for _ in range(count):
            self._socket.sendall(self._request)
            failed += b" 200 " not in self._replies.readline()
            headers = dict(line.lower().split(b":", 1) for line in iter(self._replies.readline, b"\r\n"))
            self._replies.read(int(headers[b"content-length"]))
        return failed
