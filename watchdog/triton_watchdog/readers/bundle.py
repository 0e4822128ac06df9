"""Reads a bundle, the zip file that `triton-watchdog bundle` writes."""

import io
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import BaseModel, Field, ValidationError

from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.report import SavedReport
from triton_watchdog.core.samples import Origin, Trace
from triton_watchdog.core.units import format_size
from triton_watchdog.readers.files import Log, read_log
from triton_watchdog.readers.naming import distinct, whole_of
from triton_watchdog.readers.source import MAX_BYTES, plain_text
from triton_watchdog.storage.codec import decode

VERSION = 1
MANIFEST = "manifest.json"
MAX_UNPACKED = 8 * MAX_BYTES


@dataclass(frozen=True, slots=True)
class Bundle:
    log: Log
    report: SavedReport | None  # None if the daemon stored only its history
    incident_traces: dict[tuple[str, float], Trace]  # by the incident's id and end


class _TraceFile(BaseModel):
    file: str
    series: str


class _IncidentFile(_TraceFile):
    id: str
    until: float


class _Manifest(BaseModel):
    bundle: int
    server: str | None = None
    confirm_after: float | None = Field(None, ge=1)
    traces: list[_TraceFile]
    incidents: list[_IncidentFile] = []


def read_bundle(content: bytes, name: str, hints: Hints) -> Bundle | None:
    """None for anything but a zip file with a manifest."""
    if not content.startswith(b"PK\x03\x04"):
        return None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return _read(archive, name, hints) if MANIFEST in archive.namelist() else None
    except ValidationError:
        raise UserError(
            f"its {MANIFEST} is not that of a bundle: unpack it, and name the logs in it"
        ) from None
    except (KeyError, ValueError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"this zip file is damaged or cut short ({error})") from None


def _read(archive: zipfile.ZipFile, name: str, hints: Hints) -> Bundle:
    sizes = [member.file_size for member in archive.infolist()]
    if max(sizes) > MAX_BYTES or sum(sizes) > MAX_UNPACKED:
        raise UserError(
            f"it unpacks to over {format_size(MAX_UNPACKED)}, or {format_size(MAX_BYTES)} a file, the limits"
        )
    manifest = _Manifest.model_validate_json(archive.read(MANIFEST))
    if manifest.bundle > VERSION:
        raise UserError("a later version of triton-watchdog wrote this bundle; upgrade to read it")
    origin = Origin(manifest.confirm_after) if manifest.confirm_after else None
    log = Log([], [f"{name}: read as a bundle from {manifest.server or 'a daemon'}."])
    names = distinct([file.series for file in manifest.traces])
    for file, series in zip(manifest.traces, names, strict=True):
        try:
            trace, *_ = read_log(plain_text(archive.read(file.file)), series, hints).traces
            trace = replace(trace, name=series, part_of=whole_of(series), origin=trace.origin or origin)
            log.traces.append(trace)
        except UserError as error:
            log.notes.append(f"{name}: left out {series}: {error}.")
    report = _report(archive)
    if not log.traces and not report:
        raise UserError("this bundle holds no trace that can be read: its daemon may have seen no memory")
    charts = {}
    for chart in manifest.incidents:
        with suppress(KeyError, UserError):  # an incident stands without its chart
            trace, *_ = read_log(plain_text(archive.read(chart.file)), chart.series, Hints()).traces
            charts[chart.id, chart.until] = replace(trace, name=chart.series)
    return Bundle(log, report, charts)


def _report(archive: zipfile.ZipFile) -> SavedReport | None:
    with suppress(KeyError, ValueError, RecursionError):
        report = decode(SavedReport, archive.read("report.json"))
        return report if report.server is not None else None
    return None
