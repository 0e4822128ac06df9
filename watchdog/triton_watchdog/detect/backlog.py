"""Memory that follows queued requests."""

import numpy as np

from triton_watchdog.detect import thresholds
from triton_watchdog.detect.signals import changes, least_growth
from triton_watchdog.detect.state import Growth
from triton_watchdog.history.past import Past, Window


def bytes_per_queued(past: Past, start: float, recent: Window, known: float | None) -> float | None:
    """What each waiting request holds, for as long as the queue holds enough to matter."""
    waiting: float = max(recent.queue.tolist())
    if waiting < thresholds.QUEUE:
        return None
    each = known or _fit(past.window(start, (past.now - start) / thresholds.QUEUE_BINS))
    return each if each and each * waiting >= least_growth(float(recent.mean[-1])) else None


def explains(past: Past, growth: Growth, each: float | None) -> bool:
    """Whether the queue holds most of the growth. If it changes steadily, no fit can tell it from a clock."""
    window = past.window(growth.start)
    each = each or _while_it_built_up(past, growth.start, window)
    return bool(each and each * np.ptp(window.queue) > growth.bytes / 2)


def _while_it_built_up(past: Past, start: float, window: Window) -> float | None:
    """Of a queue that has drained, if most requests were served under it. An allocator may keep what it held."""
    peak = float(window.time[window.queue.argmax()])
    if window.queue.max() < thresholds.QUEUE or peak <= start:
        return None
    served = changes(window.requests.last.sum(axis=1))
    if served[window.queue >= thresholds.QUEUE].sum() <= served.sum() / 2:
        return None
    return _fit(past.window(start, (peak - start) / thresholds.QUEUE_BINS), until=peak)


def is_stalled(past: Past, confirm_after: float) -> bool:
    """Whether requests wait and none has completed for a while."""
    window = past.window(past.row_at(past.now - thresholds.STALLED * confirm_after))
    if not len(window) or not (window.queue.min() >= thresholds.QUEUE and window.counted.all()):
        return False
    return bool(window.requests.last[-1].sum() == window.requests.first[0].sum())


def never_drains(past: Past, confirm_after: float) -> bool:
    """Whether the queue has been growing for longer than an overload lasts."""
    seconds = thresholds.NEVER_DRAINS * confirm_after
    queue = past.window(past.now - seconds, seconds / 4 * 1.001).pending
    return (
        past.now > seconds
        and len(queue) > 1
        and bool(queue[0] >= thresholds.QUEUE and (np.diff(queue) >= thresholds.QUEUE).all())
    )


def _fit(window: Window, until: float = np.inf) -> float | None:
    known = ~np.isnan(window.pending) & (window.time <= until)
    if np.count_nonzero(known) < thresholds.QUEUE_BINS / 2:
        return None
    pending, held = window.pending[known], window.mean[known]
    if np.ptp(pending) < thresholds.QUEUE:
        return None
    queue, bins = changes(pending), np.arange(len(held))
    for lag in thresholds.QUEUE_LAGS:
        memory = changes(np.interp(bins - lag, bins, held))
        together = float(queue @ memory)
        if together > thresholds.FOLLOWS_QUEUE * np.sqrt((queue @ queue) * (memory @ memory)):
            return together / float(queue @ queue)
    return None
