"""A log that is still being written may end in the middle of a line, and so of a number."""

import re

from triton_watchdog.core.samples import Trace
from triton_watchdog.core.words import excerpt

LINES_COMPARED = 1000
MAX_LINE = 2**16


def without_cut_line(text: str, notes: list[str]) -> str:
    """Many whole files also lack the last line end, so the line goes only if it is shorter than those like it."""
    before, _, last = text.rpartition("\n")
    if not before or len(last) > MAX_LINE or not re.search(r"\d", last):
        return text
    shape = _shape(last)
    earlier = before[-100 * MAX_LINE :].rsplit("\n", LINES_COMPARED)[-LINES_COMPARED:]
    shapes = [_shape(line[:MAX_LINE]) for line in earlier]
    if alike := [line for line, other in zip(earlier, shapes, strict=True) if other == shape]:
        is_cut = _last_digits(last) < min(map(_last_digits, alike))
    else:
        is_cut = any(other.startswith(shape) for other in shapes)
    if is_cut:
        notes.append(f"skipped its last line, which is cut short: {excerpt(last.strip())}")
    return f"{before}\n" if is_cut else text


def without_cut_value(trace: Trace, notes: list[str]) -> Trace:
    """For a text that ends in a digit. Among series of many sizes, a lost digit shows only within its own."""
    if len(trace.time) < 2 or not 0 < trace.memory_bytes[-1] < trace.memory_bytes[-2] / 5:
        return trace
    notes.append("skipped its last value, which has no line end and seems to be cut short")
    return trace.select(trace.time < trace.time[-1])


def _shape(line: str) -> str:
    return re.sub(r"\d+", "0", " ".join(line.split()))


def _last_digits(line: str) -> int:
    line = line.rstrip()
    return len(line) - len(line.rstrip("0123456789"))
