"""A table of summaries whose rows grow wider with age, so that 30 days fit in about a thousand."""

import math
from collections.abc import Collection

import numpy as np

from triton_watchdog.core.samples import Floats, Indices
from triton_watchdog.core.units import DAY

COUNT, SUM, LOW, HIGH = range(4)  # what a row says of each column
CLOCK = 0  # the first column holds the time of the samples

KEEP = 30 * DAY
ROWS_PER_DOUBLING = 96  # a row is at most this much narrower than its age: two rows to a bin of any window
_COLUMNS_AT_ONCE = 16
_UNKNOWN = np.array([0, 0, np.nan, np.nan])[:, None]


class Table:
    """`rows[row, statistic, column]`, oldest first. A new row covers `width` seconds.

    It is the daemon's largest object, so it is changed in place. Room for `most_columns` is reserved at once.
    Each column lies in one piece, so those not in use take no memory.
    """

    def __init__(self, width: float, most_columns: int) -> None:
        self.width = width
        doublings = math.log2(max(KEEP / (ROWS_PER_DOUBLING * width), 1))
        self._cells = np.empty((most_columns, 4, int(ROWS_PER_DOUBLING * (doublings + 2.5)))).T
        self._length = self._columns = 0

    @property
    def rows(self) -> Floats:
        return self._cells[: self._length, :, : self._columns]

    def add(self, samples: Floats) -> None:
        """Takes in `samples[sample, column]`, in order of time. NaN is unknown."""
        self.extend(summarize(samples, run_starts(samples[:, CLOCK] // self.width)))

    def extend(self, rows: Floats) -> None:
        """Takes in summaries, the first of which may belong to the newest row."""
        newest = self._cells[self._length - 1, :, : self._columns]
        if self._length and newest[LOW, CLOCK] // self.width == rows[0, LOW, CLOCK] // self.width:
            newest[:LOW] += rows[0, :LOW]
            np.fmin(newest[LOW], rows[0, LOW], out=newest[LOW])
            np.fmax(newest[HIGH], rows[0, HIGH], out=newest[HIGH])
            rows = rows[1:]
        self._append(rows)

    def coarsen(self) -> None:
        """Merges rows that have grown old, and drops those past keeping."""
        start = self.rows[:, LOW, CLOCK]
        age = start[-1] - start
        doublings = np.floor(np.log2(np.maximum(age / (ROWS_PER_DOUBLING * self.width), 1)))
        width = self.width * 2**doublings
        first = int(np.argmax(age <= KEEP))
        starts = run_starts((start // width * width)[first:])
        for column in range(0, self._columns, _COLUMNS_AT_ONCE):
            block = self.rows[:, :, column : column + _COLUMNS_AT_ONCE]
            block[: len(starts)] = merge(block[first:], starts)
        self._length = len(starts)

    def add_columns(self, count: int) -> None:
        self._columns += count
        self.rows[:, :, -count:] = _UNKNOWN

    def drop_columns(self, columns: Collection[int]) -> None:
        kept = [column for column in range(min(columns), self._columns) if column not in columns]
        for place, column in enumerate(kept, min(columns)):
            self.rows[:, :, place] = self.rows[:, :, column]
        self._columns -= len(columns)

    def restore_row(self, columns: Indices, statistics: Floats) -> None:
        """Appends a stored row, which may lack some columns."""
        row = np.tile(_UNKNOWN, self._columns)
        row[:, columns] = statistics
        self._append(row[None])

    def _append(self, rows: Floats) -> None:
        at, end = self._length, self._length + len(rows)
        if end > len(self._cells):  # with a long `confirm_after`, many rows come between two merges
            cells = np.empty((self._cells.shape[2], 4, 2 * end)).T
            cells[: self._length, :, : self._columns] = self.rows
            self._cells = cells
        self._length = end
        self.rows[at:] = rows


def summarize(samples: Floats, starts: Indices) -> Floats:
    """One row for each run of samples."""
    rows = np.ones((len(samples), 4, samples.shape[1]))
    rows[:, SUM:] = samples[:, None]
    np.copyto(rows, _UNKNOWN, where=np.isnan(samples)[:, None])
    return rows if len(starts) == len(rows) else merge(rows, starts)


def merge(rows: Floats, starts: Indices) -> Floats:
    """One row for each run of rows; `starts` says where the runs begin."""
    merged = np.empty((len(starts), *rows.shape[1:]))
    np.add.reduceat(rows[:, :LOW], starts, out=merged[:, :LOW])
    np.fmin.reduceat(rows[:, LOW], starts, out=merged[:, LOW])
    np.fmax.reduceat(rows[:, HIGH], starts, out=merged[:, HIGH])
    return merged


def run_starts(keys: Floats) -> Indices:
    """Where each run of equal keys begins."""
    changes = np.empty(len(keys), bool)
    changes[:1] = True
    np.not_equal(keys[1:], keys[:-1], out=changes[1:])
    return changes.nonzero()[0]
