"""Converts the times in logs to Unix seconds. A time that names no zone is taken as UTC."""

import functools
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
from dateutil import parser

from triton_watchdog.config.analyze import DateOrder, NeedsHint
from triton_watchdog.core.samples import Floats
from triton_watchdog.core.units import DAY, HOUR, MINUTE
from triton_watchdog.core.words import excerpt
from triton_watchdog.readers.numbers import plain_characters

EARLIEST_DATE = 1e8  # smaller times count from the start of a run or a day
LATEST_DATE = 1e10
MAX_CELL = 64

_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_YEAR_FIRST = r"\d{4}([-/.]\d\d?){2}|(19|20)\d{6}"
_DATE_SHAPE = re.compile(rf"{_YEAR_LAST.pattern}|{_YEAR_FIRST}|.*[A-Za-z]{{3}}[-/ .]+\d[\d, ]*")
_CONFUSES_DATEUTIL = re.compile(r"[日_@]|(UTC|GMT)(?=[-+])|(?<=[-+]\d{4}) \(?[A-Z]+$")
_COMPACT_CLOCK = re.compile(r"(?<=[ T_-])(\d\d)([-._]?)(\d\d)\2(\d\d)(?=(\.\d+)?Z?$)")
_CLOCK = re.compile(r"(?<![\d:])(\d{1,3}):([0-5]\d)(?::([0-6]\d))?(?:[.,:](\d+))?")
_CLOCK_ONLY = re.compile(rf"{_CLOCK.pattern}( ?[aApP]\.?[mM]\.?)?( ?[A-Z]{{1,5}})?( ?[-+][\d:]{{2,5}})?")
# Only names that mean one zone. Under any other, times stay as written.
_ZONE_HOURS = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9}
_ZONE_HOURS |= {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "BST": 1, "KST": 9, "MSK": 3}
_NO_YEAR, _NO_YEAR_STARTS, _LEAP_YEAR = 1996, 820_454_400, 366 * DAY  # before any log, and it has every date
_SPREADSHEET_DAYS = (30_000, 70_000)  # 1982 to 2091
_SPREADSHEET_DAY_OF_1970 = 25_569


def is_time(cell: str) -> bool:
    """Whether the cell holds a date, a time of day or both, and is not just a number."""
    return not cell.isdigit() and math.isfinite(_parse(cell, "mdy"))


def is_date_only(cell: str) -> bool:
    return ":" not in cell and bool(_DATE_SHAPE.fullmatch(cell)) and math.isfinite(_parse(cell, "mdy"))


def is_clock_only(cell: str) -> bool:
    return bool(_CLOCK_ONLY.fullmatch(plain_characters(cell).strip("[]()")))


def parse_times(cells: Sequence[str], order: DateOrder | None) -> Floats:
    """NaN where a cell holds no time. A time of day with no date counts from midnight."""
    with suppress(ValueError, OverflowError):  # many times faster than dateutil
        if all(len(cell) > 10 for cell in cells):
            return np.array([_unix(datetime.fromisoformat(cell.replace("/", "-"))) for cell in cells])
    order = order or _date_order(cells)
    seconds = np.array([_parse(cell, order) for cell in cells])
    lacks_year = (seconds >= _NO_YEAR_STARTS) & (seconds < _NO_YEAR_STARTS + _LEAP_YEAR)
    if lacks_year.any():
        seconds[lacks_year] = _in_latest_year(seconds[lacks_year])
    return seconds


