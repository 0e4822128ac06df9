"""Memory that rose under load, has stayed, and has stopped rising: a pool, an arena or a full cache."""

import numpy as np

from triton_watchdog.core.samples import Floats
from triton_watchdog.detect import thresholds
from triton_watchdog.detect.process import last_row_before_serving
from triton_watchdog.detect.signals import (
    changes,
    largest_fall,
    least_growth,
    lowest_from_then_on,
    median,
    model_changes,
)
from triton_watchdog.history.past import Past, Window
from triton_watchdog.history.table import run_starts


def freed_below(past: Past, started: float, confirm_after: float, known: float | None) -> float | None:
    """If memory is retained: the level below which most of it will have been freed.

    What is `known` from an earlier run stands when the rise has aged out of the history.
    """
    window = past.window(started)
    if len(window) < thresholds.FEWEST_BINS:
        return known
    around = thresholds.AROUND_A_STEP * confirm_after
    kept = lowest_from_then_on(window.low)
    gained = changes(kept) * _may_be_from_requests(window, around)
    least = max(thresholds.RETAINED_BYTES, thresholds.RETAINED_IN_STEPS * kept[-1])
    if gained.sum() < least:
        return known
    if not _is_large_warm_up(window, gained, kept[-1], around):
        gained = _in_steps(window, kept, gained, around)
    if gained.sum() < least:
        return known
    return float(kept[-1] - gained.sum() / 2) if _has_stopped(window.time, gained, confirm_after) else None


def _may_be_from_requests(window: Window, around: float) -> Floats:
    """0 for the rows before the first request, and for those in which a model may have been loading."""
    time = window.time
    loaded = np.append(time[1:][model_changes(window)[1:] > 0], np.inf)
    next_load = loaded[loaded.searchsorted(time - changes(time) * 1.5)]
    serving = np.arange(len(time)) > last_row_before_serving(window) if window.counted.any() else True
    return np.asarray((next_load - time > around) * serving * 1.0)


def _is_large_warm_up(window: Window, gained: Floats, level: float, around: float) -> bool:
    if not window.counted.any() or gained.sum() < thresholds.RETAINED_GRADUALLY * (level - gained.sum()):
        return False
    if gained.sum() < largest_fall(window.low):
        return False
    first, most = gained.cumsum().searchsorted([1, thresholds.MOST_OF_A_RISE * gained.sum()])
    warm = int(window.time.searchsorted(window.time[first] + around))
    return warm < len(window) and _load_has_gone(window, first, warm, most, around)


def _in_steps(window: Window, kept: Floats, gained: Floats, around: float) -> Floats:
    """What was gained at once, or while a queue was building, and stayed when the load went."""
    noise = median(np.abs(changes(window.mean)))
    least = max(least_growth(kept[-1]), thresholds.STEP_OVER_NOISE * 2 * noise)
    edges = np.append(run_starts((gained > least / thresholds.FEWEST_RISES).astype(float)), len(gained))
    queue, steps = window.queue, np.zeros(len(gained))
    for before, after in zip((edges[1:-1:2] - 1).tolist(), (edges[2::2] - 1).tolist(), strict=True):
        if before == 0 or kept[after] - kept[before] < least:
            continue
        earlier = min(int(window.time.searchsorted(window.time[before] - around)), before - 1)
        is_sudden = _is_step(gained, before, after) or queue[before : after + 1].max() > queue[-1]
        if is_sudden and kept[after] - window.high[earlier:before].max() >= least:
            later = window.time.searchsorted(window.time[after] + thresholds.LONGEST_REQUEST)
            served = window.requests.last[before - 1 : later + 2].sum(axis=1)
            if not window.counted.any() or (
                served[-1] > served[0] and _load_has_gone(window, earlier, before, after, around)
            ):
                steps[after] = kept[after] - kept[before]
    # With no traffic to go by, one or two steps could be models loading.
    return steps * (window.counted.any() or np.count_nonzero(steps) > 2)


def _is_step(gained: Floats, before: int, after: int) -> bool:
    """Whether the rise is short, and most of the rise around it. Dips can cut a short piece out of a ramp."""
    around = gained[max(before + 1 - thresholds.STEP_ROWS, 0) : after + 1 + thresholds.STEP_ROWS].sum()
    return bool(after - before <= thresholds.STEP_ROWS and gained[before + 1 : after + 1].sum() > around / 2)


def _load_has_gone(window: Window, first: int, last: int, since: int, around: float) -> bool:
    """Whether each model's traffic has, after the row `since`, been about as low as from `first` to `last`."""
    time, served = window.last_time, window.requests.last
    usual = (served[last] - served[first]) / (time[last] - time[first])
    ends = time.searchsorted(time[since:] + around / 5)  # memory that came at once goes as fast
    starts, ends = since + (ends < len(time)).nonzero()[0], ends[ends < len(time)]
    later = (served[ends] - served[starts]) / (time[ends] - time[starts])[:, None]
    return len(later) > 0 and bool((later.min(axis=0) <= thresholds.BUSIER * usual).all())


def _has_stopped(time: Floats, gained: Floats, confirm_after: float) -> bool:
    """Whether the pause since the last sizeable rise is well past the longest gap between two."""
    share = gained.cumsum() / gained.sum()
    part = 1 - thresholds.MOST_OF_A_RISE
    rose = time[(changes(np.minimum(share, 1 - part / 2) // part) > 0) | (changes(share) > part * 2 / 3)]
    wait = max(thresholds.LONG_PAUSE * changes(rose).max(), thresholds.SETTLED * confirm_after)
    return bool(time[-1] - rose[-1] >= wait)
