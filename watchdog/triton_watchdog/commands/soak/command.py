"""`soak`: a gate for CI."""

import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import click

from triton_watchdog.commands.child import interrupt_on_termination
from triton_watchdog.commands.display import console, print_report, text
from triton_watchdog.commands.options import json_option, with_settings
from triton_watchdog.commands.output_files import check_path, html_option, write, write_html
from triton_watchdog.commands.soak.baseline import read_baseline
from triton_watchdog.commands.soak.gate import evaluate
from triton_watchdog.commands.soak.markdown import summary
from triton_watchdog.commands.soak.recording import record
from triton_watchdog.commands.soak.result import EXIT_CODES, headline_of
from triton_watchdog.config.soak import SoakSettings
from triton_watchdog.core import logs
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Trace
from triton_watchdog.readers.trace_csv import write_trace

_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
@json_option
@html_option
@click.option("--traces", type=Path, metavar="DIR", help="Also write each series there, as a trace CSV.")
@click.option("--markdown", type=Path, metavar="OUT", help="Also write a summary for a pull request.")
@click.option(
    "--baseline", type=Path, metavar="FILE", help="Compare memory with an earlier run's --json output."
)
@with_settings(SoakSettings)
def soak(
    settings: SoakSettings,
    command: tuple[str, ...],
    as_json: bool,
    html: Path | None,
    traces: Path | None,
    markdown: Path | None,
    baseline: Path | None,
) -> int:
    """Watch Triton while a load command runs: a gate for CI.

    Exits with 1 on a leak, or on more memory than --baseline allows. Exits with 2 if the command or its
    requests failed, no request arrived, or the run was too short to tell; 90 s of load is a good start.
    """
    if not command:
        raise UserError("give a load command, as in: triton-watchdog soak -- perf_analyzer -m MODEL")
    earlier = read_baseline(baseline) if baseline else None
    if markdown:
        check_path("--markdown", markdown, (baseline, html))
    if html:
        check_path("--html", html, (baseline,))
    if traces:
        _write_traces(traces, [])
    logs.configure("error")
    interrupt_on_termination()
    progress = console(stderr=True)
    # Standard output holds nothing but the JSON.
    output = sys.stderr if as_json else None
    recording = record(settings, command, lambda line: progress.print(text(line, "dim")), stdout=output)
    result, report, all_traces = evaluate(recording, settings, earlier)
    conclusion = headline_of(result)
    print_report(report, as_json=as_json)
    console(stderr=as_json).print(text(conclusion.text, _STYLES[result.outcome]), soft_wrap=True)
    if markdown:
        write("--markdown", markdown, summary(result, report))
    if html:
        write_html(html, report, all_traces, outcome=conclusion)
    if traces:
        _write_traces(traces, all_traces)
    return EXIT_CODES[result.outcome]


def _write_traces(folder: Path, traces: Sequence[Trace]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for trace in traces:
            # Escaped, so that no two series share a file.
            name = quote(trace.name, safe="/", errors="replace").replace("/", "+")
            (folder / f"{name}.csv").write_text(write_trace(trace), "utf-8", errors="backslashreplace")
    except OSError as error:
        raise UserError(f"--traces: cannot write in {folder}: {error.strerror}") from None
