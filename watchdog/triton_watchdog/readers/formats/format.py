"""What a log format is, and how a tool's values become signals: one for each process, container or GPU."""

import functools
import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from triton_watchdog.config.analyze import Hints, NeedsHint
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Floats
from triton_watchdog.core.words import counted
from triton_watchdog.readers.loop import Line, loop_lines, seconds_of
from triton_watchdog.readers.signals import MEMORY, Signal

SIGNATURE_WIDTH = 600  # searching a very long line takes long, and no tool needs it
_SAME_DIGITS = str.maketrans("123456789", "0" * 9)
FEWEST_SAMPLES = 3
_OBSERVERS = ("grep", "egrep", "ps", "top", "pidstat", "awk", "sleep", "tee", "head", "tail", "date")

Moment = tuple[int, tuple[str | None, ...]]  # the number of a sample, and its timestamps


class Value(NamedTuple):
    line: Line
    holder: str  # the process, container, pod or GPU, as the report names it
    amount: float
    limit: float = math.nan
    pid: str | None = None  # anything that changes when the holder restarts
    clock: str | None = None  # the tool's own timestamp
    part_of: str | None = None  # the holder that this one's memory also counts in
    name: str = MEMORY  # where the tool's own name for the quantity says what it is
    in_bytes: bool = True  # else the name, or --unit, says what the amount is
    labels: tuple[tuple[str, str], ...] = ()

    @property
    def quantity(self) -> object:
        return self.line.writer, self.name, self.in_bytes, self.labels, self.part_of


class NoValues(UserError):
    """The tool was run in a way that shows no memory."""


@dataclass(slots=True)
class _Run:
    """The values of one quantity of one process."""

    first: Value
    holders: Counter[str] = field(default_factory=Counter)  # a process may rename itself
    moments: "array[int]" = field(default_factory=lambda: array("q"))
    amounts: "array[float]" = field(default_factory=lambda: array("d"))
    limits: "array[float]" = field(default_factory=lambda: array("d"))


@dataclass(frozen=True, slots=True)
class Format:
    name: str  # completes "read as ..."
    matches: Callable[[str], object]  # given the start of the log
    # Adds to the notes what it assumed or skipped, and to the last list its first and last line with a value.
    read: Callable[[str, Hints, list[str], list[int]], list[Signal]]


def tool(
    name: str, signature: str | Callable[[str], object], record_with: str, columns: tuple[str, ...] = ()
) -> Callable[[Callable[[Iterable[Line], Hints, list[str]], Iterator[Value]]], Format]:
    """Makes a format of what reads a tool's lines. --column may name a holder, or one of its `columns`."""

    def matches(start: str) -> object:
        text, shapes = _searched(start)
        return re.search(signature, shapes, re.MULTILINE) if isinstance(signature, str) else signature(text)

    def format_of(values: Callable[[Iterable[Line], Hints, list[str]], Iterator[Value]]) -> Format:
        def read(text: str, hints: Hints, notes: list[str], ends: list[int]) -> list[Signal]:
            runs, moments = _runs(values(loop_lines(text), hints, notes), ends)
            if (longest := max((len(run.amounts) for run in runs), default=0)) == 1:
                raise UserError(f"it holds one sample, not a log over time; record one with: {record_with}")
            if not runs:
                raise NoValues(f"it holds no size of memory in use; record it with: {record_with}")
            signals = _signals(runs, _seconds(runs, moments, hints, notes))
            if not (lasting := [one for one in signals if len(one.time) >= min(longest, FEWEST_SAMPLES)]):
                raise NeedsHint("too few samples have a time: give their spacing with --step", step=10)
            return [replace(signal, column=columns) for signal in lasting]

        return Format(name, matches, read)

    return format_of


@functools.lru_cache(maxsize=1)
def _searched(start: str) -> tuple[str, str]:
    """The lines, and each shape of line once, with zeros for its digits: a log has few, which saves much time."""
    text = "\n".join(line[:SIGNATURE_WIDTH] for line in start.replace("\u00a0", " ").split("\n"))
    return text, "\n".join(dict.fromkeys(text.translate(_SAME_DIGITS).split("\n")))


