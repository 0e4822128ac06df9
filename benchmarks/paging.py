"""Who would have been paged, and when: the findings of warning or worse after each run of the detector.

usage: python -m benchmarks.paging SEED PER_FAMILY SET...
"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.scenarios import cases
from benchmarks.scenarios.server import Case
from triton_watchdog.commands.analyze.analysis import timed
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import DAY, HOUR, MINUTE
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.explain.memory import WARNING_WITHIN, memory_findings
from triton_watchdog.pipeline.replay import replay

CONFIRM_AFTER = 30 * MINUTE
LEAST_SHARE_LEFT = 0.75


def first_moments(trace: Trace) -> tuple[SeriesReport | None, SeriesReport | None]:
    """The reports at the first verdict of a leak, and at the first page."""
    reports: list[SeriesReport] = []
    replay(trace, CONFIRM_AFTER, after_each_tick=reports.append)
    growing = [timed([], [one])[0] for one in reports if one.bytes_per_hour or one.recent_bytes_per_hour]
    pages = (one for one in growing if any(found.severity != "info" for found in memory_findings([one])))
    return next((one for one in growing if one.verdict == "leak"), None), next(pages, None)


def outcome(case: Case) -> Counter[str]:
    trace, truth = case
    verdict, page = first_moments(trace)
    label, family = truth["label"], truth["family"]
    if label != "leak":
        counts = Counter({label: 1, f"{label} days": np.ptp(trace.time) / DAY})
        counts.update([f"{label} called a leak"] * bool(verdict))
        counts.update([f"{label} that paged", f"  paged: {family}"] * bool(page))
        return counts
    if not verdict or verdict.last_seen < truth["onset"]:
        return Counter(["leaks", "leaks missed", f"  missed: {family}"])
    if not 0 < (left := verdict.seconds_to_limit or 0) < WARNING_WITHIN:
        return Counter(["leaks", "leaks over 14 days from the limit"])
    if truth.get("bytes_per_hour"):  # the first estimate is for the traffic of that hour
        left = (verdict.limit_bytes - verdict.memory_bytes) / truth["bytes_per_hour"] * HOUR
    waited = (page.last_seen if page else trace.time[-1]) - verdict.last_seen
    if waited > (1 - LEAST_SHARE_LEFT) * left:
        return Counter(["leaks", "leaks paged late", f"  late: {family}"])
    return Counter(
        ["leaks", "leaks paged in time" if page else "leaks whose trace ended before a page was due"]
    )


def main(seed: int, per_family: int, names: list[str]) -> None:
    with ProcessPoolExecutor() as pool:
        for name in names:
            counts = sum(pool.map(outcome, cases(name, seed, per_family)), Counter())
            false_pages = 100 * counts["healthy that paged"] / counts["healthy days"]
            print(f"{name}: {false_pages:.1f} false pages per 100 days")
            for what, count in sorted(counts.items()):
                print(f"{count:8.0f}  {what}")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
