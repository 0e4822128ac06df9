"""What the web server may ask of the daemon."""

from typing import Protocol

from triton_watchdog.accounting.holders import holder
from triton_watchdog.core.findings import Incident
from triton_watchdog.core.report import DaemonReport, Report
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.heap.table import Heap


class View(Protocol):
    """Called from several threads at once."""

    def report(self) -> DaemonReport: ...

    def trace(self, name: str, seconds: float | None = None) -> Trace | None: ...

    def heap(self, name: str) -> Heap | None: ...

    def incident_trace(self, identity: str, until: float, /) -> Trace | None: ...

    def stalled(self) -> str | None: ...


def silent_triton(report: DaemonReport) -> str | None:
    """In words, if Triton runs but its API gives nothing."""
    state = next((one.state for one in report.sources if one.name == "triton"), "ok")
    return {"hung": "Triton does not answer", "failing": "Triton's API cannot be read"}.get(state)


def last_known_series(report: Report) -> set[str]:
    """Those whose verdict and growth describe the past."""
    gone = {one.name for one in report.series if report.is_gone(one)}
    if isinstance(report, DaemonReport) and report.triton_down_since:  # a GPU's total is still measured
        gone |= {one.name for one in report.series if is_rising(one) and not holder(one.name).client}
    named = [(name, finding.last_known) for finding in report.findings for name in finding.series]
    return gone | {name for name, old in named if old} - {name for name, old in named if not old}


def notable_incidents(report: DaemonReport) -> list[Incident]:
    """Routine actions have a list of their own, and would bury a death."""
    return [incident for incident in report.incidents if incident.kind != "action_done"]


def is_rising(series: SeriesReport) -> bool:
    return series.verdict in ("leak", "growing") and (series.bytes_per_hour or 0) > 0
