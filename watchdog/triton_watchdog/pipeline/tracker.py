"""Feeds live samples to the history and the detector, and stores both."""

import math
import threading
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from triton_watchdog.accounting.loads import MAX_MODELS
from triton_watchdog.core.faults import Faults
from triton_watchdog.core.samples import COUNT_SERIES, COUNTERS, Reading, Sample, Trace
from triton_watchdog.core.units import MINUTE
from triton_watchdog.core.verdicts import SeriesReport, Standing
from triton_watchdog.detect.thresholds import TICKS_TO_CONFIRM
from triton_watchdog.detect.tick import Tick, Ticker
from triton_watchdog.history import stored_rows
from triton_watchdog.history.clock import Clock
from triton_watchdog.history.history import History, Key, Layout
from triton_watchdog.pipeline.export import export
from triton_watchdog.pipeline.series import Seen, Series
from triton_watchdog.storage.codec import decode, encode
from triton_watchdog.storage.store import Store

MAX_SERIES = 1200
EVENTS_KEPT = 50
URGENT_COUNTS = 0.25  # the share of `confirm_after` for a count that has used half of its limit

# What has vanished is forgotten after this many times `confirm_after` of watching without it.
SERIES_EXPIRES = 4
LEAK_EXPIRES = 16  # its process may be slow to come back, and the alert should wait for it
MODEL_EXPIRES = 16

_ROWS_TO_CONFIRM = 48
_TICKS_TO_COARSEN = 16
_HEAD, _SERIES = "head", "series/"


@dataclass(slots=True)
class _Head:
    """What is stored beside the rows and the series."""

    clock: Clock = field(default_factory=Clock)
    layout: Layout = field(default_factory=Layout)
    seen: dict[str, Seen] = field(default_factory=dict)
    models: dict[str, int] = field(default_factory=dict)  # ticks missed by each
    ticker: Annotated[Ticker, Field(alias="metronome")] = field(default_factory=Ticker)
    samples: int = 0


