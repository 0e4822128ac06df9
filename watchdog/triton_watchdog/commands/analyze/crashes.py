"""A log is often read after the crash, when its last verdict no longer shows the leak that caused it."""

from dataclasses import replace

import numpy as np

from triton_watchdog.commands.analyze.analysis import format_moment
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import format_size
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.core.words import counted, listed
from triton_watchdog.explain.memory import memory_findings
from triton_watchdog.history.history import fill_forward
from triton_watchdog.pipeline.replay import replay

AT_THE_LIMIT = 0.9  # the last sample comes some time before the kill
FALLS_TO = 0.8  # a restarted server soon holds its models again
MAX_FALLS = 200
SAMPLES_TO_FALL = 3  # a row that is a mean of samples spreads the fall


def crash_finding(trace: Trace, report: SeriesReport, confirm_after: float) -> Finding | None:
    """A leak that ended with its process: at the limit, or else with nothing since to show that it is fixed."""
    ends = _ends_of_processes(trace)
    limits = np.full(len(trace.time), np.nan) if trace.limit_bytes is None else trace.limit_bytes
    crashes = [row for row in ends if trace.memory_bytes[row] >= AT_THE_LIMIT * limits[row]]
    last = max(crashes or [row for row in ends if _was_leaking(report, trace.time[row])], default=None)
    if last is None or (not crashes and _is_fixed(trace, report, last)):
        return None
    before = replay(trace.select(trace.time <= trace.time[last]), confirm_after)
    if before.verdict != "leak" and not (crashes and before.verdict == "growing" and before.sustained):
        return None
    leak = report if report.verdict == "leak" else replace(before, verdict="leak")
    finding = next(finding for finding in memory_findings([leak]) if finding.kind == "leak")
    when, size = format_moment(float(trace.time[last])), format_size(trace.memory_bytes[last])
    after = format_size(trace.memory_bytes[last + 1 : last + 1 + SAMPLES_TO_FALL].min())
    if crashes:
        limit = format_size(limits[last])
        crash = f"crashed at {when}, most likely for lack of memory: it held {size} of its {limit} limit"
    else:
        crash = f"crashed or was restarted at {when}: it held {size}"
    often = [f"It hit the limit {counted(len(crashes), 'time')} in this log."] if len(crashes) > 1 else []
    cause = f", with the work of {listed(finding.models, 'or')}" if finding.models else ""
    pace = (
        finding.summary
        if leak is report
        else f"It grew by {format_size(before.bytes_per_hour or 0)}/h{cause}."
    )
    return replace(
        finding,
        severity="critical" if crashes or finding.severity == "critical" else "warning",
        summary=f"{trace.name} leaked until it {crash}, and then {after}. {pace}",
        evidence=(*often, "A restart frees the memory, but does not fix the leak."),
    )


def _ends_of_processes(trace: Trace) -> list[int]:
    """The last row before each restart. Where starts are unknown, a fall that gives back most growth is one."""
    if trace.process_start is not None and np.isfinite(trace.process_start).any():
        starts = fill_forward(trace.process_start[:, None])[:, 0]
        return [int(row) for row in np.flatnonzero(np.abs(np.diff(starts)) > 0)]
    memory = trace.memory_bytes
    later = np.append(memory[1:], np.full(SAMPLES_TO_FALL, np.inf))
    soon_after = np.lib.stride_tricks.sliding_window_view(later, SAMPLES_TO_FALL).min(axis=1)
    falls = (soon_after < FALLS_TO * memory) & (later[: len(memory)] < memory)
    falls[1:] &= ~falls[:-1]
    rows = np.flatnonzero(falls)[-MAX_FALLS:]
    return [int(row) for row in rows if soon_after[row] <= np.quantile(memory[: row + 1], 0.25)]


def _was_leaking(report: SeriesReport, time: float) -> bool:
    return [event.verdict for event in report.events if event.time <= time][-1:] == ["leak"]


def _is_fixed(trace: Trace, report: SeriesReport, end: int) -> bool:
    """The new process has stayed flat for as long as the log ran before it."""
    is_flat = report.verdict in ("stable", "retention")
    return is_flat and bool(trace.time[-1] - trace.time[end] >= trace.time[end] - trace.time[0])
