"""An application's own log, with lines such as `rss=1300 MiB` or `Memory usage: 1.2 GB`, or by --pattern."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.errors import UserError
from triton_watchdog.readers.formats.format import Value, tool
from triton_watchdog.readers.headings import meaning, time_rank
from triton_watchdog.readers.loop import MAX_LINE, Line
from triton_watchdog.readers.numbers import size_of
from triton_watchdog.readers.table.columns import table_of
from triton_watchdog.readers.table.grouping import group_rows

FEWEST_LINES = 3
MOST_WRITERS = 64
MOST_WORDS = 24

_OF_MEMORY = r"rss|mem|ram|heap|pss|uss|vms|resident|footprint"
_ABOUT_MEMORY = re.compile(_OF_MEMORY, re.IGNORECASE)
_QUALIFIER = r"gpu|cuda|cpu|host|process|system|peak|max|total|used|virtual|shared|swap|cached"
_NOT_IN_USE = r"free|freed|avail|available|remaining|unused|left|released|requested|required"
_SIZE = r"\d(?:[\d,]{0,30}\d)?(?:\.\d+)?(?: ?(?:[kmgt]i?b?|b|bytes)\b)?"
_MEASURE = re.compile(
    rf"(?<!\w)(?P<key>(?:(?:{_NOT_IN_USE})(?: [a-z]\w*){{0,2}}? )?(?:(?:{_QUALIFIER})(?:[ :]?\d\d?)? )*"
    rf"\w{{0,30}}?(?:{_OF_MEMORY}|used|allocated|reserved)"
    rf"\w{{0,30}}(?:\.\w+)?(?: [a-z(\[][a-z()\[\]]*){{0,4}})(?P<sign>'? *[=:]\s*| +)"
    rf"(?P<size>{_SIZE})(?![\w.]*[%\w]| ?%|/s)(?: ?(?:/|of) ?(?P<limit>{_SIZE}))?"
    rf"(?P<kind> \(?(?:{_NOT_IN_USE}|total)\b(?! *[=:]| +\d| (?:{_OF_MEMORY})))?",
    re.IGNORECASE,
)
_USED_LAST = re.compile(rf", ({_SIZE}) used\b", re.IGNORECASE)
_WHEN = re.compile(r" (?:after|before|at|for|during|on|is|was)\b.*", re.IGNORECASE)
_WORD = re.compile(r"""(?:([A-Za-z_]\w*)=["']?)?([^\s,;"'\[\]]+)""")
_WRITER = re.compile(
    r"\b(pid|worker|rank|pod|host|container|device)(?:(?:=|: ?(?=\S*\d))\"?([\w.-]+(?::\d+)?)(?![\w.%-])|[-_ ]?(\d+)\b)"
    r"|^(?:\S+ )?[\w.-]+\[(\d+)\]:",
    re.IGNORECASE,
)


def _is_log(start: str) -> bool:
    headings = re.split("[,;\t]", start.lstrip().partition("\n")[0][:MAX_LINE])
    if 0 in map(time_rank, headings) and any(meaning(heading).role == "memory" for heading in headings):
        return False  # a table with a column of messages
    names = (name for line in start.splitlines() for name, _ in _measures(line[:MAX_LINE]))
    keys = Counter(name for name in names if meaning(name).role != "limit")
    return max(keys.values(), default=0) >= FEWEST_LINES


@tool("an application's log", _is_log, "a line such as 'rss=1300 MiB' every few seconds")
def application_log(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    alike: dict[object, list[Value]] = defaultdict(list)
    for line in lines:
        measures = list(_measures(line.text))
        pid, writer = _writer(_MEASURE.sub(" ", line.text)) if measures else (None, "")
        for name, match in measures:
            size, limit = (_ungrouped(match[part] or "") for part in ("size", "limit"))
            if not size[-1].isalpha() and limit[-1:].isalpha():  # as in 1.2/16 GB
                size += limit.lstrip("0123456789., ")
            holder = (writer + "".join(_WHEN.findall(match["key"]))).strip()
            value = Value(line, holder, size_of(size, 1), size_of(limit), pid, name=name)
            alike[line.writer, pid, holder, name].append(value._replace(in_bytes=size[-1].isalpha()))
    values = (value for group in alike.values() for value in _told_apart(group))
    yield from sorted(values, key=lambda value: value.line.number)


def _told_apart(values: list[Value]) -> list[Value]:
    """Sizes that jump about may be of several writers, which any word of their lines may name."""
    values.sort(key=lambda value: value.line.leading or value.line.inside or "")
    amounts = np.array([value.amount for value in values])
    if np.sum(np.diff(amounts) < -amounts[1:] / 1000) < max(FEWEST_LINES, len(values) / 20):
        return values
    table = table_of({row: _words(value.line.text) for row, value in enumerate(values)})
    names = [one for one in table.columns if 1 < len(one.cells) <= min(MOST_WRITERS, len(values) / 3)]
    groups = group_rows(names, table.lines.astype(np.float64), [amounts])
    if sum(np.abs(np.diff(amounts[one.rows])).sum() for one in groups) > np.abs(np.diff(amounts)).sum() / 4:
        return values
    return [values[row]._replace(labels=tuple(one.labels.items())) for one in groups for row in one.rows]


def _words(text: str) -> dict[str, str]:
    """By their key, as in `model=a`, or else by their place."""
    found = enumerate(_WORD.findall(_MEASURE.sub(" ", text))[:MOST_WORDS])
    return {key or f"word {place}": word for place, (key, word) in found}


def _measures(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """A number is a size of memory if its name says so, and it has a unit or follows `=` or `:`."""
    if _ABOUT_MEMORY.search(text) and not text.startswith("#"):
        for match in _MEASURE.finditer(_USED_LAST.sub(r", used=\1", text)):
            is_stated = match["sign"].strip() or (match["limit"] or match["size"])[-1].isalpha()
            kind = match["kind"] or ""
            name = _WHEN.sub("", match["key"]) + ("" if match["limit"] and "total" in kind else kind)
            if is_stated and meaning(name).role in ("memory", "side_memory", "limit", "free"):
                yield name, match


def _writer(text: str) -> tuple[str | None, str]:
    """The PID and the name of whoever wrote the line, where several share a log."""
    pid, names = None, []
    for kind, word, number, syslog_pid in _WRITER.findall(text):
        if syslog_pid or kind.lower() == "pid":
            pid = syslog_pid or word or number
        else:
            names.append(f"{kind} {word or number}")
    return pid, " ".join(names)


@tool("--pattern says", lambda start: False, "a --pattern that matches more lines")
def by_pattern(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    pattern, found = re.compile(hints.pattern or ""), False
    for line in lines:
        series = ""  # a line may name it once, before many values
        for match in list(pattern.finditer(line.whole)) or pattern.finditer(line.text):
            parts = {name: text.strip() for name, text in match.groupdict().items() if text}
            unit, series = parts.get("unit", ""), parts.get("series", series)
            size, limit = (_ungrouped(parts.get(name, ""), hints.decimal) for name in ("memory", "limit"))
            if math.isnan(amount := size_of(size + unit, 1)):
                continue
            found, in_bytes = True, (size + unit)[-1].isalpha()
            if "time" in pattern.groupindex:
                line = Line(line.number, line.text, line.whole, writer=line.writer)
            limit_bytes = size_of(limit + unit * limit[-1:].isdigit(), hints.unit or 1)
            yield Value(line, series, amount, limit_bytes, clock=parts.get("time"), in_bytes=in_bytes)
    if not found:
        raise UserError("--pattern finds no size in any line: its memory group must match, say, 1.5 GiB")


def _ungrouped(number: str, decimal: str | None = None) -> str:
    """Without thousands marks."""
    return number.replace(".", "") if decimal == "comma" else re.sub(r",(?=\d{3}(?!\d))", "", number)
