"""From the last state and the past to the next state."""

from dataclasses import replace

from triton_watchdog.core.verdicts import Verdict
from triton_watchdog.detect import backlog, process, retention, thresholds
from triton_watchdog.detect.dips import WithoutDips, find_under_dips
from triton_watchdog.detect.follow import follow_leak
from triton_watchdog.detect.forecast import with_growth
from triton_watchdog.detect.growth import find_growth, is_clear, rank, window_since
from triton_watchdog.detect.review import Review
from triton_watchdog.detect.rises import could_outreach, find_rises, recent_pace, rising_windows
from triton_watchdog.detect.state import Growth, State
from triton_watchdog.detect.steps import find_steps
from triton_watchdog.detect.tick import Tick
from triton_watchdog.history.past import Past, Window


def next_state(state: State, past: Past, tick: Tick, knows_process: bool) -> State:
    """`knows_process` says that `past.started` can be relied on; otherwise restarts are inferred."""
    recent = past.window(max(past.row_at(tick.began), state.started))
    state = process.with_start(state, past, recent, tick.confirm_after, knows_process)
    recent = past.window(max(past.row_at(tick.began), state.started))
    if not len(recent):
        return state
    state = process.with_loaded_level(state, past, recent)
    in_steps = None
    if tick.every(thresholds.TICKS_TO_SEEK_RISES // (2 if _is_young(state, past, tick) else 1)):
        state, in_steps = _seek_rises(state, past, tick)
    if state.verdict == "leak":
        seen = WithoutDips.of(past) if state.growth and state.growth.under_dips else past
        state = follow_leak(state, seen, tick, in_steps)
        return state if state.verdict == "leak" else _with_verdict(state, past, tick)
    state = _seek_growth(state, past, tick)
    if tick.standing == "far_past" and state.verdict != "leak":
        # The last release has shown that the first half holds any warm-up, which then need not be ruled out.
        later = replace(state, started=(state.started + past.now) / 2)
        later = _seek_growth(later, past, tick.hastened(thresholds.PAST_BASELINE))
        state = replace(later, started=state.started) if later.verdict == "leak" else state
    if state.verdict == "leak":
        return state
    growth = in_steps or find_under_dips(state, past, tick)
    if growth and not _is_warming_up(state, past, tick):
        return _confirmed(state, WithoutDips.of(past) if growth.under_dips else past, growth)
    return _with_verdict(_seek_held_memory(state, past, tick, recent), past, tick)


def _is_young(state: State, past: Past, tick: Tick) -> bool:
    """The detector looks at a young process more often, so that short logs get enough looks."""
    return past.now - state.started < thresholds.YOUNG * tick.confirm_after


def _is_warming_up(state: State, past: Past, tick: Tick) -> bool:
    """Only while it is young, so that no past of the last release can hide a leak for long."""
    return tick.standing == "like_its_warm_up" and _is_young(state, past, tick)


def _confirmed(state: State, past: Past, growth: Growth) -> State:
    state = replace(state, verdict="leak", confirmed_by=growth, sustained=True)
    return with_growth(replace(state, freed_below=None, bytes_per_queued=None), past, growth)


def _seek_rises(state: State, past: Past, tick: Tick) -> tuple[State, Growth | None]:
    """The state with its recent pace, and any growth whose steps show a leak."""
    if past.now - state.started < tick.confirm_after:
        return state, None
    stuck = backlog.is_stalled(past, tick.confirm_after) or backlog.never_drains(past, tick.confirm_after)
    seeks_steps = not stuck and not (state.verdict == "leak" and state.growth and not state.growth.steps)
    best, in_steps = None, None
    for window, seconds in rising_windows(past, state.started, tick.confirm_after):
        if best and not seeks_steps and not could_outreach(window, best):
            continue
        if rises := find_rises(window, seconds, state.started, queue_is_load=not stuck):
            pace = recent_pace(rises, state.started + tick.confirm_after)
            best = pace if pace and (not best or pace.reach > best.reach) else best
            if seeks_steps and (in_steps := find_steps(rises, past, state.started, tick.confirm_after)):
                seeks_steps = False
    return state if best is state.pace else replace(state, pace=best), in_steps


def _seek_growth(state: State, past: Past, tick: Tick) -> State:
    starts = list(tick.window_starts(state.started, past.now))
    windows = ((window_since(past, start), past.now - start) for start in starts)
    fitted = (find_growth(*window, tick.confirm_after, thresholds.VISIBLE) for window in windows)
    found = [one for one in fitted if one and not backlog.explains(past, one, state.bytes_per_queued)]

    def could_confirm(growth: Growth) -> bool:
        """Growth that sets in late is often a surge or a new model, so unless it names one it must last longer."""
        is_late = growth.start - state.started > growth.lasted and growth.cause.suspect is None
        has_lasted = growth.lasted >= tick.confirm_after * (thresholds.LATE_ONSET if is_late else 1)
        return has_lasted and is_clear(growth, tick.confirm_after) and not _is_warming_up(state, past, tick)

    best: tuple[bool, Growth] | None = None
    for growth in sorted(found, key=lambda growth: (not could_confirm(growth), -rank(growth, past.now))):
        if best and not could_confirm(growth):
            break
        reviewed = Review(past, state.started, growth)
        sustained = reviewed.is_sustained(tick.confirm_after)
        if sustained and could_confirm(growth):
            return _confirmed(state, past, growth)
        if reviewed.is_real() and (best is None or sustained > best[0]):
            best = sustained, growth
    if best:
        sustained, growth = best
        return with_growth(replace(state, sustained=sustained), past, growth)
    if state.growth is None:
        return state
    # One look that finds nothing ends the urgency. The verdict waits a little, so that it does not flicker.
    quiet = past.now - state.growth.end
    if quiet > max(tick.confirm_after / 2, state.growth.seconds / 3):
        return replace(state, growth=None, forecast=None, sustained=False)
    looked_again = any(state.growth.fits_in(past.now - start) for start in starts)
    return replace(state, sustained=state.sustained and not looked_again)


def _seek_held_memory(state: State, past: Past, tick: Tick, recent: Window) -> State:
    start = max(state.started, past.now - tick.confirm_after)
    queued = backlog.bytes_per_queued(past, start, recent, state.bytes_per_queued)
    freed_below = state.freed_below
    if freed_below is not None and recent.high.max() < freed_below:
        freed_below = None
    if tick.every(
        thresholds.TICKS_TO_SEEK_RISES if _is_young(state, past, tick) else thresholds.TICKS_TO_CONFIRM
    ):
        freed_below = retention.freed_below(past, state.started, tick.confirm_after, freed_below)
    if not queued and (queued, freed_below) == (state.bytes_per_queued, state.freed_below):
        return state
    return replace(
        state, bytes_per_queued=queued, freed_below=freed_below, sustained=state.sustained and not queued
    )


def _with_verdict(state: State, past: Past, tick: Tick) -> State:
    verdict: Verdict = "stable"
    if state.verdict == "warming_up" and (
        past.now - state.started < tick.confirm_after
        or len(past.window(state.started)) < thresholds.FEWEST_BINS
    ):
        verdict = "warming_up"
    elif state.bytes_per_queued:
        verdict = "growing" if backlog.is_stalled(past, tick.confirm_after) else "backlog"
    elif state.growth or (state.pace and state.pace.steady):
        verdict = "growing"
    elif state.freed_below is not None:
        verdict = "retention"
    return state if verdict == state.verdict else replace(state, verdict=verdict)
