"""Memory that follows queued requests."""

import numpy as np

from triton_watchdog.detect.growth import least_growth
from triton_watchdog.detect.signals import QUEUE, changes
from triton_watchdog.history.past import Past, Window

_BINS = 12  # wide enough that memory may run a little ahead of the count, or behind it
_AGREEMENT = 0.8  # the cosine between changes of memory and changes of the queue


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
    queue, memory = changes(window.pending[known]), changes(window.mean[known])
    if np.ptp(window.pending[known]) < QUEUE:
        return None
    together = float(queue @ memory)
    follows = together > _AGREEMENT * np.sqrt((queue @ queue) * (memory @ memory))
    return together / float(queue @ queue) if follows else None
