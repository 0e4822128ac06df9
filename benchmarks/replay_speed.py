"""CPU time to replay a day at 30 s steps, and ten times the rows, both longer and denser.

Run from the repository's root: python -m benchmarks.replay_speed

The target for a day is in yardsticks, so that it holds on a slow or a busy machine. A yardstick is a fixed
loop over small arrays, as the detector's work is, and is timed between the replays.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.scenarios.server import Server
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import MINUTE
from triton_watchdog.pipeline.replay import replay

MAX_YARDSTICKS = {"healthy": 12.4, "leaking": 16.2}  # what the first, simpler detector took on these traces
MAX_GROWTH = 12
LARGER = {"ten days at 30 s": (240, 30), "a day at 3 s": (24, 3)}
SEEDS = range(3)
ROUNDS = 5


def yardstick() -> None:
    table = np.random.default_rng(0).random((48, 12))
    for _ in range(1500):
        joined = np.concatenate([table, np.sqrt(table).cumsum(axis=0)], axis=1)
        left = joined - joined.mean(axis=0)
        np.linalg.solve(left[:, :3].T @ left[:, :3], np.maximum(np.diff(left[:4, 0]), left.min()))


def traces(kind: str, hours: float, step: int) -> list[Trace]:
    servers = [Server(np.random.default_rng(seed), hours, step, models=4) for seed in SEEDS]
    return [(one.leak_per_request() if kind == "leaking" else one).trace("benchmark") for one in servers]


def seconds(work: Callable[[], object]) -> float:
    started = time.thread_time()  # leaves out the idle threads of the linear algebra library
    work()
    return time.thread_time() - started


def cost(all_traces: list[Trace]) -> tuple[float, float]:
    """Of one replay, in seconds and in yardsticks."""
    times = [(seconds(partial(replay, trace, 30 * MINUTE)), seconds(yardstick)) for trace in all_traces]
    replaying, measuring = np.mean(times, axis=0)
    return replaying, replaying / measuring


def main() -> int:
    met = True
    for kind, most in MAX_YARDSTICKS.items():
        spent, day = cost(traces(kind, 24, 30) * ROUNDS)
        print(f"{kind}, a day at 30 s: {spent:.2f} s, {day:.1f} yardsticks (target: {most})", flush=True)
        met &= day <= most
        for name, size in LARGER.items():
            spent, larger = cost(traces(kind, *size))
            print(f"{kind}, {name}: {spent:.2f} s, {larger / day:.1f} times a day (target: {MAX_GROWTH})")
            met &= larger <= MAX_GROWTH * day
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
