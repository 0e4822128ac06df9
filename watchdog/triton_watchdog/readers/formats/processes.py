"""The tools that list processes, whole or through grep."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.units import DAY, HOUR, KIB, MIB, MINUTE
from triton_watchdog.readers.formats.format import Value, in_loop, tool
from triton_watchdog.readers.loop import DATE_AND_TIME, Line, loop_lines
from triton_watchdog.readers.numbers import size_of

_INTERPRETER = re.compile(r"python[\d.]*|java|node|bash|sh")
_STUB = re.compile(r"triton_python_backend_stub \S*?([^/\s]+)/\d+/model\.py")
_PS_LOOP = in_loop("ps -o pid,rss,args -p PID")

_USUAL_HEADINGS = "PID USER PR NI VIRT RES SHR S %CPU %MEM TIME+ COMMAND"
_USUAL_ROW = r"\b\d+ +\S+ +(-?\d+|rt|RT) +-?\d+( +[\d.,]+[kmgtp]?){3} +[A-Za-z]( +[\d.,]+){2} +\d+[:,hdw]"
_TOP_HEADER = re.compile(r"\bPID .{0,200}\bRES .{0,200}\b(?:COMMAND|TIME\+)")
_CLOCK = re.compile(r"top - (\d\d:\d\d:\d\d) up")
_MACHINE = re.compile(r"([KMGT])iB Mem ?: *([\d.,]+)[ +]total,.*?([\d.,]+)[ +]used, *[\d.,]+[ +]buff/cache")
_BUSYBOX = re.compile(r"Mem: (\d+)K used, (\d+)K free, \d+K shrd, (\d+)K buff, (\d+)K cached")
_TOP = f"{_CLOCK.pattern}|{_TOP_HEADER.pattern}|{_MACHINE.pattern}|{_BUSYBOX.pattern}|{_USUAL_ROW}"
_TOP_COLUMNS = ("RES", "VIRT", "SHR", "PSS", "USS", "USED", "DATA", "SWAP")

_PIDSTAT_HEADER = re.compile(r"\b(?:PID|TGID) .{0,400} Command *$", re.MULTILINE)
_PIDSTAT_ROW = re.compile(  # faults a second twice, VSZ, RSS and %MEM
    r"(?<!\S)(?P<PID>\d+) +\d+[.,]\d\d +\d+[.,]\d\d +(?P<VSZ>[\d.,]+[kMGT]?) +(?P<RSS>[\d.,]+[kMGT]?) +"
    r"\d+[.,]\d\d?%?  (?P<COMMAND>[^\s\d].*)"
)
_PIDSTAT = f"{_PIDSTAT_HEADER.pattern}|{_PIDSTAT_ROW.pattern}"

_PS_COLUMNS = ("RSS", "RSZ", "PSS", "USS", "VSZ")
_COMMANDS = ("COMMAND", "CMD")
_TIMES = ("STARTED", "START", "STIME", "ELAPSED")
_OTHERS = (
    "USER|UID|PID|PPID|PGID|SID|LWP|SPID|TID|NLWP|THCNT|%CPU|%MEM|C|CP|F|S|STAT|TT|TTY|TIME|SZ|SIZE|PSR|PRI|NI|"
    "ADDR|WCHAN|MAJFL|MINFL|MAJFLT|MINFLT|TRS|DRS|CLS|GROUP|RUSER|EUSER|LABEL|OOM|FDS"
)
_HEADING = f"(?:{'|'.join((*_PS_COLUMNS, *_COMMANDS, *_TIMES))}|{_OTHERS})"
# A table that starts with TIME was headed by hand, and the column is its clock.
_PS_HEADER = re.compile(rf"(?!TIME)(?=.*\b(?:RSS|RSZ|PSS)\b){_HEADING}(?: +{_HEADING})*")
_AUX_ROW = re.compile(
    r"(?<!\S)(?P<PID>\d+) +[\d.,]+ +[\d.,]+ +(?P<VSZ>\d+) +(?P<RSS>\d+) +\S+ +[A-Za-z][A-Za-z<+]* +"
    r"(?:[^\s\d]\S* \d\d|\S+) +\d+:\d\d(?:\.\d\d)? +(?P<COMMAND>.*)"
)
_MPROF_ROW = re.compile(r"(?:MEM|CHLD\s+(\d+))\s+([\d.]+)\s+([\d.]+)")  # MiB and the time
_SPACED_DATE = re.compile(rf"{DATE_AND_TIME.pattern}|\b[A-Z][a-z]{{2}} [ \d]\d\b")


@tool("the output of top", _TOP, _PS_LOOP, _TOP_COLUMNS)
def top(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    """Its TIME+ is CPU time; the clock is in the first line of a frame."""
    headings, clock, machine, has_processes = _USUAL_HEADINGS.split(), None, [], False
    frame, shows_threads, threads = 0, False, defaultdict[object, list[Value]](list)
    for line in lines:
        if match := _CLOCK.match(line.text):
            clock, frame = match[1], line.number
        elif line.text.startswith("Threads:"):
            shows_threads = True
        elif match := _MACHINE.match(line.text):
            total, used = (size_of(number + match[1]) for number in match.groups()[1:])
            machine.append(Value(line, "Mem used", used, total, clock=clock))
        elif match := _BUSYBOX.match(line.text):  # it lists no RES, and counts the cache as used
            used, free, buffers, cache = (float(number) * KIB for number in match.groups())
            machine.append(Value(line, "Mem used", used - buffers - cache, used + free))
        elif _TOP_HEADER.search(line.text):
            headings = line.text.split()
        elif (row := cells_under(headings, line.text, _COMMANDS)).get("PID", "").isdigit():
            value = _process(line, row, ["RES"], hints, clock)
            has_processes |= math.isfinite(value.amount)
            if shows_threads:
                threads[frame, row.get("VIRT"), value.amount].append(value)
            else:
                yield value
    # With -H each thread repeats the sizes of its process, whose PID is the lowest.
    yield from (min(alike, key=lambda value: (len(value.pid or ""), value.pid)) for alike in threads.values())
    if not has_processes:
        yield from machine


@tool("the output of pidstat", _PIDSTAT, "pidstat -r -p PID 10 > memory.log", ("RSS", "VSZ"))
def pidstat(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    """`pidstat -r`, also among its other reports."""
    headings: list[str] = []
    for line in lines:
        text = re.sub(r"^(?:# +Time|\d\d:\d\d:\d\d(?: [AP]M)?) +", "", line.text)
        if _PIDSTAT_HEADER.search(text):
            headings = text.upper().split()
        elif line.text != line.whole:  # the averages at the end have a word in place of the time
            alone = None if headings else _PIDSTAT_ROW.search(text)
            row = alone.groupdict() if alone else cells_under(headings, text, _COMMANDS)
            pid = row.get("PID") or row.get("TGID", "")
            if pid.isdigit() and not row["COMMAND"].startswith("|__"):  # which marks a thread
                yield _process(line, row | {"PID": pid}, ["RSS"], hints, None)


def _is_ps(start: str) -> bool:
    lines = loop_lines(start[:8192])
    return any(_PS_HEADER.fullmatch(line.text) or _AUX_ROW.search(line.text) for line in lines)


@tool("the output of ps", _is_ps, _PS_LOOP, _PS_COLUMNS)
def ps(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    """With any columns that include RSS, or the rows of `ps aux`."""
    headings: list[str] = []
    starts_with_a_time = False
    for line in lines:
        if _PS_HEADER.fullmatch(line.text):
            headings = line.text.split()
            starts_with_a_time = headings[0] in _TIMES and line.text == line.whole
            continue
        if starts_with_a_time:
            line = line._replace(text=line.whole, leading=None)
        text = _SPACED_DATE.sub("date", line.text) if "STARTED" in headings else line.text
        aux = _AUX_ROW.search(text)
        row = aux.groupdict() if aux and len(headings) in (0, 11) else cells_under(headings, text, _COMMANDS)
        if row.get("PID", "0").isdigit():
            elapsed = None if line.alone or line.leading else _seconds(row.get("ELAPSED", ""))
            line = line._replace(inside=None) if "STARTED" in row else line
            yield _process(line, row, _PS_COLUMNS[:-1], hints, elapsed)


@tool("the output of mprof", r"^[ \t]*MEM[ \t]+-?[\d.]+[ \t]+[\d.]+[ \t]*$", "mprof run COMMAND", ("MEM",))
def mprof(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    run = "0"
    for line in lines:
        if line.text.startswith("CMDLINE"):  # `mprof run -o FILE` appends
            run = str(line.number)
        elif match := _MPROF_ROW.fullmatch(line.text):
            labels = (("of", f"child {match[1]}" if match[1] else "parent"),)
            yield Value(line, "", size_of(match[2], MIB), pid=run, clock=match[3], labels=labels)


def _seconds(elapsed: str) -> str | None:
    """From `etimes`, or from `etime`, which is [[days-]hours:]minutes:seconds."""
    parts = re.split("[-:]", elapsed)[::-1]
    if not all(part.isdecimal() and len(part) < 10 for part in parts):
        return None
    return str(sum(int(part) * unit for part, unit in zip(parts, (1, MINUTE, HOUR, DAY), strict=False)))


def cells_under(headings: Sequence[str], text: str, wide: Iterable[str]) -> dict[str, str]:
    """A row's cells by heading, or nothing if it has too few. One of the `wide` columns may hold spaces."""
    cells = text.split()
    extra = len(cells) - len(headings)
    if extra < 0:
        return {}
    place = max((headings.index(name) for name in wide if name in headings), default=len(headings))
    cells[place : place + extra + 1] = [" ".join(cells[place : place + extra + 1])]
    return dict(zip(headings, cells, strict=False))


def _process(line: Line, row: dict[str, str], usual: Iterable[str], hints: Hints, clock: str | None) -> Value:
    """Its size is from the column that --column names, or else from the first of the usual ones."""
    cell = next((row[name] for name in (*map(str.upper, hints.column), *usual) if name in row), "")
    holder = process_name(row.get("COMMAND") or row.get("CMD", ""))
    return Value(line, holder, size_of(cell, hints.unit or KIB), pid=row.get("PID"), clock=clock)


@functools.lru_cache(maxsize=4096)
def process_name(command: str) -> str:
    """A short name for a command line: the program, with its script or its Triton model."""
    if stub := _STUB.search(command):
        return f"model {stub[1]}"
    program, *arguments = command.lstrip("`|\\_- ").split() or ["process"]
    program = re.split(r"[/\\]", program)[-1] or program
    script = next((word for word in arguments if not word.startswith("-")), "")
    return f"{program} {script.rpartition('/')[2]}".strip() if _INTERPRETER.fullmatch(program) else program
