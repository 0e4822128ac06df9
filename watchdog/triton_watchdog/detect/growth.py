"""Does one window hold steady growth that load does not explain?"""

import math
from dataclasses import replace

import numpy as np

from triton_watchdog.core.samples import Floats, Mask
from triton_watchdog.detect import signals, thresholds
from triton_watchdog.detect.cause import name_cause
from triton_watchdog.detect.regression import Candidates, Regression, squares
from triton_watchdog.detect.signals import View, changes, largest_fall, least_growth
from triton_watchdog.detect.state import Cause, Growth, Term
from triton_watchdog.history.past import Past, Window


def window_since(past: Past, start: float) -> Window:
    return past.window(start, (past.now - start) / thresholds.BINS * 1.001)


def find_growth(window: Window, seconds: float, confirm_after: float, share: float) -> Growth | None:
    """In a window that is `seconds` wide, with at least this `share` of the evidence that a leak needs."""
    calm = min(thresholds.CALM_UNTIL * confirm_after / seconds, thresholds.CALM_UNTIL)
    if len(window) < thresholds.FEWEST_BINS or not _rose(window, calm):
        return None
    if _came_with_new_models(window):
        return None
    view = View.of(window)
    options, clocks, regression = _fit_clocks(view)
    drivers, load, _ = regression.groups
    shares = regression.weights[drivers] * (clocks[-1] - clocks[0])
    lead, grown = int(shares.argmax()), float(shares.sum())
    if grown < least_growth(float(view.memory[-1])):
        return None

    trend, loaded, stepped = map(regression.part, regression.groups)
    unexplained = view.memory - loaded - stepped
    noise = noise_of(unexplained - trend, len(regression.chosen))
    level, width = max(float(view.memory[0]), 1), float(view.time[-1] - view.time[0]) / confirm_after
    needed = max(
        _ratio_needed(width, grown / level, view.counted) * share,
        thresholds.VISIBLE * thresholds.LEAST_SIGNAL_TO_NOISE,
    )
    if grown / noise < needed or changes(trend).max() > thresholds.LARGEST_JUMP * grown:
        return None
    # From the second bin, since the jump at a process's start makes up for no later fall.
    net_rise = min(view.memory[-1] - view.memory[0], grown + 2 * (stepped[-1] - max(stepped[1], 0)))
    if (
        net_rise < thresholds.LEAST_NET_RISE * grown
        or regression.certainty(lead, load) < thresholds.STANDARD_ERRORS + 1
    ):
        return None

    cause, terms = _explain(view, regression, options, clocks)
    lasted = min(_duration(view.time, trend), _duration(view.time, unexplained))
    return Growth(
        start=float(view.time[0]),
        end=float(view.time[-1]),
        terms=tuple(terms),
        cause=cause,
        bytes=grown,
        noise=noise,
        persistence=_carried_over(unexplained - trend),
        largest_step=_largest_step(unexplained, trend),
        level=level,
        counted=view.counted,
        lasted=lasted,
        idle_per_second=_idle_slope(view, terms[0], unexplained),
    )


def is_clear(growth: Growth, confirm_after: float) -> bool:
    needed = _ratio_needed(growth.seconds / confirm_after, growth.bytes / growth.level, growth.counted)
    return growth.signal_to_noise >= needed and growth.largest_step <= thresholds.LARGEST_STEP * growth.bytes


def rank(growth: Growth, now: float) -> float:
    """For choosing between windows: the clearest, the one that says most, and the freshest."""
    cause = growth.cause
    said = (cause.driver is not None) + (cause.driver == "time" or cause.suspect is not None)
    return growth.signal_to_noise * 3.0**said * math.exp((growth.end - now) / growth.seconds)


def _ratio_needed(width: float, size: float, counted: bool) -> float:
    """Of signal to noise, for a leak. `width` is in multiples of `confirm_after`, and `size` of the level."""
    eased = thresholds.SIGNAL_TO_NOISE * math.pow(max(width, 1), -thresholds.EASING)
    needed = max(eased, thresholds.LEAST_SIGNAL_TO_NOISE)
    if counted:
        return needed
    # The pace wanders with traffic unseen, so size may stand in for straightness.
    return needed / (1 + thresholds.SIZE_FOR_NOISE * min(size, 1) ** 2)


def _fit_clocks(view: View) -> tuple[list[Term], Floats, Regression]:
    """The sum of all models is often the best single clock, and would then hide that only two of them leak."""
    options, clocks = signals.clocks(view)
    others = load_and_steps(view)
    regression = fit(view, clocks, others)
    single = [i for i, option in enumerate(options) if len(option.models) <= 1]
    if regression.chosen[-1] not in single:
        apart = fit(view, clocks[:, single], others)
        if apart.misfit < thresholds.SECOND_DRIVER_WORTH * regression.misfit:
            return [options[i] for i in single], clocks[:, single], apart
    return options, clocks, regression


def load_and_steps(view: View) -> list[Candidates]:
    bins = len(view.window)
    width = (view.time[-1] - view.time[0]) / (bins - 1)
    return [
        Candidates(signals.load(view, thresholds.LAGS * width), thresholds.LOAD_WORTH),
        Candidates(signals.steps(bins), thresholds.STEP_WORTH, either_sign=True),
    ]


