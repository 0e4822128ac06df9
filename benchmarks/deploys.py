"""Simulated deploys of a Python model at the default settings, through the daemon's whole cycle.

usage: python -m benchmarks.deploys SEED CASES

Version 1 is flat after its warm-up. Version 2 warms up by 0.7 to 1.5 times as much, for up to three times as long.
In a third of the cases it leaks 0.5 to 12 GiB a day, in a third it is harmless, and in a third it is harmless while
a leak sets in two hours later.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np

from benchmarks.scenarios.server import EPOCH, Server
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.observation import (
    HostSample,
    IndexEntry,
    ModelStats,
    Observation,
    Process,
    ServerProcess,
    TritonSample,
)
from triton_watchdog.core.units import DAY, GIB, HOUR, MIB, MINUTE
from triton_watchdog.pipeline.cycle import Pipeline

INTERVAL, CONFIRM_AFTER = 10, 30 * MINUTE
DEPLOYED, LATE, HOURS = 1.5 * HOUR, 3.5 * HOUR, 5.5
KINDS = ("leaks", "harmless", "leaks later")
CONFIG = {"backend": "python", "instance_group": [{"kind": "KIND_CPU", "count": 1}]}
TRITON = ServerProcess(7, 0, (), (), "poll", True, 7)


def observations(rng, kind):
    s = Server(rng, HOURS, INTERVAL, restarts=[DEPLOYED], models=1, noisy=False)
    requests = s.requests["model-0"] + 1
    served, is_new = s.since_start(requests), s.time >= DEPLOYED
    size, scale = s.between(5, 300) * MIB, s.between(20, 180) * requests.mean() / INTERVAL
    size, scale = (
        size * np.where(is_new, rng.uniform(0.7, 1.5), 1),
        scale * np.where(is_new, rng.uniform(1, 3), 1),
    )
    memory = 500 * MIB - size * np.expm1(-served / scale) + s.between(0.05, 0.5) * MIB * s.noise(120)
    leaking = requests * (s.time >= {"leaks": DEPLOYED, "harmless": np.inf, "leaks later": LATE}[kind])
    memory += leaking.cumsum() * s.between(0.5, 12) * GIB / DAY * INTERVAL / requests.mean()
    for time, new, count, level in zip(
        s.time.tolist(), is_new.tolist(), served.tolist(), memory.tolist(), strict=True
    ):
        version = "2" if new else "1"
        stub = Process(8 + new, 0, "model/m", round(level), "m", is_stub=True, start_ticks=8 + new)
        host = HostSample(TRITON, (Process(7, 0, "tritonserver", 100 * MIB, start_ticks=7), stub))
        stats = {"m": ModelStats(count, 0, count / 1000, versions=(version,))}
        triton = TritonSample("2.51.0", stats, (IndexEntry("m", version, "READY"),), {"m": CONFIG})
        yield Observation(EPOCH + time, host, triton=triton, triton_answers=True)


def first_leak(seed, number, *, has_baseline):
    """Minutes from the deploy to the verdict, and the deploy that the finding then names."""
    with closing(Pipeline(ServerSettings(), interval=INTERVAL, confirm_after=CONFIRM_AFTER)) as pipeline:
        if not has_baseline:
            pipeline.deploys.standings = tuple
        for seen in observations(np.random.default_rng([seed, number]), KINDS[number % 3]):
            for finding in pipeline.evaluate(seen).findings:
                if finding.kind == "leak":
                    return (seen.time - EPOCH - DEPLOYED) / MINUTE, finding.deploy
    return np.inf, None


def main(seed, cases):
    with ProcessPoolExecutor() as pool:
        for has_baseline in (True, False):
            results = list(pool.map(partial(first_leak, seed, has_baseline=has_baseline), range(cases)))
            # A false alarm on version 1 would otherwise count as a quick verdict on version 2.
            leaks, harmless, later = ([one for one in results[start::3] if one[0] >= 0] for start in range(3))
            false = sum(minutes < np.inf for minutes, _ in harmless) + sum(
                minutes < (LATE - DEPLOYED) / MINUTE for minutes, _ in later
            )
            print(
                f"{'With' if has_baseline else 'Without'} a baseline: "
                f"median {np.median([one for one, _ in leaks]):.0f} min; "
                f"named {sum(bool(deploy) for _, deploy in leaks)} of {len(leaks)}; "
                f"harmless blamed {sum(bool(deploy) for _, deploy in harmless + later)} of {len(harmless + later)}; "
                f"false alarms {false}; left out for a false alarm on version 1: {sum(one < 0 for one, _ in results)}"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
