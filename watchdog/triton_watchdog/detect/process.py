"""Where the present process began, and what it held once its models were loaded."""

from dataclasses import replace

import numpy as np

from triton_watchdog.detect.signals import changes, least_growth, model_changes
from triton_watchdog.detect.state import State
from triton_watchdog.history.past import Past, Window

_COLLAPSE = 0.5  # with nothing else to go by, losing this share of memory at once is a restart
LONGEST_REQUEST = 10  # seconds. Triton counts a request when it ends, after it has taken its memory


def inferred_start(past: Past, recent: Window, state: State) -> float | None:
    """When a new process began, in a series that does not say which process holds it."""
    if len(recent) < 2:
        return None
    if not np.count_nonzero(recent.counted):
        # From the row before, since the first one may already hold the fall.
        return _collapse(past.window(max(past.row_at(recent.first_time[0] - 1e-6), state.started)), state)
    if not np.count_nonzero(recent.restarts):
        return None
    # Request counts also begin again when a model is reloaded, but then its memory stays.
    shrank = recent.low < recent.low[0] - least_growth(recent.low[0])
    unloaded = changes(recent.loads.last.sum(axis=1)) == 0
    restarted = (recent.restarts > 0) & unloaded & (shrank | (recent.resets > 1))
    return float(recent.last_time[restarted][-1]) if restarted.any() else None


def _collapse(window: Window, state: State) -> float | None:
    """When memory last lost half of itself at once, or half of a leak. Garbage falls too, but not as low."""
    before, after = window.low[:-1], window.low[1:]
    fell = before - after > _COLLAPSE * before
    if state.verdict == "leak" and (growth := state.growth):
        half = _COLLAPSE * growth.bytes
        fell |= (before - after > max(half, 10 * growth.noise)) & (after < growth.level + half)
    return float(window.last_time[1:][fell][-1]) if fell.any() else None


def last_row_before_serving(window: Window) -> int:
    """The row before the first request began, which is not before the last model had loaded."""
    served = window.requests.last.sum(axis=1) > window.requests.first[0].sum()
    ended = max(int(served.argmax()) - 1, 0) if served.any() else len(window) - 1
    began = int(window.last_time.searchsorted(window.last_time[ended] - LONGEST_REQUEST))
    loading = (model_changes(window) > 0) | (window.counted < 1)
    return min(max(began, int(loading[: ended + 1].nonzero()[0].max(initial=-1)) + 1), ended)


def with_loaded_level(state: State, past: Past, recent: Window) -> State:
    """Until the first request all growth is loading; after it, only what comes with a model."""
    level = state.loaded_bytes
    if not state.has_served:
        served = recent.requests.last.sum(axis=1) > recent.requests.first[0].sum()
        if not served.any():
            return replace(state, loaded_bytes=float(recent.low[-1])) if recent.counted.any() else state
        lately = past.window(max(past.row_at(recent.first_time[0] - LONGEST_REQUEST), state.started))
        level = float(lately.low[last_row_before_serving(lately)])
    elif level is not None and np.count_nonzero(model_changes(recent)[1:]):
        level += float(recent.low[-1] - recent.low[0])
    elif level is not None and level <= recent.low[-1]:
        return state
    return replace(state, has_served=True, loaded_bytes=min(max(level or 0, 0), float(recent.high.max())))
