"""The heap sampler's tracking of blocks by line. Its side is `heap_sampler/tracking.c`."""

from __future__ import annotations

import functools
import os
import struct
from collections import namedtuple
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator

from .places import PROBE

LIBRARY = "libtriton_watchdog_heap.so"
NATIVE, PYTHON_OBJECT = 0, 2  # a block's domain
Block = namedtuple(
    "Block", "address size tag request stack references first_references last second third domain header"
)
_BLOCK, _BLOCKS, _STACK, _STACKS = struct.Struct("QI8H2B2x"), 16384 * 8, struct.Struct("H10B"), 4096
_AT_ONCE = 1024


class Tracker:
    def __init__(self, ctypes: Any, library: Any, *, sees_malloc: bool) -> None:
        self.sees_malloc, self._ctypes, self._library = sees_malloc, ctypes, library
        self._accessors = ctypes.pythonapi.PyMem_GetAllocator, ctypes.pythonapi.PyMem_SetAllocator
        self.tag, self.audit = library.triton_watchdog_tag, library.triton_watchdog_audit
        library.triton_watchdog_start.restype = ctypes.c_void_p
        self._table = 0

    @contextmanager
    def tracking(self) -> Iterator[Tracker | None]:
        self._table = self._library.triton_watchdog_start(*self._accessors)
        if not self._table:
            yield None
            return
        try:
            yield self
        finally:
            self._library.triton_watchdog_stop()

    def blocks(self, rest: Callable[[], None]) -> Iterator[Block]:
        """Those that are still allocated."""
        for first in range(0, _BLOCKS, _AT_ONCE):
            rest()
            part = self._ctypes.string_at(self._table + first * _BLOCK.size, _AT_ONCE * _BLOCK.size)
            yield from (Block(*row) for row in _BLOCK.iter_unpack(part) if row[0])

    def stacks(self) -> list[tuple[int, list[str]]]:
        """By number: a tag, and the libraries of a stack that allocated under it, innermost first."""
        names = (self._ctypes.c_char * 256 * 128).in_dll(self._library, "triton_watchdog_libraries")
        rows = _STACK.iter_unpack(
            self._ctypes.string_at(self._table + _BLOCKS * _BLOCK.size, _STACKS * _STACK.size)
        )
        paths = [os.fsdecode(name.value) for name in names]
        return [(tag, [paths[number] for number in numbers if number]) for tag, *numbers in rows]


@functools.lru_cache(None)
def tracker() -> Tracker | None:
    """Where Triton has not preloaded the library, a copy beside the probe still sees Python's own objects."""
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        if hasattr(process := ctypes.PyDLL(None), "triton_watchdog_start"):
            return Tracker(ctypes, process, sees_malloc=True)
        beside = os.path.join(os.path.dirname(__import__(PROBE).__file__ or ""), LIBRARY)
        return Tracker(ctypes, ctypes.PyDLL(beside), sees_malloc=False)
    return None
