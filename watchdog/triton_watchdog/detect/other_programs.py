"""The verdict on memory that another program holds. It uses up headroom, but is never called a leak."""

from dataclasses import replace
from itertools import groupby

from triton_watchdog.core.verdicts import Event, SeriesReport, Verdict

_VERDICTS: dict[Verdict, Verdict] = {"leak": "growing", "retention": "stable", "backlog": "stable"}


def as_another_programs(series: SeriesReport) -> SeriesReport:
    events = (Event(event.time, _VERDICTS.get(event.verdict, event.verdict)) for event in series.events)
    return replace(
        series,
        verdict=_VERDICTS.get(series.verdict, series.verdict),
        events=tuple(next(run) for _, run in groupby(events, lambda event: event.verdict)),
        driver=None,
        suspect=None,
        candidates=(),
        bytes_per_request=None,
        bytes_per_load=None,
        bytes_per_failure=None,
    )
