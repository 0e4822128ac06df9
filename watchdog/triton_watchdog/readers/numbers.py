"""Numbers as programs and spreadsheets write them: `1.5 GiB`, `1 234,5`, `[N/A]`."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from triton_watchdog.config.analyze import Decimal
from triton_watchdog.core.samples import Floats
from triton_watchdog.core.units import GIB, KIB, MIB

UNITS = {"B": 1, "KiB": KIB, "MiB": MIB, "GiB": GIB}  # as --unit takes them
PAGE = 4 * KIB
NO_UNIT = 0.0
OTHER_UNIT = -1.0  # such as % or W

_NUMBER = re.compile(
    r"([-+]?(?:\d{1,3}(?:[ '\u2019_]\d{3})+(?:[.,]\d+)?|\d[\d.,]{0,40}|[.,]\d+)(?:e[-+]?\d{1,3})?)"
    r" ?(%|°?[a-zµμ]{1,5}(?:/s)?)?",
    re.IGNORECASE | re.ASCII,
)
_SIZE = re.compile(r"(\d+(?:[.,]\d+)?(?:e[-+]?\d\d?)?) ?(?:([kmgtp])i?)?(b|bytes?)?", re.IGNORECASE)
_MISSING = re.compile(
    r"|[-\u2013\u2014?.]+|\[\D*\]|#[\w/]+[!?]?|n/?a|nan|null|nil|none|undefined|no data|err!?"
    r"|[-+]?(inf|infinity|∞)",
    re.IGNORECASE,
)
_GROUPING = str.maketrans("", "", " '\u2019_")
_MARKS: dict[str, Decimal] = {".": "point", ",": "comma"}
_GROUPED = {
    "point": re.compile(r"[-+]?\d{1,3}(,\d{2,3})*,\d{3}(\.\d*)?"),
    "comma": re.compile(r"[-+]?\d{1,3}(\.\d{3})+(,\d*)?"),
}


@dataclass(frozen=True, slots=True)
class Numbers:
    """One entry for each cell."""

    values: Floats  # NaN where the cell is empty or unreadable
    units: Floats  # the bytes in the cell's own unit, NO_UNIT or OTHER_UNIT
    unreadable: Sequence[int] = ()
    ambiguous: str | None = None  # a cell whose value depends on a decimal mark that nothing settles


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(plain_characters(cell)))


def plain_characters(cell: str) -> str:
    """Without full-width forms and special spaces."""
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\u2212", "-")


def decimal_mark(cells: Iterable[str]) -> Decimal | None:
    """The mark that most of the telling cells use. `1,234` tells nothing; `1,5` and `1.234.567` do."""
    matches = (_NUMBER.fullmatch(plain_characters(cell)) for cell in cells)
    votes = [mark for match in matches if match and (mark := _telling_mark(match[1]))]
    return max(_MARKS.values(), key=votes.count) if votes else None


def _telling_mark(digits: str) -> Decimal | None:
    marks = [character for character in digits if character in _MARKS]
    if not marks:
        return None
    if len(marks) > 1 and len(set(marks)) == 1:
        grouped = [mark for mark in _MARKS.values() if _GROUPED[mark].fullmatch(digits)]
        return grouped[0] if grouped else None
    return None if re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", digits) else _MARKS[marks[-1]]


def parse_numbers(cells: Sequence[str], usual: Decimal | None) -> Numbers:
    """`usual` is the decimal mark of the rest of the file, for when these cells do not show theirs."""
    if usual == "point":
        try:
            values = np.array([cell or "nan" for cell in cells], dtype=np.float64)
            return Numbers(np.where(np.isfinite(values), values, np.nan), np.zeros(len(cells)))
        except ValueError:
            pass
    mark = decimal_mark(cells[:2000]) or usual
    values, units = np.full(len(cells), np.nan), np.zeros(len(cells))
    unreadable, ambiguous = [], None
    for index, cell in enumerate(cells):
        match = _NUMBER.fullmatch(plain_characters(cell))
        if match and math.isfinite(value := _value(match[1], mark or "point")):
            values[index], units[index] = value, cell_unit(match[2])
            if not mark and not ambiguous and re.search("[.,]", match[1]):
                ambiguous = cell
        elif not is_missing(cell):
            unreadable.append(index)
    return Numbers(values, units, unreadable, ambiguous)


def _value(digits: str, mark: Decimal) -> float:
    digits = digits.translate(_GROUPING)
    if _GROUPED[mark].fullmatch(digits):
        digits = digits.replace("," if mark == "point" else ".", "")
    try:
        return float(digits.replace(",", ".") if mark == "comma" else digits)
    except ValueError:
        return math.nan


def cell_unit(suffix: str | None) -> float:
    if not suffix:
        return NO_UNIT
    unit = size_of(f"1{suffix}")
    return OTHER_UNIT if math.isnan(unit) or suffix in ("m", "P", "p") else unit  # `250m` is CPU


def size_of(cell: str, plain_unit: float = math.nan) -> float:
    """Bytes in `2.5g`, `21Gi` or `12 MB`, or NaN. Programs that write `MB` nearly all divide by 1024."""
    if not (match := _SIZE.fullmatch(cell)):
        return math.nan
    unit = KIB ** ("kmgtp".index(match[2].lower()) + 1) if match[2] else 1 if match[3] else plain_unit
    return float(match[1].replace(",", ".")) * unit