class SeriesTracker:
    """The history and verdicts of one server. Its methods are safe to call from any thread."""

    def __init__(self, confirm_after: float, store: Store | None = None) -> None:
        self._confirm_after, self._store = confirm_after, store
        self._mutex = threading.Lock()
        self.faults = Faults()  # a series whose detection fails keeps its last verdict
        self.left_out: list[str] = []  # the series of the last sample that did not fit
        self._restore({})
        if store is not None:
            try:
                self._restore(store.take_history())
            except (ValueError, KeyError, IndexError, zlib.error):
                store.reject_history("its history cannot be read")
                self._restore({})
        self._is_resuming = bool(self._series)

    @property
    def latest_time(self) -> float | None:
        """The time of the last sample, also from before a restart."""
        wall_ms = self._history.clock.wall_ms
        return None if wall_ms is None else wall_ms / 1000

    def correct_clock(self, seconds: float) -> None:
        with self._mutex:
            self._history.clock.correct(seconds)

    def observe(
        self, sample: Sample, *, is_down: bool = False, standings: Mapping[str, Standing] | None = None
    ) -> None:
        """While Triton `is_down` no series expires, since its last history is what people will look for.

        `standings` are by series, against the last release of its model.
        """
        if not math.isfinite(sample.time):
            return
        with self._mutex:
            readings = {name: r for name, r in sample.readings.items() if 0 <= r.memory_bytes < 2**64}
            values = self._admit(readings, sample)
            pending = np.array([sample.pending], dtype=float)
            row = np.array([list(values.values())], dtype=float)
            self._history.table.add(self._history.to_rows(np.array([sample.time]), values, row, pending))
            self._head.samples += 1
            for name, reading in readings.items():
                if name in self._series:
                    self._series[name].identify(reading, self._history.clock.now, sample.time)
                    self._head.seen[name].note(reading, sample.time, 1)
            if tick := self._head.ticker.due(
                self._history.clock.now, self._head.samples, self._confirm_after
            ):
                # What came before an outage is old at once, and a death's chart is yet to be drawn from it.
                if not (self._is_resuming and tick.number - tick.previous > _TICKS_TO_COARSEN):
                    coarsen_if_due(self._history, tick)
                self._update_verdicts(tick, sample, is_down, standings or {})
            self._is_resuming = False

    def note_recycle(self, model: str, time: float) -> None:
        with self._mutex:
            for series in self._series.values():
                if series.model == model:
                    series.note_recycle(time)

    @property
    def names(self) -> Collection[str]:
        return self._series.keys()

    def reports(self, *, of_counts: bool = False) -> tuple[SeriesReport, ...]:
        """A series that has vanished keeps its last verdict until it expires."""
        with self._mutex:
            wanted = (one for name, one in self._series.items() if name.startswith(COUNT_SERIES) == of_counts)
            return tuple(series.report(self._head.seen[series.name]) for series in wanted)

    def trace(self, name: str, seconds: float | None = None) -> Trace | None:
        """The stored history of a series, or its last `seconds`. Older points are wider means."""
        with self._mutex:
            series = self._series.get(name)
            if series is None:
                return None
            return export(series, self._history, self._head.seen[name], seconds, self._confirm_after)

    def save(self) -> None:
        """Writes what has changed. A fault shows in the store's `problem`, and the next save tries again."""
        if self._store is None:
            return
        with self._mutex:
            revisions = stored_rows.row_revisions(self._history)
            revisions |= {_SERIES + name: series.revision for name, series in self._series.items()}
            self._store.save_history(revisions | {_HEAD: self._head.samples}, self._encode)

    def _encode(self, key: str) -> bytes:
        if key == _HEAD:
            self._head.layout = self._history.layout()
            return encode(self._head)
        if key.startswith(_SERIES):
            return encode(self._series[key.removeprefix(_SERIES)])
        return stored_rows.encode_row(self._history, key)

    def _restore(self, blobs: Mapping[str, bytes]) -> None:
        self._head = decode(_Head, blobs[_HEAD]) if blobs else _Head()
        self._series = {name: decode(Series, blobs[_SERIES + name]) for name in self._head.seen}
        self._history = History(
            row_width(self._confirm_after),
            MAX_SERIES + len(COUNTERS) * MAX_MODELS,
            self._head.clock,
            self._head.layout,
        )
        stored_rows.restore_rows(self._history, blobs)

    def _admit(self, readings: Mapping[str, Reading], sample: Sample) -> dict[Key, float]:
        """The sample's values by column. What has gone makes room; what still does not fit is left out."""
        models = self._head.models
        missed = {name: seen.beats_missed for name, seen in self._head.seen.items()}
        self._forget(
            _to_evict(missed, readings, MAX_SERIES),
            _to_evict(models, {*sample.requests, *sample.loads}, MAX_MODELS),
        )
        known = set(models)
        for name in readings:
            if name not in self._series and len(self._series) < MAX_SERIES:
                self._series[name] = Series(name, revision=self._head.samples)
                self._head.seen[name] = Seen()
        for model in (*sample.requests, *sample.loads):
            if model in models or len(models) < MAX_MODELS:
                models[model] = 0
        self.left_out = [name for name in readings if name not in self._series]
        values: dict[Key, float] = {
            ("memory", name): reading.memory_bytes
            for name, reading in readings.items()
            if name in self._series
        }
        values |= {("requests", model): total for model, total in sample.requests.items() if model in models}
        # Most models never fail or reload, and their columns of zeros would be half of the history.
        rare = {
            (kind, model): total
            for kind, totals in (("loads", sample.loads), ("failures", sample.failures))
            for model, total in totals.items()
            if total and model in models
        }
        self._history.start_at_zero([key for key in rare if key[1] in known])
        return values | rare

    def _update_verdicts(
        self, tick: Tick, sample: Sample, is_down: bool, standings: Mapping[str, Standing]
    ) -> None:
        ticks = min(tick.number - tick.previous, TICKS_TO_CONFIRM)  # a gap in watching expires nothing
        expired = []
        for name, series in self._series.items():
            seen = self._head.seen[name]
            if not seen.beats_missed:
                with self.faults.caught(f"detection for {name}"):
                    own = replace(_tick_for(name, seen, tick), standing=standings.get(name))
                    series.update_verdict(self._history, own, sample.time)
                series.events = series.events[-EVENTS_KEPT:]
            seen.beats_missed += 0 if is_down and seen.beats_missed else ticks
            patience = LEAK_EXPIRES if series.state.verdict == "leak" else SERIES_EXPIRES
            if seen.beats_missed > patience * TICKS_TO_CONFIRM:
                expired.append(name)
        models = self._head.models
        if sample.requests:  # while Triton says nothing, no model is known to be gone
            models.update({model: missed + ticks for model, missed in models.items()})
        self._forget(expired, [model for model in models if models[model] > MODEL_EXPIRES * TICKS_TO_CONFIRM])

    def _forget(self, series: Collection[str], models: Collection[str]) -> None:
        for name in series:
            del self._series[name], self._head.seen[name]
            self.faults.pop(f"detection for {name}", None)
        for model in models:
            del self._head.models[model]
        counters = [(kind, model) for model in models for kind in COUNTERS]
        self._history.forget([*(("memory", name) for name in series), *counters])


def _tick_for(series: str, seen: Seen, tick: Tick) -> Tick:
    """A count's limit is often small, and a leak can fill it within `confirm_after`."""
    if series.startswith(COUNT_SERIES) and 2 * (seen.memory_bytes or 0) > (seen.limit_bytes or math.inf):
        return replace(tick, confirm_after=tick.confirm_after * URGENT_COUNTS)
    return tick


def _to_evict(missed: Mapping[str, int], present: Collection[str], most: int) -> list[str]:
    """Those that have been gone longest, as far as the newcomers need their places."""
    excess = len(missed.keys() | present) - most
    if excess <= 0:
        return []
    return sorted((name for name in missed if name not in present), key=lambda name: -missed[name])[:excess]


def coarsen_if_due(history: History, tick: Tick) -> None:
    if tick.every(_TICKS_TO_COARSEN):
        history.table.coarsen()


def row_width(confirm_after: float) -> float:
    return min(confirm_after / _ROWS_TO_CONFIRM, MINUTE)
