"""Replays saved logs and bundles through the daemon's history and detector."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from triton_watchdog.accounting.time_left import without_time_left
from triton_watchdog.commands.analyze.analysis import (
    TIME_LEFT,
    USUAL_CONFIRM_AFTER,
    Analysis,
    duration_of,
    end_of,
    fit_confirm_after,
    format_moment,
    lasts_until,
    timed,
)
from triton_watchdog.commands.analyze.crashes import crash_finding, gone_sentence
from triton_watchdog.commands.analyze.jumps import jump_finding
from triton_watchdog.commands.analyze.log_end import with_end_of_loop
from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.dates import date
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.findings import Finding, by_urgency
from triton_watchdog.core.report import Report, SavedReport
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import format_duration
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.explain.memory import memory_findings
from triton_watchdog.explain.stalls import trace_stalls
from triton_watchdog.pipeline.replay import replay
from triton_watchdog.readers.bundle import Bundle, read_bundle
from triton_watchdog.readers.files import Log, read_log
from triton_watchdog.readers.naming import distinct
from triton_watchdog.readers.source import STDIN, on_progress, plain_text, read_bytes

MAX_ON_RECORD = 5


def analyze_files(
    paths: Sequence[str],
    settings: Hints,
    progress: Callable[[str, int, int], None] = lambda *_: None,
    *,
    keep_traces: bool,
) -> Analysis:
    series: list[SeriesReport] = []
    findings: list[Finding] = []
    notes: list[str] = []
    traces: list[Trace] = []
    for path, name in zip(paths, _names(paths), strict=True):
        on_progress.set(partial(progress, f"{name}, lines read"))
        log = read_file(path, name, settings)
        if isinstance(log, Bundle):
            if len(paths) == 1 and (told := _as_the_daemon_told_it(log, settings)):
                return told
            log = Log(log.log.traces, [*log.log.notes, *_on_record(log.report, name)])
        notes += log.notes
        if not log.traces:
            continue
        confirm_after = _confirm_after(log.traces, settings.confirm_after, name, notes)
        reports = _reports(log.traces, confirm_after, partial(progress, f"{name}, samples analyzed"), notes)
        series += reports
        findings += _findings(log.traces, reports, confirm_after, notes)
        traces += log.traces if keep_traces else []
    report = Report(None, tuple(series), by_urgency(findings), tuple(notes))
    return Analysis(report, report, traces)


def read_file(path: str, name: str, hints: Hints) -> Log | Bundle:
    try:
        content = read_bytes(path)
        if bundle := read_bundle(content, name, hints):
            return bundle
        text = plain_text(content)
        return with_end_of_loop(read_log(text, name, hints, path), text, hints)
    except UserError as error:
        raise UserError(f"{'standard input' if path == STDIN else path}: {error}") from None


def _as_the_daemon_told_it(bundle: Bundle, hints: Hints) -> Analysis | None:
    """None where the flags ask for another judgement of its traces."""
    traces, report = bundle.log.traces, bundle.report
    usual = (None, *(trace.origin.confirm_after for trace in traces if trace.origin))
    if report is None or hints.limit or hints.confirm_after not in usual:
        return None
    ends = f"The record ends at {date(report.time)}. Findings are as they stood then."
    report = replace(report, notes=(*bundle.log.notes, ends, *report.notes))
    return Analysis(report, report, traces, incident_traces=bundle.incident_traces)


def _on_record(report: SavedReport | None, name: str) -> list[str]:
    """What no trace can show."""
    known = (*report.findings, *report.incidents) if report else ()
    deaths = dict.fromkeys(f"{date(one.since)}: {one.summary}" for one in known if one.rules.about == "death")
    return [f"{name}: the daemon's record says, of {death}" for death in list(deaths)[:MAX_ON_RECORD]]


def _names(paths: Sequence[str]) -> list[str]:
    """A file's own name, with its folder where two files share one."""
    short = ["stdin" if path == STDIN else Path(path).name for path in paths]
    uses = Counter(short)
    names = [name if uses[name] == 1 else path for name, path in zip(short, paths, strict=True)]
    return distinct([name.encode(errors="surrogateescape").decode(errors="replace") for name in names])


