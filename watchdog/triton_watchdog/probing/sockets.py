"""Finds the probe of a stub, and asks it."""

import os
import socket
import stat
import threading
import time
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from triton_watchdog.core.observation import HostSample, Process
from triton_watchdog.core.units import KIB, MINUTE
from triton_watchdog.probing.reply import PROTOCOL, Reply
from triton_watchdog.samplers.procfs import last_status_number, probe_path

MAX_REPLY_BYTES = 64 * KIB
# The probe may take the seconds that it is given, three times as long to wait for requests, and its walks,
# which a model that hogs the GIL stretches eightfold.
ALLOWED_FACTOR, ALLOWED_FOR_WALKS = 5, 9 * MINUTE
HOW_TO_SHARE = (
    "If Triton runs as another user, give the folder a group that the watchdog is in (`chgrp`), run "
    "`chmod g+sx` on it, and reload the models."
)
_REWRITE = "Write it again with this version's `triton-watchdog probe`, and restart Triton."


class ProbeError(Exception):
    """A sentence on why there is no answer."""


def living_stubs(host: HostSample | None) -> list[Process]:
    return [one for one in (host.processes if host else ()) if one.is_stub and one.model and not one.zombie]


def socket_path(folder: Path, stub: Process) -> Path:
    return probe_path(folder, stub.identity, ".sock")


def _why_not_to_ask(status: os.stat_result, stub: Process) -> str | None:
    if last_status_number(stub.pid, b"Uid") not in (None, status.st_uid):
        return "is not the model's: another user made it."  # whose answer could silence an alert
    if status.st_mode & stat.S_IWOTH:
        return f"is open to every user, as in release 0.1, whose probe can fail requests. {_REWRITE}"
    return None


def models_without_probe(folder: Path | None, host: HostSample | None) -> tuple[str, ...]:
    """The Python models that have an instance whose probe this user cannot ask."""

    def can_ask(stub: Process) -> bool:
        with suppress(OSError):
            if folder and os.access(path := socket_path(folder, stub), os.W_OK):
                return not _why_not_to_ask(path.lstat(), stub)
        return False

    return tuple(sorted({stub.model or "" for stub in living_stubs(host) if not can_ask(stub)}))


def ask(
    folder: Path,
    stub: Process,
    seconds: float,
    stop: threading.Event | None = None,
    *,
    leaks: float | None = None,
) -> Reply:
    """Blocks for about `seconds`, and longer if requests are rare. Setting `stop` cancels the diagnosis.

    With the bytes that the model `leaks` for each request, the question is which line allocates those.
    """
    question = f"diagnose {seconds:.2f}" + (f" for {max(leaks, 1):.0f}" if leaks else "")
    path = socket_path(folder, stub)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(0.2)
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                if reason := _why_not_to_ask(os.fstat(descriptor), stub):
                    raise ProbeError(f"The probe's socket {path} {reason}")
                connection.connect(f"/proc/self/fd/{descriptor}")  # the real path may be too long
            finally:
                os.close(descriptor)
            connection.sendall(f"{question}\n".encode())
            return _parse(_read_line(connection, ALLOWED_FACTOR * seconds + ALLOWED_FOR_WALKS, stop))
    except FileNotFoundError:
        raise ProbeError(f"The model has not loaded the probe: it has no socket in {folder}.") from None
    except PermissionError:
        raise ProbeError(f"This user may not ask the probe at {path}. {HOW_TO_SHARE}") from None
    except OSError as error:
        raise ProbeError(f"The probe at {path} cannot be reached: {error.strerror or error}.") from None


def _read_line(connection: socket.socket, seconds: float, stop: threading.Event | None) -> bytes:
    deadline, received = time.monotonic() + seconds, b""
    while not received.endswith(b"\n"):
        if time.monotonic() > deadline or (stop and stop.is_set()):
            raise ProbeError("The probe did not answer in time.")
        with suppress(TimeoutError):
            if not (more := connection.recv(MAX_REPLY_BYTES)):
                raise ProbeError("The model's instance ended before the probe answered.")
            received += more
        if len(received) > MAX_REPLY_BYTES:
            raise ProbeError(f"The probe's answer is too long. {_REWRITE}")
    return received


def _parse(line: bytes) -> Reply:
    try:
        reply = Reply.model_validate_json(line)
    except ValidationError:
        raise ProbeError(f"The probe's answer cannot be read. {_REWRITE}") from None
    if reply.protocol != PROTOCOL or not (reply.error or len(reply.readings) > 1):
        raise ProbeError(f"The probe is of another version. {_REWRITE}")
    if reply.error:
        raise ProbeError(f"The probe failed: {reply.error}.")
    return reply
