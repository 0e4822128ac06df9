"""Reads a saved log of any supported format, without being told which."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from triton_watchdog.config.analyze import Hints, NeedsHint
from triton_watchdog.config.fields import flag_name
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.text import NOT_UTF8
from triton_watchdog.core.units import format_size
from triton_watchdog.readers.assembly import assemble, with_limit
from triton_watchdog.readers.choice import choose_memory
from triton_watchdog.readers.cut_line import without_cut_line, without_cut_value
from triton_watchdog.readers.doubts import Doubt, check_unread
from triton_watchdog.readers.formats import FORMATS, LAST_RESORTS, daemon_trace
from triton_watchdog.readers.formats.application_log import by_pattern
from triton_watchdog.readers.formats.format import Format, NoValues
from triton_watchdog.readers.formats.json_logs import json_lines
from triton_watchdog.readers.loop import UNIX_TIME, loop_lines
from triton_watchdog.readers.numbers import UNITS
from triton_watchdog.readers.signals import Signal
from triton_watchdog.readers.table import reader as table

MAX_LINES = 2_000_000
MAX_NOTES = 8
TRIAL_CHARACTERS = 2**18  # on which a suggested command is tried
START_CHARACTERS = 2**17  # by which a format is recognised
MAX_FLAGS = 5
FEW_LINES = 10
_SIZE = r"[\d.]+ ?[kKMGT]i?B"
_NAMED_SIZE = re.compile(rf"([A-Za-z_]\w{{0,30}}[^\w\n]{{1,4}}){_SIZE}")
_PAIRS = r"^(?P<series>[^[]*\w)|\[(?P<time>[\d.]+), *\W*(?P<memory>[\d.e+]+)"  # of Prometheus, in any text


@dataclass(frozen=True, slots=True)
class Log:
    traces: list[Trace]
    notes: list[str]  # the format, and what was assumed or skipped


def read_log(text: str, name: str, hints: Hints, path: str = "FILE") -> Log:
    """Where flags would make it readable, the error ends with a command that has been tried on `path`."""
    if text.count("\n") > MAX_LINES:
        raise UserError(f"it has more than {MAX_LINES:,} lines, the limit; split it or thin it out")
    if not text.strip():
        raise UserError("the file is empty")
    if re.match(r"\s*<(!DOCTYPE|!doctype|html|\?xml)", text):
        raise UserError("this is a web page or XML, not a log")
    notes = [f"it {NOT_UTF8}"] if "\ufffd" in text else []
    try:
        traces = _traces(text, name, hints, notes)
    except UserError as error:
        raise UserError(_refusal(error, text, hints, path)) from None
    notes = list(dict.fromkeys(notes))
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"{len(notes) - MAX_NOTES} more notes are left out"]
    return Log([with_limit(trace, hints.limit) for trace in traces], [f"{name}: {note}." for note in notes])


def _refusal(error: UserError, text: str, hints: Hints, path: str) -> str:
    start = text[: text.find("\n", TRIAL_CHARACTERS) + 1 or None]
    parts = [str(error), *([f"It {NOT_UTF8}"] if "\ufffd" in text else [])]
    is_table = not (isinstance(error, Doubt) or _recognised(text, hints, FORMATS))
    if is_table and re.search(r"^[IWE]\d{4} \S+ +\d+ \w+\.cc:\d+\]", start, re.MULTILINE):
        command = shlex.join(["triton-watchdog", "doctor", "--log", path])
        return f"this is Triton's own log, which holds no memory over time. To check it, run: {command}"
    if is_table:
        with suppress(UserError, IndexError):
            parts.append(f"It read {table.first_rows(start, hints)}")
    if working := _working_hints(start, hints, error):
        command = shlex.join(["triton-watchdog", "analyze", path, *_flags(working)])
        parts.append(f"This reads it, if the values of its flags are right: {command}")
    elif is_table:
        parts.append(r"For lines of any other shape, pass --pattern, such as 'used (?P<memory>\d+)'")
    return ". ".join(parts)


def _working_hints(start: str, hints: Hints, error: UserError) -> Hints | None:
    """Tries the values that the refusals propose on the start of the file."""
    proposals = [error.proposed] if isinstance(error, NeedsHint) else []
    if not (hints.pattern or hints.column or isinstance(error, Doubt | NoValues)):
        sizes = (_NAMED_SIZE.search(line.text) for line in loop_lines(start[:8192]))
        if size := next(filter(None, sizes), None):
            before = re.sub(r"(\\\s)+", r"\\s+", re.escape(size[1]))
            proposals.append({"pattern": f"{before}(?P<memory>{_SIZE})"})
        elif re.search(rf"\[{UNIX_TIME}, *\W?\d", start):
            proposals.append({"pattern": _PAIRS})
    for tried in (hints.model_copy(update=proposal) for proposal in proposals):
        for _ in range(MAX_FLAGS):
            try:
                if max(len(trace.time) for trace in _traces(start, "", tried, [])) > 1:
                    return tried
                break
            except NeedsHint as next_error:
                tried = tried.model_copy(update=next_error.proposed)
            except UserError:
                break
    return None


def _flags(hints: Hints) -> Iterator[str]:
    for key, given in hints.model_dump(include=set(Hints.model_fields), exclude_none=True).items():
        for value in given if key == "column" else [given]:
            if key == "unit":
                value = next((name for name, size in UNITS.items() if size == value), f"{value:.0f}")
            elif not isinstance(value, str):
                value = format_size(value).replace(" ", "") if key == "limit" else f"{value:g}s"
            yield from (flag_name(key), value)


def _traces(text: str, name: str, hints: Hints, notes: list[str]) -> list[Trace]:
    text = without_cut_line(text, notes)
    with np.errstate(all="ignore"):  # absurd values become unknown further on
        if trace := daemon_trace.read(text, name, hints, notes):
            return [trace]
        traces = assemble(name, _signals(text, hints, notes, FORMATS), hints, notes)
    return [without_cut_value(trace, notes) for trace in traces] if text[-1].isdigit() else traces


def _recognised(text: str, hints: Hints, formats: Sequence[Format]) -> list[Format]:
    """None for a table."""
    start = text.lstrip("\n")[:START_CHARACTERS]
    if hints.pattern:
        return [by_pattern]
    if hints.time_column:  # the user knows it for a table
        return [json_lines] if json_lines.matches(start) else []
    tools = [one for one in formats if one not in LAST_RESORTS and one.matches(start)]
    return tools or list(islice((one for one in formats if one in LAST_RESORTS and one.matches(start)), 1))


def _signals(text: str, hints: Hints, notes: list[str], formats: Sequence[Format]) -> list[Signal]:
    if not (recognised := _recognised(text, hints, formats)):
        return table.read(text, hints, notes)
    signals: list[Signal] = []
    ends: list[int] = []
    read, errors = [], []
    for log_format in recognised:
        try:
            signals += log_format.read(text, hints, notes, ends)
            read.append(log_format.name)
        except UserError as error:
            error.args = (f"read as {log_format.name}, {error}",)
            errors.append(error)
    faults = [error for error in errors if not isinstance(error, NoValues)]
    if not hints.pattern and (ends or not faults):
        others = [log_format for log_format in formats if log_format not in recognised]
        if more := _in_other_lines(text, ends, hints, notes, others):
            signals[:0] = more
        elif read:
            check_unread(text, max(ends), hints, notes)
    if not signals:
        raise (faults or errors)[0]
    notes[:0] = [f"read as {' and '.join(read)}"] if read else []
    notes += [f"left out one part: {error}" for error in faults]
    return signals


def _in_other_lines(
    text: str, ends: list[int], hints: Hints, notes: list[str], formats: Sequence[Format]
) -> list[Signal]:
    """A few lines of one format may stand before or after the log itself, or may only look like a tool's."""
    first, last, total = min(ends, default=1), max(ends, default=0), text.count("\n")
    if max(first, total - last) <= last - first + FEW_LINES * bool(ends):
        return []
    lines = text.split("\n")
    rest = lines[: first - 1] if first > total - last else [""] * last + lines[last:]
    with suppress(UserError):
        signals = _signals("\n".join(rest), hints, its_notes := list[str](), formats)
        memory = choose_memory(signals, hints)[0]
        if memory.role == "memory" or not (ends or memory.problem):
            notes += its_notes
            return signals
    return []