def in_loop(command: str) -> str:
    return f"while sleep 10; do date; {command}; done > memory.log"


def _runs(values: Iterable[Value], ends: list[int]) -> tuple[list[_Run], list[Moment]]:
    """Also gives the moments. A sample ends when a holder comes again."""
    runs: dict[object, _Run] = {}
    moments: list[Moment] = []
    sample, in_sample = 0, set[object]()
    for value in values:
        if value.amount != value.amount:
            continue
        key = (value.pid or value.holder, value.quantity)
        if key in in_sample:
            sample += 1
            in_sample.clear()
        in_sample.add(key)
        moment = sample, (value.line.alone, value.line.leading, value.clock, value.line.inside)
        if not moments or moments[-1] != moment:
            moments.append(moment)
        run = runs.get(key) or runs.setdefault(key, _Run(value))
        run.holders[value.holder] += 1
        run.moments.append(len(moments) - 1)
        run.amounts.append(value.amount)
        run.limits.append(value.limit)
    ends += [next(iter(runs.values())).first.line.number, value.line.number] if runs else []
    return list(runs.values()), moments


def _seconds(runs: list[_Run], moments: list[Moment], hints: Hints, notes: list[str]) -> Floats:
    """The time of each moment, by the kind of timestamp that tells most samples of a holder apart."""
    if hints.step:
        return np.array([sample * hints.step for sample, _ in moments], dtype=np.float64)
    longest = max(runs, key=lambda run: len(run.moments)).moments
    kinds = zip(*(moments[moment][1] for moment in longest), strict=True)
    counts = [len(set(stamps) - {None}) for stamps in kinds]
    if max(counts) < 2:
        raise NeedsHint("it has no times: give the time between samples with --step", step=10)
    kind = next(kind for kind, count in enumerate(counts) if count >= 0.9 * max(counts))
    seconds = seconds_of([stamps[kind] or "" for _, stamps in moments], hints)
    if undated := sum(int(np.isnan(seconds[run.moments]).sum()) for run in runs):
        notes.append(f"skipped {counted(undated, 'value')} with no readable time")
    return seconds


def _signals(runs: list[_Run], seconds: Floats) -> Iterator[Signal]:
    """Processes of one name that follow each other are one series that restarts."""
    namesakes: dict[tuple[str, object], list[_Run]] = defaultdict(list)
    for run in runs:
        value = run.first
        if any(run.amounts) or value.name != MEMORY or not value.pid:  # a kernel thread holds nothing
            holder = run.holders.most_common(1)[0][0]
            namesakes[holder, value.quantity].append(run)
    for (holder, _), alike in namesakes.items():
        if alike[0].first.pid and holder in _OBSERVERS and len(namesakes) > 1:
            continue
        lasting = [run for run in alike if len(run.moments) >= FEWEST_SAMPLES] or alike
        if any(later.moments[0] <= earlier.moments[-1] for earlier, later in pairwise(lasting)):
            yield from (_signal(f"{holder} pid {run.first.pid}".lstrip(), [run], seconds) for run in lasting)
        else:
            yield _signal(holder, lasting, seconds)


def _signal(holder: str, runs: list[_Run], seconds: Floats) -> Signal:
    value = runs[0].first
    holder = f"{value.line.writer} {holder}".strip()
    time = seconds[np.concatenate([run.moments for run in runs])]
    starts = np.concatenate([np.full(len(run.moments), np.fmin.reduce(seconds[run.moments])) for run in runs])
    dated = np.isfinite(time)
    return Signal(
        value.name,
        time[dated],
        np.concatenate([run.amounts for run in runs])[dated],
        dict(value.labels) | ({"holder": holder} if holder else {}),
        in_bytes=value.in_bytes,
        process_start=starts[dated] if value.pid else None,
        limit=np.concatenate([run.limits for run in runs])[dated],
        part_of=value.part_of and f"{value.line.writer} {value.part_of}".strip(),
    )
