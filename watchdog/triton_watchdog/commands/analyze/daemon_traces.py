"""A trace from the daemon carries the daemon's report, for what its rows cannot show."""

from dataclasses import replace

from triton_watchdog.commands.analyze.analysis import without_time_left
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.verdicts import SeriesReport


def with_daemons_verdict(
    replayed: SeriesReport, trace: Trace, confirm_after: float, notes: list[str]
) -> SeriesReport:
    """The daemon saw every sample and the rest of the server, where a trace has means of old samples."""
    reported = _reported(trace, confirm_after)
    if not reported or _in_words(reported) == _in_words(replayed):
        return replayed
    notes.append(
        f"{trace.name}: shown is the daemon's verdict, {_in_words(reported)}, which rests on more than the trace "
        f"holds. Its rows alone give {_in_words(replayed)}."
    )
    return replace(without_time_left(reported), name=trace.name, limit_bytes=replayed.limit_bytes)


def with_daemons_time_left(report: SeriesReport, trace: Trace, confirm_after: float) -> SeriesReport:
    """The daemon knew all that used the limit, where a file may hold only one series of it."""
    reported = _reported(trace, confirm_after)
    if not reported or reported.limit_bytes != report.limit_bytes:
        return report
    if reported.seconds_to_limit is None and reported.recent_seconds_to_limit is None:
        return report
    return replace(
        report,
        seconds_to_limit=reported.seconds_to_limit,
        seconds_to_limit_range=reported.seconds_to_limit_range,
        recent_seconds_to_limit=reported.recent_seconds_to_limit,
    )


def _reported(trace: Trace, confirm_after: float) -> SeriesReport | None:
    return trace.origin.report if trace.origin and trace.origin.confirm_after == confirm_after else None


def _in_words(report: SeriesReport) -> str:
    cause = ", ".join(filter(None, (report.driver, report.suspect)))
    return f"{report.verdict} ({cause})" if cause else report.verdict
