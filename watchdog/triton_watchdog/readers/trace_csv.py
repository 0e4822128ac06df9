"""The trace CSV, our own format: one series per file, with what the server was doing beside it."""

import csv
import io
import math

import numpy as np

from triton_watchdog.samples import Floats, Trace

OPTIONAL_COLUMNS = ("limit_bytes", "pending", "process_start")


def write_trace(trace: Trace) -> str:
    columns: dict[str, Floats] = {"time": trace.time, "memory_bytes": trace.memory_bytes}
    columns |= {name: getattr(trace, name) for name in OPTIONAL_COLUMNS if getattr(trace, name) is not None}
    columns |= {f"requests:{model}": totals for model, totals in trace.requests.items()}
    columns |= {f"loads:{model}": totals for model, totals in trace.loads.items()}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*(map(_cell, values.tolist()) for values in columns.values()), strict=True))
    return text.getvalue()


def _cell(value: float) -> str:
    if not math.isfinite(value):
        return ""
    return str(int(value)) if float(value).is_integer() else repr(value)


def read_trace(name: str, text: str) -> Trace:
    header, _, body = text.partition("\n")
    try:
        table = np.loadtxt(io.StringIO(body), delimiter=",", ndmin=2)
    except ValueError:
        table = np.genfromtxt(io.StringIO(body), delimiter=",", ndmin=2)
    columns = dict(zip(next(csv.reader([header])), table.T.copy(), strict=True))
    return Trace(
        name,
        columns["time"],
        columns["memory_bytes"],
        columns.get("limit_bytes"),
        columns.get("process_start"),
        columns.get("pending"),
        {key[9:]: values for key, values in columns.items() if key.startswith("requests:")},
        {key[6:]: values for key, values in columns.items() if key.startswith("loads:")},
    )
