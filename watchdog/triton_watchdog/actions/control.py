"""The calls that change Triton. No other module makes any."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import structlog

from triton_watchdog.actions.job import Served
from triton_watchdog.config.daemon import Settings
from triton_watchdog.config.fields import header_values
from triton_watchdog.core.http import HttpError
from triton_watchdog.core.observation import ServerProcess
from triton_watchdog.core.redaction import without_echoes
from triton_watchdog.triton import grpc_port
from triton_watchdog.triton.client import TritonClient, TritonError

MAX_MESSAGE = 400

Check = Callable[[], None]  # runs right before a call, and raises to prevent it

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Failure:
    problem: str
    answered: bool = True  # if not, Triton may still be working on the call


class Control:
    """Calls return their failure only to explain it. Whether they worked is read from the server."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._metadata = {
            name.lower(): value for name, value in header_values(settings.triton_header).items()
        }
        self.client = TritonClient(settings)
        self.is_refused = False  # Triton has said that its model control is not explicit
        self.seconds_taken = 0.0  # by the last call

    def served(self, model: str) -> Served | None:
        """Raises HttpError or TritonError."""
        entries = [entry for entry in self.client.index() if entry.name == model]
        versions = sorted(int(one.version) for one in entries if one.state == "READY" and one.version)
        try:
            return Served(self.client.config(model), versions) if versions else None
        except TritonError as error:
            if error.status in (400, 404):
                return None
            raise

    def load(
        self,
        model: str,
        config: Mapping[str, Any] | None,
        files: Mapping[str, bytes] | None,
        server: ServerProcess | None,
        last_check: Check,
    ) -> Failure | None:
        """Without a config, Triton loads what is on disk."""
        if (grpc := self._grpc_client(server)) is None:
            log.warning(grpc_port.STALL, fix=grpc_port.STALL_FIX)
            return self._call(last_check, lambda: self.client.load(model, config, files))
        options = {"headers": self._metadata, "client_timeout": self._settings.action_timeout, "files": files}
        with grpc:
            return self._call(
                last_check, lambda: grpc.load_model(model, config=config and json.dumps(config), **options)
            )

    def unload(self, model: str, last_check: Check) -> Failure | None:
        """Triton answers at once, so this holds up no HTTP client."""
        return self._call(last_check, lambda: self.client.unload(model))

    def _grpc_client(self, server: ServerProcess | None) -> Any | None:
        """None unless the port is open to us and is this very server's, which its counters prove."""
        if (port := grpc_port.find(self._settings, server)) is None:
            return None
        options = {"headers": self._metadata, "client_timeout": self._settings.triton_timeout}
        with ExitStack() as unless_proven, suppress(Exception):
            grpc = unless_proven.enter_context(port.connect(self._settings))
            grpc.get_model_repository_index(**options)  # restricted together with loads
            before, theirs = self.client.statistics(), grpc.get_inference_statistics(**options).model_stats
            if _nanoseconds(before) <= _nanoseconds(theirs) <= _nanoseconds(self.client.statistics()):
                unless_proven.pop_all()
                return grpc
        return None

    def _call(self, last_check: Check, call: Callable[[], None]) -> Failure | None:
        """Turns whatever either client raises into a Failure that holds no secret."""
        try:
            last_check()
        except (HttpError, TritonError) as error:
            return Failure(f"Triton could not be asked just before the call ({error})")
        timeout, began = self._settings.action_timeout, time.monotonic()
        try:
            with self.client.within(timeout):
                call()
            self.seconds_taken = time.monotonic() - began
        except Exception as error:
            from tritonclient.utils import InferenceServerException  # 2 MiB that watching does not need

            status = error.status() if isinstance(error, InferenceServerException) else None  # from gRPC
            is_late = isinstance(error, HttpError) and error.kind == "timeout"
            if is_late or status == "StatusCode.DEADLINE_EXCEEDED":
                return Failure(f"Triton did not answer within {timeout:g} s", answered=False)
            if not (status or isinstance(error, TritonError)):
                return Failure(f"the call broke off ({type(error).__name__})", answered=False)
            sent = header_values(self._settings.triton_header).values()
            text = without_echoes(str(error), sent).removeprefix(f"[{status}]")
            message = " ".join(text.split())[:MAX_MESSAGE]
            self.is_refused = "explicit model load / unload is not allowed" in message
            # gRPC reports a lost connection as if it were an answer.
            return Failure(f"Triton said: {message}", answered=status != "StatusCode.UNAVAILABLE")
        return None


def _nanoseconds(statistics: Any) -> int:
    return sum(version.inference_stats.success.ns for version in statistics)
