"""A daemon's whole report on a terminal: live for `status`, or from a bundle."""

from collections.abc import Callable, Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from triton_watchdog.commands import display
from triton_watchdog.core.dates import date
from triton_watchdog.core.report import Cost, DaemonReport, SavedReport
from triton_watchdog.core.units import format_size
from triton_watchdog.web import wording
from triton_watchdog.web.models import ModelRow, model_rows
from triton_watchdog.web.view import last_known_series, notable_incidents, silent_triton

SHOWN = 5  # of the incidents, and of the actions
_SIZES: dict[str, Callable[[Cost], float | None]] = {
    "After load": lambda cost: cost.after_load_bytes,
    "Peak": lambda cost: cost.peak_bytes,
    "Retained": lambda cost: cost.retained_bytes,
}


def print_daemon_report(report: DaemonReport) -> None:
    version = f", Triton {report.triton_version}" if report.triton_version else ""
    head = [display.text(f"{report.server}{version}", "bold")]
    if report.triton_down_since:
        since = wording.down_since(report)
        head.append(Text(f"Triton is down {since}. What follows is the last known state.", "bold red"))
    elif silent := silent_triton(report):
        head.append(Text(f"{silent}. {wording.WHILE_SILENT}", "bold yellow"))
    head += map(display.text, wording.rooms(report))
    screen = display.console()
    screen.print(Group(*head, Text()))
    is_saved = isinstance(report, SavedReport)
    if is_saved and report.incidents and not report.findings:
        screen.print(Text("Nothing was open when the record ended.\n"))
    else:
        screen.print(display.findings_view(report))
    series = [display.series_table(report.series, last_known_series(report))] if report.series else []
    models, incidents = _models(report), _incidents(report)
    for block in (incidents, models, series) if is_saved else (models, series, incidents):
        if block:
            screen.print(Group(*block, Text()))
    screen.print(Group(*map(display.text, _other_lines(report))))


def _models(report: DaemonReport) -> list[RenderableType]:
    if not report.models:
        return []
    table = Table(box=None, pad_edge=False)
    for heading in ("Model", "Backend", "Verdict", "Trend", "Memory", *_SIZES, "Basis"):
        table.add_column(heading, justify="right" if heading in _SIZES else "left", overflow="fold")
    notes = []
    for row in model_rows(report):
        about = [
            display.text(f"{row.name} ({row.state})" if row.state else row.name),
            display.text(row.status.backend or "-"),
            _verdict(row),
            Text("\n".join(row.trend) or "-"),
        ]
        costs = row.costs.items()
        sizes = ("\n".join(display.size_text(size(cost)) for _, cost in costs) for size in _SIZES.values())
        cells = ("\n".join(row.costs), *sizes, "\n".join(cost.basis for _, cost in costs))
        table.add_row(*about, *(cell or "-" for cell in cells))
        notes += [f"{row.name}: {'; '.join(row.notes)}"] if row.notes else []
    notes += filter(None, (wording.sleepers(report), wording.needed_limit(report)))
    return [table, *map(display.text, notes)]


def _verdict(row: ModelRow) -> Text:
    lines = [display.verdict_text(one.severity, name, last_known=False) for name, one in row.problems.items()]
    if row.shows_verdict:
        lines.append(display.verdict_text(row.verdict, row.verdict_words, last_known=row.last_known))
    return Text("\n").join(lines or [Text("-")])


def _incidents(report: DaemonReport) -> list[RenderableType]:
    incidents = notable_incidents(report)
    if not incidents:
        return []
    grid = Table.grid(padding=(0, 2))
    grid.add_column(max_width=32)
    grid.add_column(overflow="fold")
    for incident in incidents[:SHOWN]:
        grid.add_row(wording.when(incident), display.text(incident.summary))
        if isinstance(report, SavedReport):
            for line in incident.evidence:
                grid.add_row("", display.text(line, "dim"))
    more = f" (the latest {SHOWN} of {len(incidents)}; --json has all)" if len(incidents) > SHOWN else ""
    return [Text(f"Incidents{more}", "bold"), grid]


def _other_lines(report: DaemonReport) -> Iterator[str]:
    for silence in report.silences:
        comment = f": {silence.comment}" if silence.comment else ""
        yield f"Silenced: {silence.model}, until {date(silence.until)}{comment}"
    for use in wording.fullest(report.resources):
        yield f"Nearest to its limit of {use.resource.replace('_', ' ')}: {use.role}, {wording.usage(use)}"
    for action in report.actions[-SHOWN:]:
        freed = (action.host_bytes_freed or 0) + (action.gpu_bytes_freed or 0)
        outcome = action.outcome + (f", {format_size(freed)} freed" if freed > 0 else "")
        yield f"Action: {action.action} {action.model}: {outcome}, at {date(action.time)}"
    yield from report.notes
    yield "Sources: " + ", ".join(f"{one.name} {one.state}" for one in report.sources)
