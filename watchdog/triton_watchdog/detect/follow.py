"""Follows a confirmed leak: refines its rate and cause, and notices when it is over."""

from dataclasses import replace

from triton_watchdog.detect import leak, thresholds
from triton_watchdog.detect.forecast import with_growth
from triton_watchdog.detect.growth import find_growth, is_dense, window_since
from triton_watchdog.detect.review import Review
from triton_watchdog.detect.signals import View, changes, lowest_from_then_on, without_one_jump
from triton_watchdog.detect.state import Growth, State
from triton_watchdog.detect.tick import TICKS_TO_CONFIRM, Tick
from triton_watchdog.history.past import Past

_AS_EXPECTED = (0.6, 2)  # growth within these multiples of the forecast needs no closer look


def follow_leak(state: State, past: Past, tick: Tick, in_steps: Growth | None) -> State:
    """`in_steps` is the newest evidence from steps, if there is any."""
    assert state.growth and state.confirmed_by
    growth, slowed = state.growth, []
    if in_steps and growth.steps and growth.fits_in(in_steps.seconds):
        growth = leak.renewed(growth, in_steps)
    for start in tick.window_starts(state.started, past.now):
        seconds = past.now - start
        if seconds < tick.confirm_after or not is_dense(window := window_since(past, start)):
            continue
        view = View.of(window)
        if growth.counted and not view.counted:
            continue
        expected = max(float(view.progress(growth.terms)[-1]), 1)
        pace = float(view.memory[-1] - view.memory[0]) / expected
        slower, faster = pace < _AS_EXPECTED[0], pace > _AS_EXPECTED[1]
        # A narrow window of a staircase is always too fast or too slow.
        unexpected = (faster or slower) and not growth.steps
        if unexpected or growth.fits_in(seconds) or growth.end < state.started:
            new = find_growth(window, seconds, tick.confirm_after, share=1)
            # A one-off step raises the pace too, but is no reason to give up a better fit.
            if new and _is_better(new, growth, new.bytes > _AS_EXPECTED[1] * expected, state, past, tick):
                growth = leak.renewed(growth, new)
        if slower and start >= state.confirmed_by.start:
            slowed.append(view)
    if (
        (growth is state.growth and _is_over(slowed, state, past, tick))
        or _was_undone(state, past, tick)
        or _lost_its_driver(state, past, tick)
    ):
        return replace(
            state, verdict="stable", growth=None, confirmed_by=None, forecast=None, sustained=False
        )
    if growth is state.growth and not tick.every(TICKS_TO_CONFIRM):
        return state
    return with_growth(state, past, growth)


def _is_better(new: Growth, old: Growth, faster: bool, state: State, past: Past, tick: Tick) -> bool:
    if new.lasted < tick.confirm_after or not leak.is_clear(new, tick.confirm_after):
        return False
    if old.fits_in(new.seconds) and new.cause.candidates == old.cause.candidates:
        return leak.rank(new, past.now) >= leak.rank(old, past.now)
    overtakes = faster or leak.rank(new, past.now) >= leak.rank(old, past.now)
    return overtakes and leak.is_sustained(new, Review(past, state.started, new), tick.confirm_after)


def _is_over(views: list[View], state: State, past: Past, tick: Tick) -> bool:
    """`views` are those that grew by less than expected, narrowest first."""
    assert state.growth and state.confirmed_by
    lasted = max(state.growth.end - max(state.confirmed_by.start, state.started), 0)
    longest, night = thresholds.LONGEST_WAIT * tick.confirm_after, thresholds.QUIET_NIGHT * tick.confirm_after
    for view in reversed(views):
        wait = min(lasted * 3 / 4, longest) if view.counted else min(max(lasted * 3 / 2, longest), night)
        if view.time[-1] - view.time[0] < wait:
            continue
        # A pause proves nothing if the next step may not be due yet, or if memory has fallen by as much before.
        missing = float(view.progress(state.growth.terms)[-1])
        if missing < thresholds.LONG_PAUSE * _largest_step(state, past):
            return False
        if leak.has_stopped(view, state.growth, state.confirmed_by):
            return missing >= thresholds.BEYOND_FALLS * _given_back(state, past)
    return False


def _largest_step(state: State, past: Past) -> float:
    """Since the leak began. In a buffer that doubles, the next step takes as many bytes to fall due."""
    assert state.confirmed_by
    floor = past.window(max(state.confirmed_by.start, state.started)).low
    return float(without_one_jump(changes(lowest_from_then_on(floor))).max()) if len(floor) > 1 else 0


def _was_undone(state: State, past: Past, tick: Tick) -> bool:
    assert state.growth and state.confirmed_by
    if not tick.every(2):
        return False
    recent = past.window(max(state.started, past.now - tick.confirm_after))
    growth, first = state.growth, state.confirmed_by
    origin = min(growth.level, first.level) if first.start >= state.started else growth.level
    leaked = growth.level + growth.bytes - origin
    enough = thresholds.UNDONE * max(leaked, first.bytes)
    if len(recent) < 2 or recent.low.max() - recent.high[-1] < enough:
        return False
    if recent.high[-1] > origin + (1 - thresholds.UNDONE) * leaked:
        return False
    return _given_back(state, past) >= enough


def _lost_its_driver(state: State, past: Past, tick: Tick) -> bool:
    """Whether the models behind the leak are gone, or have not come back since a restart long ago."""
    assert state.growth
    lead = state.growth.terms[0]
    known = past.loads if lead.driver == "reloads" else past.requests
    if lead.models and not any(model in known for model in lead.models):
        return True
    return state.growth.end < state.started < past.now - thresholds.QUIET_NIGHT * tick.confirm_after


def _given_back(state: State, past: Past) -> float:
    """The leak's growth is taken to reach until now, and no further back than the present process."""
    assert state.growth
    growth = replace(state.growth, start=max(state.started, past.now - state.growth.seconds), end=past.now)
    return Review(past, state.started, growth).given_back
