"""The page: live at `/`, or as one file. It is drawn here, so it reads without scripts or other hosts."""

import base64
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from triton_watchdog.core.findings import Finding, Incident
from triton_watchdog.core.observation import MODEL_ROLE
from triton_watchdog.core.report import DaemonReport, Report, ResourceUse
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import MIB
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.readers.trace_csv import write_trace
from triton_watchdog.web import cards, wording
from triton_watchdog.web.cards import Card
from triton_watchdog.web.headline import Headline, headline
from triton_watchdog.web.models import ModelRow, model_rows
from triton_watchdog.web.query import PageQuery, parse_length
from triton_watchdog.web.templating import render
from triton_watchdog.web.view import View, last_known_series, notable_incidents

OVERVIEW_MODELS, OVERVIEW_INCIDENTS = 30, 3
FILE_WIDE_CARDS = 10
EMBEDDED_CSV_BYTES = 6 * MIB  # the file must stay small enough to attach to a bug report


@dataclass(frozen=True, slots=True)
class Selection:
    """What one view of the page shows. A part that is None is left out, heading and all."""

    findings: Sequence[Finding] = ()
    rows: Sequence[ModelRow] | None = None
    series: Sequence[SeriesReport] | None = None
    incidents: Sequence[Incident] | None = None
    resources: Sequence[ResourceUse] = ()


def render_live(view: View, report: DaemonReport, query: PageQuery, runbook_url: str | None = None) -> str:
    ordered, old, asked = cards.ranked(report), last_known_series(report), parse_length(query.last)
    wide = set(list(cards.leading_series(report))[: cards.OVERVIEW_WIDE])
    shown = _select(report, query, ordered, wide)

    def live_card(series: SeriesReport) -> Card:
        is_wide = bool(query.series or query.model) or (query.is_overview and series.name in wide)
        trace = view.trace(series.name, cards.length(series, report, asked))
        # Always the whole history, since `analyze` needs all that the daemon saw.
        link = f"api/v1/trace?series={quote(series.name, errors='surrogateescape')}"
        return cards.card(
            series, trace, link, report, wide=is_wide or len(ordered) <= 2, last_known=series.name in old
        )

    def incident_card(incident: Incident) -> Card | None:
        return cards.incident_card(incident, view.incident_trace(incident.id, incident.until or 0))

    return _render(
        report,
        shown,
        [live_card(series) for series in shown.series or ()],
        headline(report, view.stalled()),
        query=query,
        incident_card=incident_card,
        runbook_url=runbook_url or "runbook",
    )


def render_file(
    report: Report,
    traces: Sequence[Trace],
    incident_traces: Mapping[tuple[str, float], Trace] | None = None,
    outcome: Headline | None = None,
) -> str:
    """An `outcome` takes the place of the headline that the findings would give."""
    from triton_watchdog.web import runbook

    by_name, room = {trace.name: trace for trace in traces}, EMBEDDED_CSV_BYTES
    ordered, leads, old = cards.ranked(report), cards.leading_series(report), last_known_series(report)
    drawn = []
    for rank, series in enumerate(ordered):
        trace, link = by_name.get(series.name), None
        if trace is not None and _csv_size(trace) <= room:
            content = write_trace(trace).encode(errors="backslashreplace")
            room -= len(content)
            link = "data:text/csv;base64," + base64.b64encode(content).decode()
        wide = rank < FILE_WIDE_CARDS and (series.name in leads or len(ordered) <= 2)
        drawn.append(cards.card(series, trace, link, report, wide=wide, last_known=series.name in old))
    shown = Selection(report.findings, series=ordered)
    if isinstance(report, DaemonReport):
        routine = [one for one in report.incidents if one.kind == "action_done"]
        incidents = [*notable_incidents(report), *routine]
        resources = wording.fullest(report.resources)
        shown = Selection(report.findings, model_rows(report) or None, ordered, incidents, resources)

    def incident_card(incident: Incident) -> Card | None:
        return cards.incident_card(incident, (incident_traces or {}).get((incident.id, incident.until or 0)))

    sections = runbook.render({one.kind for one in (*report.findings, *(shown.incidents or ()))})
    return _render(
        report,
        shown,
        drawn,
        outcome or headline(report),
        incident_card=incident_card,
        runbook_sections=sections,
    )


@functools.cache
def render_runbook() -> str:
    from triton_watchdog.web import runbook  # a Markdown parser is megabytes that most daemons never need

    return render("runbook.html", runbook=runbook.render())


def _select(report: DaemonReport, query: PageQuery, ordered: list[SeriesReport], wide: set[str]) -> Selection:
    if query.series:
        findings = [one for one in report.findings if query.series in one.series]
        return Selection(findings, series=[one for one in ordered if one.name == query.series])
    if query.model:
        rows = [row for row in model_rows(report) if row.name == query.model]
        return Selection(
            [one for one in report.findings if query.model in one.models],
            rows,
            [series for row in rows for series in row.series] or None,
            [one for one in report.incidents if query.model in one.models][:OVERVIEW_INCIDENTS] or None,
            [use for use in report.resources if use.role == MODEL_ROLE + query.model],
        )
    if query.show == "charts":
        return Selection(series=query.paged(ordered))
    if query.show == "incidents":
        return Selection(incidents=query.paged(report.incidents))
    rows = query.arranged(model_rows(report))
    if query.show == "models":
        return Selection(rows=rows)
    return Selection(
        report.findings,
        rows[:OVERVIEW_MODELS] if report.models else None,
        cards.for_overview(ordered, wide),
        notable_incidents(report)[:OVERVIEW_INCIDENTS],
        wording.fullest(report.resources),
    )


def _render(
    report: Report,
    shown: Selection,
    drawn: Sequence[Card],
    top: Headline,
    *,
    query: PageQuery | None = None,
    runbook_url: str = "",
    **context: object,
) -> str:
    """A file has no `query`, and carries its own part of the runbook."""
    return render(
        "page.html",
        report=report,
        daemon=report if isinstance(report, DaemonReport) else None,
        headline=top,
        paces=wording.paces(shown.findings),
        shown=shown,
        OVERVIEW_MODELS=OVERVIEW_MODELS,
        cards=drawn,
        charted={card.series.name for card in drawn},
        query=query,
        runbook_url=runbook_url,
        **context,
    )


def _csv_size(trace: Trace) -> int:
    """An estimate, which spares writing a file that will not fit."""
    return len(trace.time) * (40 + 8 * (sum(map(len, trace.counters.values())) + len(trace.details)))