def _in_latest_year(seconds: Floats) -> Floats:
    """Dates without a year begin after their longest gap, which may be before New Year, and end by today."""
    days, rows = np.unique(seconds // DAY * DAY, return_inverse=True)
    first = days[np.argmax(np.diff(days, prepend=days[-1] - _LEAP_YEAR))]
    dates = [(datetime.fromtimestamp(day, UTC), day >= first) for day in days.tolist()]
    now = datetime.now(UTC)
    for year in range(now.year + 1, _NO_YEAR, -1):
        with suppress(ValueError):  # it has no 29 February
            moved = np.array([_unix(date.replace(year=year - int(early))) for date, early in dates])
            if moved.max() < _unix(now) + DAY:
                break
    return np.asarray(moved[rows] + seconds % DAY)


def unwrap_clock(clock: Floats, period: float) -> Floats:
    """Times of day in row order, counted on past each midnight."""
    known = np.isfinite(clock)
    steps = np.diff(clock[known], prepend=clock[known][:1])
    direction = -1 if np.sum(steps < 0) > np.sum(steps > 0) else 1
    turns = direction * np.cumsum(direction * steps < -period / 12)
    unwrapped = clock.copy()
    unwrapped[known] += (turns - turns.min(initial=0)) * period
    return unwrapped


def clock_period(cell: str) -> float:
    """A spreadsheet cuts a time with milliseconds down to `43:30.3`, which wraps every hour."""
    return HOUR if re.fullmatch(r"\d+:\d\d[.,]\d+", cell) else DAY


def is_unix(values: Floats) -> bool:
    """Whether nearly all are dates of our time, in seconds or any finer unit."""
    known = values[np.isfinite(values)]
    fitting = (np.sum((known >= 1e9 * finer) & (known < 2.2e9 * finer)) for finer in (1, 1e3, 1e6, 1e9))
    return bool(max(fitting) > 0.9 * len(known))


def numeric_times(values: Floats, unit: float | None) -> Floats:
    """Unix time at any resolution, `20240131235959`, spreadsheet days, or time since the start."""
    known = values[np.isfinite(values)]
    middle = float(np.median(known)) if len(known) else 0.0
    if 1.99e13 < middle < 2.1e13:
        return parse_times([f"{value // 1e6:.0f}T{value % 1e6:06.0f}" for value in values.tolist()], None)
    if unit and middle * unit < LATEST_DATE:
        return values * unit
    for per_second in (1e9, 1e6, 1e3):
        if middle > 5 * EARLIEST_DATE * per_second:
            return values / per_second
    first, last = _SPREADSHEET_DAYS
    if len(known) and first < known.min() and known.max() < last and np.ptp(known) < 1000:
        steps = np.diff(np.unique(known))
        if len(steps) and np.median(steps) < 0.09:
            return np.round((values - _SPREADSHEET_DAY_OF_1970) * DAY, 3)
    return values


def _parse(cell: str, order: DateOrder) -> float:
    """dateutil is slow, so it gets each hour once, and the minutes and seconds are added here."""
    if len(cell) > MAX_CELL:
        return math.nan
    cell = re.sub("[年月]", "-", plain_characters(cell).strip("[]()"))
    cell = _CONFUSES_DATEUTIL.sub(" ", cell if ":" in cell else _COMPACT_CLOCK.sub(r"\1:\3:\4", cell))
    if not (clock := _CLOCK.search(cell)):
        return _parse_hour(cell, order) if _DATE_SHAPE.fullmatch(cell) else math.nan
    hours, minutes, seconds = (float(part or 0) for part in clock.groups()[:3])
    fraction = float(f".{clock[4] or 0}")
    if clock[0] == cell:  # may be the time since a start, of over 24 hours
        is_minutes = clock[4] and not clock[3]
        return (hours * HOUR + minutes * MINUTE + seconds) / (MINUTE if is_minutes else 1) + fraction
    hour = _parse_hour(f"{cell[: clock.start()].rstrip('-')} {clock[1]}:00{cell[clock.end() :]}", order)
    return hour + minutes * MINUTE + seconds + fraction


@functools.lru_cache(maxsize=4096)
def _parse_hour(text: str, order: DateOrder) -> float:
    default = datetime(1970 if is_clock_only(text.strip()) else _NO_YEAR, 1, 1)
    day_first = order == "dmy" and bool(_YEAR_LAST.search(text))  # it would swap 2024-01-02 as well
    try:
        return _unix(parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone_offset))
    except (ValueError, OverflowError):
        return math.nan


def _zone_offset(name: str | None, offset: int | None) -> int:
    return offset or _ZONE_HOURS.get(name or "", 0) * HOUR


def _unix(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _date_order(cells: Sequence[str]) -> DateOrder:
    """The order under which more dates exist, or else under which they follow each other."""
    dates = sorted({match[0] for cell in cells if (match := _YEAR_LAST.search(cell))})
    if not dates or "." in dates[0]:
        return "dmy"
    first, second = (sum(int(re.split("[-/.]", date)[part]) > 12 for date in dates) for part in (0, 1))
    if first != second:
        return "dmy" if first > second else "mdy"
    dmy, mdy = (np.array([_parse_hour(date, order) for date in dates]) for order in ("dmy", "mdy"))
    if np.array_equal(dmy, mdy, equal_nan=True) or 3 * np.ptp(dmy) < np.ptp(mdy):
        return "dmy"
    if 3 * np.ptp(mdy) < np.ptp(dmy):
        return "mdy"
    message = f"the date {excerpt(dates[0])} may have the day or the month first"
    raise NeedsHint(f"{message}: pass --date-order dmy or --date-order mdy", date_order="mdy")
