"""Stands in for a model that triton-watchdog put to sleep: loads it on the first request, and passes requests on.

Triton's Python backend runs this file, on Python 3.8 or later, with nothing but the numpy that it needs itself.

It talks to Triton through Triton's own ports, because the backend's calls will not do:
- `pb_utils.load_model` can abort the whole server when the load fails.
- `InferenceRequest.exec` turns every error code into INTERNAL, so it is only the last resort.
The load goes over gRPC, since one over HTTP stalls other clients.
"""

from __future__ import annotations

import asyncio  # noqa: F401  The backend would import it during the first answer, which takes 40 ms.
import contextlib
import ctypes
import fcntl
import http.client
import json
import math
import os
import queue
import re
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import triton_python_backend_utils as pb_utils

FOLDER = Path(__file__).parent.parent
WAKE_METRIC = "triton_watchdog_stand_in_wake_seconds"
JSON_LENGTH = "Inference-Header-Content-Length"
ERROR_CODES = {400: "INVALID_ARG", 404: "NOT_FOUND", 501: "UNSUPPORTED", 503: "UNAVAILABLE"}
SEQUENCE_FLAGS = {"sequence_start": 1, "sequence_end": 2}
NO_SUCH_VERSION = 2**62
LINGER_SECONDS = 1.0  # for idle connections; the next request in Triton's queue comes much sooner
TOUCH_SECONDS = 0.01  # longer than a tick of the clock that dates files
REPORT_DELAY = 0.2  # seconds, so that reporting a wake does not hold up the first answer
DATA, HEADERS, RST_STREAM, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8  # HTTP/2's frames
END_STREAM, END_HEADERS, ACK = 1, 4, 1  # and their flags
INITIAL_WINDOW_SIZE, WINDOW_BYTES, FRAME_BYTES = 4, 2**30, 2**14


