"""Reports on a terminal. Names and errors are printed as text, never as markup or escape codes."""

import json
from collections.abc import Collection, Iterable
from typing import Any

import click
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from triton_watchdog.core.findings import Finding
from triton_watchdog.core.report import Report
from triton_watchdog.core.units import format_duration, format_size
from triton_watchdog.core.verdicts import SeriesReport

PIPED_WIDTH = 120
_STYLES = {"critical": "bold red", "warning": "bold yellow", "info": "cyan"}
_STYLES |= {"leak": "bold red", "growing": "yellow", "stable": "green", "warming_up": "dim"}


def console(*, stderr: bool = False) -> Console:
    screen = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not screen.is_terminal:
        screen.width = PIPED_WIDTH
    return screen


def text(value: str, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in value), style)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, allow_nan=False))


def print_report(report: Report, *, as_json: bool) -> None:
    if as_json:
        print_json(report.to_json())
    else:
        console().print(report_view(report))


def report_view(report: Report) -> RenderableType:
    parts = [findings_view(report)]
    if report.series:
        parts.append(series_table(report.series))
    return Group(*parts, *(text(note, "dim") for note in report.notes))


def findings_view(report: Report) -> RenderableType:
    views = [finding_view(finding, silenced=report.is_silenced(finding)) for finding in report.findings]
    return Group(*views) if views else Text("No findings.\n")


def finding_view(finding: Finding, *, silenced: bool = False) -> RenderableType:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(width=len("CRITICAL"))
    grid.add_column(overflow="fold")
    marks = "(last known) " * finding.last_known + "(silenced) " * silenced
    grid.add_row(Text(finding.severity.upper(), _STYLES[finding.severity]), text(marks + finding.summary))
    for line in finding.evidence:
        grid.add_row("", text(line, "dim"))
    if finding.remedy:
        grid.add_row("", text(f"What to do: {finding.remedy}"))
    return Padding(grid, (0, 0, 1, 0), expand=False)


def series_table(all_series: Iterable[SeriesReport], last_known: Collection[str] = ()) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("Series", "Memory", "Verdict", "Driver", "Model", "Per request", "Per hour", "Time left"):
        is_number = heading in ("Memory", "Per request", "Per hour", "Time left")
        table.add_column(heading, justify="right" if is_number else "left", overflow="fold")
    for series in all_series:
        is_old = series.name in last_known or bool(series.gone)
        rising = series.verdict in ("leak", "growing") and not is_old
        table.add_row(
            text(series.name),
            "gone" if series.gone else size_text(series.memory_bytes),
            verdict_text(series.verdict, series.verdict, last_known=is_old),
            series.driver or "-",
            text(series.suspect or " or ".join(series.candidates) or "-"),
            size_text(series.bytes_per_request),
            size_text(series.bytes_per_hour if rising else None),
            "-" if is_old or series.seconds_to_limit is None else format_duration(series.seconds_to_limit),
        )
    return table


def verdict_text(verdict: str | None, words: str, *, last_known: bool) -> Text:
    if last_known:
        return Text(f"{words} (last known)", "dim")
    return Text(words or "-", _STYLES.get(verdict or "", ""))


def size_text(size: float | None) -> str:
    return "-" if size is None else format_size(size)
