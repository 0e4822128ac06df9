"""An application's own log, with lines such as `rss=1300 MiB` or `Memory usage: 1.2 GB`, or by --pattern."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.errors import UserError
from triton_watchdog.readers.formats.format import Value, tool
from triton_watchdog.readers.headings import meaning, time_rank
from triton_watchdog.readers.loop import MAX_LINE, Line
from triton_watchdog.readers.numbers import size_of

FEWEST_LINES = 3

_OF_MEMORY = r"rss|mem|ram|heap|pss|uss|vms|resident|footprint"
_ABOUT_MEMORY = re.compile(_OF_MEMORY, re.IGNORECASE)
_QUALIFIER = r"gpu|cuda|cpu|host|process|system|peak|max|total|free|available|used|virtual|shared|swap|cached"
_SIZE = r"\d(?:[\d,]{0,30}\d)?(?:\.\d+)?(?: ?(?:[kmgt]i?b?|b|bytes)\b)?"
_MEASURE = re.compile(
    rf"(?<!\w)(?P<key>(?:(?:{_QUALIFIER})(?:[ :]?\d\d?)? )*\w{{0,30}}?(?:{_OF_MEMORY}|used|allocated|reserved)"
    rf"\w{{0,30}}(?:\.\w+)?(?: [a-z(\[][a-z()\[\]]*){{0,4}})(?P<sign>'? *[=:]\s*| +)"
    rf"(?P<size>{_SIZE})(?![\w.]*[%\w]| ?%|/s| ?\w{{0,3}} (?:total|free|avail)\w*(?:[,;]|$))"
    rf"(?: ?(?:/|of) ?(?P<limit>{_SIZE}))?",
    re.IGNORECASE,
)
_WHEN = re.compile(r" (?:after|before|at|for|during|on|is|was)\b.*", re.IGNORECASE)
_WRITER = re.compile(
    r"\b(pid|worker|rank|pod|host|container|device)(?:(?:=|: ?(?=\S*\d))\"?([\w.-]+(?::\d+)?)(?![\w.%-])|[-_ ]?(\d+)\b)"
    r"|^(?:\S+ )?[\w.-]+\[(\d+)\]:",
    re.IGNORECASE,
)


def _is_log(start: str) -> bool:
    headings = re.split("[,;\t]", start.lstrip().partition("\n")[0][:MAX_LINE])
    if any(time_rank(heading) == 0 for heading in headings) and any(
        meaning(h).role == "memory" for h in headings
    ):
        return False  # a table with a column of messages
    keys = Counter(match["key"] for line in start.splitlines() for match in _measures(line[:MAX_LINE]))
    return max(keys.values(), default=0) >= FEWEST_LINES


@tool("an application's log", _is_log, "a line such as 'rss=1300 MiB' every few seconds")
def application_log(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    for line in lines:
        measures = list(_measures(line.text))
        pid, writer = _writer(_MEASURE.sub(" ", line.text)) if measures else (None, "")
        for match in measures:
            size, limit = (_ungrouped(match[part] or "") for part in ("size", "limit"))
            if not size[-1].isalpha() and limit[-1:].isalpha():  # as in 1.2/16 GB
                size += limit.lstrip("0123456789., ")
            in_bytes = size[-1].isalpha()
            name = _WHEN.sub("", match["key"])
            holder = f"{writer}{match['key'].removeprefix(name)}".strip()
            yield Value(line, holder, size_of(size, 1), size_of(limit), pid, name=name, in_bytes=in_bytes)


def _measures(text: str) -> Iterator[re.Match[str]]:
    """A number is a size of memory if its name says so, and it has a unit or follows `=` or `:`."""
    if _ABOUT_MEMORY.search(text) and not text.startswith("#"):
        for match in _MEASURE.finditer(text):
            is_stated = match["sign"].strip() or (match["limit"] or match["size"])[-1].isalpha()
            if is_stated and meaning(_WHEN.sub("", match["key"])).role in ("memory", "side_memory", "limit"):
                yield match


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
        for match in list(pattern.finditer(line.whole)) or pattern.finditer(line.text):
            parts = {name: text.strip() for name, text in match.groupdict().items() if text}
            unit = parts.get("unit", "")
            size, limit = (_ungrouped(parts.get(name, ""), hints.decimal) for name in ("memory", "limit"))
            if math.isnan(amount := size_of(size + unit, 1)):
                continue
            found, in_bytes = True, (size + unit)[-1].isalpha()
            if "time" in pattern.groupindex:
                line = Line(line.number, line.text, line.whole)
            limit_bytes = size_of(limit + unit * limit[-1:].isdigit(), hints.unit or 1)
            yield Value(
                line, parts.get("series", ""), amount, limit_bytes, clock=parts.get("time"), in_bytes=in_bytes
            )
    if not found:
        raise UserError(
            "--pattern finds no size in any line: its memory group must match, say, 12 or 1.5 GiB"
        )


def _ungrouped(number: str, decimal: str | None = None) -> str:
    """Without thousands marks."""
    return number.replace(".", "") if decimal == "comma" else re.sub(r",(?=\d{3}(?!\d))", "", number)
