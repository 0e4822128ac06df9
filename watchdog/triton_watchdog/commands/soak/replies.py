"""Sees the errors that a Python model returns, which Triton's statistics and metrics count as successes.

A stub hands each reply to the server through its file in /dev/shm, and freeing a reply does not erase it. So that
file shows what the latest replies were. It is only read. The layouts are those of python_backend's `ResponseShm`
and `TensorShm`; if they change, no error is recognised.
"""

import functools
import re
import struct
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.http import HttpError
from triton_watchdog.core.observation import Observation
from triton_watchdog.core.units import MIB
from triton_watchdog.triton.client import TritonClient, TritonError
from triton_watchdog.triton.model_config import traits

STREAM_SECONDS = 0.2
MAX_POOL_BYTES = 128 * MIB  # a larger one would take too long to read at every sample
MAX_DIMS = 8
_ERROR_FLAGS = 0x0101  # has_error and is_error_set
_BLOCK_ALIGNMENT = 16


@dataclass
class Replies:
    """By model, how many looks found only errors, and how many found an output."""

    errors: Counter[str] = field(default_factory=Counter)
    outputs: Counter[str] = field(default_factory=Counter)


class ReplyWatcher:
    def __init__(self, settings: ServerSettings, replies: Replies) -> None:
        self._config = functools.cache(TritonClient(settings).config)
        self._replies = replies
        self._succeeded: dict[str, int] = {}

    def look(self, seen: Observation) -> None:
        """At the models that have had requests since the last look."""
        stats = (seen.triton and seen.triton.stats) or {}
        before, self._succeeded = self._succeeded, {model: one.succeeded for model, one in stats.items()}
        for model, count in self._succeeded.items():
            stubs = [one.pid for one in (seen.host.processes if seen.host else ()) if one.model == model]
            if stubs and count > before.get(model, count):
                # Without the pools or the config, Triton's own counts must do.
                with suppress(OSError, HttpError, TritonError):
                    self._look_at(model, [_pool_of(pid) for pid in stubs])

    def _look_at(self, model: str, pools: list[Path]) -> None:
        config = self._config(model)
        outputs = [one["name"] for one in config.get("output", ())]
        if not outputs or any(pool.stat().st_size > MAX_POOL_BYTES for pool in pools):
            return
        # What follows a streamed reply often overwrites it, so it must be caught on its way.
        deadline = time.monotonic() + (STREAM_SECONDS if "decoupled" in traits(config) else 0)
        has_error = False
        while True:
            for content in map(Path.read_bytes, pools):
                if any(holds_tensor(content, name) for name in outputs):
                    self._replies.outputs[model] += 1
                    return
                has_error = has_error or holds_an_error(content)
            if time.monotonic() >= deadline:
                self._replies.errors[model] += has_error
                return


def _pool_of(stub: int) -> Path:
    arguments = Path(f"/proc/{stub}/cmdline").read_text(errors="replace").split("\0")
    name = Path("".join(arguments[2:3])).name
    ours = Path("/dev/shm", name)
    return ours if ours.exists() else Path(f"/proc/{stub}/root/dev/shm", name)


def holds_an_error(pool: bytes) -> bool:
    """A reply's two error flags, after the offset of a block of the pool: that of its error."""
    words = np.frombuffer(pool, "<u8", len(pool) // 8)
    offsets = words[:-1][words.view("<u2")[4::4] == _ERROR_FLAGS]
    offsets = offsets[(offsets > 0) & (offsets < len(pool)) & (offsets % _BLOCK_ALIGNMENT == 0)]
    sizes = words[offsets // 8 - 1]  # a block begins after its size, whose two highest bits are flags
    return bool(np.any((sizes >> 62 != 0) & (sizes << 2 >> 2 <= len(pool) // _BLOCK_ALIGNMENT)))


def holds_tensor(pool: bytes, name: str) -> bool:
    """Its number of dimensions, each dimension, an unused word, and its name after the name's length."""
    label = struct.pack("<Q", len(name.encode())) + name.encode()
    return any(
        struct.unpack_from("<Q", pool, max(found.start() - 8 * (dims + 2), 0)) == (dims,)
        for found in re.finditer(re.escape(label), pool)
        for dims in range(MAX_DIMS + 1)
    )
