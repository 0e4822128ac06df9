"""Any table with a time and numbers: wide or long, from nvidia-smi, Grafana, psrecord or a script."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from triton_watchdog.config.analyze import Hints, NeedsHint
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import COUNTERS, Floats, Indices, Mask
from triton_watchdog.core.units import MIB, parse_size
from triton_watchdog.core.words import counted, excerpt
from triton_watchdog.readers.headings import meaning, split_labels, words
from triton_watchdog.readers.numbers import NO_UNIT, OTHER_UNIT, cell_unit
from triton_watchdog.readers.signals import Signal
from triton_watchdog.readers.table.columns import Column, Table, read_tables
from triton_watchdog.readers.table.grouping import Group, group_rows, may_identify, untimed_parts
from triton_watchdog.readers.table.headerless import NVIDIA_SMI_TIME, name_columns
from triton_watchdog.readers.table.time_column import ambiguous_number, no_time, row_times, side_by_side
from triton_watchdog.readers.times import EARLIEST_DATE, LATEST_DATE

MAX_BAD_SHARE = 0.2
MAX_SIGNALS = 100_000
_METRIC_LABELS = ("metric", "metric_name", "field", "variable", "series", "measurement", "name", "key")
_GRAFANA = re.compile(r'(sep=.\n)?"Time"[,\t]"')
_DECIMAL_SIZE = re.compile(r'(?<=[,"\t])\d{1,3}(\.\d{1,9})? [kMGT]B(?=[,"\t\n]|$)')
ROWS_SHOWN = 2
CELLS_SHOWN = 8


def read(text: str, hints: Hints, notes: list[str]) -> list[Signal]:
    if _GRAFANA.match(text) and _DECIMAL_SIZE.search(text):
        notes.append("took its MB for a million bytes, as Grafana means it")
        text = _DECIMAL_SIZE.sub(lambda size: f"{parse_size(size[0]):.0f} B", text)
    tables = read_tables(text, hints.decimal, notes)
    if any(column.is_dockers for table in tables for column in table.columns):
        notes.insert(0, "read as a table of the output of docker stats")
    parts = tables if hints.time_column else [part for table in tables for part in side_by_side(table)]
    return [signal for part in parts for signal in table_signals(part, hints, notes)]


def first_rows(text: str, hints: Hints) -> str:
    """The start of the table as it was understood, for a refusal."""
    table = read_tables(text, hints.decimal, [])[0]
    more = " and more" if len(table.columns) > CELLS_SHOWN else ""
    named = [(one.heading[:30] or f"column {one.place}", one) for one in table.columns[:CELLS_SHOWN]]
    return "; ".join(
        f"line {line} as {', '.join(f'{name}={excerpt(column.cell(row))}' for name, column in named)}{more}"
        for row, line in enumerate(table.lines[:ROWS_SHOWN])
    )


def table_signals(table: Table, hints: Hints, notes: list[str]) -> Iterator[Signal]:
    seconds, time_columns = row_times(table, hints, notes)
    is_timed = seconds is not None
    time_places = {column.place for column in time_columns}
    time = np.arange(len(table.lines), dtype=np.float64)
    if seconds is not None:
        dated = _dated_rows(table, seconds, time_columns[0], notes)
        table, time = table if len(dated) == len(time) else table.take(dated), seconds[dated]
    columns = [column for column in table.columns if column.place not in time_places]
    if not table.has_headings:
        columns = name_columns(columns, notes)
    is_dockers = any(column.is_dockers for column in columns)
    asked_for = {name.strip().casefold() for name in hints.column}
    names = [
        replace(column, heading="container") if is_dockers and words(column.heading) == ["name"] else column
        for column in columns
        if may_identify(column) and meaning(column.heading).role not in ("memory", *COUNTERS)
        if not (column.is_numeric and asked_for & {column.heading.casefold(), str(column.place)})
    ]
    named = {name.place for name in names}
    measured = [one for one in columns if one.place not in named and (one.sample or one.heading)]
    measures = _likely_memory(measured)
    groups = group_rows(names, time, measures)
    if not is_timed and len(groups) == 1:
        groups = untimed_parts(groups[0], measures)
    if len(groups) * len(measured) > MAX_SIGNALS:
        raise UserError(f"its series times its columns are more than {MAX_SIGNALS:,}, the limit; split it")
    is_nvidia_smi = any(column.mostly(NVIDIA_SMI_TIME.fullmatch) for column in time_columns)
    missing_time = None if is_timed or hints.step else no_time(table)
    for group in groups:
        if is_timed:
            group_time, start = _one_run_after_another(time[group.rows], notes)
        else:
            group_time, start = np.arange(len(group.rows), dtype=np.float64) * (hints.step or 1.0), None
        for column in measured:
            signal = _signal(column, group, group_time, table.lines)
            yield replace(
                signal,
                process_start=group.process_start if start is None else start,
                unit=MIB if is_nvidia_smi and not table.has_headings else signal.unit,
                problem=signal.problem or missing_time,
            )


def _dated_rows(table: Table, seconds: Floats, column: Column, notes: list[str]) -> Indices:
    """Leaves out totals, error messages and other rows that have no time."""
    is_dated = np.abs(seconds) < LATEST_DATE
    if np.mean(seconds > EARLIEST_DATE) > 0.9:
        is_dated &= seconds > EARLIEST_DATE  # a line that was cut short
    if not is_dated.all():
        row, count = int(np.argmin(is_dated)), int(np.sum(~is_dated))
        where = f"{excerpt(column.cell(row))} in line {table.lines[row]}"
        if count > max(2, MAX_BAD_SHARE * len(seconds)) or not is_dated.any():
            message = f"cannot read the time {where}; name another column with --time-column, or pass --step"
            raise NeedsHint(message, step=10)
        notes.append(f"skipped {counted(count, 'row')} with no readable time, such as {where}")
    return np.flatnonzero(is_dated)


def _likely_memory(columns: Sequence[Column]) -> list[Floats]:
    for role in ("memory", "side_memory", "unknown"):
        found = [column for column in columns if meaning(split_labels(column.heading)[0]).role == role]
        if found := [column for column in found[:8] if (column.numbers.units != OTHER_UNIT).any()]:
            return [column.numbers.values * np.maximum(column.numbers.units, 1) for column in found]
    return []


def _one_run_after_another(time: Floats, notes: list[str]) -> tuple[Floats, Floats | None]:
    """Elapsed time that starts again is a new run, which sorting would shuffle into the last."""
    steps = np.diff(time, prepend=time[0])
    restarts = (steps < 0) & (time - time.min() < -steps / 10)
    if time.max() > EARLIEST_DATE or not restarts.any() or np.mean(steps < 0) > 0.05:
        return time, None
    notes.append(f"its clock starts again {counted(int(restarts.sum()), 'time')}; read as restarts")
    offset = np.cumsum(np.where(restarts, np.median(steps[steps > 0]) - steps if steps.max() else 1, 0))
    return time + offset, offset


def _signal(column: Column, group: Group, time: Floats, lines: Indices) -> Signal:
    name, labels = split_labels(column.heading)
    labels |= group.labels
    unit = cell_unit(labels.pop("unit", None) or labels.pop("units", None))
    holds_any_metric = "value" in words(name) and meaning(name).role == "unknown"
    if holds_any_metric and (key := next((key for key in _METRIC_LABELS if labels.get(key)), None)):
        unit = unit or meaning(name).unit or NO_UNIT
        name, own_labels = split_labels(labels.pop(key))
        labels |= own_labels
    values, units = column.numbers.values[group.rows], column.numbers.units[group.rows]
    name, aliases = name or f"column {column.place}", (column.heading, str(column.place))
    signal = Signal(name, time, values, labels, unit=unit if unit > 0 else None, column=aliases)
    is_percent = column.mostly(lambda cell: cell.endswith("%")) and not holds_any_metric
    if is_percent and signal.role in ("memory", "share", "unknown"):
        return replace(signal, name=f"{name.removesuffix(' (%)')} (%)", is_size=signal.role != "unknown")
    if unit == OTHER_UNIT or np.sum(units == OTHER_UNIT) > np.isfinite(values).sum() / 2:
        example = excerpt(column.cell(int(group.rows[np.argmax(units == OTHER_UNIT)])))
        problem = UserError(f"{excerpt(signal.name)} holds {example}, which is no size")
        return replace(signal, is_size=False, problem=problem)
    unreadable = np.isin(group.rows, column.numbers.unreadable) | (units == OTHER_UNIT)
    if (units > 0).any():
        stated = np.unique(units[units > 0])
        unstated = stated[0] if len(stated) == 1 else np.where(values == 0, 1, np.nan)
        units = np.where(units > 0, units, unstated)
        unreadable |= np.isnan(units) & np.isfinite(values)
        signal = replace(signal, values=values * units, in_bytes=True)
    if column.numbers.ambiguous:
        return replace(signal, problem=ambiguous_number(column.numbers.ambiguous))
    return _without(unreadable, signal, column, group.rows, lines) if unreadable.any() else signal


def _without(unreadable: Mask, signal: Signal, column: Column, rows: Indices, lines: Indices) -> Signal:
    row, count = int(rows[np.argmax(unreadable)]), int(unreadable.sum())
    where = f"{excerpt(column.cell(row))} in line {lines[row]}"
    if count > max(1, MAX_BAD_SHARE * len(rows)):
        return replace(signal, problem=UserError(f"{where} is not a number (column {excerpt(signal.name)})"))
    remark = f"skipped {counted(count, 'cell')} with no number in {excerpt(signal.name)}, such as {where}"
    return replace(signal, values=np.where(unreadable, np.nan, signal.values), remark=remark)
