"""Turns a refusal into a command that is known to read the file."""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import fields, replace

from triton_watchdog.config.fields import flag_name
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import format_size
from triton_watchdog.readers.hints import Hints, NeedsHint
from triton_watchdog.readers.loop.lines import loop_lines
from triton_watchdog.readers.loop.series import NoValues
from triton_watchdog.readers.numbers import UNITS

MAX_FLAGS = 5
_SIZE = r"[\d.]+ ?[kKMGT]i?B"
_NAMED_SIZE = re.compile(rf"([A-Za-z_]\w{{0,30}}[^\w\n]{{1,4}}){_SIZE}")


def working_command(
    start: str, path: str, hints: Hints, error: UserError, read: Callable[[Hints], list[Trace]]
) -> str:
    """Tries the values that the refusals propose on the start of the file. Empty if none make it readable."""
    for proposal in _proposals(start, hints, error):
        tried = replace(hints, **proposal.proposed)
        for _ in range(MAX_FLAGS):
            try:
                if max(len(trace.time) for trace in read(tried)) < 2:
                    break
            except NeedsHint as next_error:
                tried = replace(tried, **next_error.proposed)
            except UserError:
                break
            else:
                return shlex.join(["triton-watchdog", "analyze", path, *_flags(tried)])
    return ""


def _proposals(start: str, hints: Hints, error: UserError) -> Iterator[NeedsHint]:
    if isinstance(error, NeedsHint):
        yield error
    if not (hints.pattern or hints.columns or isinstance(error, NoValues)):
        sizes = (_NAMED_SIZE.search(line.text) for line in loop_lines(start[:8192]))
        if size := next(filter(None, sizes), None):
            before = re.sub(r"(\\\s)+", r"\\s+", re.escape(size[1]))
            yield NeedsHint("", pattern=f"{before}(?P<memory>{_SIZE})")


def _flags(hints: Hints) -> Iterator[str]:
    for column in hints.columns:
        yield from ("--column", column)
    for field in fields(hints)[1:]:
        if (value := getattr(hints, field.name)) is not None:
            yield from (flag_name(field.name), _as_typed(field.name, value))


def _as_typed(flag: str, value: str | float) -> str:
    if isinstance(value, str):
        return value
    if flag == "step":
        return f"{value:g}s"
    if flag == "unit":
        return next((name for name, size in UNITS.items() if size == value), f"{value:.0f}")
    return format_size(value).replace(" ", "")
