"""Real series from two public datasets, as they are and with a leak added. Neither has request counts.

`BACKGROUNDS` names a folder that holds, at any depth:

- `pod_gpu_memory_used_bytes_anon.csv` and `pod_memory_util_anon.csv`: a day of production image generation, from
  Alibaba's GenTD26 (github.com/alibaba/clusterdata, cluster-trace-v2026-GenAI)
- `*_metric.csv`: the containers of two test beds, from `rca_data` in github.com/IntelligentDDS/Nezha

Nobody has labelled them. All count as healthy here, though a few do look like leaks.
"""

import csv
import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.scenarios.server import Case, Server
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import GIB, HOUR, MIB

SHORTEST, SMALLEST = 6 * HOUR, 100 * MIB
ONSET = 3 * HOUR
LEAK_PER_HOUR = 0.02  # of the usual level: 500 MiB on these GPUs
# GenTD26 gives no sizes. Its host memory is a share of the limit, and no GPU holds over 48 GiB.
_GENTD = {
    "gpu": ("pod_gpu_memory_used_bytes_anon.csv", 1, 48 * GIB),
    "host": ("pod_memory_util_anon.csv", 64 * GIB, 64 * GIB),
}


def cases(seed: int) -> Iterator[Case]:
    """Odd seeds take one half of the series, and even seeds the other. The detector was tuned on the even half."""
    for kind, trace in _backgrounds(Path(os.environ["BACKGROUNDS"])):
        key = zlib.crc32(trace.name.encode())
        if (
            key % 2 == seed % 2
            and np.ptp(trace.time) >= SHORTEST
            and np.median(trace.memory_bytes) >= SMALLEST
        ):
            yield trace, {"family": kind, "label": "healthy"}
            yield _with_a_leak(kind, trace, np.random.default_rng([seed, key]))


def _with_a_leak(kind: str, trace: Trace, rng: np.random.Generator) -> Case:
    """Half are even, and half follow a simulated model's traffic. The limit leaves one to three times the leak."""
    age, is_even = trace.time - trace.time[0], bool(rng.integers(2))
    server = Server(rng, hours=age[-1] / HOUR + 1)
    served = np.interp(age, server.time, server.requests[server.any_model()].cumsum())
    clock = age if is_even else served
    share = np.maximum(clock - np.interp(ONSET, age, clock), 0)
    per_hour = LEAK_PER_HOUR * float(np.median(trace.memory_bytes))
    leaked = share / max(share[-1], 1) * per_hour * (age[-1] - ONSET) / HOUR
    memory = trace.memory_bytes + leaked
    limit = np.full(len(age), memory.max() + rng.uniform(1, 3) * leaked[-1])
    family = f"{kind}, {'even' if is_even else 'uneven'} leak"
    truth = {"family": family, "label": "leak", "onset": trace.time[0] + ONSET, "bytes_per_hour": per_hour}
    return replace(trace, memory_bytes=memory, limit_bytes=limit), truth


def _backgrounds(folder: Path) -> Iterator[tuple[str, Trace]]:
    for kind, (file, unit, limit) in _GENTD.items():
        pods = defaultdict(list)
        for row in _rows(next(folder.rglob(file))):
            pods[row["container_ip"]].append((row["timestamp_anon"], float(row["value"]) * unit))
        for pod, samples in pods.items():
            yield kind, _trace(pod, samples, limit)
    for path in sorted(folder.rglob("*_metric.csv")):
        if rows := [row for row in _rows(path) if float(row.get("MemoryUsageRate(%)") or 0)]:
            samples = [(row["TimeStamp"], float(row["MemoryUsage(Mi)"]) * MIB) for row in rows]
            size = 100 * samples[-1][1] / float(rows[-1]["MemoryUsageRate(%)"])
            yield "container", _trace(f"{rows[0]['PodName']} {rows[0]['TimeStamp']}", samples, size)


def _rows(path: Path) -> Iterator[dict[str, str]]:
    return csv.DictReader(path.read_text().splitlines())


def _trace(name: str, samples: list[tuple[str, float]], limit: float) -> Trace:
    table = np.array(samples, dtype=float)
    time, rows = np.unique(table[:, 0], return_index=True)
    return Trace(name, time, table[rows, 1], np.full(len(time), limit))
