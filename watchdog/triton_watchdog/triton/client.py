"""The client for Triton's HTTP API.

It is built on `core.http`. tritonclient's HTTP client reads replies of any size for any length of time, and
brings gevent with it; its gRPC client makes the loads (see `grpc_port`).
"""

import base64
import json
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from triton_watchdog.config.fields import header_values
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.errors import SourceError, UserError
from triton_watchdog.core.http import HttpClient, HttpError
from triton_watchdog.core.redaction import without_echoes
from triton_watchdog.core.text import decode

T = TypeVar("T")
Name = Annotated[str, Field(min_length=1, max_length=255)]  # a model is a folder
Count = Annotated[int, Field(ge=0, strict=True), Field(lt=2**65)]


class Timing(BaseModel):
    count: Count
    ns: Count


class Timings(BaseModel):
    success: Timing
    fail: Timing


class BatchTimings(BaseModel):
    compute_input: Timing
    compute_infer: Timing
    compute_output: Timing


class ResponseTimings(BaseModel):
    success: Timing


class MemoryUsage(BaseModel):
    type: str  # CPU, CPU_PINNED or GPU
    id: int
    byte_size: Count


class VersionStats(BaseModel):
    name: Name
    inference_stats: Timings
    version: Annotated[str, Field(max_length=20)] = ""
    execution_count: Count = 0
    batch_stats: list[BatchTimings] = Field(default_factory=list)
    response_stats: dict[str, ResponseTimings] = Field(default_factory=dict)
    memory_usage: list[MemoryUsage] = Field(default_factory=list)


class IndexItem(BaseModel):
    name: Name
    version: str | None = None
    state: str | None = None
    reason: str = ""


class _Statistics(BaseModel):
    model_stats: list[VersionStats]


class _Region(BaseModel):
    byte_size: Count = 0


class _Metadata(BaseModel):
    version: str


_STATISTICS, _METADATA = TypeAdapter(_Statistics), TypeAdapter(_Metadata)
_INDEX, _OBJECT, _REGIONS = (
    TypeAdapter(list[IndexItem]),
    TypeAdapter(dict[str, Any]),
    TypeAdapter(list[_Region]),
)


class TritonError(Exception):
    """Triton, or a proxy before it, answered with an error. The message holds no secret."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class TritonClient:
    """Each call raises TritonError for an answer other than 200, and HttpError for no usable answer."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        # A load blocks the HTTP thread that it lands on, and with it every connection kept open there.
        self._http = http_client(settings, settings.triton_url, Connection="close")
        self._deadline: float | None = None

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """The calls inside share this time. Outside, each has --triton-timeout."""
        self._deadline = time.monotonic() + seconds
        try:
            yield
        finally:
            self._deadline = None

    @property
    def seconds_left(self) -> float | None:
        return self._deadline and max(self._deadline - time.monotonic(), 0.001)

    def version(self) -> str:
        return self._read(_METADATA, "").version

    def statistics(self, model: str | None = None) -> list[VersionStats]:
        return self._read(_STATISTICS, f"{_path(model) if model else '/models'}/stats").model_stats

    def index(self) -> list[IndexItem]:
        return self._read(_INDEX, "/repository/index", "POST")

    def config(self, model: str) -> dict[str, Any]:
        return self._read(_OBJECT, f"{_path(model)}/config")

    def shared_memory_regions(self, kind: str) -> list[int]:
        """The size of each region of `system` or `cuda` memory that clients have registered."""
        return [one.byte_size for one in self._read(_REGIONS, f"/{kind}sharedmemory/status")]

    def load(
        self, model: str, config: Mapping[str, Any] | None = None, files: Mapping[str, bytes] | None = None
    ) -> None:
        """The keys of `files` read `file:1/model.py`."""
        parameters = {name: base64.b64encode(content).decode() for name, content in (files or {}).items()}
        parameters |= {} if config is None else {"config": json.dumps(config)}
        self._send("POST", f"/repository{_path(model)}/load", {"parameters": parameters})

    def unload(self, model: str) -> None:
        self._send("POST", f"/repository{_path(model)}/unload", {"parameters": {"unload_dependents": False}})

    def _read(self, shape: TypeAdapter[T], path: str, method: str = "GET") -> T:
        try:
            return shape.validate_json(decode(self._send(method, path)))
        except ValidationError:
            raise HttpError("invalid", "its JSON has another shape") from None

    def _send(self, method: str, path: str, document: object = None) -> bytes:
        body = None if document is None else json.dumps(document).encode()
        reply = self._http.request(method, f"/v2{path}", body, timeout=self.seconds_left)
        if reply.status != 200:
            message = decode(reply.body)
            with suppress(ValidationError, KeyError):
                message = str(_OBJECT.validate_json(message)["error"])
            sent = header_values(self._settings.triton_header).values()
            raise TritonError(reply.status, without_echoes(message, sent))
        return reply.body


def _path(model: str) -> str:
    """Triton does not decode a path, so nothing that a path may hold is encoded."""
    return "/models/" + quote(model, safe=":@!$&'()*+,;=")


def http_client(settings: ServerSettings, url: str, **headers: str) -> HttpClient:
    """For either of Triton's URLs, with the user's headers and TLS settings."""
    needs_tls = url.lower().startswith("https") or settings.triton_ca_file or settings.triton_cert_file
    tls, headers = (
        _tls_context(settings) if needs_tls else None,
        header_values(settings.triton_header) | headers,
    )
    return HttpClient(url, timeout=settings.triton_timeout, headers=headers, tls=tls)


def _tls_context(settings: ServerSettings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if settings.triton_ca_file:
            context.load_verify_locations(settings.triton_ca_file)
        else:
            context.load_default_certs()
    except OSError:
        raise UserError(f"--triton-ca-file: {settings.triton_ca_file} holds no PEM certificate") from None
    if settings.triton_cert_file:
        try:
            context.load_cert_chain(settings.triton_cert_file, settings.triton_key_file, password="")
        except OSError:
            raise UserError(
                "--triton-cert-file, --triton-key-file: expected a PEM certificate and its unencrypted key"
            ) from None
    return context


def unreachable(url: str, error: HttpError, fix: str) -> SourceError:
    """Tells a server that is not there from one that hangs, and from other faults."""
    match error.kind:
        case "tls":
            return SourceError(f"TLS to {url} failed: {error}.", "Check the scheme, and --triton-ca-file.")
        case "timeout":
            fix = "Check whether Triton is frozen or starved of CPU; if it is only slow, raise --triton-timeout."
            return SourceError(f"{url} did not answer in time.", fix, "hung")
        case "unreachable":
            return SourceError(f"Nothing answers at {url}: {error}.", fix, "missing")
    return SourceError(f"The reply from {url} is not Triton's: {error}.", fix)
