"""Traffic for a real Triton.

with Traffic(triton, {"steady": 10, "bursty": Load(rate=20, busy=8, pause=4)}) as traffic:
    ...
assert traffic.succeeded["steady"] and not traffic.failed, traffic.last_error
"""

import queue

import numpy as np

from triton_watchdog.commands.demo import traffic
from triton_watchdog.commands.demo.traffic import REQUEST_SECONDS, HttpSender, Load

__all__ = ["Load", "Traffic"]


class Traffic(traffic.Traffic):
    """A number is a steady rate. Decoupled models, and those named in `grpc`, get an open gRPC stream."""

    def __init__(self, triton, loads, grpc=()):
        loads = {model: load if isinstance(load, Load) else Load(load) for model, load in loads.items()}
        super().__init__(triton.url, loads)
        self._triton, self._grpc = triton, grpc

    def sender(self, model):
        return sender_for(self._triton, model, grpc=model in self._grpc)


def sender_for(triton, model, grpc=False):
    decoupled = model in triton.models and triton.models[model].responses is not None
    return StreamSender(triton.grpc_address, model) if grpc or decoupled else HttpSender(triton.url, model)


class StreamSender:
    """One gRPC stream, opened again after an error."""

    def __init__(self, address, model):
        from tritonclient import grpc

        self._grpc, self._address, self._model, self._client = grpc, address, model, None
        self._input = grpc.InferInput("IN", [1, 4], "FP32").set_data_from_numpy(np.ones((1, 4), np.float32))

    def send(self):
        try:
            if not self._client:
                self._open()
            self._responses = 0
            self._client.async_stream_infer(self._model, [self._input], enable_empty_final_response=True)
            error = self._outcomes.get(timeout=REQUEST_SECONDS)
        except (self._grpc.InferenceServerException, queue.Empty) as raised:
            error = raised
        if error is None:
            return None
        self.close()
        return str(error) or f"no final response after {self._responses} others"

    def close(self):
        client, self._client = self._client, None
        if client:
            client.stop_stream(cancel_requests=True)
            client.close()

    def _open(self):
        outcomes = self._outcomes = queue.SimpleQueue()

        def on_response(result, error):
            if error or result.get_response().parameters["triton_final_response"].bool_param:
                outcomes.put(error)
            else:
                self._responses += 1

        self._client = self._grpc.InferenceServerClient(self._address)
        self._client.start_stream(on_response)
