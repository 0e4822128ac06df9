"""Packs a daemon's stored evidence into a zip file."""

import json
import re
import time
from collections.abc import Callable
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from triton_watchdog.core.report import DaemonReport, plain
from triton_watchdog.core.samples import Trace
from triton_watchdog.heap.pprof import to_pprof
from triton_watchdog.heap.table import Heap
from triton_watchdog.readers.trace_csv import write_trace
from triton_watchdog.record.snapshot import Setup

LAYOUT_VERSION = 1


def write_bundle(
    file: IO[bytes],
    report: DaemonReport,
    setup: Setup,
    trace_of: Callable[[str], Trace | None],
    incident_trace_of: Callable[[str, float], Trace | None],
    heap_of: Callable[[str], Heap | None],
) -> None:
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        traces, charts, heaps = [], [], []
        for number, series in enumerate(report.series, 1):
            if (trace := trace_of(series.name)) and len(trace.time):
                traces.append(_add_trace(archive, f"traces/{number:03}-{_safe(series.name)}.csv", trace))
            if heap := heap_of(series.name):
                heaps.append({"file": f"heaps/{number:03}-{_safe(series.name)}.pb.gz", "series": series.name})
                archive.writestr(heaps[-1]["file"], to_pprof(heap.blocks))
        for number, incident in enumerate(report.incidents, 1):
            if trace := incident_trace_of(incident.id, incident.until or 0):
                entry = _add_trace(archive, f"incidents/{number:03}-{incident.kind}.csv", trace)
                charts.append({**entry, "id": incident.id, "until": incident.until})
        manifest = {
            "bundle": LAYOUT_VERSION,
            "created": round(time.time()),
            "server": report.server,
            "confirm_after": setup.settings.get("confirm_after"),
            "versions": setup.versions,
            "traces": traces,
            "incidents": charts,
            "heaps": heaps,
        }
        for name, document in (
            ("manifest.json", manifest),
            ("report.json", report.to_json()),
            ("settings.json", setup.settings),
            ("model-configs.json", setup.model_configs),
        ):
            archive.writestr(name, json.dumps(plain(document), indent=1) + "\n")


def _add_trace(archive: ZipFile, path: str, trace: Trace) -> dict[str, Any]:
    archive.writestr(path, write_trace(trace).encode(errors="backslashreplace"))
    return {"file": path, "series": trace.name}


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name)[:100]
