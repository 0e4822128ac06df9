"""Programs that never outlive us, and loopback ports for them."""

import os
import random
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

LOOPBACK = "127.0.0.1"
# Below the range that Linux gives to outgoing connections, so that a port stays free across a restart.
PORTS = range(20000, 32000)

# Waits for the end of its input, which comes however we die.
_GUARD = 'read _; kill -KILL "-$0"'


class Port:
    """A free port, which no other `Port` on this machine gets until `release`."""

    def __init__(self) -> None:
        self._claim = socket.socket(socket.AF_UNIX)
        for self.number in random.SystemRandom().sample(PORTS, 200):
            with suppress(OSError), socket.socket() as probe:
                probe.bind((LOOPBACK, self.number))
                self._claim.bind(f"\0triton-watchdog-port-{self.number}")
                return
        self.release()
        raise OSError("no loopback port is free")

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.number}"

    def release(self) -> None:
        self._claim.close()


class Child:
    """A program in a process group of its own, out of reach of the terminal's Ctrl-C."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._process.pid
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def stop(self, grace: float) -> None:
        """Asks it to end, and after `grace` seconds kills whatever is left of its group."""
        try:
            if grace:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(grace)
        finally:
            self._guard.kill()
            self._guard.communicate()
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()


def last_line(log: Path) -> str:
    lines = log.read_text(errors="replace").strip().splitlines()
    return lines[-1].strip() if lines else "it printed nothing"
