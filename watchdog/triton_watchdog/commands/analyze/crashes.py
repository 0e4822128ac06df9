"""A log is often read after the crash, when its last verdict no longer shows the leak that caused it."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from triton_watchdog.commands.analyze.analysis import format_moment
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import format_duration, format_size
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.core.words import counted, listed, sentences
from triton_watchdog.explain.memory import memory_findings
from triton_watchdog.history.history import fill_forward
from triton_watchdog.pipeline.replay import replay

AT_THE_LIMIT = 0.9  # the last sample comes some time before the kill
FALLS_TO = 0.8  # a restarted server soon holds its models again
MAX_FALLS = 200
SAMPLES_TO_FALL = 3  # a row that is a mean of samples spreads the fall


def crash_finding(trace: Trace, report: SeriesReport, confirm_after: float, log_end: float) -> Finding | None:
    """A leak that ended with its process: at the limit, or else with nothing since to show that it is fixed."""
    ends = _ends_of_processes(trace, confirm_after) + [len(trace.time) - 1] * bool(report.gone)
    crashes = [row for row in ends if _is_full(trace, row) and not _reload_after(trace, row)]
    leaking = [row for row in ends if _was_leaking(report, trace.time[row])]
    for last in crashes[-1:] + [row for row in leaking[-1:] if not _is_fixed(trace, report, row)]:
        before = replay(trace.select(trace.time <= trace.time[last]), confirm_after)
        if before.verdict == "leak" or (last in crashes and before.verdict == "growing" and before.sustained):
            break
    else:
        return None
    goes_on = report.verdict == "leak" and not report.gone
    leak = report if goes_on else replace(before, verdict="leak")
    finding = next(finding for finding in memory_findings([leak]) if finding.kind == "leak")
    title, figures = _ending(trace, last, confirm_after, is_crash=last in crashes)
    often = [f"It hit the limit {counted(len(crashes), 'time')} in this log."] if len(crashes) > 1 else []
    cause = f", with the work of {listed(finding.models, 'or')}" if finding.models else ""
    pace = finding.summary if goes_on else f"It grew by {format_size(before.bytes_per_hour or 0)}/h{cause}."
    gone = gone_sentence(trace, log_end) if report.gone else None
    return replace(
        finding,
        severity="critical" if last in crashes or finding.severity == "critical" else "warning",
        title=title,
        summary=sentences(f"{title}{figures}.", pace, gone),
        evidence=(*often, "A new process frees the memory, but does not fix the leak."),
        remedy="Find the leak before it runs again, or it will come back." if gone else finding.remedy,
        outlook=finding.outlook if goes_on else gone,
        last_known=bool(gone),
    )


def gone_sentence(trace: Trace, log_end: float) -> str:
    return f"It is gone: the log goes on for {format_duration(log_end - trace.time[-1])} without it."


def _ending(trace: Trace, last: int, confirm_after: float, *, is_crash: bool) -> tuple[str, str]:
    """What happened and when, and the rest of that sentence."""
    later = trace.memory_bytes[last + 1 :]
    how = _reload_after(trace, last) or ("crashed or was restarted" if len(later) else "ended")
    figures = f": it held {format_size(_peak(trace, last))}"
    if is_crash and trace.limit_bytes is not None:
        limit = format_size(trace.limit_bytes[last])
        how, figures = "crashed", f", most likely for lack of memory{figures} of its {limit} limit"
    if len(later):  # a reload holds two copies for a while
        soon = int(np.count_nonzero(trace.time[last + 1 :] < trace.time[last] + confirm_after))
        figures += f", and then {format_size(later[: max(soon, SAMPLES_TO_FALL)].min())}"
    return f"{trace.name} leaked until it {how} at {format_moment(float(trace.time[last]))}", figures


def _peak(trace: Trace, row: int) -> float:
    return float(trace.details.get("max_bytes", trace.memory_bytes)[row])


def _is_full(trace: Trace, row: int) -> bool:
    return trace.limit_bytes is not None and bool(_peak(trace, row) >= AT_THE_LIMIT * trace.limit_bytes[row])


def _reload_after(trace: Trace, end: int) -> str | None:
    """In words, if a load of its model is what replaced the process. Only the daemon knows whose load it was."""
    origin, steps = trace.origin, np.diff(trace.time[max(end - 2, 0) : end + 2])
    if not origin or end == len(trace.time) - 1:
        return None
    near = SAMPLES_TO_FALL * steps[:-1].max(initial=steps.min())  # the last step may be an outage
    if any(
        abs(time - trace.time[end]) <= near for time in (origin.report.recycled_at if origin.report else ())
    ):
        return "was recycled"
    loads = trace.loads.get(origin.model or "", np.zeros(len(trace.time)))
    around = np.nan_to_num(loads[np.abs(trace.time - trace.time[end]) <= near])
    return "was reloaded" if around[-1] > around[0] else None


def _ends_of_processes(trace: Trace, confirm_after: float) -> list[int]:
    """The last row before each restart. Where starts are unknown, a fall that gives back most growth is one."""
    if trace.process_start is not None and np.isfinite(trace.process_start).any():
        starts = fill_forward(trace.process_start[:, None])[:, 0]
        ends = [int(row) for row in np.flatnonzero(np.abs(np.diff(starts)) > 0)]
        # A start or a reload passes through brief processes, whose figures are not the leak's.
        return ends[:1] + [
            end
            for earlier, end in pairwise(ends)
            if trace.time[end] - trace.time[earlier + 1] >= confirm_after
            or (_is_full(trace, end) and not _reload_after(trace, earlier))
        ]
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
