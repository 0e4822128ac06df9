"""The memory of the whole process."""

from __future__ import annotations

import functools
import gc
import re
import sys
from contextlib import suppress
from typing import Any

from .kinds import loaded


@functools.lru_cache(None)
def mallinfo() -> Any:
    """glibc's mallinfo2, or None before glibc 2.33."""
    with suppress(ImportError, AttributeError, OSError):
        import ctypes

        class Info(ctypes.Structure):
            _fields_ = (("values", ctypes.c_size_t * 10),)

        function = ctypes.CDLL(None).mallinfo2
        function.restype = Info
        return function
    return None


def read_memory() -> dict[str, int]:
    memory = {"blocks": sys.getallocatedblocks()}
    if gc.isenabled() and (threshold := gc.get_threshold()[0]):
        collections = [generation["collections"] for generation in gc.get_stats()]
        memory["containers"] = sum(collections) * threshold + max(gc.get_count()[0], 0)
        memory["full_collections"] = collections[-1]
    with open("/proc/self/status", "rb") as status:
        memory["resident"] = 1024 * sum(map(int, re.findall(rb"Rss(?:Anon|Shmem):\s*(\d+)", status.read())))
    if read := mallinfo():
        _, _, _, _, mapped, _, _, used, free, _ = read().values
        memory.update(heap_used=used + mapped, heap_free=free)
    if loaded("torch.cuda", "_initialized") is True:  # asking earlier would create a CUDA context
        cuda = sys.modules["torch.cuda"]
        devices = range(cuda.device_count())
        memory["gpu_allocated"] = sum(cuda.memory_allocated(device) for device in devices)
        memory["gpu_reserved"] = sum(cuda.memory_reserved(device) for device in devices)
    return memory
