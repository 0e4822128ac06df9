"""How often the recent pace warns: of leaks that are 2% under their limit, and of healthy servers.

usage: python -m benchmarks.safety_net SET SEED PER_FAMILY

A leak is replayed whole. A healthy server keeps its own limit, 5% to 100% above its peak, and is looked at
once, at a random age. Each order of magnitude is as likely, since young servers are the hard case.
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np

from benchmarks.scenarios import simulate_set
from triton_watchdog.commands.analyze.analysis import timed
from triton_watchdog.core.units import DAY, MINUTE
from triton_watchdog.pipeline.replay import replay

CONFIRM_AFTER = 30 * MINUTE


def main(name: str, seed: int, per_family: int) -> None:
    traces, warned = Counter(), Counter()
    for file, server in simulate_set(name, seed, per_family):
        label = server.truth["label"]
        if label == "settles":
            continue
        trace = server.trace(file)
        if label == "leak":
            trace = replace(trace, limit_bytes=np.full(len(trace.time), trace.memory_bytes[-1] / 0.98))
        else:
            rows = trace.time <= trace.time[0] + server.between(CONFIRM_AFTER, np.ptp(trace.time))
            trace = replace(
                trace,
                time=trace.time[rows],
                memory_bytes=trace.memory_bytes[rows],
                limit_bytes=trace.limit_bytes[rows],
                pending=None if trace.pending is None else trace.pending[rows],
                requests={model: totals[rows] for model, totals in trace.requests.items()},
                loads={model: totals[rows] for model, totals in trace.loads.items()},
            )
        (report,) = timed([trace], [replay(trace, CONFIRM_AFTER)])
        left = report.recent_seconds_to_limit
        for key in (label, f"{label}: {server.truth['family']}"):
            traces[key] += 1
            warned[key] += report.verdict == "leak" or (left is not None and left < DAY)
    for key in sorted(traces):
        print(f"{key:40} {warned[key]} of {traces[key]} warned")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
