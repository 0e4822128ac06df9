"""The tools that show the memory of a whole machine, a container or a pod."""

import math
import re
from collections.abc import Iterable, Iterator

from triton_watchdog.config.analyze import Hints, NeedsHint
from triton_watchdog.core.units import GIB, KIB, MIB, format_size, parse_size
from triton_watchdog.readers.doubts import LARGEST_MACHINE
from triton_watchdog.readers.formats.format import Value, in_loop, tool
from triton_watchdog.readers.loop import DATE_AND_TIME, Line, loop_lines
from triton_watchdog.readers.numbers import UNITS, size_of

_FREE_ROW = re.compile(r"(?:Mem|Speicher|Mém|内存)\.? ?[:\uff1a]((?:[ \t]+[\d.,]+[KMGTPB]?i?){5,7})[ \t]*$")
_SMALLEST_MACHINE = 0.4 * GIB

_VMSTAT_HEADER = r"\br +b +swpd +free +(?:buff|inact)"
_VMSTAT_ROW = re.compile(r"(?:\d+ +){3}(\d+) +(\d+) +(\d+)(?: +\d+){6}((?: +\d+){4,6})(?: +\d{4}-\S+ \S+)?")

_PROCFS = r"\b(?:VmRSS|MemAvailable):\s+\d+ kB$"
_FIELD = re.compile(r"(?:/proc/(\d+)/status:)?(\w+):\s+(.+)")  # grep names the file when it is given several
_STATUS_FIELDS = ("VmRSS", "RssAnon", "RssShmem", "VmSize", "VmData", "VmSwap", "VmHWM")

_KUBECTL = r"CPU\(cores\)[ \t].*MEMORY\(bytes\)|[a-z0-9][ \t]+\d+m[ \t]+(?:\d+%[ \t]+)?\d+[KMG]i\b"
_POD_ROW = re.compile(r"((?:[a-z0-9][\w.-]*\s+){1,3})\d+m?\s+(?:(?:\d+%|<unknown>)\s+)?(\d+[KMG]i)(?:\s.*)?")

_SIZE = r"(?<![\d.])(\d{1,13}(?:\.\d{1,12})? ?(?:[kKMGT]i?)?B)"
_PAIR = re.compile(rf"{_SIZE} ?/ ?{_SIZE}")
_DOCKER_LOOP = in_loop("docker stats --no-stream")
_PAIR_HEADING = re.compile(r"MEM USAGE|NET I/?O|BLOCK I/?O")
_NAME = re.compile(r"(?<![\w.%/-])[A-Za-z0-9][\w.-]*(?![\w.%/-]|[:=] ?\d[\d.]*%)")
_ID = re.compile(r"[0-9a-f]{12,64}")
_LABELS = ("name", "container", "id", "mem", "memory", "usage", "cpu", "net", "block", "pids")
_MEMORY = re.compile(r"\d(?:[KMGT]i)?B / [\d.]+[KMGT]iB")
_OTHER_TOOL = re.compile(r"rss|heap|\dW /|\| +\d+MiB|^\{", re.IGNORECASE)
_CSV_WITH_TIMES = re.compile(r"\D*(time|date)[\w \"]*([,;\t|]|$)", re.IGNORECASE)


