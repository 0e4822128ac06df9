"""Rejects growth that has slowed since the process started, as a warm-up does, or that it has freed before.

Healthy growth slows: warm-ups and caches near a ceiling, and fragmentation goes with a logarithm.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from triton_watchdog.core.samples import Floats, Indices
from triton_watchdog.detect import signals, thresholds
from triton_watchdog.detect.falls import given_back
from triton_watchdog.detect.growth import is_clear
from triton_watchdog.detect.regression import Candidates, Regression
from triton_watchdog.detect.signals import View, uptime_window
from triton_watchdog.detect.state import Growth
from triton_watchdog.history.past import Past


class Review:
    """Growth seen against the whole uptime. Bytes are with load taken out."""

    def __init__(self, past: Past, started: float, growth: Growth) -> None:
        view = View.of(uptime_window(past, started, growth.seconds))
        own_clock = view.progress(growth.terms)
        curves, self._clearly_slowing = _curves(view, own_clock)
        first = int(view.time.searchsorted(view.time[0] + thresholds.START_UP * np.ptp(view.time)))
        mature = slice(first - 1, None)
        self._view, self._growth, self._mature = view, growth, mature
        self._time, self._memory, self._curves = view.time[mature], view.memory[mature], curves[mature]
        self._load = signals.load(view, thresholds.REVIEW_LAGS * growth.seconds / thresholds.BINS)[mature]

        def since_start(values: Floats) -> float:
            return float(values[-1] - np.interp(growth.start, self._time, values))

        # A window prefers requests to time where both fit, so the whole uptime may still show that it is time.
        own_clock, by_time = own_clock[mature], self._time - view.time[0]
        self._clocks = own_clock, by_time * since_start(own_clock) / max(since_start(by_time), 1e-9)
        late = [np.maximum(clock, clock[-1] - since_start(clock)) for clock in self._clocks]
        self._regression = self._fit(np.column_stack([*late, *self._clocks]), self._curves)
        straight, loaded, self._bent, self._stepped = map(self._regression.part, self._regression.groups)
        self._unloaded, self._lasting = self._memory - loaded, since_start(straight)
        self._rise = self._lasting + since_start(self._bent)  # within the growth's window

    def is_real(self) -> bool:
        """Whether the rise is more than load, and more than this process has given back before."""
        beyond_falls = min(self._rise, self._growth.bytes) >= thresholds.BEYOND_FALLS * self.given_back
        return beyond_falls and self._rise >= 0.5 * self._growth.bytes

    def is_sustained(self, confirm_after: float) -> bool:
        return is_clear(self._growth, confirm_after) and self.is_real() and not self._is_slowing()

    @cached_property
    def given_back(self) -> float:
        """The most that has been freed before. A warm-up can hide falls that would otherwise show."""
        released = signals.model_changes(self._view.window)[self._mature]
        return max(
            min(given_back(level - hidden, released) for level in (self._unloaded, self._memory))
            for hidden in ((0, self._bent) if self._bent.any() else (0,))
        )

    def _is_slowing(self) -> bool:
        if self._has_slowed():
            return True
        jump = _last_jump(self._view, self._growth)
        return jump is not None and Review(self._view.window.past, jump, self._growth)._has_slowed()

    def _has_slowed(self) -> bool:
        regression, growth, clocks = self._regression, self._growth, self._clocks
        lines, _, bends, _ = regression.groups
        line = int(regression.weights[lines].argmax())
        if self._lasting < thresholds.MOST_OF_THE_GROWTH * max(self._rise, growth.bytes):
            return True
        if _was_steeper(clocks[line % len(clocks)], self._unloaded - self._stepped, growth.noise):
            return True
        if not self._view.counted:  # traffic unseen bends any line, so curves would often fit better
            return False
        if regression.certainty(line, bends.start + self._clearly_slowing) < thresholds.STANDARD_ERRORS:
            return True
        healthy = self._curves[:, self._clearly_slowing]
        return _cost(self._fit(healthy, healthy)) < _cost(regression) * thresholds.BETTER_FIT

    def _fit(self, leads: Floats, curves: Floats) -> Regression:
        bins = len(self._memory)
        candidates = [
            Candidates(leads, thresholds.LINE_WORTH),
            Candidates(self._load, thresholds.CURVE_WORTH),
            Candidates(curves, thresholds.CURVE_WORTH),
            Candidates(signals.steps(bins), thresholds.STEP_WORTH, either_sign=True),
        ]
        return Regression(self._memory, candidates, bins // 5, self._growth.persistence)


def _last_jump(view: View, growth: Growth) -> float | None:
    """When memory last jumped by far more than the growth since. A new model warms up from there."""
    floor, time = view.window.low, view.window.first_time
    jumps = signals.lowest_from_then_on(floor)[2:] - floor[:-2]
    (found,) = (
        (jumps > thresholds.NEW_MODEL * growth.bytes) & (time[2:] < growth.start + growth.seconds / 4)
    ).nonzero()
    if not len(found):
        return None
    first = found[-1]
    while first - 1 in found:  # one jump shows in several bins
        first -= 1
    return float(time[first + 2]) if first else None


def _cost(regression: Regression) -> float:
    """The error, with a price on each column, so that fits with more and fewer can be compared."""
    return regression.misfit * (1 + thresholds.CURVE_WORTH) ** len(regression.chosen)


def _curves(view: View, clock: Floats) -> tuple[Floats, Indices]:
    """Slowing curves of the clock, the uptime and all requests, and which are far from a straight line."""
    clocks = [clock, view.time - view.window.first_time[0]]
    if view.counted:
        clocks.append(view.totals("requests")[1].sum(axis=1) - view.window.requests.first[0].sum())
    columns = []
    for age in clocks:
        share = np.maximum(age / max(age[-1], 1e-9), 0)[:, None]
        columns += [
            -np.expm1(-share / thresholds.CEILINGS),
            np.log1p(share / thresholds.LOGARITHMS),
            share**thresholds.ROOTS,
        ]
    # A ceiling that lies beyond the uptime is nearly straight.
    is_bent = np.concatenate([thresholds.CEILINGS < 1, thresholds.LOGARITHMS > 0, thresholds.ROOTS > 0])
    return np.concatenate(columns, axis=1), np.tile(is_bent, len(clocks)).nonzero()[0]


def _was_steeper(clock: Floats, memory: Floats, noise: float) -> bool:
    """`clock` is in bytes of the growth in question, so that a steady leak has a slope of 1."""
    if clock[-1] <= 0:
        return False
    long_ago, lately, last = _slopes(clock, memory)
    last = max(last, 2 / 3)  # if the last stretch is flatter still, the growth in question is new
    stretch = (thresholds.STRETCHES[-1] - thresholds.STRETCHES[-2]) * clock[-1]
    error = thresholds.STANDARD_ERRORS * noise / stretch
    least, most = thresholds.STEEPER_BEFORE
    if long_ago <= last * min(least + error, most):
        return bool(lately > last * (most + error))
    # It was steeper once, which may have been a warm-up. Then it must surely have been even since.
    return bool(lately > last * (least - min(error, most - least)))


def _slopes(clock: Floats, memory: Floats) -> list[float]:
    evenly, slopes = np.linspace(-1, 1, 16), []
    for start, end in pairwise(thresholds.STRETCHES * clock[-1]):
        values = np.interp((start + end) / 2 + evenly * (end - start) / 2, clock, memory)
        slopes.append(float(values @ evenly / (evenly @ evenly) * 2 / (end - start)))
    return slopes
