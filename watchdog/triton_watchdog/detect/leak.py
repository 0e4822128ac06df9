"""When growth is a leak, and when a leak is over."""

import math
from dataclasses import replace

from triton_watchdog.detect import thresholds
from triton_watchdog.detect.growth import fit, load_and_steps, noise_of, ratio_needed
from triton_watchdog.detect.review import Review
from triton_watchdog.detect.signals import View
from triton_watchdog.detect.state import Growth

_SURE = 4  # times the noise: how far under the threshold a stopped leak must stay


def is_clear(growth: Growth, confirm_after: float) -> bool:
    needed = ratio_needed(growth.seconds / confirm_after, growth.bytes / growth.level, growth.counted)
    return growth.signal_to_noise >= needed and growth.largest_step <= thresholds.LARGEST_STEP * growth.bytes


def has_lasted(growth: Growth, started: float, confirm_after: float) -> bool:
    """Growth that sets in late is often a surge or a new model, so unless it names a model it must last longer."""
    is_late = growth.start - started > growth.lasted and growth.cause.suspect is None
    return growth.lasted >= confirm_after * (thresholds.LATE_ONSET if is_late else 1)


def is_real(growth: Growth, review: Review) -> bool:
    """Whether the rise is more than load, and more than this process has given back before."""
    beyond_falls = min(review.rise, growth.bytes) >= thresholds.BEYOND_FALLS * review.given_back
    return beyond_falls and review.rise >= 0.5 * growth.bytes


def is_sustained(growth: Growth, review: Review, confirm_after: float) -> bool:
    return is_clear(growth, confirm_after) and is_real(growth, review) and not review.slowing


def rank(growth: Growth, now: float) -> float:
    """For choosing between windows: the clearest, the one that says most, and the freshest."""
    cause = growth.cause
    said = (cause.driver is not None) + (cause.driver == "time" or cause.suspect is not None)
    return growth.signal_to_noise * 3.0**said * math.exp((growth.end - now) / growth.seconds)


def renewed(old: Growth, new: Growth) -> Growth:
    """The newer fit, keeping what an older one could tell and this one does not contradict."""
    one_model = [len(term.models) for term in new.terms] == [1]
    if new.cause.suspect is None and old.cause.suspect in new.cause.candidates and one_model:
        return replace(new, terms=old.terms, cause=old.cause)
    if new.idle_per_second is None and new.cause.driver == old.cause.driver:
        return replace(new, idle_per_second=old.idle_per_second)
    return new


def has_stopped(view: View, growth: Growth, confirmed_by: Growth) -> bool:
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
    return max(float(regression.weights[0]) * expected, risen) + _SURE * noise < thresholds.STOPPED * expected
