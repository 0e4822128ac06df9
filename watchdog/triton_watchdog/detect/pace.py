"""The recent pace of growth. It asks for no cause and no shape, so that nothing runs out unnoticed."""

import numpy as np

from triton_watchdog.core.units import HOUR
from triton_watchdog.detect import thresholds
from triton_watchdog.detect.rises import Rises
from triton_watchdog.detect.signals import changes, least_growth, lowest_from_then_on, without_one_jump
from triton_watchdog.detect.state import Pace
from triton_watchdog.history.past import Window

_LEVELS = 64  # in gradual growth, each of so many levels that is passed counts as one rise


def could_outreach(window: Window, pace: Pace) -> bool:
    """Whether the window's own pace might foresee more growth than `pace` does, going by its steepest end."""
    time, kept, bins = window.first_time, lowest_from_then_on(window.low), thresholds.FEWEST_RISES - 1
    steepest = ((kept[-1] - kept[:-bins]) / (time[-1] - time[:-bins])).max()
    return bool(steepest * HOUR * thresholds.HORIZON * (time[-1] - time[0]) > pace.reach)


def recent_pace(rises: Rises, warm_from: float) -> Pace | None:
    """None unless memory rose on several occasions, and has not paused for much longer than between them."""
    time, kept = rises.view.time, rises.kept
    after_warm_up = kept[-1] - kept[int(thresholds.WARM_UP * len(kept))]
    spacing = max(
        rises.fall, least_growth(rises.view.memory[-1]) / thresholds.FEWEST_RISES, after_warm_up / _LEVELS
    )
    (rose,) = changes(kept // spacing).nonzero()
    rose = rose[max(int(time[rose].searchsorted(warm_from)) - 1, 0) :]  # the whole warm-up is one rise
    if len(rose) < thresholds.FEWEST_RISES:
        return None
    if time[-1] - time[rose[-1]] > thresholds.LONG_PAUSE * changes(time[rose]).max():
        return None
    sizes = without_one_jump(changes(kept[rose]))
    # The last quarter of the rises, but enough of them for a pace.
    first = len(rose) - max(len(rose) // 4, thresholds.FEWEST_RISES)
    recent = sizes[first + 1 :].sum() / (time[-1] - time[rose[first]])
    lasted = time[-1] - time[rose[0]]
    slowed_to = min(recent * lasted / sizes.sum(), 1)
    # Each further rise earns trust, and slowing loses it.
    horizon = min((len(rose) - 2) / thresholds.FEWEST_RISES, thresholds.HORIZON) * lasted * slowed_to
    later_half = kept[-1] - np.interp(time[-1] - lasted / 2, time, kept)
    return Pace(
        float(recent * HOUR),
        float(horizon),
        bool(later_half >= thresholds.STEADY * (kept[-1] - kept[rose[0]])),
    )