def _confirm_after(traces: Sequence[Trace], given: float | None, name: str, notes: list[str]) -> float:
    given = given or (origin.confirm_after if (origin := traces[0].origin) else None)
    confirm_after, duration = given or fit_confirm_after(USUAL_CONFIRM_AFTER, traces), duration_of(traces)
    covered, needed = format_duration(duration), format_duration(confirm_after)
    if duration < confirm_after:
        notes.append(f"{name}: {covered} is too short to tell; growth must last {needed}.")
    elif not given and confirm_after < USUAL_CONFIRM_AFTER:
        notes.append(
            f"{name}: it covers only {covered}, so --confirm-after was shortened to {needed}. "
            "A warm-up that long looks like a leak."
        )
    return confirm_after


def _reports(
    traces: Sequence[Trace], confirm_after: float, progress: Callable[[int, int], None], notes: list[str]
) -> list[SeriesReport]:
    """A trace from the daemon carries the daemon's report, for what its rows cannot show."""
    reports, done, total = [], 0, sum(len(trace.time) for trace in traces)
    origins = (trace.origin for trace in traces)
    daemons = [one.report if one and one.confirm_after == confirm_after else None for one in origins]

    def show(rows: int) -> None:
        progress(done + rows, total)

    for trace, reported in zip(traces, daemons, strict=True):
        report = replay(trace, confirm_after, show)
        # The daemon saw every sample and the rest of the server, where a trace has means of old samples.
        if reported and _in_words(reported) != _in_words(report):
            notes.append(
                f"{trace.name}: shown is the daemon's verdict, {_in_words(reported)}, which rests on more than the "
                f"trace holds. Its rows alone give {_in_words(report)}."
            )
            report = replace(without_time_left(reported), name=trace.name, limit_bytes=report.limit_bytes)
        reports.append(report)
        done += len(trace.time)
    end, reports = end_of(traces), list(map(_with_daemons_time_left, timed(traces, reports), daemons))
    return [
        replace(report, gone=False)
        if lasts_until(trace, end)
        else replace(without_time_left(report), gone=True)
        for trace, report in zip(traces, reports, strict=True)
    ]


def _with_daemons_time_left(report: SeriesReport, reported: SeriesReport | None) -> SeriesReport:
    """The daemon knew all that used the limit, where a file may hold only one series of it."""
    if reported and reported.limit_bytes == report.limit_bytes and reported != without_time_left(reported):
        return replace(report, **{field: getattr(reported, field) for field in TIME_LEFT})
    return report


def _in_words(report: SeriesReport) -> str:
    cause = ", ".join(filter(None, (report.driver, report.suspect)))
    return f"{report.verdict} ({cause})" if cause else report.verdict


def _findings(
    traces: Sequence[Trace], reports: Sequence[SeriesReport], confirm_after: float, notes: list[str]
) -> list[Finding]:
    found: dict[str, list[Finding]] = {}
    end = end_of(traces)
    for trace, report in zip(traces, reports, strict=True):
        gone = gone_sentence(trace, end) if report.gone else None
        found[trace.name] = (
            [] if gone else memory_findings([report], stalls=trace_stalls(trace, confirm_after))
        )
        if crash := crash_finding(trace, report, confirm_after, end):
            found[trace.name] = [crash, *(other for other in found[trace.name] if other.kind != "leak")]
        else:
            notes += _ended_leak(report)
            if all(one.severity == "info" for one in found[trace.name]):
                found[trace.name] += filter(None, [jump_finding(trace, confirm_after, gone)])
    # A process's leak also shows in its GPU or container, and is one finding.
    in_whole = {name: {finding.kind for finding in findings} for name, findings in found.items()}
    leaking = {report.name for report in reports if report.verdict == "leak"}
    for trace, report in zip(traces, reports, strict=True):
        whole = trace.part_of or ""
        if report.gone and whole in leaking:  # that is some other process's leak by now
            continue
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
