"""What the detector reads: the past of one series, as windows of any width."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from triton_watchdog.core.samples import Floats, Indices
from triton_watchdog.core.verdicts import Driver
from triton_watchdog.history.table import CLOCK, COUNT, HIGH, LOW, SUM, run_starts

# After the clock come the columns that all series share.
PENDING = 1  # queued requests
COUNTED = 2  # 1 if any request count was known
RESETS = 3  # how many models' request counts began, or began again
RESTARTS = 4  # 1 if most of them began again
SHARED_COLUMNS = 5


@dataclass(slots=True)
class Past:
    """A view of the history's rows, valid until the next sample."""

    rows: Floats
    column: int
    requests: Mapping[str, int]  # the column of each model
    loads: Mapping[str, int]
    failures: Mapping[str, int]
    started: float  # when the present holder of the memory was first seen
    now: float = field(init=False)
    times: Floats = field(init=False)  # at which the rows start
    _last_gap: int = field(init=False)  # the last row without a sample of this series

    def __post_init__(self) -> None:
        self.times = self.rows[:, LOW, CLOCK]
        self.now = self.rows.item(-1, HIGH, CLOCK) if len(self.rows) else 0
        (gaps,) = (self.rows[:, COUNT, self.column] == 0).nonzero()
        self._last_gap = gaps.item(-1) if len(gaps) else -1

    def counter(self, driver: Driver) -> Mapping[str, int]:
        return self.loads if driver == "reloads" else self.failures if driver == "failures" else self.requests

    def row_at(self, time: float) -> float:
        """The start of the row that holds the sample taken at `time`."""
        return self.times.item(max(int(self.times.searchsorted(time, "right")) - 1, 0))

    def window(self, start: float, bin_seconds: float = 0, widening: float = 0) -> "Window":
        """From `start` until now, in bins of `bin_seconds` or else row by row. Empty bins are left out.

        With `widening`, a bin is wider by that share of its age, so that a long past stays small.
        """
        first = int(self.times.searchsorted(start))
        rows: Indices | slice = slice(None)  # which copies nothing
        if first <= self._last_gap:
            rows = self.rows[first:, COUNT, self.column].nonzero()[0]
            first, rows = first + int(rows[:1].sum()), rows - rows[:1]
        cells, times = self.rows[first:], self.times[first:][rows]
        if not bin_seconds:
            return Window(self, _Bins(cells, rows, np.arange(len(times))))
        bins = (self.now - times) / bin_seconds
        starts = run_starts(np.floor(np.log1p(bins * widening) / widening if widening else bins))
        return Window(self, _Bins(cells, rows, starts))


class _Bins:
    """Runs of the chosen `rows` of `cells`, which include the first. `starts` and `ends` count within those rows."""

    def __init__(self, cells: Floats, rows: Indices | slice, starts: Indices) -> None:
        self.cells, self.rows, self.starts = cells, rows, starts

    @cached_property
    def ends(self) -> Indices:
        ends = self.starts - 1
        ends[:-1], ends[-1:] = ends[1:], -1
        return ends

    @cached_property
    def samples(self) -> Floats:
        return self.sum(COUNT, CLOCK)

    def of(self, statistic: int, columns: int | Indices) -> Floats:
        return self.cells[:, statistic, columns][self.rows]

    def sum(self, statistic: int, columns: int | Indices) -> Floats:
        return np.add.reduceat(self.cells[:, statistic, columns][self.rows], self.starts)


class Window:
    """Each array has one value for each bin, and is worked out when it is first asked for."""

    def __init__(self, past: Past, bins: _Bins) -> None:
        self.past, self._bins, self._sum = past, bins, bins.sum

    def __len__(self) -> int:
        return len(self._bins.starts)

    @property
    def samples(self) -> Floats:
        return self._bins.samples

    @cached_property
    def time(self) -> Floats:
        return self._sum(SUM, CLOCK) / self.samples

    @cached_property
    def first_time(self) -> Floats:
        return self._bins.of(LOW, CLOCK)[self._bins.starts]

    @cached_property
    def last_time(self) -> Floats:
        return self._bins.of(HIGH, CLOCK)[self._bins.ends]

    @cached_property
    def mean(self) -> Floats:
        return self._sum(SUM, self.past.column) / self._sum(COUNT, self.past.column)

    @cached_property
    def low(self) -> Floats:
        return np.fmin.reduceat(self._bins.of(LOW, self.past.column), self._bins.starts)

    @cached_property
    def high(self) -> Floats:
        return np.fmax.reduceat(self._bins.of(HIGH, self.past.column), self._bins.starts)

    @cached_property
    def pending(self) -> Floats:
        """NaN where unknown."""
        known = self._sum(COUNT, PENDING)
        known[known == 0] = np.nan
        return self._sum(SUM, PENDING) / known

    @cached_property
    def queue(self) -> Floats:
        """`pending`, with 0 where unknown."""
        return self._sum(SUM, PENDING) / np.maximum(self._sum(COUNT, PENDING), 1)

    @cached_property
    def counted(self) -> Floats:
        """The share of samples in which request counts were known."""
        return self._sum(SUM, COUNTED) / self.samples if self.past.requests else np.zeros(len(self))

    @cached_property
    def resets(self) -> Floats:
        return self._sum(SUM, RESETS)

    @cached_property
    def restarts(self) -> Floats:
        return self._sum(SUM, RESTARTS)

    @cached_property
    def requests(self) -> "Totals":
        return self.totals(self.past.requests)

    @cached_property
    def loads(self) -> "Totals":
        return self.totals(self.past.loads)

    @cached_property
    def failures(self) -> "Totals":
        return self.totals(self.past.failures)

    def totals(self, models: Mapping[str, int]) -> "Totals":
        return Totals(self._bins, models)

    def requests_until(self, times: Floats) -> Floats:
        """The total of all models at any times, as exactly as the rows tell."""
        rows = self.past.rows[max(int(self.past.times.searchsorted(times.min())) - 2, 0) :, HIGH]
        totals = np.fmax(rows[:, self.requests.columns], 0).sum(axis=1)
        return np.asarray(np.interp(times, rows[:, CLOCK], totals))


class Totals:
    """Running totals in each bin, as `[bin, model]`. A model's is zero until it is first seen."""

    def __init__(self, bins: _Bins, models: Mapping[str, int]) -> None:
        self._bins, self.models, self.columns = bins, tuple(models), np.fromiter(models.values(), np.intp)

    @cached_property
    def mean(self) -> Floats:
        return self._bins.sum(SUM, self.columns) / self._bins.samples[:, None]

    @cached_property
    def first(self) -> Floats:
        return np.fmax(self._bins.of(LOW, self.columns)[self._bins.starts], 0)

    @cached_property
    def last(self) -> Floats:
        return np.fmax(self._bins.of(HIGH, self.columns)[self._bins.ends], 0)

    @cached_property
    def added(self) -> Floats:
        before = np.fmax(self._bins.cells[:1, LOW, self.columns], 0)
        return np.asarray(self.last - np.concatenate([before, self.last[:-1]]))