class Refused(OSError):
    """Triton answered a gRPC call with an error."""


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        """Whatever fails here fails the swap, and the model itself goes on serving."""
        check_numpy()
        orders = json.loads((FOLDER / "orders.json").read_text())
        self.name, self.version = args["model_name"], args["model_version"]
        self.is_latest = int(self.version) == max(orders["versions"])
        self.input_types = {tensor["name"]: tensor["data_type"] for tensor in orders["config"]["input"]}
        self.most_http_bytes = orders["most_http_bytes"]
        self.sleeper = Sleeper(self.name, orders, json.loads(args["model_config"]))
        socket.create_connection(tuple(orders["http"]), timeout=10).close()
        self.connections = Connections(orders["http"], orders["connections"])
        self.sending = threading.Lock()  # so that /dev/shm holds one answer at a time

    def execute(self, requests: list[Any]) -> None:
        """Returns before the answer, so that the model gets as many requests at once as it can work on.

        A failed wake is raised, because Triton's statistics count an error that is sent as a success.
        """
        for request in requests:
            connection = self.connections.take()
            try:
                self.sleeper.wake()
                arrays = {tensor.name(): tensor.as_numpy().copy() for tensor in request.inputs()}
                work = (connection, describe(request), arrays, request.get_response_sender())
                threading.Thread(target=self.answer, args=work).start()
            except BaseException:
                self.connections.give_back(connection)
                raise

    def finalize(self) -> None:
        self.connections.close()
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and not thread.daemon:
                thread.join()

    def answer(self, connection: Any, header: dict[str, Any], arrays: dict[str, Any], sender: Any) -> None:
        try:
            response = self.forward(connection, header, arrays, self.version)
            is_gone = f"unknown model: '{self.name}' version {self.version} "
            if self.is_latest and response.has_error() and is_gone in response.error().message():
                response = self.forward(connection, header, arrays, "")  # an operator has deployed another
            with self.sending:
                sender.send(response, flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        except Exception as error:
            response = error_response(500, f"the stand-in of '{self.name}' could not answer: {error}")
            sender.send(response, flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        finally:
            self.connections.give_back(connection)

    def forward(self, connection: Any, header: dict[str, Any], arrays: dict[str, Any], version: str) -> Any:
        parts = encode_request(header, arrays, self.input_types)
        path = f"/v2/models/{self.name}{version and '/versions/'}{version}/infer"
        if (size := sum(map(len, parts))) <= self.most_http_bytes:
            try:
                connection.request("POST", path, parts, {JSON_LENGTH: len(parts[0]), "Content-Length": size})
                reply = connection.getresponse()
                body = reply.read()
            except (OSError, http.client.HTTPException):
                connection.close()  # Triton is shutting down, and takes no new connection
            else:
                if reply.status != 200:
                    return error_response(reply.status, json.loads(body)["error"])
                return decode_response(body, int(reply.getheader(JSON_LENGTH, len(body))))
        return forward_within_triton(self.name, version, header, arrays)


class Sleeper:
    """The model that this stands in for."""

    def __init__(self, name: str, orders: dict[str, Any], own_config: dict[str, Any]) -> None:
        self.name, self.config, self.versions = name, orders["config"], orders["versions"]
        self.server = tuple(orders["grpc"])
        self.folders = [Path(repository, name) for repository in orders["repositories"]]
        self.placeholders = orders["placeholders"]
        self.unstaged = {path: at for path, at in self.deployable().items() if at < orders["time_ns"]}
        self.mark = own_config["parameters"]["triton_watchdog_wake"]["string_value"].encode()
        self.lock = os.open(FOLDER, os.O_RDONLY)  # shared with the stand-ins of the other versions
        self.is_awake = False
        # Shows that the calls of a wake are allowed, and that one of its size gets through in an unused field.
        call_grpc(self.server, "RepositoryIndex", field(15, json.dumps(self.config)))
        self.served_config()

    def wake(self) -> None:
        """Loads it, unless someone else has loaded or unloaded it since the request came."""
        if self.is_awake:
            return
        began = time.monotonic()
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        try:
            if self.is_asleep():
                self.wait_for_other_loads()
                if self.is_asleep():
                    self.load_as_it_was()
                    self.is_awake = True
                    threading.Timer(REPORT_DELAY, report_wake, (self.name, time.monotonic() - began)).start()
        except OSError as error:
            raise RuntimeError(f"'{self.name}' is asleep and could not be woken: {error}") from None
        finally:
            fcntl.flock(self.lock, fcntl.LOCK_UN)

    def is_asleep(self) -> bool:
        try:
            return self.mark in self.served_config()
        except Refused as error:
            if "unknown model" not in str(error):
                raise
            return False

    def served_config(self) -> bytes:
        return call_grpc(self.server, "ModelConfig", field(1, self.name))

    def wait_for_other_loads(self) -> None:
        """One under way shows nowhere, and ours would undo it. A load that can only fail queues behind it."""
        with contextlib.suppress(Refused):
            self.load(self.pinned([NO_SUCH_VERSION]))

    def load_as_it_was(self) -> None:
        if self.unstaged and self.deployable() == self.unstaged:
            self.load(self.config)
            if "specific" in self.config["version_policy"]:  # perhaps by an earlier wake, beside staged files
                self.hide_file_times()
        else:
            self.load_beside_staged_files()

    def load_beside_staged_files(self) -> None:
        """Triton takes all that is older than a load for loaded, and would ignore the operator's load of it."""
        with ThreadPoolExecutor(1) as pool:
            load = pool.submit(self.load, self.pinned(self.versions))
            while wait([load], TOUCH_SECONDS).not_done:  # the operator's load may be next in line
                self.touch_folder()
        load.result()
        time.sleep(TOUCH_SECONDS)
        if not self.touch_folder():
            self.hide_file_times()

    def hide_file_times(self) -> None:
        """Makes the operator's next load a real one."""
        with contextlib.suppress(OSError):
            served = self.served_config()
            self.wait_for_other_loads()
            if served == self.served_config():
                self.load(self.pinned(self.versions), self.placeholders)

    def touch_folder(self) -> bool:
        for folder in self.folders:
            with contextlib.suppress(OSError):
                os.utime(folder)
                return True
        return False

    def pinned(self, versions: list[int]) -> dict[str, Any]:
        return {**self.config, "version_policy": {"specific": {"versions": versions}}}

    def load(self, config: dict[str, Any], placeholders: list[str] | None = None) -> None:
        values = {"config": field(3, json.dumps(config))}
        values.update({path: field(4, "#") for path in placeholders or ()})
        entries = (field(3, field(1, key) + field(2, value)) for key, value in values.items())
        call_grpc(self.server, "RepositoryModelLoad", field(2, self.name) + b"".join(entries))

    def deployable(self) -> dict[Path, int]:
        """Its configs and versions, with the change times of those that a wake leaves out. Empty in cloud storage."""
        times, served = {}, set(map(str, self.versions))
        for folder in self.folders:
            for pattern in ("[0-9]*", "config.pbtxt", "configs/*"):
                with contextlib.suppress(OSError):
                    for path in folder.glob(pattern):
                        times[path] = 0 if path.name in served else path.stat().st_ctime_ns
        return times


class Connections:
    """To Triton's HTTP port, all open while there is work.

    After SIGTERM, Triton takes no new ones, but keeps its models until those that are open have closed.
    """

    def __init__(self, address: tuple[str, int], count: int) -> None:
        self.all = [http.client.HTTPConnection(*address) for _ in range(count)]
        self.free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for connection in self.all:
            self.free.put(connection)
        self.lock = threading.Lock()
        self.users = 0
        self.closing = threading.Timer(0, self.close)

    def take(self) -> Any:
        with self.lock:
            self.closing.cancel()
            self.users += 1
            with contextlib.suppress(OSError):
                for connection in self.all:
                    if self.users == 1 and connection.sock is None:
                        connection.connect()
        return self.free.get()

    def give_back(self, connection: Any) -> None:
        with self.lock:
            self.free.put(connection)
            self.users -= 1
            if not self.users:
                self.closing = threading.Timer(LINGER_SECONDS, self.close)
                self.closing.start()

    def close(self) -> None:
        with self.lock:
            self.closing.cancel()
            for connection in () if self.users else self.all:
                connection.close()


def call_grpc(server: tuple[str, int], method: str, message: bytes) -> bytes:
    """One unary call. Raises OSError if it fails. Triton's Python has no grpcio."""
    fields = {
        ":method": "POST",
        ":scheme": "http",
        ":path": f"/inference.GRPCInferenceService/{method}",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    headers = "".join(f"\0{len(name):c}{name}{len(value):c}{value}" for name, value in fields.items())
    body, reply = struct.pack(">?I", False, len(message)) + message, b""
    with socket.create_connection(server) as connection, connection.makefile("rb") as replies:
        connection.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, WINDOW_BYTES))
            + frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", WINDOW_BYTES))
        )
        while len(head := replies.read(9)) == 9:
            kind, flags, payload = head[3], head[4], replies.read(int.from_bytes(head[:3], "big"))
            if kind in (SETTINGS, PING) and not flags & ACK:
                frames = [frame(kind, ACK, 0, payload if kind == PING else b"")]
                if body:  # Triton's first settings open a window of some MiB
                    frames.append(frame(HEADERS, END_HEADERS, 1, headers.encode()))
                    frames += [
                        frame(DATA, 0, 1, body[at:][:FRAME_BYTES]) for at in range(0, len(body), FRAME_BYTES)
                    ]
                    frames.append(frame(DATA, END_STREAM, 1, body := b""))
                connection.sendall(b"".join(frames))
            elif kind == DATA:
                reply += payload
            elif kind == RST_STREAM or (kind == HEADERS and flags & END_STREAM):
                if reply:  # only a call that succeeded has one
                    return reply
                # gRPC does not compress this trailer: its name, its length, then percent-encoded text.
                reason = re.search(rb"grpc-message(?:\x7f[\x80-\xff]*)?.([ -~]*)", payload, re.DOTALL)
                raise Refused(unquote(reason[1].decode()) if reason else "Triton's log has the reason")
    raise OSError("Triton's gRPC port closed the connection")


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def field(number: int, content: str | bytes) -> bytes:
    """A string, bytes or a message, as protobuf encodes it."""
    content = content.encode() if isinstance(content, str) else content
    return varint(number << 3 | 2) + varint(len(content)) + content


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def check_numpy() -> None:
    """A backend that was built for numpy 1 sends empty tensors under numpy 2, and reports no error."""
    if np.__version__.startswith("1."):
        return
    numbers = np.arange(3, dtype=np.float32)
    if not np.array_equal(pb_utils.Tensor.from_dlpack("check", numbers).as_numpy(), numbers):
        raise RuntimeError(
            f"Triton's Python backend does not work with numpy {np.__version__}: install numpy<2"
        )


