"""How a text table is laid out: what separates its cells, and which row names its columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from triton_watchdog.core.errors import UserError
from triton_watchdog.readers.headings import meaning, time_rank
from triton_watchdog.readers.numbers import is_missing, is_number
from triton_watchdog.readers.source import each_line
from triton_watchdog.readers.times import is_clock_only, is_date_only, is_time

Row = list[str]

SPACES = " "
SAMPLE_ROWS = 200
SAMPLE_CHARACTERS = 2**20

_SEPARATORS = ("\t", ";", "|", ",")
_EXCEL_SEPARATOR = re.compile(r'\s*"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_SPACED_CELL = re.compile(
    r"[A-Z][a-z]{2} [A-Z][a-z]{2} +\d+ [\d:]{8}(?: [AP]M)?(?: [A-Z]{3,5})? \d{4}"  # from `date`
    r"|\d[\d:]{3,8} [AP]M\b"
    r"|\d[\d.,]{0,30} ?(?:[kKMGT]i?B|%|W|MHz)(?!\S)"
    r'|"[^"]{0,200}"'
    r"|\S+(?: [(\[][^\s)\]]{1,20}[)\]])?"
)
_UNIT_CELL = re.compile(
    r"[(\[]?(|-|%|[kmgt]?i?b(/s)?|bytes?|m?s|sec(onds)?|min(utes)?|h(ours)?|w|°?c|mhz|idx|errs|bool|#|name|c/g"
    r"|utc|units?|text|count|[ymdhs:/ -]{6,})[)\]]?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Layout:
    separator: str
    headings: Row | None
    width: int
    first_line: int  # of the data
    joins_date: bool = False  # a space splits the first column into date and time


def rows(text: str, separator: str) -> Iterator[tuple[int, Row]]:
    """Each row that is not empty, with its line number. Cells may still have spaces after them."""
    lines = each_line(text)
    if separator == SPACES:
        for number, line in enumerate(lines, 1):
            if cells := _SPACED_CELL.findall(line):
                yield number, [cell.strip('"') for cell in cells] if '"' in line else cells
        return
    padded = lines if separator == "\t" else (line.replace("\t", " ") for line in lines)
    reader = csv.reader(padded, delimiter=separator, skipinitialspace=True)
    last_line = 0
    try:
        for row in reader:
            if reader.line_num - last_line > 10:
                raise UserError(f"line {last_line + 1} opens a quote that is not closed")
            last_line = reader.line_num
            if any(row):
                yield last_line, row
    except csv.Error:
        raise UserError(f"line {last_line + 1} has an unclosed quote or a cell that is too long") from None


def find_layout(text: str) -> Layout:
    start = text[: len(text) - len(text.lstrip()) + SAMPLE_CHARACTERS]
    declared = _EXCEL_SEPARATOR.match(start)
    separator = declared[1] if declared and declared[1] in _SEPARATORS else _separator(start)
    sample = _sample(start, separator)
    with_values = [row for _, row in sample if any(map(_is_value, row))]
    if not with_values:
        raise UserError("it has no rows of numbers")
    width = Counter(map(len, with_values)).most_common(1)[0][0]
    typical = [row for row in with_values if len(row) == width]
    first = _first_data_row([row for _, row in sample], typical)
    line, first_row = sample[first]
    above = sample[:first]
    joins_date = False
    if separator == SPACES:
        lines = start.split("\n")
        has_date = width > 1 and is_date_only(typical[0][0]) and is_clock_only(typical[0][1])
        above = [(number, _spaced_headings(lines[number - 1], width, has_date)) for number, _ in above]
        joins_date = has_date and not any(len(row) == width for _, row in above)
        width -= joins_date
    trailing_blanks = next((count for count, cell in enumerate(reversed(first_row)) if cell), 0)
    headings = _headings([row for _, row in above], width - trailing_blanks, separator)
    return Layout(separator, headings, len(headings) if headings else width, line, joins_date)


def _sample(start: str, separator: str) -> list[tuple[int, Row]]:
    found = islice(rows(start, separator), SAMPLE_ROWS)
    return [(number, [cell.strip() for cell in row]) for number, row in found]


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_time(cell)


def _separator(start: str) -> str:
    """The one that leaves the most cells readable as numbers or times."""
    scores = {}
    lines = re.findall(r"^[^#\n\d]*\d.*", start, re.MULTILINE)[:SAMPLE_ROWS]
    lines = [re.sub(r"(?<=[,;|])\t", " ", line) for line in lines]  # such a tab only pads
    for separator in _SEPARATORS:
        if 2 * sum(separator in line for line in lines) < max(len(lines), 1):
            continue
        cells = [cell.strip(' \t"') for line in lines for cell in line.split(separator, 50)[:50]]
        has_date = any(map(is_time, cells))  # "12:00:00,123" may be one time, or a time and a value
        scores[separator] = (has_date, sum(map(_is_value, cells)) / len(cells))
    best = max(scores, key=scores.__getitem__, default=SPACES)
    if best == "," and not scores[best][0] and all(len(line.split()) > 1 for line in lines):
        spaced = [cell for line in lines for cell in line.split()[:50]]
        if not any(cell.endswith(",") for cell in spaced) and sum(map(_is_value, spaced)) > 0.9 * len(spaced):
            return SPACES  # the commas are decimal
    return best


def _first_data_row(sample: list[Row], typical: list[Row]) -> int:
    """Data starts where the time column, or else the first numeric one, starts to hold values."""
    columns = list(islice(zip(*typical, strict=True), 100))
    for test in (is_time, is_number):
        for place, cells in enumerate(columns):
            if 2 * sum(map(test, cells)) > len(cells):
                needed = min(len(columns), max(2, place + 1))
                is_data = (len(row) >= needed and test(row[place]) and _has_number(row) for row in sample)
                return next((index for index, found in enumerate(is_data) if found), 0)
    return sample.index(typical[0])


def _has_number(row: Row) -> bool:
    return len(row) < 4 or any(is_number(cell) or is_missing(cell) for cell in row)


def _spaced_headings(line: str, width: int, has_date: bool) -> Row:
    """Headings may hold spaces themselves, as psrecord's `Elapsed time` does."""
    line = line.strip().lstrip("#").strip()
    splits = [_SPACED_CELL.findall(line), re.split(r"\s{2,}|\t|(?<=[)\]]) ", line), [line]]
    if len(splits[0]) == width + 1 and any(meaning(cell).role == "memory" for cell in splits[0][1:-2]):
        splits.append(line.split(None, width - 1))  # the last heading has two words
    fitting = (cells for wanted in (width, width - has_date) for cells in splits if len(cells) == wanted)
    return next(fitting, splits[0])


