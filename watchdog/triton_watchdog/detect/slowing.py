"""Healthy growth slows: warm-ups and caches near a ceiling, and fragmentation goes with a logarithm."""

from itertools import pairwise

import numpy as np

from triton_watchdog.core.samples import Floats, Indices
from triton_watchdog.core.units import MIB
from triton_watchdog.detect import thresholds
from triton_watchdog.detect.signals import View

# The scales of the curves, as shares of the uptime.
_CEILINGS = 2.0 ** np.arange(-6, 3)
_LOGARITHMS = np.geomspace(0.0003, 0.3, 4)
_ROOTS = np.array([0.3, 0.5])
_CLEARLY_SLOWING = np.concatenate([_CEILINGS < 1, _LOGARITHMS > 0, _ROOTS > 0])

# Three stretches of the uptime. Under a square root, the gentlest curve that must pass for healthy, the first
# is 1.5 times as steep as the last and the second 1.2 times.
_MARKS = np.array([0.25, 0.5, 0.71, 1])
_CREEP = MIB / 4  # a healthy server's own small growth bends the line of a small leak


def curves(view: View, clock: Floats) -> tuple[Floats, Indices]:
    """Slowing curves of the clock, the uptime and all requests, and which are far from a straight line."""
    clocks = [clock, view.time - view.window.first_time[0]]
    if view.counted:
        clocks.append(view.totals("requests")[1].sum(axis=1) - view.window.requests.first[0].sum())
    columns = []
    for age in clocks:
        share = np.maximum(age / max(age[-1], 1e-9), 0)[:, None]
        columns += [-np.expm1(-share / _CEILINGS), np.log1p(share / _LOGARITHMS), share**_ROOTS]
    return np.concatenate(columns, axis=1), np.tile(_CLEARLY_SLOWING, len(clocks)).nonzero()[0]


def was_steeper(clock: Floats, memory: Floats, noise: float) -> bool:
    """`clock` is in bytes of the growth in question, so that a steady leak has a slope of 1."""
    if clock[-1] <= 0:
        return False
    long_ago, lately, last = _slopes(clock, memory)
    last = max(last, 2 / 3)  # if the last stretch is flatter still, the growth in question is new
    stretch = (_MARKS[-1] - _MARKS[-2]) * clock[-1]
    error = thresholds.STANDARD_ERRORS * noise / stretch
    doubt = error + _CREEP / stretch
    least, most = thresholds.STEEPER_BEFORE
    if long_ago <= last * min(least + doubt, most):
        return bool(lately > last * (most + doubt))
    # It was steeper once, which may have been a warm-up. Then it must surely have been even since.
    return bool(lately > last * (least - min(error, most - least)))


def _slopes(clock: Floats, memory: Floats) -> list[float]:
    evenly, slopes = np.linspace(-1, 1, 16), []
    for start, end in pairwise(_MARKS * clock[-1]):
        values = np.interp((start + end) / 2 + evenly * (end - start) / 2, clock, memory)
        slopes.append(float(values @ evenly / (evenly @ evenly) * 2 / (end - start)))
    return slopes