def report_wake(model: str, seconds: float) -> None:
    pb_utils.Logger.log_info(f"triton-watchdog: woke '{model}' in {seconds:.3f} s")
    family = pb_utils.MetricFamily(
        name=WAKE_METRIC,
        description="Time that the last wake of a sleeping model took",
        kind=pb_utils.MetricFamily.GAUGE,
    )
    gauge = family.Metric(labels={"model": model})
    # Triton removes a metric when Python frees it, and this process is about to end.
    for kept in (family, gauge):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    gauge.set(seconds)


def describe(request: Any) -> dict[str, Any]:
    """All but its inputs, as the HTTP API has it."""
    names = request.requested_output_names()
    outputs = [{"name": name, "parameters": {"binary_data": True}} for name in names]
    return {"id": request.request_id(), "parameters": parameters(request), "outputs": outputs}


def encode_request(header: dict[str, Any], arrays: dict[str, Any], types: dict[str, str]) -> list[bytes]:
    """The JSON header and the tensors' bytes, as Triton's binary tensor extension has them."""
    inputs, tensors = [], []
    for name, array in arrays.items():
        datatype = types[name].replace("TYPE_", "").replace("STRING", "BYTES")
        if datatype == "BYTES":
            tensors.append(b"".join(len(item).to_bytes(4, "little") + item for item in array.flat))
        else:
            tensors.append(array.tobytes())
        size = {"binary_data_size": len(tensors[-1])}
        inputs.append({"name": name, "datatype": datatype, "shape": array.shape, "parameters": size})
    return [json.dumps({**header, "inputs": inputs}).encode(), *tensors]


