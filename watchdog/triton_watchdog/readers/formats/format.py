"""What a log format is."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from triton_watchdog.config.analyze import Hints
from triton_watchdog.readers.loop.lines import Line, loop_lines
from triton_watchdog.readers.loop.series import Value, gather
from triton_watchdog.readers.signals import Signal

SIGNATURE_WIDTH = 600  # searching a very long line takes long, and no tool needs it
_SAME_DIGITS = str.maketrans("123456789", "0" * 9)


@dataclass(frozen=True, slots=True)
class Format:
    name: str  # completes "read as ..."
    matches: Callable[[str], object]  # given the start of the log
    read: Callable[[str, Hints, list[str]], list[Signal]]  # adds to the notes what it assumed or skipped


def tool(
    name: str, signature: str | Callable[[str], object], record_with: str, columns: tuple[str, ...] = ()
) -> Callable[[Callable[[Iterable[Line], Hints, list[str]], Iterator[Value]]], Format]:
    """Makes a format of what reads a tool's lines. --column may name a holder, or one of its `columns`."""

    def matches(start: str) -> object:
        text, shapes = _searched(start)
        return re.search(signature, shapes, re.MULTILINE) if isinstance(signature, str) else signature(text)

    def format_of(values: Callable[[Iterable[Line], Hints, list[str]], Iterator[Value]]) -> Format:
        def read(text: str, hints: Hints, notes: list[str]) -> list[Signal]:
            signals = gather(values(loop_lines(text), hints, notes), hints, notes, record_with)
            return [replace(signal, column=columns) for signal in signals]

        return Format(name, matches, read)

    return format_of


@functools.lru_cache(maxsize=1)
def _searched(start: str) -> tuple[str, str]:
    """The lines, and each shape of line once, with zeros for its digits: a log has few, which saves much time."""
    text = "\n".join(line[:SIGNATURE_WIDTH] for line in start.replace("\u00a0", " ").split("\n"))
    return text, "\n".join(dict.fromkeys(text.translate(_SAME_DIGITS).split("\n")))


def in_loop(command: str) -> str:
    return f"while sleep 10; do date; {command}; done > memory.log"
