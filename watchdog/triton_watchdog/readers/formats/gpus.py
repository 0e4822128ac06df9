"""The tools that show a GPU's memory. Their MB are MiB."""

import math
import re
from collections.abc import Iterable, Iterator

from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.units import MIB
from triton_watchdog.readers.formats.format import Value, in_loop, tool
from triton_watchdog.readers.formats.processes import cells_under, process_name
from triton_watchdog.readers.loop import Line
from triton_watchdog.readers.numbers import size_of

_USAGE = re.compile(r"(?<!\d)(\d+) ?MiB */ *(\d+) ?MiB *\|")
_GPU = re.compile(r"\|? *(\d+)  +\S[^|]*\| *[0-9A-Fa-f]{4,8}:\w\w:\w\w\.\w")
_MIG_DEVICE = re.compile(r"\|? *(\d+) +\d+ +\d+ +(\d+) *\|")
_IDS = r"(?<!\S)(\d+)(?: +(?:N/A|\d+) +(?:N/A|\d+))? +(\d+)"  # of the GPU and the process
_PROCESS = re.compile(rf"{_IDS} +[CGMO+]{{1,5}} +([^|]{{1,200}}?) +(\d+) ?MiB *\|")
_FAN = re.compile(r"\|? *(?:N/A|ERR!|\d+%) +\S+ +(?:P\d+|N/A|ERR!) ")
_SMI = rf"\| NVIDIA-SMI |{_USAGE.pattern} *(?:\d+%|N/A) +(?:Default|E\. |Prohibited)|{_PROCESS.pattern}"
_QUERY = "nvidia-smi --query-gpu=timestamp,index,memory.used,memory.total --format=csv -l 10 > gpu.csv"
_FIGURE = re.compile(r"(Total|Used) +: (\d+) MiB")
_GPUSTAT = re.compile(r"\[(\d+)\] .{0,200}?\| +(\d+) / +(\d+) MB")
_TEGRASTATS = re.compile(r"\bRAM (\d+)/(\d+)MB")
_DCGMI_HEADER = re.compile(r"# ?(?:Entity|GPU(?=.* FB[A-Z]{3}\b)) +([A-Z].*)")
_DCGMI_ROW = re.compile(r"(?:(GPU(?:-C?I)?) +)?(\d+) +(.*)")


@tool("nvidia-smi's screen", _SMI, _QUERY)
def nvidia_smi(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    """Its GPUs, MIG devices and processes."""
    gpu, free = None, {}  # by holder
    unnamed = 0  # through grep, a GPU's row of figures comes without the row that numbers it
    rows = list(lines)
    several = len({match[1] for line in rows[:500] if (match := _GPU.match(line.text))}) > 1
    for previous, line in zip([None, *rows], rows, strict=False):
        if previous and (previous.alone != line.alone or line.number > previous.number + 1):
            unnamed = 0
        if match := _GPU.match(line.text):
            gpu = f"GPU {match[1]}"
        elif usage := _USAGE.search(line.text):
            used, total = float(usage[1]) * MIB, float(usage[2]) * MIB
            if match := _MIG_DEVICE.match(line.text):
                yield Value(line, f"GPU {match[1]} MIG {match[2]}", used, total)
            elif _FAN.match(line.text):  # the row under a MIG device is BAR1, not its memory
                holder = gpu or f"GPU {unnamed}"
                free[holder], unnamed = total - used, unnamed + bool(line.alone)
                yield Value(line, holder, used, total)
        elif match := _PROCESS.search(line.text):
            whole, used = f"GPU {match[1]}", float(match[4]) * MIB
            holder = process_name(match[3].lstrip(".")) + (f" on {whole}" if several else "")
            yield Value(line, holder, used, used + free.get(whole, math.nan), pid=match[2], part_of=whole)


@tool("the output of nvidia-smi -q", "FB Memory Usage *$", "nvidia-smi -q -d MEMORY -l 10 > gpu.log")
def nvidia_smi_query(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    numbers: dict[str, int] = {}  # by bus address
    gpu, total, in_section = 0, math.nan, False
    for line in lines:
        if match := re.fullmatch(r"GPU (\w+:\w\w:\w\w\.\w)", line.text):
            gpu = numbers.setdefault(match[1], len(numbers))
        elif ":" not in line.text:
            in_section = line.text == "FB Memory Usage"
        elif in_section and (match := _FIGURE.fullmatch(line.text)):
            if match[1] == "Total":
                total = float(match[2]) * MIB
            else:
                in_section = False
                yield Value(line, f"GPU {gpu}", float(match[2]) * MIB, total)


@tool("the output of gpustat", _GPUSTAT.pattern, in_loop("gpustat"))
def gpustat(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    for line in lines:
        if match := _GPUSTAT.search(line.text):
            yield Value(line, f"GPU {match[1]}", float(match[2]) * MIB, float(match[3]) * MIB)


@tool("the output of tegrastats", _TEGRASTATS.pattern, "tegrastats --interval 10000 > memory.log")
def tegrastats(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    """A Jetson's CPU and GPU share one memory."""
    for line in lines:
        if match := _TEGRASTATS.search(line.text):
            month_first = re.match(r"(\d\d-\d\d)-(\d{4}) (\S+) RAM", line.whole)
            if month_first and not hints.date_order:
                line = line._replace(leading=f"{month_first[2]}-{month_first[1]} {month_first[3]}")
            yield Value(line, "RAM", float(match[1]) * MIB, float(match[2]) * MIB)


@tool("the output of dcgmi dmon", _DCGMI_HEADER.pattern, in_loop("dcgmi dmon -e 250,252 -c 1"), ("FBUSD",))
def dcgmi(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    headings: list[str] = []
    for line in lines:
        if match := _DCGMI_HEADER.match(line.text):
            headings = match[1].split()
        elif match := _DCGMI_ROW.fullmatch(line.text):
            row = cells_under(headings, match[3], ["DVNAM"])
            used, free, total = (size_of(row.get(name, ""), MIB) for name in ("FBUSD", "FBFRE", "FBTTL"))
            used, total = used if "FBUSD" in row else total - free, total if "FBTTL" in row else used + free
            yield Value(line, f"{match[1] or 'GPU'} {match[2]}", used, total)
