"""A trace CSV as the daemon writes it, whose rows each sum up many samples. Other traces are plain tables."""

import re
from contextlib import suppress

import numpy as np
from pydantic import TypeAdapter, ValidationError

from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.samples import COUNTERS, ROW_DETAILS, Floats, Origin, Trace
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.readers.table.columns import Column, read_tables

_HEADER = re.compile(r"time\W+memory_bytes\W.*\Wclock_last\W.*\Wconfirm_after\W")
_TOTALS = tuple(f"{kind}_{end}:" for kind in COUNTERS for end in ("first", "last"))


def read(text: str, name: str, hints: Hints, notes: list[str]) -> Trace | None:
    """None if it is no such trace, or was edited so that it must be read as any other table."""
    if hints.column or hints.step or hints.unit or hints.pattern or not _HEADER.search(text[: 2**18]):
        return None
    table, *others = read_tables(text, hints.decimal, notes)
    columns = {column.heading: column for column in table.columns}
    if others or not columns.keys() >= {"time", "memory_bytes", *ROW_DETAILS}:
        return None
    numbers = {heading: column.numbers.values for heading, column in columns.items()}
    details = {key: numbers[key] for key in numbers if key in ROW_DETAILS or key.startswith(_TOTALS)}
    if not _is_whole(numbers):
        return None

    def per_model(prefix: str) -> dict[str, Floats]:
        return {key.removeprefix(prefix): values for key, values in numbers.items() if key.startswith(prefix)}

    return Trace(
        name,
        numbers["time"],
        numbers["memory_bytes"],
        numbers.get("limit_bytes"),
        numbers.get("process_start"),
        numbers.get("pending"),
        per_model("requests:"),
        per_model("loads:"),
        failures=per_model("failures:"),
        details=details,
        origin=_origin(columns),
    )


def _is_whole(numbers: dict[str, Floats]) -> bool:
    time, low, mean, high = (numbers[key] for key in ("time", "min_bytes", "memory_bytes", "max_bytes"))
    first, last = numbers["clock_first"], numbers["clock_last"]
    return bool(
        all(((numbers[key] >= 0) & (numbers[key] < 2**64)).all() for key in ("time", *ROW_DETAILS))
        and (np.diff(time) > 0).all()
        and time[-1] < 1e10 > last[-1]
        and ((low - 1 <= mean) & (mean <= high + 1) & (first <= last) & (numbers["samples"] >= 1)).all()
        and (first[1:] >= last[:-1]).all()
    )


def _origin(columns: dict[str, Column]) -> Origin | None:
    def last(heading: str) -> str:
        return columns[heading].cell(-1).removeprefix("'") if heading in columns else ""

    confirm_after = float(columns["confirm_after"].numbers.values[-1]) if "confirm_after" in columns else 0
    report = None
    with suppress(ValidationError):
        report = TypeAdapter(SeriesReport).validate_json(last("daemon_report"))
    return Origin(confirm_after, last("model") or None, report) if confirm_after >= 1 else None
