"""A leak's steps keep coming, each in proportion to the wait before it. A pool's thin out."""

from dataclasses import replace

import numpy as np

from triton_watchdog.core.samples import Floats, Indices, Mask
from triton_watchdog.detect import signals, thresholds
from triton_watchdog.detect.cause import name_cause
from triton_watchdog.detect.rises import Rises
from triton_watchdog.detect.signals import View, changes, least_growth, lowest_from_then_on
from triton_watchdog.detect.state import Growth, Term
from triton_watchdog.history.past import Past


def find_steps(rises: Rises, past: Past, started: float, confirm_after: float) -> Growth | None:
    """Growth whose steps are evidence enough of a leak."""
    view, kept = rises.view, rises.kept
    least = least_growth(view.memory[-1])
    rising = changes(kept) > max(thresholds.STEP_OVER_NOISE * rises.noise, least / thresholds.FEWEST_RISES)
    tops, sizes = _steps(kept, rising)
    if len(tops) <= thresholds.SPENT_STEPS + 1:
        return None
    options, clocks = signals.clocks(view)
    strays = _strays(sizes, changes(clocks[tops]))
    evidence = _evidence(strays, len(tops))
    evidence[view.time[tops[-1]] - view.time[tops[: len(evidence)]] < confirm_after] = 0
    first, best = np.unravel_index(evidence.argmax(), evidence.shape)
    start, grown = tops[first], float(kept[-1] - kept[tops[first]])
    if evidence[first, best] < thresholds.STEP_EVIDENCE:
        return None
    if grown < max(least, (len(tops) - first) * rises.fall / thresholds.BEYOND_FALLS):
        return None

    moved = np.maximum(clocks[tops[-1]] - clocks[start], 1e-9)
    terms = [replace(term, bytes_each=float(grown / each)) for term, each in zip(options, moved, strict=True)]
    odds = _log_odds(options, clocks[start:], tops[first:] - start, strays[first])
    plausible = [terms[i] for i in np.argsort(-odds) if odds[i] >= -thresholds.RULED_OUT_LOG_ODDS]
    cause, lead = name_cause(plausible[:1], 1, plausible, view.counted)
    after_start = _after_start(past, started, confirm_after)
    if not all(_keeps_pace(rises, start, term, after_start) for term in {terms[best], lead[0]}):
        return None
    return Growth(
        start=float(view.time[start]),
        end=float(view.time[-1]),
        terms=tuple(lead),
        cause=cause,
        bytes=grown,
        noise=max(float((kept - view.progress(lead))[start:].std()), 1),
        persistence=1,
        largest_step=float(sizes[first + 1 :].max()),
        level=max(float(view.memory[start]), 1),
        counted=view.counted,
        lasted=float(view.time[tops[-1]] - view.time[start]),
        steps=int(len(tops) - first),
    )


def _steps(kept: Floats, rising: Mask) -> tuple[Indices, Floats]:
    """The bin in which each step ended, and its size. One that has not held for a bin is left out."""
    (edges,) = (rising[1:] != rising[:-1]).nonzero()
    tops = edges[1::2]
    return tops, kept[tops] - kept[edges[::2][: len(tops)]]


def _strays(sizes: Floats, gaps: Floats) -> Floats:
    """As `[first step, clock]`: how far the steps from that one on stray from a steady rate, in their own size.

    It is about 1 for steps that come at random, more if they thin out, and near 0 for a buffer that grows by
    a chunk or a factor.
    """

    def since(values: Floats) -> Floats:
        return np.cumsum(values[::-1], axis=0)[::-1][1 : -thresholds.SPENT_STEPS]

    size = sizes[:, None]
    total = since(size)
    rate = total / np.maximum(since(gaps), 1e-9)
    # The sum of (size - rate * gap)**2 / size, so that one large step does not hide how the others stray.
    errors = rate**2 * since(gaps**2 / size) - total
    strays = np.sqrt(np.maximum(errors / (total - since(size**2) / total), 1e-4))
    return np.where(since(gaps) > 0, strays, np.inf)


def _evidence(strays: Floats, steps: int) -> Floats:
    """The number of steps, weighted by how regular they are. A little regularity is luck, and adds little."""
    counted = steps - thresholds.SPENT_STEPS - np.arange(len(strays))[:, None]
    regularity = np.log(np.minimum(strays, 1)) ** 2
    return np.asarray(counted * (1 / np.maximum(strays, 1) + thresholds.REGULARITY * regularity))


def _log_odds(options: list[Term], clocks: Floats, tops: Indices, strays: Floats) -> Floats:
    """Of each clock against the likeliest. Steps come while their clock runs, and may be regular by it."""
    shares = changes(clocks) / np.maximum(clocks[-1] - clocks[0], 1e-9)
    timing = np.log(shares[tops[1:]] + 0.01 / len(clocks)).sum(axis=0)
    # A load is counted some time before or after its memory comes, so its timing is no worse than time's.
    of_loads = np.array([option.driver == "reloads" for option in options])
    timing = np.where(of_loads, np.maximum(timing, timing[0]), timing)
    likelihood = timing - (len(tops) - thresholds.SPENT_STEPS) * np.log(
        np.where(of_loads, strays, np.minimum(strays, 1))
    )
    return np.asarray(likelihood - likelihood.max())


def _after_start(past: Past, started: float, confirm_after: float) -> View:
    """The uptime without the warm-up. A young process may still be in it, so only its first bin is left out."""
    uptime = past.now - started
    left_out = 1 / thresholds.FINE_BINS if uptime < thresholds.YOUNG * confirm_after else thresholds.START_UP
    return View(
        past.window(started + left_out * uptime, uptime / thresholds.FINE_BINS), by_floor=True, counted=True
    )


def _keeps_pace(rises: Rises, start: int, term: Term, after_start: View) -> bool:
    """Whether the later half of the steps is as steep as all of them, and as all growth since the start."""
    clock, kept = rises.view.progress([term])[start:], rises.kept[start:]
    half = np.ptp(clock) / 2
    later = (kept[-1] - np.interp(clock[0] + half, clock, kept)) / half
    overall = np.ptp(lowest_from_then_on(after_start.memory)) / max(after_start.progress([term])[-1], 1)
    return bool(later >= thresholds.KEEPS_PACE * max(np.ptp(kept) / np.ptp(clock), overall))
