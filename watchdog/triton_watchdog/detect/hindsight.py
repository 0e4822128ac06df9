"""Holds one window's growth against the whole life of the process, where healthy growth gives itself away."""

from dataclasses import dataclass

import numpy as np

from triton_watchdog.detect import signals, slowing
from triton_watchdog.detect.falls import given_back
from triton_watchdog.detect.regression import Candidates, Regression
from triton_watchdog.detect.signals import View
from triton_watchdog.detect.state import Growth
from triton_watchdog.history.past import Past

_BINS, _WIDENING = 32, 1 / 24  # bins in the window, and how they widen with age before it
_LAGS = (0.4, 1.5, 5, 14)  # in the newest bins
_LOAD_WORTH, _CURVE_WORTH, _STEP_WORTH = 0.08, 0.1, 0.25
_INFANCY = (
    0.15  # this share of a life is left out: a warm-up is so large that its misfit would drown the rest
)
_PERSISTENCE = 0.9
_MOST_COLUMNS = 14

_LASTING = 0.7  # the share of the rise that must be left once slowing curves have had their say
_STRAIGHTER = 3  # standard errors by which a straight line must beat every curve that clearly slows


@dataclass(frozen=True, slots=True)
class Review:
    """Bytes are with load taken out."""

    rise: float  # within the window
    given_back: float  # the most that has been freed before
    slowing: bool


def review(past: Past, born: float, growth: Growth) -> Review:
    view = View.of(past.window(born, growth.seconds / _BINS, _WIDENING))
    clock = view.progress(growth.terms)
    began = float(np.interp(growth.start, view.time, clock))
    curves, clearly_slowing = slowing.curves(view, clock)
    load = signals.load(view, [lag * growth.seconds / _BINS for lag in _LAGS])

    mature = slice(int(view.time.searchsorted(view.time[0] + _INFANCY * np.ptp(view.time))) - 1, None)
    time, memory, clock = view.time[mature], view.memory[mature], clock[mature]
    candidates = Candidates.join(
        Candidates.of(np.column_stack([np.maximum(clock, began), clock]), _STEP_WORTH),
        Candidates.of(load[mature], _LOAD_WORTH),
        Candidates.of(curves[mature], _CURVE_WORTH),
        Candidates.of(signals.steps(len(time)), _STEP_WORTH, either_sign=True),
    )
    lines, loads, bends, steps = candidates.groups
    regression = Regression(memory, candidates, min(_MOST_COLUMNS, len(time) // 5), _PERSISTENCE)
    unloaded, bent = memory - regression.part(loads), regression.part(bends)
    lasting = float(regression.weights[lines].sum() * (clock[-1] - began))
    rise = lasting + float(bent[-1] - np.interp(growth.start, time, bent))

    released = signals.model_changes(view.window)[mature]
    # A warm-up can hide falls that would otherwise show.
    falls = max(
        min(given_back(time, level - hidden, released) for level in (unloaded, memory))
        for hidden in (0, bent)
    )
    line = int(regression.weights[lines].argmax())
    slows = (
        lasting < _LASTING * max(rise, growth.bytes)
        or slowing.has_slowed(clock, unloaded, regression.part(steps), growth)
        or regression.certainty(line, bends.start + clearly_slowing) < _STRAIGHTER
    )
    return Review(rise, falls, slows)
