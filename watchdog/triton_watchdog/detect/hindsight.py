"""Holds one window's growth against the whole life of the process, where healthy growth gives itself away."""

from dataclasses import dataclass

import numpy as np

from triton_watchdog.detect import signals
from triton_watchdog.detect.regression import Candidates, Regression
from triton_watchdog.detect.signals import View, changes
from triton_watchdog.detect.state import Growth
from triton_watchdog.history.past import Past
from triton_watchdog.samples import Floats

_BINS, _WIDENING = 40, 1 / 24
_LAGS = (0.5, 2, 6, 18)  # in the newest bins
_LOAD_WORTH, _CURVE_WORTH, _STEP_WORTH = 0.08, 0.1, 0.25
_PERSISTENCE = 0.9
_MOST_COLUMNS = 14
_SUDDEN = 0.7  # a fall is sudden if this much of it comes at once

# Warm-ups and caches approach a ceiling; fragmentation goes with a logarithm or a root.
# Scales are shares of the whole life.
_CEILINGS = np.array([0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 1, 2, 4])
_LOGARITHMS = np.array([0.0003, 0.003, 0.03, 0.3])
_CLEARLY_SLOWING = np.concatenate([_CEILINGS <= 0.5, _LOGARITHMS < 1, [True]])


@dataclass(frozen=True, slots=True)
class Review:
    """Bytes, all with load taken out."""

    rise: float  # within the window
    lasting: float  # the part of the rise that no slowing curve accounts for
    certainty: float  # standard errors by which that part beats any further slowing curve
    given_back: float  # the most that has been freed of its own accord before


def review(past: Past, born: float, growth: Growth) -> Review:
    window = past.window(born, growth.seconds / _BINS, _WIDENING)
    view = View.of(window)
    clock = view.progress(growth.terms)
    began = float(np.interp(growth.start, view.time, clock))
    recent = np.maximum(clock - began, 0)
    load = signals.load(view, [lag * growth.seconds / _BINS for lag in _LAGS])
    curves = _slowing_curves(view, clock)
    candidates = Candidates.join(
        Candidates.of(np.column_stack([recent, clock]), _STEP_WORTH),
        Candidates.of(load, _LOAD_WORTH),
        Candidates.of(curves, _CURVE_WORTH),
        Candidates.of(signals.steps(len(window)), _STEP_WORTH, either_sign=True),
    )
    regression = Regression(view.memory, candidates, 2, min(_MOST_COLUMNS, len(window) // 5), _PERSISTENCE)
    curves_from = 2 + load.shape[1]
    unloaded = view.memory - regression.part(slice(2, curves_from))
    slowing = regression.part(slice(curves_from, curves_from + curves.shape[1]))
    lasting = float(regression.weights[:2].sum() * recent[-1])
    rise = lasting + float(slowing[-1] - np.interp(growth.start, view.time, slowing))
    released = signals.model_changes(window)
    given_back = min(_given_back(memory - slowing, released) for memory in (unloaded, view.memory))
    clearly_slowing = curves_from + np.flatnonzero(curves[-1] - curves[len(curves) // 2] < np.inf)
    clearly_slowing = clearly_slowing[np.tile(_CLEARLY_SLOWING, curves.shape[1] // len(_CLEARLY_SLOWING))]
    certainty = regression.certainty(int(regression.weights[:2].argmax()), clearly_slowing)
    return Review(rise, lasting, certainty, given_back)


def _slowing_curves(view: View, clock: Floats) -> Floats:
    """Healthy ways to grow: with age, with all requests served, or with the suspected driver."""
    ages = [view.time - view.window.first_time[0], clock]
    if view.counted:
        ages.append(view.totals("requests")[1].sum(axis=1) - view.window.requests.first[0].sum())
    curves = []
    for age in ages:
        share = np.maximum(age / max(age[-1], 1e-9), 0)[:, None]
        curves += [-np.expm1(-share / _CEILINGS), np.log1p(share / _LOGARITHMS), np.sqrt(share)]
    return np.concatenate(curves, axis=1)


def _given_back(memory: Floats, released: Floats) -> float:
    """The largest fall. A sudden one counts only as far as it undoes gradual growth, as a flush does.

    So the unloading of a model hides no later leak. Nor does a fall at a reload, where `released` is not 0.
    """
    change = changes(_without_dips(memory))
    excused = np.convolve(released, [1, 1, 1], "same") > 0
    most = 0.0
    for _ in range(8):
        level = change.cumsum()
        falls = np.maximum.accumulate(level) - level
        trough = int(falls.argmax())
        if falls[trough] <= most:
            return most
        peak = int(level[: trough + 1].argmax())
        pairs = change + np.append(change[1:], 0)  # a step inside a bin shows in two
        at = peak + int(pairs[peak : trough + 1].argmin())
        if -pairs[at] < _SUDDEN * falls[trough]:
            return float(falls[trough])
        if not excused[at : at + 2].any():
            before = level[: peak + 1]
            low = int(before.argmin())
            gradual = before[-1] - before[low] - max(pairs[low : peak + 1].max(), 0)
            most = max(most, min(float(falls[trough]), float(gradual)))
        change[at : at + 2] = np.maximum(change[at : at + 2], 0)
    return max(most, float(falls[trough]))


def _without_dips(memory: Floats) -> Floats:
    """Fills in falls that are made good within two bins."""
    padded = np.pad(memory, 2, "edge")
    tops = np.maximum(np.maximum(padded[:-2], padded[1:-1]), padded[2:])
    return np.minimum(np.minimum(tops[:-2], tops[1:-1]), tops[2:])
