"""Timed silences. Each is a small file in the state folder, which a command writes and the daemon reads."""

import hashlib
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from triton_watchdog.core.report import Silence
from triton_watchdog.storage.codec import decode, encode


class Silences:
    """One file for each model, replaced atomically, so no lock is needed."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def active(self) -> tuple[Silence, ...]:
        """The first to end comes first."""
        now = time.time()
        return tuple(sorted((one for one in self._stored() if one.until > now), key=lambda one: one.until))

    def add(self, silence: Silence) -> None:
        """Replaces an earlier silence of the same model, and deletes those that have expired."""
        with tempfile.NamedTemporaryFile(dir=self._directory, prefix=".silence-", delete=False) as file:
            try:
                os.fchmod(file.fileno(), 0o644)  # the daemon may run as another user than `sudo` does
                file.write(encode(silence))
                file.flush()
                os.fsync(file.fileno())
                Path(file.name).replace(self._path(silence.model))
            finally:
                Path(file.name).unlink(missing_ok=True)
        for old in self._stored():
            if old.until <= time.time():
                self.end(old.model)

    def end(self, model: str) -> None:
        self._path(model).unlink(missing_ok=True)

    def _stored(self) -> list[Silence]:
        silences = []
        for path in self._directory.glob("silence-*.json"):
            with suppress(OSError, ValueError):  # one that cannot be read must silence nothing
                silences.append(decode(Silence, path.read_bytes()))
        return silences

    def _path(self, model: str) -> Path:
        return self._directory / f"silence-{hashlib.sha256(ascii(model).encode()).hexdigest()[:16]}.json"
