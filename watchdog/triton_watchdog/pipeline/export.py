"""The stored history of a series as a trace, for charts and downloads."""

import numpy as np

from triton_watchdog.core.samples import COUNTERS, Floats, Origin, Trace
from triton_watchdog.history.history import History
from triton_watchdog.history.past import Totals, Window
from triton_watchdog.pipeline.series import Seen, Series

DETAILED_MODELS = 50  # the busiest; more would cost the daemon much memory for each chart


def export(
    series: Series, history: History, seen: Seen, seconds: float | None, confirm_after: float = 0
) -> Trace:
    """One point for each row of the history: the mean of its samples."""
    past = history.past(series.name, series.model)
    window = past.window(0 if seconds is None else past.now - seconds)
    if not len(window):
        return Trace(series.name, np.empty(0), np.empty(0))
    starts = None
    if series.processes:
        since, values = np.array(series.processes).T
        starts = values[np.maximum(since.searchsorted(window.last_time, "right") - 1, 0)]

    def columns(totals: Totals, known: Floats) -> dict[str, Floats]:
        table = np.where(known[:, None], totals.mean.round(), np.nan)
        return dict(zip(totals.models, table.T, strict=True))

    return Trace(
        series.name,
        history.clock.wall_times(window.time),
        window.mean.round(),
        None if seen.limit_bytes is None else np.full(len(window), seen.limit_bytes),
        starts,
        None if np.isnan(window.pending).all() else window.pending,
        columns(window.requests, window.counted),
        columns(window.loads, window.samples),
        failures=columns(window.failures, window.samples),
        details=_details(window),
        origin=Origin(confirm_after, series.model, series.report(seen)) if confirm_after else None,
    )


def _details(window: Window) -> dict[str, Floats]:
    """The rest of what the detector reads of a row."""
    details = {
        "samples": window.samples,
        "min_bytes": window.low,
        "max_bytes": window.high,
        "clock": window.time.round(3),
        "clock_first": window.first_time,
        "clock_last": window.last_time,
        "counted": window.counted.round(6),
        "resets": window.resets,
        "restarts": window.restarts,
    }
    for kind in COUNTERS:
        totals: Totals = getattr(window, kind)
        added = totals.last[-1] - totals.first[0]
        for index in sorted(np.argsort(-added, kind="stable")[:DETAILED_MODELS]):
            if added[index]:
                details[f"{kind}_first:{totals.models[index]}"] = totals.first[:, index]
                details[f"{kind}_last:{totals.models[index]}"] = totals.last[:, index]
    return details
