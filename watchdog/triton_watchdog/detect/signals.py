"""What memory may follow: clocks, such as time or a count of requests, and load that comes and goes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from triton_watchdog.core.samples import Floats, Mask
from triton_watchdog.core.verdicts import Driver
from triton_watchdog.detect import thresholds
from triton_watchdog.detect.state import Term
from triton_watchdog.history.past import Past, Window


@dataclass(frozen=True, slots=True)
class View:
    """A window read by its mean, or by its floor where spikes and garbage hide the trend."""

    window: Window
    by_floor: bool
    counted: bool  # whether request counts can be relied on

    @staticmethod
    def of(window: Window) -> "View":
        by_floor = _roughness(window.low) < thresholds.FLOOR_ROUGHNESS * _roughness(window.mean)
        if by_floor and window.queue.max() >= thresholds.QUEUE:
            by_floor = False  # the mean follows a queue exactly, and the floor does not
        return View(window, by_floor, is_counted(window))

    @property
    def memory(self) -> Floats:
        return self.window.low if self.by_floor else self.window.mean

    @property
    def time(self) -> Floats:
        return self.window.first_time if self.by_floor else self.window.time

    def totals(self, driver: Driver) -> tuple[tuple[str, ...], Floats]:
        """The models, and their counts so far. Rising memory has its floor where a bin begins."""
        window = self.window
        totals = window.requests if driver == "requests" else window.totals(window.past.counter(driver))
        return totals.models, totals.first if self.by_floor else totals.mean

    def served_by(self, lead: Term) -> Floats:
        """The requests so far to the models behind a term, or to all if it is not driven by requests."""
        return self._clock(lead) if lead.driver == "requests" else self.totals("requests")[1].sum(axis=1)

    def progress(self, terms: Iterable[Term]) -> Floats:
        """The bytes that these terms predict, from the first bin on."""
        total = reduce(np.add, [term.bytes_each * self._clock(term) for term in terms])
        return np.asarray(total - total[0])

    def slope(self, values: Floats, chosen: Mask) -> float:
        """Per second, over the chosen steps from one bin to the next."""
        return float(np.diff(values) @ chosen / (np.diff(self.time) @ chosen))

    def _clock(self, term: Term) -> Floats:
        if term.driver == "time":
            return self.time
        known = self.window.past.counter(term.driver)
        totals = self.window.totals({model: known[model] for model in term.models if model in known})
        return np.asarray((totals.first if self.by_floor else totals.mean).sum(axis=1))


def is_counted(window: Window) -> bool:
    return int(np.count_nonzero(window.counted)) >= thresholds.COUNTED_SHARE * len(window)


def uptime_window(past: Past, started: float, seconds: float) -> Window:
    """The whole uptime, in bins that are narrow in the last `seconds` and widen with age."""
    return past.window(started, seconds / thresholds.UPTIME_BINS, thresholds.WIDENING)


def least_growth(level: float) -> float:
    """Less than this is never worth a verdict."""
    return max(thresholds.LEAST_BYTES, thresholds.LEAST_SHARE * level)


def lowest_from_then_on(level: Floats) -> Floats:
    return np.minimum.accumulate(level[::-1])[::-1]


def largest_fall(level: Floats) -> float:
    return float((np.maximum.accumulate(level) - level).max())


def median(values: Floats) -> float:
    """`np.median` takes ten times as long on so few values."""
    ordered = values.copy()
    ordered.sort()
    return (ordered.item(len(values) // 2) + ordered.item((len(values) - 1) // 2)) / 2


def without_one_jump(rises: Floats) -> Floats:
    """Cuts the largest rise down to twice the next largest: a buffer may double, but more is a one-off."""
    return np.asarray(np.minimum(rises, 2 * np.sort(rises)[-2]))


def clocks(view: View) -> tuple[list[Term], Floats]:
    """Everything that could drive a leak in this window, as terms of one byte each and their readings."""
    terms, columns = [Term("time", (), 1)], [view.time[:, None]]
    drivers: list[Driver] = ["requests", "reloads", "failures"] if view.counted else ["reloads"]
    for driver in filter(view.window.past.counter, drivers):
        models, totals = view.totals(driver)
        moved = totals[-1] - totals[0]
        # Loading many models once each is not a leak, so a model's loads count from its second.
        (active,) = (moved > (1 if driver == "reloads" else 0)).nonzero()
        names, totals = [models[i] for i in active.tolist()], totals[:, active]
        terms += [Term(driver, (name,), 1) for name in names]
        columns.append(totals)
        if len(names) > 1:
            terms.append(Term(driver, tuple(names), 1))
            columns.append(totals.sum(axis=1, keepdims=True))
    return terms, np.concatenate(columns, axis=1)


def load(view: View, lags: Floats) -> Floats:
    """Columns for memory that is held only while the server is busy, each felt after any of the `lags`."""
    window = view.window
    columns = [np.empty((len(window), 0))]
    if np.count_nonzero(window.queue):
        queue = window.queue[:, None]
        columns += [queue, np.maximum.accumulate(queue)]
    if window.past.loads:  # old and new instances overlap for a moment
        columns.append((window.loads.added.sum(axis=1) / window.samples)[:, None])
    if view.counted:
        each = rates(window)
        each = each[:, each.any(axis=0)]
        each = each if each.shape[1] == 1 else np.concatenate([each.sum(axis=1)[:, None], each], axis=1)
        felt = np.concatenate([each, lagged(each, window, lags)], axis=1)
        # Working sets often grow more slowly than load, and pools keep what the busiest moment needed.
        columns += [felt, np.sqrt(felt), np.maximum.accumulate(each[:, :1]), _delayed_rates(window)]
    return np.concatenate(columns, axis=1)


def rates(window: Window) -> Floats:
    """Requests per second, as `[bin, model]`."""
    seconds = np.maximum(changes(window.last_time), 1e-3)
    each: Floats = window.requests.added / seconds[:, None]
    if window.samples[0] > 1:
        each[0] *= seconds[0] / max(window.last_time[0] - window.first_time[0], 1e-3)
    else:
        each[0] = each[1]
    return each


def _delayed_rates(window: Window) -> Floats:
    """All models' requests per second, as `[bin, delay]`."""
    edges = np.concatenate([window.first_time[:1], window.last_time])
    served = window.requests_until(edges[:, None] - thresholds.DELAYS * (edges[-1] - edges[0]) / len(window))
    return (served[1:] - served[:-1]) / np.maximum(edges[1:] - edges[:-1], 1e-3)[:, None]


