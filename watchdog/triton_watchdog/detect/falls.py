"""How much memory a process has freed by itself. Growth within that range is not a leak."""

import numpy as np

from triton_watchdog.core.samples import Floats
from triton_watchdog.detect.signals import changes, padded

_SUDDEN = 0.7  # a fall is sudden if this much of it comes at once
_MOST_SUDDEN_FALLS = 8
_WARM_UP = 0.2  # the share of the time before a flush in which growth may have been a warm-up


def given_back(time: Floats, memory: Floats, released: Floats) -> float:
    """The largest fall. A sudden one counts only as far as it undoes gradual growth, as a flush does.

    So the unloading of a model hides no later leak. Nor does a fall at a reload, where `released` is not 0.
    """
    change = changes(_without_dips(memory))
    excused = np.convolve(released, [1, 1, 1], "same") > 0
    most = 0.0
    for _ in range(_MOST_SUDDEN_FALLS):
        level = change.cumsum()
        falls = np.maximum.accumulate(level) - level
        trough = int(falls.argmax())
        fall = float(falls[trough])
        if fall <= most:
            break
        peak = int(level[: trough + 1].argmax())
        pairs = change + np.append(change[1:], 0)  # a step inside a bin shows in two
        at = peak + int(pairs[peak : trough + 1].argmin())
        if -pairs[at] < _SUDDEN * fall:
            return fall
        if not excused[at : at + 2].any():
            peak = max(at - 1, peak)
            settled = int(time.searchsorted(time[0] + _WARM_UP * (time[peak] - time[0])))
            low = settled + int(level[settled : peak + 1].argmin())
            gradual = level[peak] - level[low] - max(change[low : peak + 1].max(), 0) * 1.5
            most = max(most, min(-float(pairs[at]), float(gradual) / (1 - _WARM_UP)))
        change[at : at + 2] = np.maximum(change[at : at + 2], 0)
    return most


def _without_dips(memory: Floats) -> Floats:
    """Fills in falls that are made good within two bins."""
    wider = padded(memory, 2)
    tops = np.maximum(np.maximum(wider[:-2], wider[1:-1]), wider[2:])
    return np.minimum(np.minimum(tops[:-2], tops[1:-1]), tops[2:])
