"""The files that commands write their reports to."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from triton_watchdog.core.errors import UserError
from triton_watchdog.core.report import Report
from triton_watchdog.core.samples import Trace
from triton_watchdog.web.headline import Headline

html_option = click.option(
    "--html", type=Path, metavar="OUT", help="Also write a report with charts, as one HTML file."
)


def check_path(flag: str, path: Path, inputs: Sequence[str | Path | None] = ()) -> None:
    """Call it before the work, which may take hours."""
    try:
        if path.is_dir() or not path.parent.is_dir():
            raise UserError(f"{flag}: {path} is not a file in an existing folder")
        is_input = path.resolve() in [Path(one).resolve() for one in inputs if one]
        # `--html *.csv` would put the report in place of the first log.
        if flag == "--html" and path.is_file() and (is_input or path.suffix not in (".html", ".htm")):
            with path.open("rb") as file:
                if file.read(64).strip()[:1] not in (b"", b"<"):
                    raise UserError(f"--html: {path} exists and is not HTML; name a new file for the report")
        elif is_input:
            raise UserError(f"{flag}: {path} is already given to another flag; name a new file")
    except OSError as error:
        raise UserError(f"{flag}: cannot use {path}: {error.strerror}") from None


def write(flag: str, path: Path, content: str) -> None:
    try:
        path.write_text(content, "utf-8", errors="backslashreplace")
    except OSError as error:
        raise UserError(f"{flag}: cannot write {path}: {error.strerror}") from None


def write_html(
    html: Path,
    report: Report,
    traces: Sequence[Trace],
    incident_traces: Mapping[tuple[str, float], Trace] | None = None,
    outcome: Headline | None = None,
) -> None:
    from triton_watchdog.web.page import render_file  # slow to import

    write("--html", html, render_file(report, traces, incident_traces, outcome))
