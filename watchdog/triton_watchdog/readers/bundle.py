"""Reads the traces in a bundle, the zip file that `triton-watchdog bundle` writes."""

import io
import json
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace

from pydantic import BaseModel, Field, ValidationError

from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.kinds import KINDS
from triton_watchdog.core.samples import Origin
from triton_watchdog.core.units import format_size
from triton_watchdog.readers.files import Log, read_log
from triton_watchdog.readers.naming import distinct, whole_of
from triton_watchdog.readers.source import MAX_BYTES, plain_text

VERSION = 1
MANIFEST = "manifest.json"
MAX_UNPACKED = 8 * MAX_BYTES
_NOT_IN_TRACES = [kind for kind, rules in KINDS.items() if rules.about == "death"]


class _TraceFile(BaseModel):
    file: str
    series: str


class _Manifest(BaseModel):
    bundle: int
    server: str | None = None
    confirm_after: float | None = Field(None, ge=1)
    traces: list[_TraceFile]


def read_bundle(content: bytes, name: str, hints: Hints) -> Log | None:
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


def _read(archive: zipfile.ZipFile, name: str, hints: Hints) -> Log:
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
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        for finding in json.loads(archive.read("report.json"))["findings"]:
            if finding["kind"] in _NOT_IN_TRACES:
                log.notes.append(f"{name}: the daemon's last report says: {finding['summary']}")
    if not log.traces:
        raise UserError("this bundle holds no trace that can be read: its daemon may have seen no memory")
    return log
