"""Tells triton-watchdog which object in a Triton Python model keeps growing, and which line adds to it.

It does nothing unless TRITON_WATCHDOG_PROBE_DIR is set and this process is a Python backend stub. There, one
thread sleeps on a Unix socket in that folder, and loads the other modules when it is asked to `diagnose SECONDS`,
or to `diagnose SECONDS for BYTES`: a leak of so many in each request, which has no holder.
All run as `triton_watchdog_probe`, on Python 3.8 to 3.13, and import only the standard library.
"""

from __future__ import annotations

import _thread
import atexit
import errno
import json
import os
import re
import select
import socket
import stat
import sys
import time
from contextlib import suppress

PROTOCOL = 1
BUNDLED: dict[str, str] = {}  # `triton-watchdog probe` puts the source of the other modules here


class Cancelled(BaseException):
    """The watchdog hung up, or the stub is ending. It passes through every `except Exception`."""


class Listener:
    """Its socket is named for the process's PID and start time, which the watchdog reads from /proc."""

    def __init__(self, folder: str, model_file: str) -> None:
        self._model_file, self._pid = model_file, os.getpid()
        self._busy, self._is_ending = _thread.allocate_lock(), False
        with open("/proc/self/stat", "rb") as status:
            name = f"{self._pid}-{int(status.read().rpartition(b')')[2].split()[19])}.sock"
        os.makedirs(folder, 0o700, exist_ok=True)
        _refuse_if_planted(os.path.realpath(folder))
        self._path = os.path.join(os.path.abspath(folder), name)
        self._socket = socket.socket(socket.AF_UNIX)
        descriptor = os.open(folder, os.O_PATH)
        try:
            short = f"/proc/self/fd/{descriptor}"  # a socket's path has at most 107 bytes
            _remove_dead_sockets(short)
            self._socket.bind(f"{short}/{name}.new")
            # In a set-group-ID folder the socket gets the folder's group, which may then ask too.
            os.chmod(f"{short}/{name}.new", 0o660 if os.stat(short).st_mode & stat.S_ISGID else 0o600)
            self._socket.listen()
            os.rename(f"{short}/{name}.new", self._path)
        finally:
            os.close(descriptor)
        atexit.register(self._end)
        os.register_at_fork(after_in_child=self._socket.close)
        _thread.start_new_thread(self._serve, ())  # unlike threading's, it never holds up the stub's exit

    def _serve(self) -> None:
        self._socket.settimeout(None)
        while not self._is_ending:
            try:
                connection, _ = self._socket.accept()
            except OSError:  # such as a model that has used up its file descriptors
                time.sleep(1)
                continue
            with self._busy, connection, suppress(OSError, Cancelled):
                connection.settimeout(5)
                if question := connection.recv(64):
                    answer = {"protocol": PROTOCOL, **self._answer(question, connection)}
                    connection.sendall(json.dumps(answer).encode() + b"\n")

    def _answer(self, question: bytes, connection: socket.socket) -> dict[str, object]:
        hang_up = select.poll()
        hang_up.register(connection, select.POLLIN)

        def sleep(seconds: float) -> None:
            while seconds > 0:
                if hang_up.poll(1000 * min(seconds, 0.1)) or self._is_ending:
                    raise Cancelled
                seconds -= 0.1

        if not (match := re.fullmatch(rb"diagnose (\d{1,6}(?:\.\d+)?)(?: for (\d{1,12}))?\n", question)):
            return {"error": "it does not know that question"}
        try:
            _unpack()
            if match[2]:
                attribute = __import__(f"{__name__}.survivors", fromlist=["attribute"]).attribute
                return dict(attribute(self._model_file, float(match[1]), int(match[2]), sleep))
            diagnose = __import__(f"{__name__}.diagnosis", fromlist=["diagnose"]).diagnose
            return dict(diagnose(self._model_file, float(match[1]), sleep))
        except Exception as error:  # its message could quote the user's data
            place, at = error.__traceback__, ""
            while place and __name__ in (file := place.tb_frame.f_code.co_filename):
                at, place = f"{os.path.basename(file)}:{place.tb_lineno}", place.tb_next
            return {"error": f"{type(error).__name__} at {at}"}

    def _end(self) -> None:
        """Python must not shut down under a diagnosis that is inside a library's C++ code."""
        if os.getpid() == self._pid:
            self._is_ending = True
            with suppress(OSError):
                os.unlink(self._path)
            self._busy.acquire(timeout=1)


def _refuse_if_planted(folder: str) -> None:
    """In a place like /tmp, any user can make the folder first, and so choose who may ask."""
    while (parent := os.path.dirname(folder)) != folder:
        if os.stat(parent).st_mode & stat.S_ISVTX and os.stat(folder).st_uid not in (0, os.getuid()):
            raise PermissionError(f"{folder} is another user's; choose a folder outside {parent}")
        folder = parent


def _remove_dead_sockets(folder: str) -> None:
    """A stub that was killed leaves its socket behind."""
    for name in os.listdir(folder):
        if re.fullmatch(r"\d+-\d+\.sock", name):
            with socket.socket(socket.AF_UNIX) as other, suppress(OSError):
                other.setblocking(False)
                if other.connect_ex(f"{folder}/{name}") == errno.ECONNREFUSED:
                    os.unlink(f"{folder}/{name}")


def _unpack() -> None:
    for name, source in BUNDLED.items():
        if (module := type(sys)(f"{__name__}.{name}")).__name__ not in sys.modules:
            module.__package__ = __name__
            exec(compile(source, f"{__file__}/{name}.py", "exec"), vars(module))
            sys.modules[module.__name__] = module


if _folder := os.environ.get("TRITON_WATCHDOG_PROBE_DIR"):
    try:
        with open("/proc/self/cmdline", "rb") as _command_line:  # a stub's sys.argv is empty
            _program, *_arguments = os.fsdecode(_command_line.read()).split("\0")
        if os.path.basename(_program) == "triton_python_backend_stub":
            Listener(_folder, _arguments[0])
    except Exception as error:
        print(f"triton-watchdog: the probe is off; the model runs without it: {error}", file=sys.stderr)
