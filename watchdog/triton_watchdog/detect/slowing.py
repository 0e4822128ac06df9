"""Healthy growth slows: warm-ups and caches near a ceiling, and fragmentation goes with a logarithm."""

import numpy as np

from triton_watchdog.detect.signals import View, changes
from triton_watchdog.detect.state import Growth
from triton_watchdog.history.table import Indices
from triton_watchdog.samples import Floats
from triton_watchdog.units import MIB

# The scales of the curves, as shares of the whole life.
_CEILINGS = np.array([0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 1, 2, 4])
_LOGARITHMS = np.array([0.0003, 0.003, 0.03, 0.3])
_ROOTS = np.array([0.3, 0.5])
_CLEARLY_SLOWING = np.concatenate([_CEILINGS <= 0.5, _LOGARITHMS > 0, _ROOTS > 0])

# Three stretches of a life. Under a square root, the gentlest curve that must pass for healthy, the first
# is 1.5 times as steep as the last and the second 1.2 times.
_MARKS = np.array([0.25, 0.5, 0.71, 1])
_LONG_AGO, _LATELY = (1.08, 1.3), 1.1  # how much steeper they may be: without noise, and at most
_CREEP = MIB / 2  # a healthy server's own small growth bends the line of a small leak
_NEW_ONSET = 1.5  # a window this much steeper than the last stretch holds something new


def curves(view: View, clock: Floats) -> tuple[Floats, Indices]:
    """Curves of age, of all requests and of the suspected driver; and which of them are far from a line."""
    ages = [view.time - view.window.first_time[0], clock]
    if view.counted:
        ages.append(view.totals("requests")[1].sum(axis=1) - view.window.requests.first[0].sum())
    columns = []
    for age in ages:
        share = np.maximum(age / max(age[-1], 1e-9), 0)[:, None]
        columns += [-np.expm1(-share / _CEILINGS), np.log1p(share / _LOGARITHMS), share**_ROOTS]
    return np.concatenate(columns, axis=1), np.tile(_CLEARLY_SLOWING, len(ages)).nonzero()[0]


def has_slowed(clock: Floats, memory: Floats, steps: Floats, growth: Growth) -> bool:
    """Whether growth was steeper before, counting from the birth or from a jump, as when a model arrives."""
    jumps = changes(memory) - changes(clock)
    origins = [0, clock[jumps.argmax()]] if jumps.max() > growth.bytes / 2 else [0]
    return any(_slowed_since(clock - origin, memory - steps, growth) for origin in origins)


def _slowed_since(clock: Floats, memory: Floats, growth: Growth) -> bool:
    """`clock` is in bytes of the growth in question, so that a steady leak has a slope of 1."""
    if clock[-1] <= 0:
        return False
    marks = _MARKS * clock[-1]
    long_ago, lately, last = (
        _slope(clock, memory, *stretch) for stretch in zip(marks, marks[1:], strict=False)
    )
    last = max(last, 1 / _NEW_ONSET)
    doubt = (3 * growth.wobble + _CREEP / 2) / (marks[3] - marks[2])
    if long_ago <= last * min(_LONG_AGO[0] + doubt, _LONG_AGO[1]):
        return bool(lately > last * (_LONG_AGO[1] + doubt))
    return bool(lately > last * (_LATELY - min(3 * growth.wobble / (marks[3] - marks[2]), 0.2)))


def _slope(clock: Floats, memory: Floats, start: float, end: float) -> float:
    evenly = np.linspace(-1, 1, 16)
    values = np.interp((start + end) / 2 + evenly * (end - start) / 2, clock, memory)
    return float(values @ evenly / (evenly @ evenly) * 2 / (end - start))
