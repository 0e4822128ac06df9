"""From the last state and the past to the next state."""

import numpy as np

from triton_watchdog.detect.state import Beat, Cause, Forecast, Growth, State, Term
from triton_watchdog.history.past import Past
from triton_watchdog.units import HOUR, MIB


def judge(state: State, past: Past, beat: Beat, knows_process: bool) -> State:
    start = past.now - 1.1 * beat.confirm_after
    window = past.window(start, beat.confirm_after / 48)
    if start < past.born or len(window) < 12:
        return state if state.verdict == "leak" else State()
    clocks = np.column_stack([window.time, window.requests.mean])
    clocks, memory = clocks - clocks.mean(axis=0), window.mean - window.mean.mean()
    slopes = memory @ clocks / np.maximum((clocks**2).sum(axis=0), 1e-9)
    wobbles = (memory[:, None] - clocks * slopes).std(axis=0)
    best = int(wobbles.argmin())
    grown, wobble = float(slopes[best] * np.ptp(clocks[:, best])), float(wobbles[best])
    if grown < max(4 * MIB, 30 * wobble):
        return State("stable")
    models, each = window.requests.models[best - 1 : best], float(slopes[best])
    cause = Cause("requests", models[0], models, each) if best else Cause("time")
    growth = Growth(start, past.now, (Term(cause.driver or "time", models, each),), cause, grown, wobble, 30)
    rate = grown / (past.now - start) * HOUR
    return State("leak", 0, growth, Forecast(rate, rate * 0.8, rate * 1.2, None, None), True)
