"""Bounds a volume on which each pod keeps its state."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from triton_watchdog.core.units import DAY, HOUR
from triton_watchdog.storage.store import FILE_NAME

KEPT_SECONDS, KEPT_PODS = 30 * DAY, 100
GONE_SECONDS = 2 * HOUR  # a running daemon saves at least once an hour


def remove_old(volume: Path) -> None:
    """Only folders with a state file are touched. Other pods may be doing the same."""
    ages = {}
    for file in volume.glob(f"*/{FILE_NAME}"):
        with suppress(OSError):
            ages[file.parent] = time.time() - file.stat().st_mtime
    gone = sorted((age, folder) for folder, age in ages.items() if age > GONE_SECONDS)
    for place, (age, folder) in enumerate(gone):
        if age > KEPT_SECONDS or place >= KEPT_PODS:
            shutil.rmtree(folder, ignore_errors=True)
