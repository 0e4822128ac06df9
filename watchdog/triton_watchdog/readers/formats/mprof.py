"""memory_profiler's `mprof run`: lines of `MEM <MiB> <time>`, and `CHLD <child> <MiB> <time>`."""

import math
import re
from collections import defaultdict

import numpy as np

from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.units import MIB
from triton_watchdog.core.words import counted
from triton_watchdog.readers.formats.format import Format
from triton_watchdog.readers.signals import Signal, check_series_count, every_step
from triton_watchdog.readers.source import each_line
from triton_watchdog.readers.times import LATEST_DATE

_SAMPLE_LINE = re.compile(r"^[ \t]*MEM[ \t]+-?[\d.]+[ \t]+[\d.]+[ \t]*$", re.MULTILINE)
_FIELDS = {"MEM": 3, "CHLD": 4}


def _read(text: str, hints: Hints, notes: list[str]) -> list[Signal]:
    samples: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
    broken = []
    run_start = math.nan
    for number, line in enumerate(each_line(text), 1):
        kind, *fields = line.split() or [""]
        if kind == "CMDLINE":  # `mprof run -o FILE` appends
            run_start = math.nan
        if kind not in _FIELDS:
            continue
        try:
            mebibytes, time = map(float, fields[_FIELDS[kind] - 3 :])
        except ValueError:
            mebibytes = time = math.nan
        if not 0 <= time < LATEST_DATE or time < run_start / 2:  # the last line may be cut short
            broken.append(number)
            continue
        run_start = time if math.isnan(run_start) else run_start
        samples[f"child {fields[0]}" if kind == "CHLD" else "parent"].append((time, mebibytes, run_start))
    check_series_count(len(samples))
    if broken:
        notes.append(f"skipped {counted(len(broken), 'broken line')}, from line {broken[0]}")
    signals = []
    for process, rows in samples.items():
        times, values, starts = np.array(rows).T
        labels = {"process": process} if len(samples) > 1 else {}
        signals.append(
            Signal("MEM", every_step(times, hints.step), values, labels, unit=MIB, process_start=starts)
        )
    return signals


mprof = Format("the output of mprof", _SAMPLE_LINE.search, _read)
