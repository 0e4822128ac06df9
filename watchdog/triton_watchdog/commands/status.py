"""`triton-watchdog status`."""

import json
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import click
from pydantic import TypeAdapter
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from triton_watchdog.commands import display
from triton_watchdog.commands.options import json_option, with_settings
from triton_watchdog.config.daemon import ListenSettings
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.http import HttpClient, HttpError
from triton_watchdog.core.report import Cost, DaemonReport
from triton_watchdog.core.units import MIB, format_size
from triton_watchdog.web import wording
from triton_watchdog.web.models import model_rows
from triton_watchdog.web.view import last_known_series, notable_incidents

TIMEOUT = 10
SHOWN = 5  # of the incidents, and of the actions
_SIZES: dict[str, Callable[[Cost], float | None]] = {
    "After load": lambda cost: cost.after_load_bytes,
    "Peak": lambda cost: cost.peak_bytes,
    "Retained": lambda cost: cost.retained_bytes,
}
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "*": "127.0.0.1", "::": "::1"}


@click.command()
@with_settings(ListenSettings)
@json_option
def status(settings: ListenSettings, as_json: bool) -> int:
    """Show the running daemon's findings."""
    document, report = _fetch(*settings.address)
    if as_json:
        display.print_json(document)
    else:
        _show(report)
    return report.exit_code


def _fetch(host: str, port: int) -> tuple[Any, DaemonReport]:
    host = _LOOPBACK.get(host, host)
    base = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    daemon = HttpClient(base, timeout=TIMEOUT, max_bytes=256 * MIB)
    try:
        reply = daemon.request("GET", "/api/v1/status")
        if reply.status == 403:
            raise UserError(
                f"{base} refuses this peer; run `status` beside the daemon, "
                f"or start that with --expose-page {urlsplit(base).netloc.rpartition(':')[0]}"
            )
        document = json.loads(reply.body)
        report = TypeAdapter(DaemonReport).validate_python(document)
        health = daemon.request("GET", "/healthz")
    except HttpError:
        raise UserError(
            f"no daemon answers at {base}; start `triton-watchdog run`, or pass its --listen"
        ) from None
    except ValueError:
        raise UserError(f"what answers at {base} is not triton-watchdog; check --listen") from None
    if health.status != 200:
        raise UserError(f"the daemon at {base} has stopped sampling, so its findings are out of date")
    return document, report


def _show(report: DaemonReport) -> None:
    version = f", Triton {report.triton_version}" if report.triton_version else ""
    head = [display.text(f"{report.server}{version}", "bold")]
    if report.triton_down_since:
        since = wording.date(report.triton_down_since)
        head.append(Text(f"Triton is down since {since}. What follows is the last known state.", "bold red"))
    head += map(display.text, wording.rooms(report))
    screen = display.console()
    screen.print(Group(*head, Text()))
    screen.print(display.findings_view(report))
    series = [display.series_table(report.series, last_known_series(report))] if report.series else []
    for block in (_models(report), series, _incidents(report)):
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
            display.verdict_text(row.verdict, row.verdict_words, last_known=row.last_known),
            Text("\n".join(row.trend) or "-"),
        ]
        costs = row.costs.items()
        sizes = ("\n".join(display.size_text(size(cost)) for _, cost in costs) for size in _SIZES.values())
        cells = ("\n".join(row.costs), *sizes, "\n".join(cost.basis for _, cost in costs))
        table.add_row(*about, *(cell or "-" for cell in cells))
        notes += [f"{row.name}: {'; '.join(row.notes)}"] if row.notes else []
    notes += filter(None, (wording.sleepers(report), wording.needed_limit(report)))
    return [table, *map(display.text, notes)]


def _incidents(report: DaemonReport) -> list[RenderableType]:
    incidents = notable_incidents(report)
    if not incidents:
        return []
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for incident in incidents[:SHOWN]:
        grid.add_row(wording.when(incident), display.text(incident.summary))
    more = f" (the latest {SHOWN} of {len(incidents)}; --json has all)" if len(incidents) > SHOWN else ""
    return [Text(f"Incidents{more}", "bold"), grid]


def _other_lines(report: DaemonReport) -> Iterator[str]:
    for silence in report.silences:
        comment = f": {silence.comment}" if silence.comment else ""
        yield f"Silenced: {silence.model}, until {wording.date(silence.until)}{comment}"
    for use in wording.fullest(report.resources):
        yield f"Nearest to its limit of {use.resource.replace('_', ' ')}: {use.role}, {wording.usage(use)}"
    for action in report.actions[-SHOWN:]:
        freed = (action.host_bytes_freed or 0) + (action.gpu_bytes_freed or 0)
        outcome = action.outcome + (f", {format_size(freed)} freed" if freed > 0 else "")
        yield f"Action: {action.action} {action.model}: {outcome}"
    yield from report.notes
    yield "Sources: " + ", ".join(f"{one.name} {one.state}" for one in report.sources)
