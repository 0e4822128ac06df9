"""Memory that came to its limit too suddenly for any pace, whether it then stayed there or collapsed."""

import numpy as np

from triton_watchdog.commands.analyze.analysis import format_moment
from triton_watchdog.commands.analyze.crashes import FALLS_TO, MAX_FALLS
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import format_size
from triton_watchdog.core.words import counted
from triton_watchdog.explain.jumps import FULL, REMEDY, jumped_from


def jump_finding(trace: Trace, confirm_after: float, gone: str | None) -> Finding | None:
    """`gone` is the sentence for a series that ends before its log."""
    if trace.limit_bytes is None:
        return None
    is_full = trace.memory_bytes >= FULL * trace.limit_bytes
    arrivals = (np.flatnonzero(is_full[1:] & ~is_full[:-1]) + 1)[-MAX_FALLS:].tolist()
    jumps = {row: level for row in arrivals if (level := _jumped_from(trace, row, confirm_after))}
    if not jumps:
        return None
    row = max(jumps)
    when, limit, last = float(trace.time[row]), trace.limit_bytes[row], trace.memory_bytes[-1]
    peak = trace.memory_bytes[row:].max()
    title = (
        f"{trace.name} jumped from {format_size(jumps[row])} to {format_size(peak)} at {format_moment(when)}"
    )
    then = f"It then fell to {format_size(last)}." if last < FALLS_TO * peak else "It has stayed there."
    left = f"{format_size(max(limit - peak, 0))} of its {format_size(limit)} limit"
    summary = f"{title}, which left {left}. {gone or then}"
    often = (f"It happened {counted(len(jumps), 'time')} in this log.",) * (len(jumps) > 1)
    identity, series = f"running_out:{trace.name}", (trace.name,)
    return Finding(
        identity, "running_out", "warning", summary, REMEDY, when, series, evidence=often, title=title
    )


def _jumped_from(trace: Trace, row: int, confirm_after: float) -> float | None:
    """None for a start or a load, which may reserve all memory."""
    first = int(trace.time.searchsorted(trace.time[row] - confirm_after, "right")) - 1
    signs = (*trace.loads.values(), *([] if trace.process_start is None else [trace.process_start]))
    if first < 0 or any(column[row] > column[first] for column in signs):
        return None
    return jumped_from(trace.memory_bytes[first:row].tolist(), trace.memory_bytes[row])