@tool("the output of free", _FREE_ROW.pattern, in_loop("free -m"), ("used",))
def free(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    """In any unit, whole or through grep."""
    unit, shows_available = hints.unit, False
    for line in lines:
        shows_available |= "available" in line.text
        if not (match := _FREE_ROW.search(line.text)):
            continue
        cells = match[1].split()
        if not unit and cells[0].isdigit():
            unit = _unit(float(cells[0]), notes)
        total, used, free, *rest = (size_of(cell, unit or 1) for cell in cells)
        # Before procps 3.3.10 the last two columns were buffers and cache, and both counted as used.
        if not shows_available and len(rest) == 3 and used + free > 0.99 * total and used > sum(rest[1:]):
            used -= sum(rest[1:])
        yield Value(line, "Mem used", used, total)


def _unit(total: float, notes: list[str]) -> float:
    """free does not print its unit, but mostly only one makes the total the size of a machine."""
    fitting = [name for name, unit in UNITS.items() if _SMALLEST_MACHINE <= total * unit < LARGEST_MACHINE]
    if len(fitting) != 1:
        message = f"free does not say the unit of its total, {total:.0f}: pass --unit KiB, or MiB after -m"
        raise NeedsHint(message, unit=UNITS[fitting[0]] if fitting else KIB)
    size = format_size(total * UNITS[fitting[0]])
    notes.append(f"took its numbers for {fitting[0]}, so that the machine has {size} (see --unit)")
    return UNITS[fitting[0]]


def _is_vmstat(start: str) -> bool:
    """Without its header, a row is known by the shares of CPU time at its end."""
    rows = [_VMSTAT_ROW.fullmatch(line.text) for line in loop_lines(start[:4096])]
    known = sum(bool(row and 97 <= sum(map(float, row[4].split())) <= 103) for row in rows)
    return bool(re.search(_VMSTAT_HEADER, start)) or known > len(rows) / 2


@tool("the output of vmstat", _is_vmstat, "vmstat -t 10 > memory.log")
def vmstat(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    """It has no column for memory in use, so that is the machine's total less what is free or cached."""
    rows, is_by_activity = [], False
    for line in lines:
        is_by_activity |= "inact" in line.text
        if match := _VMSTAT_ROW.fullmatch(line.text):
            rows.append((line, sum(map(float, match.groups()[: 2 if is_by_activity else 3]))))
    most = max((unused for _, unused in rows), default=0)
    is_mib = 0 < most * MIB <= (hints.limit or 0)  # in KiB, under 0.1% was ever free
    unit = hints.unit or (MIB if is_mib else KIB)
    notes.append(f"took free{' and inact' if is_by_activity else ', buff and cache'} for what is available")
    notes.append(f"took its numbers for units of {format_size(unit)} (see --unit)")
    yield from (Value(line, "Mem used", unused * unit, name="available") for line, unused in rows)


@tool("files from /proc", _PROCFS, in_loop("cat /proc/PID/status /proc/meminfo"), _STATUS_FIELDS)
def procfs(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    wanted = next((name for name in _STATUS_FIELDS if name.lower() in map(str.lower, hints.column)), "VmRSS")
    name, pid, total = "process", None, hints.limit or math.nan
    for line in lines:
        if not (match := _FIELD.fullmatch(line.text)):
            continue
        field, text = match[2], match[3]
        if field == "Name":
            name = text
        elif field == "Pid":
            pid = text
        elif field == wanted:
            yield Value(line, name, size_of(text), pid=match[1] or pid)
        elif field == "MemTotal":
            total = size_of(text)
        elif field == "MemAvailable":
            yield Value(line, "Mem used", total - size_of(text), total)


@tool("the output of kubectl top", _KUBECTL, in_loop("kubectl top pod --containers"), ("MEMORY(bytes)",))
def kubectl_top(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    """Of pods, containers or nodes, with or without the header."""
    for line in lines:
        if match := _POD_ROW.fullmatch(line.text):
            yield Value(line, "/".join(match[1].split()), size_of(match[2]))


def _is_docker_stats(start: str) -> bool:
    """JSON, and a CSV with a time column, are left to readers that know their columns by name."""
    lines = [line.text for line in loop_lines(start[:8192])]
    if any(_CSV_WITH_TIMES.match(line) and re.search(r"[,;\t|]", line) for line in lines[:5]):
        return False
    rows = sum(bool(_MEMORY.search(line)) and not _OTHER_TOOL.search(line) for line in lines)
    return "MEM USAGE / LIMIT" in start[:8192] or rows > len(lines) / 4


@tool("the output of docker stats", _is_docker_stats, _DOCKER_LOOP, ("MEM USAGE", "memory usage"))
def docker_stats(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    """Also podman's, as a table or in a `--format` of the user's."""
    place = None  # of the memory among the pairs of sizes
    for line in lines:
        if "MEM USAGE" in line.text:
            place = _PAIR_HEADING.findall(line.text).index("MEM USAGE")
        elif pairs := _PAIR.findall(line.text):
            # Docker writes memory in binary units, and traffic in decimal ones.
            memory = [pair for pair in pairs if pair[1].endswith("iB")] if place is None else pairs[place:]
            if memory and (limit := parse_size(memory[0][1])):  # a stopped container shows 0B / 0B
                yield Value(line, _container(line), parse_size(memory[0][0]), limit)


def _container(line: Line) -> str:
    """Its name, or else its ID. A name before a bar is already known as the line's writer."""
    text = DATE_AND_TIME.sub(" ", _PAIR.sub(" ", line.text))
    words = [word for word in _NAME.findall(text) if word.lower() not in _LABELS]
    names = [word for word in words if not _ID.fullmatch(word) and not re.fullmatch(r"[\d.hms]+", word)]
    return str([*names, *filter(_ID.fullmatch, words), "" if line.writer else "container"][0])