def forward_within_triton(model: str, version: str, header: dict[str, Any], arrays: dict[str, Any]) -> Any:
    own = dict(header["parameters"])
    return pb_utils.InferenceRequest(
        model_name=model,
        model_version=int(version or -1),
        request_id=header["id"],
        correlation_id=own.pop("sequence_id", 0),
        flags=sum(flag for name, flag in SEQUENCE_FLAGS.items() if own.pop(name, False)),
        parameters=own,
        inputs=[pb_utils.Tensor(name, array) for name, array in arrays.items()],
        requested_output_names=[output["name"] for output in header["outputs"]],
        preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU),
    ).exec()


def parameters(request: Any) -> dict[str, Any]:
    """The client's own, and those that Triton has taken out of them."""
    reserved = {name: bool(request.flags() & flag) for name, flag in SEQUENCE_FLAGS.items()}
    reserved["sequence_id"] = request.correlation_id()
    return {**json.loads(request.parameters()), **{name: value for name, value in reserved.items() if value}}


def decode_response(body: bytes, header_length: int) -> Any:
    header, start, tensors = json.loads(body[:header_length]), header_length, []
    for output in header.get("outputs", ()):
        end = start + output.get("parameters", {}).get("binary_data_size", 0)
        array = decode_array(body[start:end], output["datatype"], math.prod(output["shape"]))
        tensors.append(pb_utils.Tensor(output["name"], array.reshape(output["shape"])))
        start = end
    if header.get("parameters") and hasattr(pb_utils.InferenceResponse, "parameters"):
        return pb_utils.InferenceResponse(tensors, parameters=header["parameters"])
    return pb_utils.InferenceResponse(tensors)


def decode_array(content: bytes, datatype: str, count: int) -> Any:
    if datatype != "BYTES":
        return np.frombuffer(content, pb_utils.triton_string_to_numpy(f"TYPE_{datatype}"))
    array, end = np.empty(count, object), 0
    for index in range(count):
        start = end + 4
        end = start + int.from_bytes(content[end:start], "little")
        array[index] = content[start:end]
    return array


def error_response(status: int, message: str) -> Any:
    code = getattr(pb_utils.TritonError, ERROR_CODES.get(status, "INTERNAL"))
    return pb_utils.InferenceResponse([], pb_utils.TritonError(message, code))