def model_changes(window: Window) -> Floats:
    """How many models were loaded in each bin, as far as loads and request counts show."""
    return window.resets + window.loads.added.sum(axis=1) if window.past.loads else window.resets


def new_models(window: Window) -> Mask:
    """The bins in or just before which a model arrived. A model that is loaded again and again is not new."""
    arrivals = model_changes(window)
    if np.count_nonzero(arrivals):
        loads = window.loads.added.sum(axis=0).max(initial=0)
        if max(loads, window.resets.sum() - len(window.past.requests)) < thresholds.FEWEST_RISES:
            return np.convolve(arrivals, [1, 1, 1], "same") > 0
    return np.zeros(len(window), bool)


@lru_cache(maxsize=16)
def steps(bins: int) -> Mask:
    """A column for a one-off step before each bin."""
    return np.tri(bins, bins - 1, -1, dtype=bool)


def changes(values: Floats) -> Floats:
    """The change into each bin; none into the first."""
    change = np.zeros(values.shape)
    np.subtract(values[1:], values[:-1], out=change[1:])
    return change


def lagged(values: Floats, window: Window, lags: Floats) -> Floats:
    """For each lag, shortest first, the bin means of what follows `values` by 1 / lag of the gap a second."""
    width = np.maximum(changes(window.last_time), 1e-6) / lags[:, None, None]  # as `[lag, column, bin]`
    closed = -np.expm1(-width)
    closed[..., 0] = 1
    at_end, age = closed * values.T, np.minimum(width, thresholds.FORGOTTEN).cumsum(axis=2)
    # A running sum of what came, each part scaled up by its date. It starts afresh before it could overflow.
    first = 0
    while first < len(values):
        end = int(age[0, 0].searchsorted(age.item(first) + thresholds.LARGEST_EXPONENT))
        if first:
            at_end[..., first] += at_end[..., first - 1] * (1 - closed[..., first])
        scale = np.exp(age[..., first:end] - age[..., first, None])
        at_end[..., first:end] = (at_end[..., first:end] * scale).cumsum(axis=2) / scale
        first = end
    at_start = np.concatenate([at_end[..., :1], at_end[..., :-1]], axis=2)
    means = values.T + (at_start - values.T) * np.minimum(closed / width, 1)
    return np.asarray(np.maximum(means, 0).reshape(-1, len(values)).T)


def _roughness(values: Floats) -> float:
    return float(np.abs(np.correlate(values, [1.0, -2, 1])).sum()) if len(values) > 2 else 0
