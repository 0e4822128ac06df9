"""Takes the timestamps and prompts that a shell loop adds off each line of a tool's output."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.samples import Floats
from triton_watchdog.core.units import DAY
from triton_watchdog.readers import times
from triton_watchdog.readers.source import each_line

MAX_LINE = 8192
MAX_DATE_LINE = 100

_FRACTION = r"(?:\.\d+|,\d{3}(?=[ \]:|-])|,\d{9})?"  # any other comma separates cells
_ZONE = r"(?:Z| ?[-+]\d\d(?::?\d\d)?(?![\d.]))?(?: (?:UTC|GMT|MSK|[A-Z]{2,3}T)\b)?"
_CLOCK = rf"\d\d?:\d\d(?::\d\d{_FRACTION})?(?![\d.]|:\d)(?: ?[AaPp][Mm]\b)?{_ZONE}"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? +)?"
_NUMERIC_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)|20\d{6}"
_NAMED_DATE = rf"{_WEEKDAY}(?:{_MONTH} +\d\d?,?(?: \d{{4}})?|\d\d?[-/ ]{_MONTH}(?:[-/ ]\d{{4}})?)"
DATE_AND_TIME = re.compile(
    rf"(?<![\w.])(?:(?:{_NUMERIC_DATE})(?:[T_-]|,? +|,)(?:{_CLOCK}|\d\d[-_.]?\d\d[-_.]?\d\d\b)"
    rf"|{_NAMED_DATE},? +{_CLOCK}(?: (?:19|20)\d\d(?![\d.]))?)"
)
UNIX_TIME = r"1[3-9]\d{8}(?:\.\d+|\d{3}|\d{9})?(?![\w.])"
# Before it may stand a rule of dashes, a label, a level, or the level and day of Triton's own log format.
_LEADING = re.compile(
    r"""[\s\[("#=*>|-]*(?:(?i:timestamp|time|date|ts)[:=] *"?|[IWEF]\d{4} |"""
    r"(?:INFO|DEBUG|WARN(?:ING)?|ERROR)[\s\[\]:|-]+(?:\d\d-\d\d )?)?"
    rf"""({DATE_AND_TIME.pattern}|{_CLOCK}|{UNIX_TIME})["\])]* *(?:[:,;|]|- )?"""
)
_HAS_CLOCK = re.compile(r"\d\d:\d\d:\d\d")
_ANY_TIME = rf"({DATE_AND_TIME.pattern}|(?<![\w:.]){_CLOCK})"
_LABELLED = re.compile(  # between rules there may be other numbers, such as a count
    rf"(?=[#=*~_+-]{{2}}).*?(?:{_ANY_TIME}|\b({UNIX_TIME})).*|(?!.*(?i:cpu))[^\d,;\t]*?{_ANY_TIME}[^\d,;\t]*"
)
_DATE_IN_ANOTHER_LANGUAGE = re.compile(r"(?=.*(?<!\d)20\d\d(?!\d))[^:]{6,40} (\d\d:\d\d:\d\d)[^:]{0,12}")
_WRITER = re.compile(r"\[pod/(\S+)\] ?|([a-z][\w.-]*) +\|(?: |$)")  # kubectl logs --prefix, Compose
_PROMPT = re.compile(r"(?:\(\S+\) )?(?:\[?[\w.-]+@[\w.-]+[: ][^$#]{0,200}[$#]|\$|\++|PS \S+>)(?: |$)")


class Line(NamedTuple):
    """A line, and the latest timestamp of each kind. Which kind is the clock shows only in the whole log."""

    number: int
    text: str  # without its leading timestamp
    whole: str
    alone: str | None = None  # on a line of its own, as `date` prints it
    leading: str | None = None
    inside: str | None = None
    writer: str = ""  # the container, where several share the log


def loop_lines(text: str) -> Iterator[Line]:
    alone = leading = inside = None
    for number, whole in enumerate(each_line(text), 1):
        whole = whole.replace("\u00a0", " ").strip()  # as pasted from a web page
        prefix = _WRITER.match(whole)
        rest = whole[prefix.end() if prefix else 0 : MAX_LINE].lstrip()
        if not rest or is_prompt(rest):
            continue
        if stamp := date_line(rest):
            alone = stamp
            continue
        if match := _LEADING.match(rest):
            leading, rest = match[1], rest[match.end() :].lstrip()
        elif _HAS_CLOCK.search(rest) and (match := DATE_AND_TIME.search(rest)):
            inside = match[0]
        else:
            inside = labelled_time(rest) or inside
        yield Line(number, rest, whole, alone, leading, inside, prefix[1] or prefix[2] if prefix else "")


def labelled_time(line: str) -> str | None:
    """The time in a line such as `### RAM 14:00:00 ###`, which heads the lines below it."""
    match = _LABELLED.fullmatch(line) if len(line) <= MAX_DATE_LINE else None
    return match[match.lastindex or 0] if match else None


def is_prompt(line: str) -> bool:
    return bool(_PROMPT.match(line))


def date_line(line: str) -> str | None:
    """The time that the line gives, if it gives nothing else."""
    if len(line) > MAX_DATE_LINE:
        return None
    if match := _LEADING.match(line):
        return None if line[match.end() :].strip(' =-*#<|,;"') else match[1]
    match = _DATE_IN_ANOTHER_LANGUAGE.fullmatch(line)
    return match[1] if match and not DATE_AND_TIME.search(line) else None


def seconds_of(stamps: Sequence[str], hints: Hints) -> Floats:
    """Unix time for timestamps in the order of the log. NaN for those that are unreadable or of a rarer kind."""
    distinct: dict[str, int] = {}
    codes = np.array([distinct.setdefault(stamp, len(distinct)) for stamp in stamps], dtype=np.intp)
    numbers = np.array([float(one) if re.fullmatch(r"\d+(\.\d+)?", one) else np.nan for one in distinct])
    if np.isfinite(numbers).mean() > 0.5:
        seconds = times.numeric_times(numbers, None)[codes]
    else:
        cells = [re.sub(r",(?=\d\d?:)", " ", stamp) for stamp in distinct]
        seconds = times.parse_times(cells, hints.date_order)[codes]
    is_dated = seconds > times.EARLIEST_DATE
    if is_dated.mean() > 0.5:
        return np.where(is_dated & (seconds < times.LATEST_DATE), seconds, np.nan)
    seconds = np.where(is_dated, np.nan, seconds)
    return seconds if np.isfinite(numbers).any() else times.unwrap_clock(seconds, DAY)