def _headings(above: list[Row], width: int, separator: str) -> Row | None:
    """The fullest row of words above the data, with the row of units under it if there is one."""
    above = [[row[0].lstrip("# "), *row[1:]] for row in above if row and row[0][:4].lower() != "sep="]
    words = [sum(not (_is_value(cell) or is_missing(cell)) for cell in row) for row in above]
    named = [
        index
        for index, row in enumerate(above)
        if _may_be_header(row, words[index], width)
        if not (index and _is_units(row) and len(above[index - 1]) == len(row))
        if len(row) == width or (separator != SPACES and len(row) > width / 2 and len(row) > 1)
    ]
    if not named:
        return None
    best = max(reversed(named), key=lambda index: min(words[index], width))
    headings = [" ".join(heading.split()) for heading in above[best]]
    if best + 1 < len(above) and _is_units(units := above[best + 1]) and len(units) == len(headings):
        pairs = zip(headings, (unit.strip("()[]-") for unit in units), strict=True)
        return [f"{heading} ({unit})" if unit else heading for heading, unit in pairs]
    return headings


def _may_be_header(row: Row, words: int, width: int) -> bool:
    """Not a title, and not a row of data. Columns may be headed by numbers, as in `Time,0,1`."""
    filled = sum(map(bool, row))
    is_wordy = 2 * words > filled or (words > 0 and time_rank(row[0]) == 0)
    is_stamped = any(map(is_time, row)) and words < max(3, 0.75 * filled)  # sar stamps its headers too
    return is_wordy and 2 * filled >= width and not is_stamped


def _is_units(row: Row) -> bool:
    return sum(bool(_UNIT_CELL.fullmatch(cell)) for cell in row) > 0.7 * len(row)
