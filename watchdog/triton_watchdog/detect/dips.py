"""Growth of the level that memory comes back to. A GPU that swaps models dips by half its memory all day."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from triton_watchdog.core.samples import Floats
from triton_watchdog.detect import backlog, thresholds
from triton_watchdog.detect.growth import find_growth, window_since
from triton_watchdog.detect.review import Review
from triton_watchdog.detect.signals import least_growth, median
from triton_watchdog.detect.state import Growth, State
from triton_watchdog.detect.tick import Tick
from triton_watchdog.history.past import Past, Window


def find_under_dips(state: State, past: Past, tick: Tick) -> Growth | None:
    """A leak that is too small beside the dips for the other methods. With less to go on, it must last longer."""
    steadied, least_seconds = WithoutDips.of(past), thresholds.UNDER_DIPS * tick.confirm_after
    for start in tick.window_starts(state.started, past.now):
        seconds = past.now - start
        if seconds < least_seconds or not (dips := _dips_that_may_hide_growth(window_since(past, start))):
            continue
        growth = find_growth(window_since(steadied, start), seconds, tick.confirm_after, share=1)
        if (
            growth
            and growth.lasted >= least_seconds
            and dips >= thresholds.LEAST_SIGNAL_TO_NOISE * growth.noise  # or they are the swings of load
            and not backlog.explains(past, growth, state.bytes_per_queued)
            and Review(steadied, state.started, growth).is_sustained(tick.confirm_after)
        ):
            return replace(growth, under_dips=True)
    return None


def _dips_that_may_hide_growth(window: Window) -> float:
    """Their usual depth. 0 if the window did not rise, or by so much more that they are no hindrance."""
    if len(window) < thresholds.FEWEST_BINS:
        return 0
    early, middle, late = map(median, np.array_split(window.high, 3))
    dips = float((window.high - window.low).mean())
    return dips * (
        early < middle < late and least_growth(late) / 2 < late - early < 2 * thresholds.BEYOND_FALLS * dips
    )


class WithoutDips(Past):
    """Its windows are made of the highest readings, with the trend in place of those far from their neighbours."""

    @staticmethod
    def of(past: Past) -> "WithoutDips":
        return WithoutDips(past.rows, past.column, past.requests, past.loads, past.failures, past.started)

    def window(self, start: float, bin_seconds: float = 0, widening: float = 0) -> Window:
        bin_seconds = bin_seconds or (self.now - start) / thresholds.BINS
        window = super().window(start, bin_seconds, widening)
        if len(window) >= thresholds.FEWEST_BINS:
            # In quarters of a bin, since a whole one too often holds a spike.
            parts = super().window(start, bin_seconds / 4, widening / 4)
            level = _without_outliers(parts.last_time, parts.high) * parts.samples
            firsts = parts.first_time.searchsorted(window.first_time)
            window.low = window.mean = window.high = np.add.reduceat(level, firsts) / window.samples
        return window


def _without_outliers(time: Floats, level: Floats) -> Floats:
    """A Hampel filter about the median slope."""
    reach = len(level) // 4
    slopes = [(level[lag:] - level[:-lag]) / (time[lag:] - time[:-lag]) for lag in range(reach, 0, -4)]
    line = median(np.concatenate(slopes)) * (time - time[0])
    around = sliding_window_view(np.pad(level - line, reach, "reflect"), 2 * reach + 1)
    trend = line + np.partition(around, reach)[:, reach]
    strays = np.abs(level - trend)
    return np.where(strays > thresholds.OUTLIER * median(strays), trend, level)
