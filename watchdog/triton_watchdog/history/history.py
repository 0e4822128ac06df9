"""Everything remembered of one server: the memory of its series beside the traffic of its models."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from triton_watchdog.core.samples import COUNTERS, Floats
from triton_watchdog.history.clock import Clock
from triton_watchdog.history.past import COUNTED, PENDING, RESETS, RESTARTS, SHARED_COLUMNS, Past
from triton_watchdog.history.table import CLOCK, Table

Key = tuple[str, str]  # `memory` and a series, or one of COUNTERS and a model

_NEGLIGIBLE = 1e-6
# A counter that keeps this much of its value was rounded or interpolated on its way here, not restarted.
_ROUNDING = 0.95


@dataclass(slots=True)
class Layout:
    """What the table's columns hold, and where the counters stand. Lists run parallel to `keys`."""

    keys: list[Key] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)  # never reused, so that a stored row outlives any change
    latest: list[float | None] = field(default_factory=list)
    totals: list[float] = field(default_factory=list)
    next_id: int = SHARED_COLUMNS


class History:
    def __init__(
        self, width: float, most_keys: int, clock: Clock | None = None, layout: Layout | None = None
    ) -> None:
        layout = layout or Layout()
        self.clock = clock or Clock()
        self.table = Table(width, SHARED_COLUMNS + max(most_keys, len(layout.keys)))
        self.table.add_columns(SHARED_COLUMNS + len(layout.keys))
        self._keys, self._ids, self._next_id = layout.keys, layout.ids, layout.next_id
        self._latest = np.array(layout.latest, dtype=float)
        self._totals = np.array(layout.totals, dtype=float)
        self._index()

    @property
    def column_ids(self) -> list[int]:
        return [*range(SHARED_COLUMNS), *self._ids]

    def layout(self) -> Layout:
        latest = [None if value != value else value for value in self._latest.tolist()]
        return Layout(self._keys, self._ids, latest, self._totals.tolist(), self._next_id)

    def to_rows(self, times: Floats, keys: Collection[Key], values: Floats, pending: Floats) -> Floats:
        """The next samples as `table.add` takes them. `values[sample, key]` is NaN where unknown."""
        self._admit(keys)
        samples = np.full((len(times), SHARED_COLUMNS + len(self._keys)), np.nan)
        samples[:, [self._columns[key] for key in keys]] = _plausible(values)
        samples[:, CLOCK] = self.clock.advance(times)
        samples[:, PENDING] = _plausible(pending)

        readings = samples[:, SHARED_COLUMNS:]
        # Counters restart and go missing, so they become totals that only rise.
        filled = fill_forward(np.concatenate([self._latest[None], readings]))
        before, latest = filled[:-1], filled[1:]
        restarted = latest < before * _ROUNDING
        totals = self._totals + np.fmax(np.where(restarted, latest, latest - before), 0).cumsum(axis=0)
        reported = ~np.isnan(readings) & self._is_requests
        resets = (restarted & self._is_requests).sum(axis=1)
        samples[:, COUNTED] = reported.any(axis=1)
        samples[:, RESETS] = resets + (reported & np.isnan(before)).sum(axis=1)
        samples[:, RESTARTS] = 2 * resets > (reported & (before > 0)).sum(axis=1)
        readings[:, self._is_counter] = totals[:, self._is_counter]
        self._latest, self._totals = latest[-1], totals[-1] * self._is_counter
        return samples

    def past(self, series: str, model: str | None, born: float = 0) -> Past:
        """One series with the traffic that can drive it: that of its own `model`, else all."""
        counters = self._counters
        if model is not None:
            counters = [{model: known[model]} if model in known else {} for known in counters]
        requests, loads, failures = counters
        return Past(self.table.rows, self._columns["memory", series], requests, loads, failures, born)

    def start_at_zero(self, counters: Collection[Key]) -> None:
        """Those of them that are new count from zero, and not from their first reading."""
        if new := [key for key in counters if key not in self._columns]:
            self._admit(new)
            self._latest[-len(new) :] = 0

    def forget(self, keys: Collection[Key]) -> None:
        gone = {self._columns[key] for key in keys if key in self._columns}
        if not gone:
            return
        self.table.drop_columns(gone)
        kept = [i for i in range(len(self._keys)) if SHARED_COLUMNS + i not in gone]
        self._keys, self._ids = [self._keys[i] for i in kept], [self._ids[i] for i in kept]
        self._latest, self._totals = self._latest[kept], self._totals[kept]
        self._index()

    def _admit(self, keys: Collection[Key]) -> None:
        new = [key for key in keys if key not in self._columns]
        if not new:
            return
        self.table.add_columns(len(new))
        self._keys = [*self._keys, *new]
        self._ids = [*self._ids, *range(self._next_id, self._next_id + len(new))]
        self._next_id += len(new)
        self._latest = np.append(self._latest, np.full(len(new), np.nan))
        self._totals = np.append(self._totals, np.zeros(len(new)))
        self._index()

    def _index(self) -> None:
        self._columns = {key: column for column, key in enumerate(self._keys, SHARED_COLUMNS)}
        self._counters = [self._of_kind(kind) for kind in COUNTERS]
        self._is_requests = np.array([kind == "requests" for kind, _ in self._keys], dtype=bool)
        self._is_counter = np.array([kind != "memory" for kind, _ in self._keys], dtype=bool)

    def _of_kind(self, wanted: str) -> Mapping[str, int]:
        return {name: column for (kind, name), column in sorted(self._columns.items()) if kind == wanted}


def fill_forward(table: Floats) -> Floats:
    """Replaces each NaN with the last known value above it."""
    source = np.where(np.isnan(table), 0, np.arange(len(table))[:, None])
    return np.take_along_axis(table, np.maximum.accumulate(source), axis=0)


def _plausible(values: Floats) -> Floats:
    """No count of bytes or requests is negative or passes 64 bits. A tiny one would overflow a division."""
    return np.where((values >= 0) & (values < 2.0**64), np.where(values < _NEGLIGIBLE, 0, values), np.nan)
