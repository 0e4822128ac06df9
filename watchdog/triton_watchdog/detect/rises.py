"""Growth of any shape: the memory that a process has gained and never given back, apart from load.

Its pace asks for no cause and no shape, so that nothing runs out unnoticed.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from triton_watchdog.core.samples import Floats
from triton_watchdog.core.units import HOUR
from triton_watchdog.detect import signals, thresholds
from triton_watchdog.detect.falls import given_back
from triton_watchdog.detect.signals import (
    View,
    changes,
    largest_fall,
    least_growth,
    lowest_from_then_on,
    median,
    uptime_window,
    without_one_jump,
)
from triton_watchdog.detect.state import Pace
from triton_watchdog.history.past import Past, Window


@dataclass(frozen=True, slots=True)
class Rises:
    view: View
    kept: Floats  # in each bin, the lowest level from then on, counted from the first bin
    noise: float  # the typical change from one bin to the next
    fall: float  # the largest fall within the window


def rising_windows(past: Past, started: float, confirm_after: float) -> Iterator[tuple[Window, float]]:
    """Of the whole uptime, its last third, its last ninth and so on, those worth a fit, with their widths."""
    # In the widest, load may yet explain the falls.
    start, seconds, beyond_falls = started, past.now - started, 1
    while seconds >= confirm_after / 4:
        window = past.window(start, seconds / thresholds.FINE_BINS * 1.001)
        if len(window) >= thresholds.FEWEST_BINS:
            floor = window.low
            risen = floor.item(-1) - floor.item(0)
            if risen >= least_growth(floor.item(-1)) and risen >= beyond_falls * largest_fall(floor):
                yield window, seconds
        seconds /= 3
        start, beyond_falls = past.now - seconds, thresholds.BEYOND_FALLS


def find_rises(window: Window, seconds: float, started: float, queue_is_load: bool) -> Rises | None:
    view, floor = View(window, by_floor=True, counted=signals.is_counted(window)), window.low
    change = changes(floor)
    change[signals.new_models(window)] = 0
    change = _without_load(view, change, queue_is_load)
    level = change.cumsum()
    kept = lowest_from_then_on(level)
    grown, fall = kept[-1] - kept[0], largest_fall(level)
    if grown < max(least_growth(floor[-1]), thresholds.BEYOND_FALLS * fall):
        return None
    if seconds < window.past.now - started:  # a sawtooth's falls may lie before the window
        uptime = uptime_window(window.past, started, seconds)
        if grown < thresholds.BEYOND_FALLS * given_back(uptime.low, signals.model_changes(uptime)):
            return None
    return Rises(view, kept - kept[0], median(np.abs(change)), fall)


def _without_load(view: View, change: Floats, queue_is_load: bool) -> Floats:
    """Takes out what goes with changes of load. The fit is by absolute errors, which steps do not pull."""
    window = view.window
    load = [window.queue[:, None] * queue_is_load]
    drift = [np.ones((len(window), 1))]  # keeps growth from passing for load
    if view.counted:
        rate = signals.rates(window).sum(axis=1, keepdims=True)
        lags = thresholds.LAGS * (view.time[-1] - view.time[0]) / len(window)
        load += [rate, signals.lagged(rate, window, lags)]
        drift.append(np.concatenate([rate[-1:], rate[:-1]]))
    swings = changes(np.concatenate(load, axis=1))
    if not np.count_nonzero(swings):
        return change
    columns = np.concatenate([swings, *drift], axis=1)
    columns /= np.maximum(np.abs(columns).max(axis=0), 1e-9)
    errors, ridge = np.abs(change - median(change)), 1e-4 * np.eye(columns.shape[1])
    for _ in range(thresholds.REFITS):
        weighted = columns.T / (errors + (median(errors) + 1))
        normal = weighted @ columns
        fitted = np.linalg.solve(normal + normal.max() * ridge, weighted @ change)
        errors = np.abs(change - columns @ fitted)
    unloaded: Floats = change - columns[:, : -len(drift)] @ fitted[: -len(drift)]
    # A warm-up can pull the fit, which would then add swings that were never there.
    return unloaded if np.abs(unloaded).sum() < np.abs(change).sum() else change


def could_outreach(window: Window, pace: Pace) -> bool:
    """Whether the window's own pace might foresee more growth than `pace` does, going by its steepest end."""
    time, kept, bins = window.first_time, lowest_from_then_on(window.low), thresholds.FEWEST_RISES - 1
    steepest = ((kept[-1] - kept[:-bins]) / (time[-1] - time[:-bins])).max()
    return bool(steepest * HOUR * thresholds.HORIZON * (time[-1] - time[0]) > pace.reach)


def recent_pace(rises: Rises, warm_from: float) -> Pace | None:
    """None unless memory rose on several occasions, and has not paused for much longer than between them."""
    time, kept = rises.view.time, rises.kept
    after_warm_up = kept[-1] - kept[int(thresholds.WARM_UP * len(kept))]
    spacing = max(
        rises.fall,
        least_growth(rises.view.memory[-1]) / thresholds.FEWEST_RISES,
        after_warm_up / thresholds.LEVELS,
    )
    (rose,) = changes(kept // spacing).nonzero()
    rose = rose[max(int(time[rose].searchsorted(warm_from)) - 1, 0) :]  # the whole warm-up is one rise
    if len(rose) < thresholds.FEWEST_RISES:
        return None
    if time[-1] - time[rose[-1]] > thresholds.LONG_PAUSE * changes(time[rose]).max():
        return None
    sizes = without_one_jump(changes(kept[rose]))
    # The last quarter of the rises, but enough of them for a pace.
    first = len(rose) - max(len(rose) // 4, thresholds.FEWEST_RISES)
    recent = sizes[first + 1 :].sum() / (time[-1] - time[rose[first]])
    lasted = time[-1] - time[rose[0]]
    slowed_to = min(recent * lasted / sizes.sum(), 1)
    # Each further rise earns trust, and slowing loses it.
    horizon = min((len(rose) - 2) / thresholds.FEWEST_RISES, thresholds.HORIZON) * lasted * slowed_to
    later_half = kept[-1] - np.interp(time[-1] - lasted / 2, time, kept)
    return Pace(
        float(recent * HOUR),
        float(horizon),
        bool(later_half >= thresholds.STEADY * (kept[-1] - kept[rose[0]])),
    )
