"""Stops a reading that looks wrong, since a verdict on it would mislead."""

import re
from collections.abc import Mapping

import numpy as np

from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Floats
from triton_watchdog.core.units import GIB, HOUR, format_size
from triton_watchdog.core.words import excerpt
from triton_watchdog.readers.signals import Signal

FEWEST_SAMPLES = 12
MOST_TURNS = 8  # of other series, between two samples of one
LARGEST_MACHINE = 4096 * GIB
FASTEST_PACE = 1024 * GIB / HOUR
_COMPLAINT = re.compile(r"(?i:error|fail|warn|exception|out of memory)|File \"|^[EWF]\d{4} ")


class Doubt(UserError):
    """The file can be read, but most likely not rightly."""


def check_series(memory: Mapping[str, Signal], hints: Hints, notes: list[str]) -> None:
    """A misreading shows in most series of a file. One odd series among many only gets a note."""
    doubts = [f"{name} {doubt}" for name, signal in memory.items() if (doubt := _doubt(signal))]
    if 2 * len(doubts) >= len(memory):
        _stop_unless_chosen(doubts[0], hints, notes)
    notes += doubts[:2]


def _stop_unless_chosen(doubt: str, hints: Hints, notes: list[str]) -> None:
    if not hints.column:
        raise Doubt(f"{doubt}. To analyze it as it was read, pass --column '*'")
    notes.append(doubt)


def check_unread(text: str, last_read: int, hints: Hints, notes: list[str]) -> None:
    """The errors that follow a crash are no reason to stop."""
    lines = text.split("\n")[last_read:] if text.count("\n") > 2 * last_read else []
    unread = [line for line in lines if re.search(r"\d", line) and not _COMPLAINT.search(line)]
    if len(unread) > max(last_read, FEWEST_SAMPLES):
        skipped = f"skipped most of it: after line {last_read:,} come lines such as {excerpt(unread[-1])}"
        _stop_unless_chosen(f"{skipped}; split the file there, or pass --pattern", hints, notes)


def _doubt(memory: Signal) -> str | None:
    order = np.argsort(memory.time, kind="stable")
    order = order[np.isfinite(memory.values[order])]
    steps, size = np.diff(memory.time[order]), memory.values[order]
    if len(size) and np.median(size) > LARGEST_MACHINE:
        return f"holds {format_size(np.median(size))}, more than a machine has: check its unit (see --unit)"
    if len(size) < FEWEST_SAMPLES:
        return None
    if memory.process_start is None and _takes_turns(steps, size):
        low, high = map(format_size, np.quantile(size, (0.05, 0.95)))
        advice = "no column tells them apart: log a name too, or pass --pattern with a series group"
        return f"jumps between levels, from {low} to {high}, like several series, but {advice}"
    if steps.any() and (pace := np.median(np.diff(size)[steps > 0] / steps[steps > 0])) > FASTEST_PACE:
        return f"grows by {format_size(pace * HOUR)}/h: check its times and its unit (see --step and --unit)"
    return None


def _takes_turns(steps: Floats, size: Floats) -> bool:
    """Whether it keeps jumping back to an earlier level. Bursts do too, but at an even pace and not in turn."""
    is_even = np.quantile(steps, 0.1) > np.quantile(steps, 0.75) / 2
    turns, share = (2, 0.9) if is_even else (MOST_TURNS, 0.2)
    gaps = np.abs(np.array([size - np.roll(size, back) for back in range(1, turns + 1)]))[:, turns:]
    is_jump = gaps[0] > size[turns:] / np.where(steps[turns - 1 :] > 0, 10, 100)
    return bool(is_jump.mean() > share and np.mean((gaps.min(axis=0) < gaps[0] / 20)[is_jump]) > 0.8)