def fit(view: View, clocks: Floats, others: list[Candidates]) -> Regression:
    bins = len(view.window)
    drivers = Candidates(clocks, thresholds.SECOND_DRIVER_WORTH)
    return Regression(view.memory, [drivers, *others], bins // 6, _persistence(view.memory, clocks))


def _explain(
    view: View, regression: Regression, options: list[Term], clocks: Floats
) -> tuple[Cause, list[Term]]:
    """The terms of the fit, and what can be said of them. Each option has a column in `clocks`."""
    drivers, moved = regression.groups[0], clocks[-1] - clocks[0]
    grown = regression.weights[drivers] * moved
    major = [
        int(i) for i in np.argsort(-grown, kind="stable") if grown[i] >= thresholds.MINOR_TERM * grown.sum()
    ]
    grown *= grown.sum() / grown[major].sum()
    terms = [replace(options[i], bytes_each=float(grown[i] / moved[i])) for i in major]

    misfits = regression.misfits_in_place_of(major[0], drivers) + len(view.window) * thresholds.LEAST_NOISE**2
    tolerated = misfits.min() * thresholds.RULED_OUT * thresholds.PER_COLUMN ** len(regression.chosen)
    fits = misfits <= tolerated
    if fits[0] and options[0].driver == "time":
        # Even traffic is time with some jitter, which is no evidence against it.
        fits |= _is_even(clocks, view.time) & [option.driver == "requests" for option in options]
    plausible = [
        replace(options[i], bytes_each=float(grown[major[0]] / moved[i]))
        for i in misfits.argsort(kind="stable")
        if fits[i]
    ]
    cause, terms = name_cause(terms, grown[major[0]] / grown[major].sum(), plausible, view.counted)
    if any(term.driver == "time" for term in plausible) and (reloaded := _evenly_reloaded(view)):
        cause = Cause(candidates=tuple(dict.fromkeys((*reloaded, *cause.candidates))))
    return cause, terms


def _is_even(clocks: Floats, time: Floats) -> Mask:
    """For each clock, whether it kept nearly the same pace in every eighth of the window."""
    marks = np.linspace(0, len(time) - 1, min(9, len(time))).astype(int)
    paces = np.diff(clocks[marks], axis=0) / np.diff(time[marks])[:, None]
    return np.asarray(paces.min(axis=0) > thresholds.EVEN * paces.max(axis=0))


def _evenly_reloaded(view: View) -> list[str]:
    """The models whose loads come so evenly that no fit can tell them from time."""
    if not view.window.past.loads:
        return []
    models, totals = view.totals("reloads")
    loads = totals - totals[0]
    off_pace = (loads - np.outer(view.time - view.time[0], loads[-1]) / np.ptp(view.time)).std(axis=0)
    return [models[i] for i in ((loads[-1] >= thresholds.FEWEST_BINS) & (off_pace < 0.5)).nonzero()[0]]


def noise_of(residuals: Floats, parameters: int) -> float:
    """Scatter that lasts a few bins. What flickers from one bin to the next cannot pass for a trend."""
    lasting = residuals[2:] + residuals[1:-1] + residuals[:-2]
    lasting = (lasting - lasting.sum() / len(lasting)) / 3
    variance = lasting @ lasting / max(len(lasting) - 1.5 * parameters, 1)
    return max(
        float(np.sqrt(variance * thresholds.BINS / len(residuals))), thresholds.LEAST_NOISE
    )  # few bins line up by chance


def _rose(window: Window, calm: float) -> bool:
    """A quick look that spares most windows the fit: memory rose all along, by `calm` times its falls."""
    floor, third = window.low, len(window) // 3
    risen = floor.item(-1) - floor.item(0)
    if risen < 0.5 * least_growth(floor.item(-1)):
        return False

    def shows_it(edge: Floats) -> bool:
        early, middle, late = np.minimum.reduceat(edge, (0, third, len(edge) - third)).tolist()
        return bool(early <= middle <= late and risen >= calm * largest_fall(edge))

    # The floor ignores spikes and the ceiling ignores dips, so either may show the rise.
    return shows_it(floor) or shows_it(window.high)


def _came_with_new_models(window: Window) -> bool:
    """Whether most of the rise came with new models or their first requests. A long rollout looks like a line."""
    first_served = changes((window.requests.last > 0).sum(axis=1)) > 0
    arrived = signals.new_models(window) | first_served
    arrived[1:] |= first_served[:-1]
    rises = changes(window.low)
    return bool(rises @ arrived > rises.sum() / 2)


def _persistence(memory: Floats, clocks: Floats) -> float:
    """A first guess at how the noise persists, from the clock that fits best alone."""
    clocks, memory = clocks - clocks.sum(axis=0) / len(clocks), memory - memory.sum() / len(memory)
    residuals = memory[:, None] - clocks * (memory @ clocks / np.maximum(squares(clocks), 1e-9))
    return _carried_over(residuals[:, squares(residuals).argmin()])


def _carried_over(noise: Floats) -> float:
    """How much of one bin's noise is still there in the next. Short windows understate it."""
    noise = noise - noise.sum() / len(noise)
    return float(min(max(noise[1:] @ noise[:-1] / max(noise @ noise, 1e-9) + 0.2, 0), 0.98))


def _largest_step(memory: Floats, trend: Floats) -> float:
    """The largest rise across one bin that stays, beyond the trend's own."""
    before, after = np.maximum(memory[:-4], memory[1:-3]), np.minimum(memory[3:-1], memory[4:])
    return float((after - before - 1.5 * (trend[3:-1] - trend[1:-3])).max())


def _duration(time: Floats, rising: Floats) -> float:
    """How long the rise took, going by its middle nine tenths."""
    share = (rising - rising[0]) / max(rising[-1] - rising[0], 1)
    begins, ends = np.interp([0.05, 0.95], np.maximum.accumulate(share), time)
    return float(ends - begins) / 0.9


def _idle_slope(view: View, lead: Term, memory: Floats) -> float | None:
    """Bytes per second while the models behind the growth, or else all models, had no requests."""
    idle = changes(view.served_by(lead))[1:] == 0
    return view.slope(memory, idle) if view.counted and np.count_nonzero(idle) >= 3 else None
