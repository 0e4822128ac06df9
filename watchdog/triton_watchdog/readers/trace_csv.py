"""The trace CSV, our own format: one series per file, with what the server was doing beside it."""

import csv
import io
import json
import math

import numpy as np

from triton_watchdog.core.report import plain
from triton_watchdog.core.samples import Floats, Trace

OPTIONAL_COLUMNS = ("limit_bytes", "pending", "process_start")
ORIGIN_COLUMNS = ("confirm_after", "series", "model", "daemon_report")  # filled in the last row only


def write_trace(trace: Trace) -> str:
    columns: dict[str, Floats] = {"time": trace.time, "memory_bytes": trace.memory_bytes}
    columns |= {name: getattr(trace, name) for name in OPTIONAL_COLUMNS if getattr(trace, name) is not None}
    for kind, counter in trace.counters.items():
        columns |= {f"{kind}:{model}": totals for model, totals in counter.items()}
    columns |= trace.details
    origin = _origin_cells(trace) if len(trace.time) else {}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*columns, *origin])
    for number, row in enumerate(np.column_stack(list(columns.values())), 1):
        last_cells = origin.values() if number == len(trace.time) else [""] * len(origin)
        writer.writerow([*map(_cell, row.tolist()), *last_cells])
    return text.getvalue()


def _cell(value: float) -> str:
    if not math.isfinite(value):
        return ""
    return str(int(value)) if float(value).is_integer() else repr(value)


def _origin_cells(trace: Trace) -> dict[str, str]:
    if not (origin := trace.origin):
        return {}
    report = json.dumps(plain(origin.report)) if origin.report else ""
    cells = (_cell(origin.confirm_after), _as_text(trace.name), _as_text(origin.model or ""), report)
    return dict(zip(ORIGIN_COLUMNS, cells, strict=True))


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell such as `=1+1`."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "'")) else name
