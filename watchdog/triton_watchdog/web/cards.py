"""Which charts the page shows, and over what time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triton_watchdog.accounting.holders import holder
from triton_watchdog.core.findings import Incident
from triton_watchdog.core.report import DaemonReport, Report
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import DAY, HOUR
from triton_watchdog.core.verdicts import WORST_FIRST, SeriesReport
from triton_watchdog.web.chart import Chart, draw
from triton_watchdog.web.view import is_rising

OVERVIEW_CHARTS, OVERVIEW_WIDE = 8, 2
WIDE_COLUMNS, NARROW_COLUMNS = 300, 80


@dataclass(frozen=True, slots=True)
class Card:
    series: SeriesReport
    wide: bool = False
    last_known: bool = False
    chart: Chart | None = None
    last_sample: float | None = None
    csv_link: str | None = None
    moment: str = "raised"  # what the upright in an incident's chart marks


def card(
    series: SeriesReport,
    trace: Trace | None,
    link: str | None,
    report: Report,
    *,
    wide: bool,
    last_known: bool,
) -> Card:
    deploys = report.deploys if isinstance(report, DaemonReport) else ()
    own = [one for one in deploys if holder(series.name).model in (None, one.model)]
    # A leak with no rate in its finding is being checked after a deploy.
    is_forecast = not last_known and all(
        one.bytes_per_hour
        for one in report.findings
        if one.kind == "leak" and series.name in one.series and own
    )
    columns = WIDE_COLUMNS if wide else NARROW_COLUMNS
    chart = draw(series, trace, columns, with_forecast=is_forecast, deploys=own) if trace else None
    last_sample = float(trace.time[-1]) if trace and len(trace.time) else series.last_seen
    return Card(series, wide, last_known, chart, last_sample, link)


def incident_card(incident: Incident, trace: Trace | None) -> Card | None:
    if trace is None:
        return None
    limits = np.empty(0) if trace.limit_bytes is None else trace.limit_bytes[np.isfinite(trace.limit_bytes)]
    series = SeriesReport(
        trace.name,
        limit_bytes=float(limits[-1]) if len(limits) else None,
        verdict="growing",  # for the scale, which would draw a slow leak flat otherwise
        bytes_per_hour=incident.bytes_per_hour,
        suspect=incident.suspect,
    )
    chart = draw(series, trace, NARROW_COLUMNS, with_forecast=False, moment=incident.since)
    moment = "last seen" if incident.noticed else "raised"
    return Card(series, True, True, chart, float(trace.time[-1]), moment=moment) if chart else None


def leading_series(report: Report) -> dict[str, int]:
    """The series that lead a finding, and that finding's place."""
    leads: dict[str, int] = {}
    for place, finding in enumerate(report.findings):
        if finding.series:
            leads.setdefault(finding.series[0], place)
    return leads


def ranked(report: Report) -> list[SeriesReport]:
    """The most urgent first. No figure that changes with each sample decides, or the charts would swap places."""
    leads = leading_series(report)
    return sorted(
        report.series,
        key=lambda one: (leads.get(one.name, math.inf), report.is_gone(one), WORST_FIRST.index(one.verdict)),
    )


def for_overview(ordered: Sequence[SeriesReport], wide: set[str]) -> list[SeriesReport]:
    """The worst, then the whole server's. With many models, their table leads to the rest."""
    if len(ordered) <= OVERVIEW_CHARTS:
        return list(ordered)
    chosen = [one for one in ordered if one.name in wide or not holder(one.name).model]
    return chosen[:OVERVIEW_CHARTS]


def length(series: SeriesReport, report: DaemonReport, asked: float | None) -> float:
    """Seconds back from now. The chart of a process that is gone ends where it did."""
    gone_for = (report.time or 0) - (series.last_seen or 0) if report.is_gone(series) else 0
    return gone_for + (asked or _fitting_length(series))


def _fitting_length(series: SeriesReport) -> float:
    """Long enough to show how the growth began, be it hours or weeks ago."""
    if not is_rising(series):
        return DAY
    age = series.last_seen - series.since if series.last_seen and series.since else 0
    to_gain_a_fifth = (series.memory_bytes or 0) / 5 / (series.bytes_per_hour or 1) * HOUR
    return max(6 * HOUR, 3 * age, to_gain_a_fifth)
