"""The result of an analysis, and the rules that files and fleets share."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import isclose

import numpy as np

from triton_watchdog.accounting.holders import SHM, holder
from triton_watchdog.accounting.limits import Limit
from triton_watchdog.accounting.time_left import with_time_left
from triton_watchdog.core.report import GONE_AFTER_SECONDS, Report
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import MINUTE, format_duration
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.readers.times import EARLIEST_DATE

USUAL_CONFIRM_AFTER = 30.0 * MINUTE
LEAST_CONFIRM_AFTER = 2.0 * MINUTE
TIME_LEFT = ("seconds_to_limit", "seconds_to_limit_range", "recent_seconds_to_limit")
_STEPS_TO_VANISH = 3
_SAME = 0.01  # two exporters may round one limit differently, or read it a moment apart


@dataclass(frozen=True, slots=True)
class Analysis:
    report: Report
    summary: Report  # the same for a terminal, where not every series deserves a line
    traces: Sequence[Trace] = ()  # for charts
    is_complete: bool = True
    incident_traces: Mapping[tuple[str, float], Trace] = field(default_factory=dict)  # by id and end


def duration_of(traces: Sequence[Trace]) -> float:
    return max(float(trace.time[-1]) for trace in traces) - min(float(trace.time[0]) for trace in traces)


def end_of(traces: Sequence[Trace]) -> float:
    return max((max(float(trace.time[-1]), trace.log_end or 0) for trace in traces), default=0)


def fit_confirm_after(confirm_after: float, traces: Sequence[Trace]) -> float:
    """Shortens it to a third of a short history."""
    return min(confirm_after, max(LEAST_CONFIRM_AFTER, duration_of(traces) / 3))


def format_moment(time: float) -> str:
    if time < EARLIEST_DATE:
        return f"{format_duration(time)} on its clock"
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}"


def timed(traces: Sequence[Trace], reports: Sequence[SeriesReport]) -> list[SeriesReport]:
    """The reports of one server's traces, with their time left. Which of them share a limit is worked out here."""
    own = {
        one.name: Limit("limit", one.memory_bytes, one.limit_bytes, one.name)
        for one in reports
        if one.memory_bytes is not None and one.limit_bytes
    }
    limits, end = dict(own), end_of(traces)
    without_total: dict[tuple[str, float], list[str]] = defaultdict(list)
    for trace in traces:
        if trace.part_of and trace.name in own and _shares_a_limit(trace.name) and lasts_until(trace, end):
            part, whole = own[trace.name], own.get(trace.part_of)
            # nvidia-smi's processes each come with what the GPU has free as their headroom.
            if whole and (isclose(part.limit, whole.limit, rel_tol=_SAME) or part.headroom == whole.headroom):
                limits[trace.name] = whole
            else:
                without_total[trace.part_of, part.limit].append(trace.name)
    for (_, limit), names in without_total.items():
        limits |= dict.fromkeys(names, Limit("limit", sum(own[name].used for name in names), limit))
    return with_time_left(reports, limits)


def _shares_a_limit(series: str) -> bool:
    """/dev/shm has a size of its own and a client a container of its own, which may equal Triton's limit."""
    place = holder(series)
    return series != SHM and not (place.client and place.gpu is None)


def lasts_until(trace: Trace, end: float) -> bool:
    """A process that has ended holds nothing, and its leak has stopped."""
    step = np.diff(trace.time[-3:]).max(initial=0)
    return bool(end - trace.time[-1] <= max(_STEPS_TO_VANISH * step, GONE_AFTER_SECONDS))
