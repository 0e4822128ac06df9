"""Works out from traces which series share a limit, as the daemon knows from the server."""

from collections import defaultdict
from collections.abc import Sequence
from math import isclose

import numpy as np

from triton_watchdog.accounting.holders import SHM, holder
from triton_watchdog.accounting.limits import Limit
from triton_watchdog.accounting.time_left import with_time_left
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.verdicts import SeriesReport

_STEPS_TO_VANISH = 3
_SAME = 0.01  # two exporters may round one limit differently, or read it a moment apart


def timed(traces: Sequence[Trace], reports: Sequence[SeriesReport]) -> list[SeriesReport]:
    """The reports of one server's traces, with their time left."""
    own = {
        one.name: Limit("limit", one.memory_bytes, one.limit_bytes, one.name)
        for one in reports
        if one.memory_bytes is not None and one.limit_bytes
    }
    limits, end = dict(own), max((trace.time[-1] for trace in traces), default=0)
    without_total: dict[tuple[str, float], list[str]] = defaultdict(list)
    for trace in traces:
        if trace.part_of and trace.name in own and _shares_a_limit(trace.name) and _lasts_until(trace, end):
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


def _lasts_until(trace: Trace, end: float) -> bool:
    """A process that has ended holds nothing, and its leak has stopped."""
    return bool(end - trace.time[-1] <= _STEPS_TO_VANISH * np.diff(trace.time[-3:]).max(initial=0))
