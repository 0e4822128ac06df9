"""Where the present process began, and what it held once its models were loaded."""

from dataclasses import replace

import numpy as np

from triton_watchdog.core.verdicts import Verdict
from triton_watchdog.detect import thresholds
from triton_watchdog.detect.signals import changes, least_growth, median, model_changes
from triton_watchdog.detect.state import State
from triton_watchdog.history.past import Past, Window


def with_start(state: State, past: Past, recent: Window, confirm_after: float, knows_process: bool) -> State:
    """`knows_process` says that `past.started` can be relied on; otherwise restarts are inferred."""
    if knows_process or np.count_nonzero(recent.counted):
        started = past.started if knows_process else _counts_began_again(recent)
        return _afresh(state, started, "warming_up") if started and started > state.started else state
    if len(recent) < 2:
        return state
    if state.before_fall and past.now - state.started > confirm_after:
        state = replace(state, before_fall=None)
    if state.before_fall and recent.high.max() >= state.before_fall[1]:
        state = replace(state, started=state.before_fall[0], before_fall=None)
    # From the row before, since the first one may already hold the fall.
    window = past.window(max(past.row_at(recent.first_time[0] - 1e-6), state.started))
    if (row := _collapse(window, state)) is None:
        return state
    lately = past.window(max(past.row_at(window.first_time[row] - confirm_after), state.started))
    back = median(lately.low[lately.first_time < window.first_time[row]])
    if window.high[row + 1 :].max(initial=window.low[row]) >= back:
        return state
    verdict: Verdict = "warming_up" if state.verdict == "warming_up" else "stable"
    fallen = _afresh(state, float(window.last_time[row]), verdict)
    return replace(fallen, before_fall=state.before_fall or (state.started, back))


def _afresh(state: State, started: float, verdict: Verdict) -> State:
    """A new process inherits a leak until it has shown that it is flat."""
    if state.verdict != "leak":
        return State(verdict, started)
    return State("leak", started, state.growth, state.confirmed_by, state.forecast, state.sustained)


def _counts_began_again(recent: Window) -> float | None:
    if len(recent) < 2:
        return None
    if not np.count_nonzero(recent.restarts):
        return None
    # Request counts also begin again when a model is reloaded, but then its memory stays.
    shrank = recent.low < recent.low[0] - least_growth(recent.low[0])
    unloaded = changes(recent.loads.last.sum(axis=1)) == 0
    restarted = (recent.restarts > 0) & unloaded & (shrank | (recent.resets > 1))
    return float(recent.last_time[restarted][-1]) if restarted.any() else None


def _collapse(window: Window, state: State) -> int | None:
    """The last row that lost half of the memory at once, or half of a leak. Garbage falls too, but not as low."""
    before, after = window.low[:-1], window.low[1:]
    fell = before - after > thresholds.COLLAPSE * before
    if state.verdict == "leak" and (growth := state.growth) and not growth.under_dips:
        half = thresholds.COLLAPSE * growth.bytes
        fell |= (before - after > max(half, 10 * growth.noise)) & (after < growth.level + half)
    return int(fell.nonzero()[0][-1]) + 1 if fell.any() else None


def last_row_before_serving(window: Window) -> int:
    """The row before the first request began, which is not before the last model had loaded."""
    served = window.requests.last.sum(axis=1) > window.requests.first[0].sum()
    ended = max(int(served.argmax()) - 1, 0) if served.any() else len(window) - 1
    began = int(window.last_time.searchsorted(window.last_time[ended] - thresholds.LONGEST_REQUEST))
    loading = (model_changes(window) > 0) | (window.counted < 1)
    return min(max(began, int(loading[: ended + 1].nonzero()[0].max(initial=-1)) + 1), ended)


def with_loaded_level(state: State, past: Past, recent: Window) -> State:
    """Until the first request all growth is loading; after it, only what comes with a model."""
    level = state.loaded_bytes
    if not state.has_served:
        served = recent.requests.last.sum(axis=1) > recent.requests.first[0].sum()
        if not served.any():
            return replace(state, loaded_bytes=float(recent.low[-1])) if recent.counted.any() else state
        lately = past.window(
            max(past.row_at(recent.first_time[0] - thresholds.LONGEST_REQUEST), state.started)
        )
        level = float(lately.low[last_row_before_serving(lately)])
    elif level is not None and np.count_nonzero(model_changes(recent)[1:]):
        level += float(recent.low[-1] - recent.low[0])
    elif level is not None and level <= recent.low[-1]:
        return state
    return replace(state, has_served=True, loaded_bytes=min(max(level or 0, 0), float(recent.high.max())))
