"""Follows a confirmed leak: refines its rate and cause, and notices when it is over."""

from dataclasses import replace

from triton_watchdog.detect import thresholds
from triton_watchdog.detect.forecast import with_growth
from triton_watchdog.detect.growth import (
    find_growth,
    fit,
    is_clear,
    load_and_steps,
    noise_of,
    rank,
    window_since,
)
from triton_watchdog.detect.review import Review
from triton_watchdog.detect.signals import View, changes, largest_fall, lowest_from_then_on, without_one_jump
from triton_watchdog.detect.state import Growth, State
from triton_watchdog.detect.tick import Tick
from triton_watchdog.history.past import Past


def follow_leak(state: State, past: Past, tick: Tick, in_steps: Growth | None) -> State:
    """`in_steps` is the newest evidence from steps, if there is any."""
    assert state.growth and state.confirmed_by
    growth, slowed = state.growth, []
    if in_steps and growth.steps and growth.fits_in(in_steps.seconds):
        growth = _renewed(growth, in_steps)
    for start in tick.window_starts(state.started, past.now):
        seconds = past.now - start
        if seconds < tick.confirm_after or len(window := window_since(past, start)) < thresholds.FEWEST_BINS:
            continue
        view = View.of(window)
        if growth.counted and not view.counted:
            continue
        expected = max(float(view.progress(growth.terms)[-1]), 1)
        pace = float(view.memory[-1] - view.memory[0]) / expected
        slower, faster = pace < thresholds.KEPT_UP, pace > thresholds.SPED_UP
        # A narrow window of a staircase is always too fast or too slow.
        unexpected = (faster or slower) and not growth.steps
        if unexpected or growth.fits_in(seconds) or growth.end < state.started:
            new = find_growth(window, seconds, tick.confirm_after, share=1)
            # A one-off step raises the pace too, but is no reason to give up a better fit.
            if new and _is_better(new, growth, new.bytes > thresholds.SPED_UP * expected, state, past, tick):
                growth = _renewed(growth, new)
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
    if growth is state.growth and not tick.every(thresholds.TICKS_TO_CONFIRM):
        return state
    return with_growth(state, past, growth)


def _renewed(old: Growth, new: Growth) -> Growth:
    """The newer fit, keeping what an older one could tell and this one does not contradict."""
    new = replace(new, under_dips=old.under_dips)
    one_model = [len(term.models) for term in new.terms] == [1]
    if new.cause.suspect is None and old.cause.suspect in new.cause.candidates and one_model:
        return replace(new, terms=old.terms, cause=old.cause)
    if new.idle_per_second is None and new.cause.driver == old.cause.driver:
        return replace(new, idle_per_second=old.idle_per_second)
    return new


def _is_better(new: Growth, old: Growth, faster: bool, state: State, past: Past, tick: Tick) -> bool:
    if new.lasted < tick.confirm_after or not is_clear(new, tick.confirm_after):
        return False
    if state.confirmed_by and new.bytes < thresholds.STOPPED * state.confirmed_by.bytes:
        return False  # the creep after a heap has filled keeps no leak alive
    ranks_higher = rank(new, past.now) >= rank(old, past.now)
    if old.fits_in(new.seconds) and new.cause.candidates == old.cause.candidates:
        return ranks_higher
    return (faster or ranks_higher) and Review(past, state.started, new).is_sustained(tick.confirm_after)


def _is_over(views: list[View], state: State, past: Past, tick: Tick) -> bool:
    """`views` are those that grew by less than expected, narrowest first."""
    assert state.growth and state.confirmed_by
    lasted = max(state.growth.end - max(state.confirmed_by.start, state.started), 0)
    longest, night = thresholds.LONGEST_WAIT * tick.confirm_after, thresholds.QUIET_NIGHT * tick.confirm_after
    for view in reversed(views):
        wait = min(lasted * 3 / 4, longest) if view.counted else min(max(lasted, longest), night)
        if view.time[-1] - view.time[0] < wait:
            continue
        # A pause proves nothing if the next step may not be due yet, or if memory has fallen by as much before.
        missing = float(view.progress(state.growth.terms)[-1])
        if missing < thresholds.LONG_PAUSE * _largest_step(state, past):
            return False
        if _has_stopped(view, state.growth, state.confirmed_by):
            return missing >= thresholds.BEYOND_FALLS * _given_back(state, past)
    return False


def _has_stopped(view: View, growth: Growth, confirmed_by: Growth) -> bool:
    """Whether the driver has moved on by as much as it took to show the leak, and memory has not."""
    clock = view.progress(growth.terms[:1])
    expected = float(clock[-1])
    quarter = len(clock) // 4
    risen = float(view.memory[-quarter:].mean() - view.memory[:quarter].mean()) / 0.75
    if expected < confirmed_by.bytes or risen >= thresholds.STOPPED * expected:
        return False
    regression = fit(view, clock[:, None], load_and_steps(view))
    residuals = view.memory - regression.part(slice(None))
    noise = max(noise_of(residuals, len(regression.chosen)), confirmed_by.noise)
    return (
        max(float(regression.weights[0]) * expected, risen) + (thresholds.STANDARD_ERRORS + 1) * noise
        < thresholds.STOPPED * expected
    )


def _largest_step(state: State, past: Past) -> float:
    """Since the leak began. In a buffer that doubles, the next step takes as many bytes to fall due."""
    assert state.confirmed_by
    floor = past.window(max(state.confirmed_by.start, state.started)).low
    return float(without_one_jump(changes(lowest_from_then_on(floor))).max()) if len(floor) > 1 else 0


def _was_undone(state: State, past: Past, tick: Tick) -> bool:
    assert state.growth and state.confirmed_by
    if not tick.every(2) or state.growth.under_dips:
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
    if lead.models and not any(model in past.counter(lead.driver) for model in lead.models):
        return True
    return state.growth.end < state.started < past.now - thresholds.QUIET_NIGHT * tick.confirm_after


def _given_back(state: State, past: Past) -> float:
    """The leak's growth is taken to reach until now, and no further back than the present process."""
    assert state.growth
    growth = replace(state.growth, start=max(state.started, past.now - state.growth.seconds), end=past.now)
    # A growth that has ended fits badly, and the review may then see a fall where there was none.
    return min(Review(past, state.started, growth).given_back, largest_fall(past.window(state.started).low))
