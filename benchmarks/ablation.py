"""What each rule of the detector earns: the scores with that one rule removed.

usage: python -m benchmarks.ablation SEED PER_FAMILY SET...

A rule that changes no column on a few seeds, and that no test needs, should be deleted.
"""

import math
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.paging import CONFIRM_AFTER
from benchmarks.scenarios import cases
from benchmarks.scenarios.server import Case
from triton_watchdog.core.units import HOUR
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.pipeline.replay import replay

# Each rule in `detect/`, with what switches it off.
RULES = {
    "decide.find_under_dips": lambda *_: None,
    "growth._came_with_new_models": lambda *_: False,
    "review._last_jump": lambda *_: None,
    "review._was_steeper": lambda *_: False,
    "signals._delayed_rates": lambda window: np.empty((len(window), 0)),
    "steps._keeps_pace": lambda *_: True,
    "backlog.explains": lambda *_: False,
    "thresholds.BETTER_FIT": 0,
    "thresholds.CALM_UNTIL": 0,
    "thresholds.LARGEST_STEP": math.inf,
    "thresholds.LATE_ONSET": 1,
    "thresholds.LEAST_NET_RISE": -math.inf,
    "thresholds.MOST_OF_THE_GROWTH": 0,
    "thresholds.PER_COLUMN": 1,
    "thresholds.SIZE_FOR_NOISE": 0,
    "thresholds.YOUNG": 0,
}


class _Confirmed(Exception):
    pass


def first_verdict(rule: str | None, case: Case) -> SeriesReport | None:
    found = []

    def stop_at_a_leak(report: SeriesReport) -> None:
        if report.verdict == "leak":
            found.append(report)
            raise _Confirmed

    with ExitStack() as stack, suppress(_Confirmed):
        if rule:
            stack.enter_context(patch(f"triton_watchdog.detect.{rule}", RULES[rule]))
        replay(case[0], CONFIRM_AFTER, after_each_tick=stop_at_a_leak)
    return next(iter(found), None)


def scores(chosen: list[Case], verdicts: list[SeriesReport | None]) -> str:
    false_alarms, hours, named = 0, [], 0
    for (_, truth), report in zip(chosen, verdicts, strict=True):
        waited = (report.last_seen if report else math.inf) - truth.get("onset", math.inf)
        false_alarms += bool(report and waited < 0)
        if truth["label"] == "leak":
            hours.append(waited / HOUR if waited >= 0 else math.inf)
            named += bool(report and report.suspect and report.suspect == truth.get("suspect"))
    found = [one for one in hours if one < math.inf]
    return f"{false_alarms:12} {len(hours) - len(found):7} {np.mean(found):11.2f} {named:12}"


def main(seed: int, per_family: int, names: list[str]) -> None:
    every = (case for name in names for case in cases(name, seed, per_family))
    chosen = [case for case in every if case[1]["label"] != "settles"]
    print(f"{f'Without (of {len(chosen)} series)':32} false alarms  missed  mean hours  models named")
    with ProcessPoolExecutor() as pool:
        for rule in (None, *RULES):
            verdicts = list(pool.map(partial(first_verdict, rule), chosen))
            print(f"{rule or 'nothing':32} {scores(chosen, verdicts)}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
