"""Reports for the tests of the metrics and the page, and a web server that serves one."""

from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from triton_watchdog.core.findings import CodeLine, Deploy, Finding, Incident
from triton_watchdog.core.report import (
    ActionRecord,
    ActionTotal,
    Cost,
    DaemonReport,
    ModelStatus,
    ResourceUse,
    Room,
    Silence,
    SinkStatus,
    Sleep,
    SourceStatus,
)
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import DAY, GIB, HOUR, KIB, MIB
from triton_watchdog.core.verdicts import Event, SeriesReport
from triton_watchdog.web.server import WebServer

NOW = 1_780_000_000.0


def full_report(model="stream"):
    """One leak, on a server where nothing else has happened."""
    leaking = SeriesReport(
        "host/tritonserver",
        samples=720,
        last_seen=NOW,
        memory_bytes=6 * GIB,
        limit_bytes=16 * GIB,
        verdict="leak",
        driver="requests",
        suspect=model,
        candidates=(model,),
        bytes_per_request=10 * KIB,
        bytes_per_load=MIB,
        bytes_per_hour=2 * GIB,
        bytes_per_hour_range=(1.6 * GIB, 2.5 * GIB),
        idle_bytes_per_hour=0,
        loaded_bytes_per_hour=3 * GIB,
        seconds_to_limit=5 * HOUR,
        seconds_to_limit_range=(4 * HOUR, 6.25 * HOUR),
        retained_bytes=4 * GIB,
        events=(Event(NOW - 1.5 * HOUR, "growing"), Event(NOW - HOUR, "leak")),
    )
    finding = Finding(
        "leak/host",
        "leak",
        "critical",
        f"Leak in tritonserver (host memory): 10 KiB per request to `{model}`.",
        f"Reload {model}.",
        since=NOW - HOUR,
        series=(leaking.name,),
        models=(model,),
        evidence=(f"Flat while {model} is idle.",),
        driver="requests",
        suspect=model,
        bytes_per_hour=2 * GIB,
        seconds_to_limit=5 * HOUR,
        title="Leak in tritonserver (host memory)",
    )
    return DaemonReport(
        "triton-7d9f",
        (SeriesReport(f"host/model/{model}", 720, NOW, 90 * MIB, verdict="stable"), leaking),
        (finding,),
        time=NOW,
        triton_version="2.51.0",
        models=(ModelStatus(model, "READY", 4000, 2, 0),),
        sources=(
            SourceStatus("triton", "ok", last_success=NOW - 2, duration_seconds=0.002, errors=1),
            SourceStatus("gpu", "missing", "No NVIDIA driver.", "Install the driver."),
        ),
        sinks=(SinkStatus("slack", 1, 3, 2, 0, NOW - 60, 0.2, "HTTP 500"),),
        actions=(ActionRecord(NOW - 600, "recycle", model, "critical leak", "done", "", 3 * MIB),),
        action_totals=(ActionTotal("recycle", "done", 1, 3 * MIB),),
    )


def eventful_report(model="stream"):
    """`full_report` with a value for every metric."""
    report = full_report(model)
    line = CodeLine("1/model.py", 41, "self.seen.append(y)")
    leak = replace(report.findings[0], growth_share=0.9, holder="self.seen", line=line)
    summary = "Retention in model `old` (host memory): it keeps 1 GiB."
    old = Finding("retention:old", "retention", "info", summary, "Nothing.", models=("old",), last_known=True)
    host, gpu = Cost(GIB, 6 * GIB, 4 * GIB, "measured"), Cost(2 * GIB, 3 * GIB, 0, "estimated")
    death = "Triton died and is back. The cause was an OOM kill (confirmed)."
    return replace(
        report,
        findings=(leak, old),
        models=(
            replace(report.models[0], backend="python", host_cost=host, gpu_cost=gpu, instances=2),
            ModelStatus(
                "rare", "READY", 7, 1, 0, "onnxruntime", host, sleep=Sleep(NOW - HOUR, 900 * MIB, GIB, 2.5)
            ),
        ),
        needed_host_bytes=9 * GIB,
        needed_gpu_bytes=5 * GIB,
        limits=(Room("host", "memory limit", 6 * GIB, 16 * GIB),),
        deploys=(Deploy(model, "2", "1", NOW - HOUR),),
        resources=(
            ResourceUse("tritonserver", "open_files", 900, 2**20),
            ResourceUse(f"model/{model}", "open_files", 595, 1024),
            ResourceUse("tritonserver", "threads", 48),
        ),
        incidents=(
            Incident("server_died:1", "server_died", "critical", death, "", NOW - DAY, until=NOW - DAY),
            Incident(
                "leak/old", "leak", "warning", f"Leak in `{model}`.", "", NOW - 3 * DAY, until=NOW - DAY
            ),
        ),
        silences=(Silence(model, NOW + 7 * DAY, NOW, f"fixing {model}"),),
    )


def traces_of(report, rows=721):
    """Three hours for each series. Requests arrive, and leaks grow, in all but the second hour."""
    time = NOW + np.linspace(-3 * HOUR, 0, rows)
    busy_hours = np.interp(time, NOW + HOUR * np.array([-3, -2, -1, 0]), [0, 1, 1, 2])
    return {
        series.name: Trace(
            series.name,
            time,
            series.memory_bytes - (2 - busy_hours) * (series.loaded_bytes_per_hour or 0),
            requests={model.name: np.floor(busy_hours * 300_000) for model in report.models},
        )
        for series in report.series
    }


@dataclass
class FixedView:
    current: DaemonReport
    traces: dict = field(default_factory=dict)
    problem: str | None = None

    def report(self):
        return self.current

    def trace(self, name, seconds=None):
        return self.traces.get(name)

    def heap(self, name):
        return None

    def incident_trace(self, identity, until):
        return next(iter(self.traces.values()), None)

    def stalled(self):
        return self.problem


@contextmanager
def serving(view, runbook_url=None):
    """Yields the URL."""
    server = WebServer(("127.0.0.1", 0), view, runbook_url)
    server.start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.stop()
