"""Runs a whole trace through the history and the detector, far faster than sample by sample."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from triton_watchdog.core.samples import Floats, Reading, Trace
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.detect.thresholds import FEWEST_NEW_SAMPLES, TICKS_TO_CONFIRM
from triton_watchdog.detect.tick import Tick, Ticker
from triton_watchdog.history.history import History, Key, fill_forward
from triton_watchdog.history.past import COUNTED, PENDING, RESETS, RESTARTS, SHARED_COLUMNS
from triton_watchdog.history.table import CLOCK, HIGH, run_starts, summarize
from triton_watchdog.pipeline.series import Seen, Series
from triton_watchdog.pipeline.tracker import coarsen_if_due, row_width


def replay(
    trace: Trace,
    confirm_after: float,
    progress: Callable[[int], None] = lambda rows: None,
    after_each_tick: Callable[[SeriesReport], None] | None = None,
) -> SeriesReport:
    """What a `SeriesTracker` would say after the same samples, with every event. Takes in many rows at a time."""
    if not len(trace.time):
        return SeriesReport(trace.name)
    columns: dict[Key, Floats] = {("memory", trace.name): trace.memory_bytes}
    for kind, counter in trace.counters.items():
        columns |= {(kind, model): totals for model, totals in counter.items()}
    history, series, seen = History(row_width(confirm_after), len(columns)), Series(trace.name), Seen()
    unknown, optional = (
        np.full(len(trace.time), np.nan),
        (trace.pending, trace.limit_bytes, trace.process_start),
    )
    pending, limits, starts = (unknown if column is None else column for column in optional)
    samples = history.to_rows(trace.time, columns, np.column_stack(list(columns.values())), pending)
    rows = _history_rows(trace, columns, pending) if trace.details else None
    clock = samples[:, CLOCK] if rows is None else rows[:, HIGH, CLOCK]
    known, counts = ~np.isnan(samples[:, -len(columns)]), trace.details.get("samples", np.ones(len(clock)))
    model = trace.origin.model if trace.origin else None
    read = (counts * known).cumsum()
    latest = np.maximum.accumulate(np.where(known, np.arange(len(known)), -1))
    starts = np.nan_to_num(fill_forward(np.where(known, starts, np.nan)[:, None])[:, 0], nan=-np.inf)

    # Batches end where a tracker would act: at each tick, and at the first sample of each process.
    ticks = _ticks(clock, counts.cumsum(), confirm_after)
    ends = sorted({0, len(clock), *(row + 1 for row in (*ticks, *run_starts(starts).tolist()))})
    if rows is None:
        firsts = np.union1d(run_starts(clock // history.table.width), ends[:-1])
        rows = summarize(samples, firsts)
    else:
        firsts = np.arange(len(rows))
    batches = np.split(rows, firsts.searchsorted(ends[1:-1]))
    for (first, end), batch in zip(pairwise(ends), batches, strict=True):
        history.table.extend(batch)
        progress(end)
        if (last := latest.item(end - 1)) >= first:
            start = float(starts[last]) if math.isfinite(starts[last]) else None
            reading = Reading(float(trace.memory_bytes[last]), float(limits[last]), start, model)
            series.identify(reading, float(clock[last]), float(trace.time[last]))
            seen.note(reading, float(trace.time[last]), int(read[last]) - seen.samples)
        if tick := ticks.get(end - 1):
            coarsen_if_due(history, tick)
            if seen.samples and not seen.beats_missed:
                series.update_verdict(history, tick, float(trace.time[end - 1]))
                if after_each_tick:
                    after_each_tick(series.report(seen))
            seen.beats_missed += 1
    return series.report(seen)


def _history_rows(trace: Trace, columns: dict[Key, Floats], pending: Floats) -> Floats:
    """The rows of the daemon's history again, from the details of its trace."""
    details, samples = trace.details, trace.details["samples"]
    rows = np.empty((len(samples), 4, SHARED_COLUMNS + len(columns)))

    def put(column: int, mean: Floats, low: Floats | None = None, high: Floats | None = None) -> None:
        count, total = samples * ~np.isnan(mean), np.nan_to_num(mean) * samples
        rows[:, :, column].T[:] = count, total, mean if low is None else low, mean if high is None else high

    put(CLOCK, details["clock"], details["clock_first"], details["clock_last"])
    put(PENDING, pending)
    put(COUNTED, details["counted"])
    put(RESETS, details["resets"] / samples)
    put(RESTARTS, details["restarts"] / samples)
    for column, ((kind, name), values) in enumerate(columns.items(), SHARED_COLUMNS):
        if kind == "memory":
            put(column, values, details["min_bytes"], details["max_bytes"])
        else:  # a total holds its value while it is unknown
            totals = np.nan_to_num(fill_forward(values[:, None])[:, 0])
            put(column, totals, details.get(f"{kind}_first:{name}"), details.get(f"{kind}_last:{name}"))
    return rows


def _ticks(clock: Floats, samples: Floats, confirm_after: float) -> dict[int, Tick]:
    """The rows at which a tracker would run the detector. Only the first few rows of a tick can be among them."""
    firsts = run_starts(clock // (confirm_after / TICKS_TO_CONFIRM))
    rows = np.unique(np.minimum(firsts[:, None] + np.arange(FEWEST_NEW_SAMPLES), len(clock) - 1)).tolist()
    ticker = Ticker()
    return {
        row: tick for row in rows if (tick := ticker.due(float(clock[row]), int(samples[row]), confirm_after))
    }
