"""A text table as columns. Logs repeat themselves, so a column keeps each distinct cell once."""

import re
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from triton_watchdog.config.analyze import Decimal
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Indices
from triton_watchdog.core.units import parse_size
from triton_watchdog.core.words import counted
from triton_watchdog.readers.headings import meaning, time_rank
from triton_watchdog.readers.loop import date_line, is_prompt, labelled_time
from triton_watchdog.readers.numbers import Numbers, decimal_mark, is_missing, is_number, parse_numbers
from triton_watchdog.readers.table.layout import SPACES, Layout, Row, find_layout, rows
from triton_watchdog.readers.times import is_time

SAMPLE_CELLS = 60
SAMPLE_LINES = 400
MAX_COLUMNS = 5000
MAX_SECTIONS = 5000
_CELL_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # not a comment
_USED_OF_LIMIT = re.compile(r"(\d+(?:\.\d+)? ?(?:[kKMGT]i?)?B) / (\d+(?:\.\d+)? ?(?:[kKMGT]i?)?B)")


@dataclass(frozen=True, eq=False)
class Column:
    heading: str
    place: int  # from 1, as the user counts
    cells: list[str]
    codes: Indices  # for each row, its index in `cells`
    decimal: Decimal | None = "point"
    is_dockers: bool = False  # one half of docker's MEM USAGE / LIMIT

    @cached_property
    def sample(self) -> list[str]:
        """Cells from all over the column, without the empty ones."""
        spread = self.codes[:: max(1, len(self.codes) // SAMPLE_CELLS)].tolist()
        found = [self.cells[code] for code in spread if not is_missing(self.cells[code])]
        return found or [cell for cell in self.cells[:SAMPLE_CELLS] if not is_missing(cell)]

    def mostly(self, test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(cell)) for cell in self.sample) > len(self.sample)

    @cached_property
    def is_numeric(self) -> bool:
        return self.mostly(is_number)

    @cached_property
    def numbers(self) -> Numbers:
        """One entry for each row."""
        parsed = parse_numbers(self.cells, self.decimal)
        unreadable = np.flatnonzero(np.isin(self.codes, parsed.unreadable)).tolist()
        return Numbers(parsed.values[self.codes], parsed.units[self.codes], unreadable, parsed.ambiguous)

    def cell(self, row: int) -> str:
        return self.cells[int(self.codes[row])]

    def take(self, chosen: Indices) -> "Column":
        used, codes = np.unique(self.codes[chosen], return_inverse=True)
        return replace(self, cells=[self.cells[code] for code in used.tolist()], codes=codes)


@dataclass(frozen=True, slots=True)
class Table:
    columns: list[Column]
    lines: Indices  # of each row
    has_headings: bool

    def take(self, chosen: Indices) -> "Table":
        return Table([column.take(chosen) for column in self.columns], self.lines[chosen], self.has_headings)


class _Section:
    """The rows under one header."""

    def __init__(self, headings: Row | None, width: int) -> None:
        if width > MAX_COLUMNS:
            raise UserError(f"it has more than {MAX_COLUMNS:,} columns, the limit")
        self.headings, self.width = headings, width
        self.lines = array("q")
        self._distinct: list[dict[str, int]] = [{} for _ in range(width)]
        self._codes = array("i")  # row after row

    def add(self, line: int, row: Row) -> None:
        self.lines.append(line)
        pairs = zip(row, self._distinct, strict=True)
        self._codes.extend([seen.setdefault(cell, len(seen)) for cell, seen in pairs])

    def table(self, separator: str, decimal: Decimal | None) -> Table:
        headings = self.headings or [""] * self.width
        codes = np.array(self._codes, dtype=np.intp).reshape(len(self.lines), self.width).T
        stripped = ([cell.strip() for cell in cells] for cells in self._distinct)
        columns = [Column(headings[n], n + 1, cells, codes[n]) for n, cells in enumerate(stripped)]
        decimal = decimal or _decimal(columns, separator)
        columns = [part for column in columns for part in _parts(replace(column, decimal=decimal))]
        return Table(columns, np.array(self.lines, dtype=np.intp), self.headings is not None)


def read_tables(text: str, decimal: Decimal | None, notes: list[str]) -> list[Table]:
    """One table for each different header: Grafana writes one a series, and logs are appended to."""
    text, dates = _take_out_date_lines(text)
    layout = find_layout(text)
    section = _Section(layout.headings, layout.width)
    sections = {_key(layout.headings or []): section}
    first_heading = _key(layout.headings or [])[:1]
    misfits = []
    for line, row in rows(text, layout.separator):
        if line < layout.first_line or (row[0].startswith("#") and not _CELL_ERROR.match(row[0])):
            continue
        if not row[0][:1].isdigit() and _is_header(row, first_heading):
            if layout.separator != SPACES and _key(row) not in sections:
                if len(sections) == MAX_SECTIONS:
                    raise UserError(f"it has more than {MAX_SECTIONS:,} different headers, the limit")
                sections[_key(row)] = _Section([cell.strip() for cell in row], len(row))
            section = sections.get(_key(row), section)
        elif fitted := _fit(row, section.width, layout):
            section.add(line, fitted)
        elif any(cell.strip() for cell in row):
            misfits.append((line, len(row)))
    tables = [section.table(layout.separator, decimal) for section in sections.values() if section.lines]
    if misfits:
        _report_misfits(misfits, [line for table in tables for line in table.lines], layout.width, notes)
    for table in tables if dates else ():  # each row gets the last date above it
        codes = np.searchsorted(list(dates), table.lines)
        table.columns.append(Column("timestamp", 0, ["", *dates.values()], codes))
    return tables


def table_of(records: Mapping[int, Mapping[str, str]]) -> Table:
    """From cells by heading, for each line number."""
    headings = list(dict.fromkeys(heading for record in records.values() for heading in record))
    section = _Section(headings, len(headings))
    for line, record in records.items():
        section.add(line, [record.get(heading, "") for heading in headings])
    return section.table(",", None)


def _take_out_date_lines(text: str) -> tuple[str, dict[int, str]]:
    """The text without the prompts and `date` lines of a shell loop, and those dates by line number."""
    start = [line.strip() for line in text.lstrip()[: 2**16].split("\n")[:SAMPLE_LINES] if line.strip()]
    stamps = [stamp for line in start if (stamp := date_line(line) or labelled_time(line))]
    is_unix = not any(":" in stamp for stamp in stamps)  # beside dates, such a number is a size in bytes
    stamps = [stamp for stamp in stamps if is_unix or ":" in stamp]
    has_dates = 2 <= len(stamps) <= 0.6 * len(start)
    if not has_dates and not any(map(is_prompt, start)):
        return text, {}
    lines, dates = text.split("\n"), {}
    for index, line in enumerate(map(str.strip, lines)):
        stamp = date_line(line) or labelled_time(line) if has_dates and line[-1:] not in ",;" else None
        if stamp and (is_unix or ":" in stamp):
            dates[index + 1], lines[index] = stamp, ""
        elif is_prompt(line):
            lines[index] = ""
    return "\n".join(lines), dates


def _key(row: Row) -> tuple[str, ...]:
    return tuple(cell.strip().casefold() for cell in row)


def _is_header(row: Row, first_heading: tuple[str, ...]) -> bool:
    """It starts as the first one did, or else with a time, and then names memory."""
    is_like_the_first = _key(row[:1]) == first_heading and bool(row[0].strip())
    is_another = time_rank(row[0]) == 0 and any(meaning(cell.strip()).role == "memory" for cell in row[1:])
    return (is_like_the_first or is_another) and not any(is_time(cell.strip()) for cell in row[:20])


def _fit(row: Row, width: int, layout: Layout) -> Row | None:
    if layout.joins_date:
        row = [" ".join(row[:2]), *row[2:]]
    if len(row) == width:
        return row
    if layout.separator == SPACES:  # the last column may be a command line
        is_command = len(row) > width and not is_number(row[width - 1]) and any(map(is_number, row))
        return [*row[: width - 1], " ".join(row[width - 1 :])] if is_command else None
    if len(row) > width:
        return None if any(cell.strip() for cell in row[width:]) else row[:width]
    return None if len(row) == 1 else row + [""] * (width - len(row))


def _report_misfits(misfits: list[tuple[int, int]], fitting: list[int], width: int, notes: list[str]) -> None:
    end = max(fitting, default=0)
    wider = [misfit for misfit in misfits if misfit[1] > width]
    after = [misfit for misfit in misfits if misfit[0] > end]
    if len(wider) > max(1, len(fitting) / 5) or len(after) > len(fitting):
        line, cells = (wider or after)[0]
        raise UserError(
            f"line {line} has {counted(cells, 'cell')} where {width} are expected; "
            "quote values that contain the separator, or split the file where its shape changes"
        )
    notes.append(f"skipped {counted(len(misfits), 'line')} of another shape, from line {misfits[0][0]}")


def _decimal(columns: list[Column], separator: str) -> Decimal | None:
    """Where commas separate cells, the decimal mark is a point unless a column shows otherwise."""
    if separator == ",":
        return "point"
    cells = [cell for column in columns[:50] for cell in column.sample]
    if mark := decimal_mark(cells):
        return mark
    unsure = "[,.]" if separator == ";" else ","
    return None if any(re.search(unsure, cell) and is_number(cell) for cell in cells) else "point"


def _parts(column: Column) -> list[Column]:
    """Splits `2GiB / 16GiB`. Docker writes its traffic the same way, but in decimal units."""
    if not column.mostly(_USED_OF_LIMIT.fullmatch):
        return [column]
    is_memory = meaning(column.heading).role in ("memory", "limit")
    if not is_memory and not column.mostly(lambda cell: "iB" in cell):
        return []
    whole = replace(column, is_dockers="usage" in column.heading.lower())
    pairs = [_USED_OF_LIMIT.fullmatch(cell) for cell in column.cells]
    used, limit = ([f"{parse_size(pair[n]):.0f} B" if pair else "" for pair in pairs] for n in (1, 2))
    halves = {"memory usage": used, "memory limit": limit}
    return [replace(whole, heading=heading, cells=cells) for heading, cells in halves.items()]
