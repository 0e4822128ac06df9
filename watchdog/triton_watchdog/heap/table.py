"""Reads a process's table of live samples. Its format is `watchdog/heap_sampler/table.h`."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triton_watchdog.core.findings import Frame
from triton_watchdog.core.units import KIB
from triton_watchdog.heap.symbols import plain_name

LIBRARY = "libtriton_watchdog_heap.so"
SUFFIX = ".heap"
PERIOD = 256 * KIB  # bytes allocated for each sample, while the table is not crowded

_FORMAT = "triton-watchdog heap 1"
_SAMPLE = np.dtype(
    [("weight", "<u8"), ("time", "<u8"), ("thread", "<u4"), ("is_whole", "<u4"), ("frames", "<u2", 52)]
)
_PLACE = np.dtype([("offset", "<u8"), ("id", "<u8"), ("library", "S240"), ("function", "S256")])
_PLACES_AT = 16384 * _SAMPLE.itemsize


@dataclass(frozen=True, slots=True)
class Block:
    bytes: int  # that this sample stands for
    time: float  # of its allocation, in seconds since boot
    is_whole: bool  # so large that `bytes` is its own size
    stack: tuple[Frame, ...]  # innermost first


@dataclass(frozen=True, slots=True)
class Heap:
    allocator: str  # the library whose malloc the process uses
    blocks: list[Block]


def read_heap(path: Path) -> Heap | None:
    """None if there is no such table, or it is of another version."""
    with suppress(OSError, ValueError), _opened(path) as file:

        @cache
        def frame(number: int) -> Frame:
            library, function = _place(file, number)
            return Frame(library, plain_name(function) or None)

        @cache
        def stack(numbers: tuple[int, ...]) -> tuple[Frame, ...]:
            return tuple(map(frame, numbers[: (*numbers, 0).index(0)]))

        blocks = [
            Block(weight, time / 1000, bool(is_whole), stack(tuple(frames.tolist())))
            for weight, time, _, is_whole, frames in _live_samples(file).tolist()
        ]
        return Heap(_place(file, 0)[0], blocks)
    return None


def bytes_by_thread(path: Path) -> dict[int, int] | None:
    """Live bytes, by the ID that the allocating thread has in its own container."""
    with suppress(OSError, ValueError), _opened(path) as file:
        live = _live_samples(file)
        threads, index = np.unique(live["thread"], return_inverse=True)
        return dict(zip(threads.tolist(), map(int, np.bincount(index, live["weight"])), strict=True))
    return None


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if not stat.S_ISREG(os.fstat(file).st_mode) or _place(file, 0)[1] != _FORMAT:
            raise ValueError("not a table")
        yield file
    finally:
        os.close(file)


def _live_samples(file: int) -> NDArray[Any]:
    written = min(os.lseek(file, 0, os.SEEK_HOLE), _PLACES_AT)
    samples = np.frombuffer(os.pread(file, written, 0), _SAMPLE)
    return samples[samples["weight"] > 0]


def _place(file: int, number: int) -> tuple[str, str]:
    """The library's file name, and the function."""
    [place] = np.frombuffer(os.pread(file, _PLACE.itemsize, _PLACES_AT + number * _PLACE.itemsize), _PLACE)
    return PurePosixPath(place["library"].decode(errors="replace")).name, place["function"].decode(
        errors="replace"
    )
