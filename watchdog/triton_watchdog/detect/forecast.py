"""How fast growth will go on, at the traffic of a usual day."""

from dataclasses import replace

import numpy as np

from triton_watchdog.core.units import DAY, HOUR
from triton_watchdog.detect import thresholds
from triton_watchdog.detect.signals import View, changes, is_counted, median
from triton_watchdog.detect.state import Forecast, Growth, State
from triton_watchdog.history.past import Past
from triton_watchdog.history.table import ROWS_PER_DOUBLING


def _forecast(past: Past, growth: Growth, state: State) -> Forecast:
    """The range allows for the error of the fit, and reaches from the usual pace to the present one."""
    present = usual = growth.bytes / growth.seconds
    if state.confirmed_by:
        kept_up = _share_kept_up(past, growth, state)
        usual = _pace_of_the_last_day(past, growth, state) or kept_up * (_usual_pace(past, growth) or present)
    doubt = 1 + thresholds.LEAST_DOUBT + 4 / growth.signal_to_noise
    return Forecast(usual * HOUR, min(usual, present) / doubt * HOUR, max(usual, present) * doubt * HOUR)


def _share_kept_up(past: Past, growth: Growth, state: State) -> float:
    """Of the fitted pace, since the fit last held. A short pause moves it little."""
    assert state.confirmed_by
    window = past.window(max(growth.end, state.started))
    if len(window) < thresholds.FEWEST_BINS or growth.steps or growth.counted != is_counted(window):
        return 1
    view = View.of(window)
    expected, risen = float(view.progress(growth.terms)[-1]), max(float(view.memory[-1] - view.memory[0]), 0)
    if risen >= thresholds.KEPT_UP * expected:
        return 1
    # Without request counts a pause may be a quiet night, so it weighs against all the growth before it.
    before = state.confirmed_by.bytes * thresholds.STOPPED if growth.counted else growth.bytes
    return (before + risen) / (before + expected)


def _pace_of_the_last_day(past: Past, growth: Growth, state: State) -> float | None:
    """Without request counts, only the memory itself shows what a day of traffic adds."""
    assert state.confirmed_by
    if growth.counted or growth.steps or max(state.started, state.confirmed_by.start) > past.now - DAY:
        return None
    window = past.window(past.now - DAY, HOUR / 2)
    risen, seconds = float(window.low[-1] - window.low[0]), float(np.ptp(window.first_time))
    return risen / seconds if risen > 0 and seconds > thresholds.ALMOST_A_DAY else None


def _loaded_slope(past: Past, growth: Growth) -> float | None:
    """Bytes per second while requests come. Only the newest rows are narrow enough to leave the pauses out."""
    newest = past.times[-4 * ROWS_PER_DOUBLING :][0]
    view = View(past.window(max(growth.start, newest)), by_floor=True, counted=growth.counted)
    if not growth.counted or len(view.window) < 2:
        return None
    busy = np.diff(view.served_by(growth.terms[0])) > 0
    throughout = np.convolve(busy, np.ones(3))[1:-1] == 3
    rows = throughout if throughout.any() else busy
    return view.slope(view.progress(growth.terms), rows) if rows.any() else None


def with_growth(state: State, past: Past, growth: Growth) -> State:
    """The state with this growth and its rates."""
    known = state.growth.loaded_per_second if state.growth else None
    growth = replace(growth, loaded_per_second=_loaded_slope(past, growth) or known)
    return replace(state, growth=growth, forecast=_forecast(past, growth, state))


def _usual_pace(past: Past, growth: Growth) -> float | None:
    """Bytes per second over whole days of traffic, once the driver has been seen for one."""
    if past.now < thresholds.ALMOST_A_DAY:
        return None
    window = past.window(past.now - thresholds.MOST_DAYS * DAY, HOUR / 2)
    if len(window) < 3:
        return None
    progress, time = View(window, by_floor=False, counted=True).progress(growth.terms), window.time
    first_moved = time[max(int((progress > 0).argmax()) - 1, 0)]
    if time[-1] - time[0] < thresholds.ALMOST_A_DAY or time[-1] - first_moved < DAY / 2:
        return None
    days = (time[-1] - time[0] + DAY - thresholds.ALMOST_A_DAY) // DAY
    days = min(days, np.ceil((time[-1] - first_moved) / DAY))
    seconds = changes(time)
    watched = (time >= time[-1] - days * DAY) & (seconds <= max(3 * HOUR, 2 * median(seconds)))
    return float(changes(progress) @ watched / max(seconds @ watched, 1))
