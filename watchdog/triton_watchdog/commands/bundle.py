"""`triton-watchdog bundle`."""

import time
from dataclasses import replace

import click

from triton_watchdog.alerts.silences import Silences
from triton_watchdog.commands.options import with_settings
from triton_watchdog.config.daemon import Settings
from triton_watchdog.config.state import StateSettings
from triton_watchdog.core import logs
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.report import DaemonReport
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import format_duration, parse_duration
from triton_watchdog.core.words import counted
from triton_watchdog.pipeline.tracker import SeriesTracker
from triton_watchdog.probing.heaps import Heaps
from triton_watchdog.record.bundle import write_bundle
from triton_watchdog.record.incidents import IncidentLog
from triton_watchdog.record.snapshot import Setup, Snapshot
from triton_watchdog.storage.reading import copy_of_state

NO_REPORT = "The daemon stored only its history, so this report has no findings. `analyze` gives them."


@click.command()
@click.argument("out", metavar="OUT.zip")
@with_settings(StateSettings)
def bundle(settings: StateSettings, out: str) -> int:
    """Pack the daemon's evidence for a model's owner or a bug report.

    It holds the report, traces, versions, settings and model configs, without secrets. The daemon may be
    running or dead. `analyze OUT.zip` reads it. With - as OUT.zip, it goes to standard output.
    """
    logs.configure("error")
    if out != "-" and not out.lower().endswith(".zip"):
        raise UserError(f"{out!r} does not end in .zip; name the file to write, as in `bundle evidence.zip`")
    store = copy_of_state(settings.state_path)
    snapshot = Snapshot(store)
    setup = snapshot.setup.load() or Setup()
    default = parse_duration(str(Settings.model_fields["confirm_after"].default))
    confirm_after = setup.settings.get("confirm_after", default)
    tracker, log = SeriesTracker(confirm_after, store), IncidentLog(store, confirm_after, None)
    report = snapshot.report.load()
    report = report or DaemonReport(None, tracker.reports(), (), (NO_REPORT,), tracker.latest_time)
    if report.time is None:
        raise UserError(f"the daemon has stored no sample in {settings.state_path} yet")
    age = format_duration(max(time.time() - report.time, 0))
    # Those of the last report may have expired since, and are part of its story all the same.
    silences = {one.model: one for one in (*report.silences, *Silences(settings.state_path).active())}
    report = replace(report, incidents=log.incidents, silences=tuple(silences.values()))

    def trace_of(name: str) -> Trace | None:
        trace = tracker.trace(name)
        return trace and trace.with_report_from(report.series)

    try:
        with click.open_file(out, "wb") as file:
            write_bundle(file, report, setup, trace_of, log.trace, Heaps(None, confirm_after, store).live)
    except OSError as error:
        raise UserError(f"cannot write {out}: {error.strerror}") from None
    counts = f"{counted(len(report.findings), 'finding')}, {counted(len(report.incidents), 'incident')}"
    click.echo(
        f"Wrote {out}: {counts} and {len(report.series)} series, as the daemon saved them {age} ago.",
        err=out == "-",
    )
    return 0
