"""`analyze`: judges saved logs."""

from pathlib import Path

import click

from triton_watchdog.cli.display import print_report
from triton_watchdog.cli.options import json_option, with_settings
from triton_watchdog.config.analyze import AnalyzeSettings
from triton_watchdog.readers.trace_csv import read_trace
from triton_watchdog.report import Report


@click.command()
@click.argument("files", nargs=-1, type=Path)
@json_option
@with_settings(AnalyzeSettings)
def analyze(settings: AnalyzeSettings, files: tuple[Path, ...], as_json: bool) -> int:
    """Judge saved logs."""
    from triton_watchdog.monitor import replay

    series = []
    for file in files:
        trace = read_trace(file.name, file.read_text())
        span = float(trace.time[-1] - trace.time[0])
        series.append(replay(trace, settings.confirm_after or min(1800, max(120, span / 3))))
    print_report(Report(None, tuple(series), ()), as_json=as_json)
    return int(any(one.verdict == "leak" for one in series))
