"""Headings for a table that has none, such as nvidia-smi writes with `--format=csv,noheader`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from triton_watchdog.readers.headings import meaning
from triton_watchdog.readers.table.columns import Column
from triton_watchdog.readers.table.grouping import MAX_GPUS, cycles

NVIDIA_SMI_TIME = re.compile(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}")
_TEXTS = {
    "uuid": re.compile(r"(GPU|MIG)-.*"),
    "bus id": re.compile(r"[0-9A-F]{4,8}:\w\w:\w\w\.\w"),
    "name": re.compile(r"(NVIDIA|Tesla|GeForce|Quadro|GRID|TITAN) .*|P\d+"),
    "process name": re.compile(r".*[/\\].*|python[\d.]*|triton\w*"),
}


def name_columns(columns: Sequence[Column], notes: list[str]) -> list[Column]:
    """Names the columns that identify a series, and the sizes where it is clear which one is in use."""
    texts = [column for column in columns if not column.is_numeric]
    headings = {one: name for name in reversed(_TEXTS) for one in texts if one.mostly(_TEXTS[name].fullmatch)}
    whole = [column for column in columns if column.mostly(str.isdigit)]
    sizes = [column for column in columns if column.is_numeric and (column.numbers.units > 0).any()]
    labels = ((column, _label(columns, place)) for place, column in enumerate(columns) if column.is_numeric)
    headings |= {column: label for column, label in labels if label}
    if index := next(filter(_is_index, whole), None):
        headings[index] = "index"
        whole.remove(index)
    takes_turns = bool(whole and sizes and not index and cycles(whole[0].codes))
    is_named = takes_turns or "process name" in headings.values()
    if whole and (sizes or len(whole) > 1) and _is_pid(whole[0], is_named):
        headings[whole[0]] = "pid"
    if len(sizes) == 2 and not headings.keys() & sizes and (total := _total(*sizes)):
        used = sizes[1] if total is sizes[0] else sizes[0]
        headings |= {used: "memory used", total: "memory total"}
        notes.append(f"took column {used.place} for the memory in use and column {total.place} for the total")
    return [replace(column, heading=headings.get(column, "")) for column in columns]


def _label(columns: Sequence[Column], place: int) -> str:
    """The words before a number, or else after it, where they say that it is not the memory in use."""
    ends_in_words = not columns[-1].is_numeric
    for side in (columns[:place][::-1][:4], columns[place + 1 : place + 3] if ends_in_words else []):
        fixed = takewhile(lambda column: not column.is_numeric and len(set(column.sample)) == 1, side)
        label = " ".join(one.sample[0] for one in sorted(fixed, key=lambda one: one.place)).strip(":=")
        if meaning(label + " %" * ("%" in columns[place].sample[0])).role in ("free", "share"):
            return label
    return ""


def _is_index(column: Column) -> bool:
    return bool(np.nanmax(column.numbers.values, initial=0) < MAX_GPUS) and cycles(column.codes)


def _is_pid(column: Column, is_expected: bool) -> bool:
    """Where none is expected, only its size tells a PID from MiB or degrees."""
    least = 1 if is_expected else 200_000
    values = column.numbers.values
    is_plausible = least <= np.nanmin(values, initial=2**22) and np.nanmax(values, initial=0) <= 2**22
    return bool(is_plausible) and len(column.cells) <= max(1, len(column.codes) / 10)


def _total(first: Column, second: Column) -> Column | None:
    """The size that is never below the other, and is fixed for each GPU."""
    for total, used in ((first, second), (second, first)):
        sizes = [column.numbers.values * column.numbers.units for column in (total, used)]
        is_fixed = len(total.cells) == 1 or cycles(total.codes)
        if is_fixed and not (sizes[0] < sizes[1]).any() and len(used.cells) >= len(total.cells):
            return total
    return None
