"""Memory that follows queued requests."""

import numpy as np

from triton_watchdog.detect.growth import least_growth
from triton_watchdog.detect.signals import QUEUE, changes
from triton_watchdog.history.past import Past, Window

_BINS = 12  # wide enough that memory may run a little ahead of the count, or behind it
_AGREEMENT = 0.8  # the cosine between changes of memory and changes of the queue
_LAGS = (0, 0.5, 1)  # in bins: a queue estimated from finished requests is late by their latency


def bytes_per_queued(past: Past, start: float, recent: Window, known: float | None) -> float | None:
    """What each waiting request holds, for as long as the queue holds enough to matter."""
    waiting = float(np.fmax(recent.pending, 0).max())
    if waiting < QUEUE:
        return None
    each = known or _fit(past.window(start, (past.now - start) / _BINS))
    return each if each and each * waiting >= least_growth(float(recent.mean[-1])) else None


def _fit(window: Window) -> float | None:
    known = ~np.isnan(window.pending)
    if np.count_nonzero(known) < _BINS / 2:
        return None
    pending, held = window.pending[known], window.mean[known]
    if np.ptp(pending) < QUEUE:
        return None
    queue, bins = changes(pending), np.arange(len(held))
    for lag in _LAGS:
        memory = changes(np.interp(bins - lag, bins, held))
        together = float(queue @ memory)
        if together > _AGREEMENT * np.sqrt((queue @ queue) * (memory @ memory)):
            return together / float(queue @ queue)
    return None
