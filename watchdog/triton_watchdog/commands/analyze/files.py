"""Replays saved logs and bundles through the daemon's history and detector."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from triton_watchdog.commands.analyze.analysis import (
    USUAL_CONFIRM_AFTER,
    Analysis,
    duration_of,
    fit_confirm_after,
    format_moment,
)
from triton_watchdog.commands.analyze.crashes import crash_finding
from triton_watchdog.commands.analyze.daemon_traces import with_daemons_time_left, with_daemons_verdict
from triton_watchdog.commands.analyze.limits import timed
from triton_watchdog.config.analyze import AnalyzeSettings
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.findings import Finding, by_urgency
from triton_watchdog.core.report import Report
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import format_duration
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.explain.memory import memory_findings
from triton_watchdog.explain.stalls import trace_stalls
from triton_watchdog.pipeline.replay import replay
from triton_watchdog.readers.bundle import read_bundle
from triton_watchdog.readers.files import Log, read_log
from triton_watchdog.readers.hints import Hints
from triton_watchdog.readers.naming import distinct
from triton_watchdog.readers.progress import on_progress
from triton_watchdog.readers.source import STDIN, plain_text, read_bytes

Progress = Callable[[str, int, int], None]


def analyze_files(
    paths: Sequence[str],
    settings: AnalyzeSettings,
    progress: Progress = lambda *_: None,
    *,
    keep_traces: bool,
) -> Analysis:
    hints = Hints(settings.column, **settings.model_dump(include={field.name for field in fields(Hints)}))
    series: list[SeriesReport] = []
    findings: list[Finding] = []
    notes: list[str] = []
    traces: list[Trace] = []
    for path, name in zip(paths, _names(paths), strict=True):
        on_progress.set(partial(progress, f"{name}, lines read"))
        log = read_file(path, name, hints)
        notes += log.notes
        confirm_after = settings.confirm_after or _confirm_after(log, name, notes)
        if (duration := duration_of(log.traces)) < confirm_after:
            needed = format_duration(confirm_after)
            notes.append(
                f"{name}: {format_duration(duration)} is too short to tell; growth must last {needed}."
            )
        reports = _reports(log.traces, confirm_after, partial(progress, f"{name}, samples analyzed"), notes)
        series += reports
        findings += _findings(log.traces, reports, confirm_after, notes)
        traces += log.traces if keep_traces else []
    report = Report(None, tuple(series), by_urgency(findings), tuple(notes))
    return Analysis(report, report, traces)


def read_file(path: str, name: str, hints: Hints) -> Log:
    try:
        content = read_bytes(path)
        return read_bundle(content, name, hints) or read_log(plain_text(content), name, hints, path)
    except UserError as error:
        raise UserError(f"{'standard input' if path == STDIN else path}: {error}") from None


def _names(paths: Sequence[str]) -> list[str]:
    """A file's own name, with its folder where two files share one."""
    short = ["stdin" if path == STDIN else Path(path).name for path in paths]
    uses = Counter(short)
    names = [name if uses[name] == 1 else path for name, path in zip(short, paths, strict=True)]
    return distinct([name.encode(errors="surrogateescape").decode(errors="replace") for name in names])


def _confirm_after(log: Log, name: str, notes: list[str]) -> float:
    if origin := log.traces[0].origin:
        return origin.confirm_after
    duration = duration_of(log.traces)
    confirm_after = fit_confirm_after(USUAL_CONFIRM_AFTER, duration)
    if confirm_after < USUAL_CONFIRM_AFTER and confirm_after <= duration:
        notes.append(
            f"{name}: it covers only {format_duration(duration)}, so --confirm-after was shortened to "
            f"{format_duration(confirm_after)}. A warm-up that long looks like a leak."
        )
    return confirm_after


def _reports(
    traces: Sequence[Trace], confirm_after: float, progress: Callable[[int, int], None], notes: list[str]
) -> list[SeriesReport]:
    reports, done, total = [], 0, sum(len(trace.time) for trace in traces)

    def show(rows: int) -> None:
        progress(done + rows, total)

    for trace in traces:
        reports.append(with_daemons_verdict(replay(trace, confirm_after, show), trace, confirm_after, notes))
        done += len(trace.time)
    return [
        with_daemons_time_left(report, trace, confirm_after)
        for trace, report in zip(traces, timed(traces, reports), strict=True)
    ]


def _findings(
    traces: Sequence[Trace], reports: Sequence[SeriesReport], confirm_after: float, notes: list[str]
) -> list[Finding]:
    found: dict[str, list[Finding]] = {}
    for trace, report in zip(traces, reports, strict=True):
        found[trace.name] = memory_findings([report], stalls=trace_stalls(trace, confirm_after))
        if crash := crash_finding(trace, report, confirm_after):
            found[trace.name] = [crash, *(other for other in found[trace.name] if other.kind != "leak")]
        else:
            notes += _ended_leak(report)
    # A process's leak also shows in its GPU or container, and is one finding.
    in_whole = {name: {finding.kind for finding in findings} for name, findings in found.items()}
    for trace in traces:
        whole = trace.part_of or ""
        for index, finding in enumerate(found[trace.name]):
            if finding.kind in in_whole.get(whole, ()) and finding.kind != "model_stalled":
                found[whole] = [other for other in found[whole] if other.kind != finding.kind]
                found[trace.name][index] = replace(finding, series=(*finding.series, whole))
    # The series of a file share one queue, so each shows the same stall.
    every = (finding for findings in found.values() for finding in findings)
    return list({one.summary if one.kind == "model_stalled" else one.id: one for one in every}.values())


def _ended_leak(report: SeriesReport) -> Iterator[str]:
    leaks = [index for index, event in enumerate(report.events[:-1]) if event.verdict == "leak"]
    if leaks and report.verdict != "leak":
        began, ended = (format_moment(event.time) for event in report.events[leaks[-1] : leaks[-1] + 2])
        yield f"{report.name}: was a leak from {began} to {ended}, but is not one at the end."
