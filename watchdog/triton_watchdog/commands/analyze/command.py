"""`analyze`: finds leaks in saved logs, or in a fleet's history in Prometheus."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click
from click.core import ParameterSource
from rich.markup import escape
from rich.progress import Progress

from triton_watchdog.commands import EXIT_CANNOT
from triton_watchdog.commands.analyze.files import analyze_files
from triton_watchdog.commands.display import console, print_report
from triton_watchdog.commands.options import json_option, with_settings
from triton_watchdog.commands.output_files import check_path, html_option, write_html
from triton_watchdog.config.analyze import AnalyzeSettings
from triton_watchdog.config.fields import flag_name
from triton_watchdog.core import logs
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.report import SavedReport
from triton_watchdog.readers.source import STDIN

PROGRESS_SECONDS = 10  # between lines, where there is no terminal
_FOR_FILES = ("column", "unit", "time_column", "date_order", "decimal", "pattern")
_FOR_FLEETS = ("prometheus", "selector", "since", "until", "query")


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@json_option
@html_option
@with_settings(AnalyzeSettings)
def analyze(settings: AnalyzeSettings, files: tuple[str, ...], as_json: bool, html: Path | None) -> int:
    """Find leaks in saved logs, or in every pod in Prometheus.

    Reads what nvidia-smi, top, ps, free, vmstat, pidstat, docker stats, kubectl top, gpustat, tegrastats,
    dcgmi, psrecord and mprof print; saved /metrics pages; traces and bundles; Grafana exports; JSON lines;
    lines such as rss=1300 MiB; and any table with a time and a memory column. --pattern reads the rest. A file
    may be gzipped or come from standard input (-), and may hold 128 MiB, 2,000,000 lines and 2,000 series.
    """
    logs.configure("error")
    if html:
        check_path("--html", html, files)
    if settings.prometheus and not files:
        _refuse_flags(_FOR_FILES, "is for files; with --prometheus, see --query")
        from triton_watchdog.commands.analyze.fleet import analyze_fleet  # slow to import

        with _progress() as progress:
            analysis = analyze_fleet(settings, partial(progress, "Pods analyzed"), keep_traces=bool(html))
    else:
        _refuse_flags(_FOR_FLEETS, "is for Prometheus: give either files or --prometheus URL")
        if not files and (sys.stdin is None or sys.stdin.isatty()):
            raise UserError("give a file to analyze, or --prometheus URL")
        with _progress() as progress:
            analysis = analyze_files(files or (STDIN,), settings, progress, keep_traces=bool(html))
    if isinstance(analysis.report, SavedReport) and not as_json:
        from triton_watchdog.commands.daemon_display import print_daemon_report  # slow to import

        print_daemon_report(analysis.report)
    else:
        print_report(analysis.report if as_json else analysis.summary, as_json=as_json)
    if html:
        write_html(html, analysis.report, analysis.traces, analysis.incident_traces)
    return analysis.report.exit_code or (0 if analysis.is_complete else EXIT_CANNOT)


def _refuse_flags(keys: tuple[str, ...], reason: str) -> None:
    """Variables and the config file may serve both uses; a flag that does nothing is a mistake."""
    for key in keys:
        if click.get_current_context().get_parameter_source(key) is ParameterSource.COMMANDLINE:
            raise UserError(f"{flag_name(key)} {reason}")


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal, and else a line now and then."""
    last = time.monotonic()

    def show(label: str, done: int, total: int) -> None:
        nonlocal last
        bar.update(task, description=escape(label), completed=done, total=total)
        if bar.disable and time.monotonic() - last > PROGRESS_SECONDS:
            last = time.monotonic()
            click.echo(f"{label}: {done:,} of {total:,}", err=True)

    with Progress(console=console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Reading", total=None)
        yield show
