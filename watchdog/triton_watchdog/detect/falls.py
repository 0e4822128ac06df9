"""How much memory a process has freed by itself. Growth within that range is not a leak."""

import numpy as np

from triton_watchdog.core.samples import Floats
from triton_watchdog.detect import thresholds
from triton_watchdog.detect.signals import changes


def given_back(memory: Floats, released: Floats) -> float:
    """The largest fall. A sudden one counts only as far as it undoes gradual growth, as a flush does.

    So the unloading of a model hides no later leak. Nor does a fall at a reload, where `released` is not 0.
    """
    change = changes(memory)
    excused = np.convolve(released, [1, 1, 1], "same") > 0
    most = 0.0
    for _ in range(thresholds.MOST_SUDDEN_FALLS):
        level = change.cumsum()
        falls = np.maximum.accumulate(level) - level
        trough = int(falls.argmax())
        fall = float(falls[trough])
        if fall <= most:
            break
        peak = int(level[: trough + 1].argmax())
        pairs = change + np.append(change[1:], 0)  # a step inside a bin shows in two
        at = peak + int(pairs[peak : trough + 1].argmin())
        if -pairs[at] < thresholds.SUDDEN * fall:
            return fall
        if not excused[at : at + 2].any():
            peak = max(at - 1, peak)
            low = int(level[: peak + 1].argmin())
            gradual = level[peak] - level[low] - max(change[low : peak + 1].max(), 0) * 1.5
            most = max(most, min(-float(pairs[at]), float(gradual)))
        change[at : at + 2] = np.maximum(change[at : at + 2], 0)
    return most
