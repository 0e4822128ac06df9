"""Finds the time of each row of a table."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np

from triton_watchdog.config.analyze import Hints, NeedsHint
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Floats
from triton_watchdog.core.units import parse_duration
from triton_watchdog.core.words import excerpt, first_few
from triton_watchdog.readers import times
from triton_watchdog.readers.headings import meaning, time_rank, time_unit, words
from triton_watchdog.readers.loop import DATE_AND_TIME, UNIX_TIME
from triton_watchdog.readers.numbers import NO_UNIT, PAGE
from triton_watchdog.readers.table.columns import Column, Table

_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+\d\d", re.IGNORECASE)


def row_times(table: Table, hints: Hints, notes: list[str]) -> tuple[Floats | None, list[Column]]:
    """Each row's time, NaN where unreadable, and the columns about time. None with --step, or if there are none."""
    if hints.step:
        return None, [column for column in table.columns if column.mostly(times.is_time) or _rank(column)]
    column = _named(table, hints.time_column) if hints.time_column else _likeliest(table)
    if column is None:
        return None, []
    dates = [other for other in table.columns if other.mostly(times.is_date_only)]
    clocks = [other for other in table.columns if other.mostly(times.is_clock_only)]
    if dates and clocks and column in dates + clocks:
        date, clock = column if column in dates else dates[0], column if column in clocks else clocks[0]
        midnights = times.parse_times([f"{cell} 00:00" for cell in date.cells], hints.date_order)
        return midnights[date.codes] + times.parse_times(clock.cells, None)[clock.codes], [date, clock]
    if column.mostly(times.is_time):
        seconds = times.parse_times(column.cells, hints.date_order)[column.codes]
        if column in clocks:
            seconds = times.unwrap_clock(seconds, times.clock_period(column.sample[0]))
        return seconds, [column]
    return _from_numbers(column, notes), [column]


def side_by_side(table: Table) -> list[Table]:
    """Exports that were pasted beside each other repeat the time column, and need not be equally long."""
    starts: dict[str, list[int]] = {}
    for index, (column, following) in enumerate(pairwise(table.columns)):
        # As in `cpu_time,cpu`, unless that is a duration.
        is_dated = column.mostly(DATE_AND_TIME.search) or column.mostly(re.compile(UNIX_TIME).fullmatch)
        of_its_metric = {"mem", *words(following.heading)} if is_dated else set()
        own = " ".join(word for word in words(column.heading) if word.isalpha() and word not in of_its_metric)
        if time_rank(own) == 0 and time_rank(following.heading) is None:
            starts.setdefault(own, []).append(index)
    heading, edges = max(starts.items(), key=lambda item: len(item[1]), default=("", []))
    if len(edges) < 2:
        return [table]
    parts = []
    for start, end in pairwise([*edges, len(table.columns)]):
        time = replace(table.columns[start], heading=heading)
        part = replace(table, columns=[*table.columns[: edges[0]], time, *table.columns[start + 1 : end]])
        parts.append(part.take(np.flatnonzero(np.array(list(map(bool, time.cells)))[time.codes])))
    return [part for part in parts if len(part.lines)]


def _named(table: Table, name: str) -> Column:
    for column in table.columns:
        if name.strip().casefold() in (column.heading.casefold(), str(column.place)):
            return column
    headings = first_few(excerpt(one.heading) if one.heading else str(one.place) for one in table.columns)
    raise UserError(f"--time-column {excerpt(name)} is not one of its columns: {headings}")


def _likeliest(table: Table) -> Column | None:
    ranked = [(rank, column) for column in table.columns if (rank := _rank(column)) is not None]
    return min(ranked, key=lambda pair: pair[0])[1] if ranked and len(table.columns) > 1 else None


def _rank(column: Column) -> tuple[bool, int, int] | None:
    """Lowest for a column that changes, holds dates, and is headed as a time."""
    by_heading = time_rank(column.heading)
    heading = 3 if by_heading is None else by_heading
    is_constant = len(column.cells) == 1
    if column.mostly(times.is_time):
        is_partial = column.mostly(times.is_clock_only) or column.mostly(times.is_date_only)
        if column.mostly(times.is_clock_only) and by_heading is None and column.place > 2:
            return None  # may be CPU time, or the time of a start
        return is_constant, 2 * is_partial, heading
    if not column.is_numeric or (by_heading is None and meaning(column.heading).role != "unknown"):
        return None
    values = column.numbers.values[np.isfinite(column.numbers.values)]
    if not len(values):
        return None
    is_unix = times.is_unix(values)
    if by_heading == 0:
        return is_constant, 1 if is_unix else 3, heading
    steps = np.diff(values)
    runs_one_way = max(np.sum(steps > 0), np.sum(steps < 0)) > 0.9 * np.count_nonzero(steps)
    if by_heading is None:
        is_plain = (column.numbers.units == NO_UNIT).all() and (values % PAGE).any()
        is_first = column.place <= (2 if column.heading else 1) and runs_one_way
        return (is_constant, 4, heading) if is_unix and is_plain and is_first else None
    return (is_constant, 1 if is_unix else 3, heading) if runs_one_way else None


def no_time(table: Table) -> NeedsHint:
    """A first column that rises steadily may be seconds, or may count steps: only the user knows."""
    message = (
        "found no time column: name it with --time-column, or give the time between rows with --step "
        "(nvidia-smi logs times with --query-gpu=timestamp,..., dmon with -o DT)"
    )
    first = table.columns[0]
    steps = np.diff(first.numbers.values)
    is_steady = len(steps) > 2 and np.mean(np.abs(steps - np.median(steps)) < np.median(steps) / 5) > 0.9
    if len(table.columns) > 1 and not first.heading and is_steady:
        return NeedsHint(message, time_column="1")
    return NeedsHint(message, step=10)


def _from_numbers(column: Column, notes: list[str]) -> Floats:
    numbers = column.numbers
    if (numbers.units != NO_UNIT).any():
        return np.array([_duration(cell) for cell in column.cells])[column.codes]
    if numbers.ambiguous:
        raise ambiguous_number(numbers.ambiguous)
    if column.mostly(_ROUNDED.fullmatch) and 2 * len(column.cells) < len(column.codes):
        raise UserError(f"a spreadsheet rounded its times to {excerpt(column.sample[0])}; use the original")
    unit = time_unit(column.heading)
    is_elapsed = {"elapsed", "uptime", "monotonic"} & set(words(column.heading))
    seconds = times.numeric_times(numbers.values, unit)
    if not is_elapsed and times.is_unix(numbers.values) and np.nanmedian(seconds) < times.EARLIEST_DATE:
        notes.append(f"took {excerpt(column.heading)} for Unix time, despite the unit in its heading")
        seconds = times.numeric_times(numbers.values, None)
    is_psrecord = words(column.heading) == ["elapsed", "time"]
    if unit is None and not is_psrecord and not (seconds > times.EARLIEST_DATE).any():
        notes.append(f"took {excerpt(column.heading or f'column {column.place}')} for seconds")
    return seconds


def _duration(cell: str) -> float:
    try:
        return parse_duration(cell)
    except ValueError:
        return np.nan


def ambiguous_number(cell: str) -> NeedsHint:
    message = f"{excerpt(cell)} may have a decimal or a thousands mark: pass --decimal point or comma"
    return NeedsHint(message, decimal="point")
