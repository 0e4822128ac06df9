"""Chooses the signals that are memory in use, and their unit. Where that is unclear, it asks the user."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from triton_watchdog.config.analyze import Hints, NeedsHint
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.units import GIB, KIB, MIB, format_size
from triton_watchdog.core.words import excerpt, first_few
from triton_watchdog.readers.headings import is_pod_name, meaning
from triton_watchdog.readers.numbers import PAGE
from triton_watchdog.readers.signals import Signal


def choose_memory(signals: Sequence[Signal], hints: Hints) -> list[Signal]:
    headings = {signal.name.split(" ")[0].lower() for signal in signals}
    if {"sm", "mem"} <= headings and "fb" not in headings:
        raise UserError(
            "it holds no memory size: dmon's `mem` is the percentage of time that memory was busy. "
            "Record the `fb` column with `nvidia-smi dmon -s m -o DT`"
        )
    if hints.column and hints.column != ("*",):
        asked_for = {signal for name in hints.column for signal in _matching(signals, name)}
        return [signal for signal in signals if signal in asked_for]
    by_role: dict[str, list[Signal]] = defaultdict(list)
    for signal in signals:
        if signal.is_size and (np.isfinite(signal.values).any() or signal.problem):
            by_role[signal.role].append(signal)
    unnamed = by_role["unknown"]
    sized = [signal for signal in unnamed if signal.in_bytes]
    if len({signal.column for signal in sized}) > 1 and all(map(_is_unheaded, sized)):
        raise _ask_for_column(sized, "it has no header and several sizes")
    if chosen := {*by_role["memory"], *sized}:
        return [signal for signal in signals if signal in chosen]
    if with_unit := [signal for signal in unnamed if meaning(signal.name).unit]:
        return with_unit
    if not _look_like_bytes(unnamed):
        # Linux's `free` leaves out the cache, which `available` counts.
        available = [signal for signal in by_role["free"] if "avail" in signal.name.lower()]
        if indirect := available or by_role["free"] or ([] if hints.unit and unnamed else by_role["share"]):
            return indirect
        if side := by_role["side_memory"]:
            raise _ask_for_column(side, "it has only sizes such as swap, caches, peaks or virtual memory")
    if not unnamed:
        raise UserError(_no_memory(signals))
    return _among_unnamed(unnamed, hints)


def _among_unnamed(unnamed: list[Signal], hints: Hints) -> list[Signal]:
    """Grafana heads a column with whatever its legend says, such as a pod's name."""
    if len({signal.name for signal in unnamed}) == 1:
        return unnamed
    has_headings = not any(map(_is_unheaded, unnamed))
    large = [signal for signal in unnamed if _peak([signal]) >= MIB]
    if _look_like_bytes(large) and (has_headings or len({signal.name for signal in large}) == 1):
        return large
    if has_headings and hints.unit:
        return unnamed
    advice = "; or pass --unit to analyze them all" if has_headings else ""
    raise _ask_for_column(unnamed, "no heading says which column is memory", advice)


def _matching(signals: Sequence[Signal], name: str) -> list[Signal]:
    """A whole heading or a column's number wins over a pattern, a part of a heading, or a label's value."""
    wanted = name.strip().casefold()
    tests = (
        lambda signal: wanted == signal.name.casefold(),
        lambda signal: wanted in map(str.casefold, signal.column),
        lambda signal: fnmatch.fnmatchcase(signal.name.casefold(), wanted) and signal.is_size,
        lambda signal: wanted in signal.name.casefold() and signal.is_size and not wanted.isdigit(),
        lambda one: wanted in map(str.casefold, one.labels.values()) and one.role in ("memory", "unknown"),
        lambda signal: fnmatch.fnmatchcase(signal.labels.get("holder", "").casefold(), f"*{wanted}*"),
    )
    for test in tests:
        if found := list(filter(test, signals)):
            return found
    raise UserError(f"--column {excerpt(name)} matches none of its series or columns: {_names(signals)}")


def _ask_for_column(candidates: Sequence[Signal], reason: str, advice: str = "") -> UserError:
    examples: dict[str, str] = {}
    for signal in candidates:
        known = signal.values[np.isfinite(signal.values)]
        first = next((format_size(one) if signal.in_bytes else f"{one:.10g}" for one in known), "empty")
        examples.setdefault(signal.column[1] if _is_unheaded(signal) else excerpt(signal.name), first)
    options = first_few(f"{name} (starts at {first})" for name, first in examples.items())
    changing = [signal for signal in candidates if len(np.unique(signal.values)) > 1] or candidates
    likeliest = max(changing, key=lambda signal: (np.nansum(np.diff(signal.values)) > 0, _peak([signal])))
    return NeedsHint(
        f"{reason}: pass --column with the one that is memory in use, of {options}{advice}",
        column=(likeliest.column[1] if _is_unheaded(likeliest) else likeliest.name,),
    )


def _is_unheaded(signal: Signal) -> bool:
    return bool(signal.column) and not signal.column[0]


def _names(signals: Sequence[Signal]) -> str:
    names = (excerpt(signal.labels.get("holder", signal.name)) for signal in signals)
    return first_few(names, 20) or "there are none"


def _no_memory(signals: Sequence[Signal]) -> str:
    if not signals:
        return "it has no column of numbers beside the time; each row needs a time and a size"
    if empty := [signal for signal in signals if signal.is_size and signal.role == "memory"]:
        return f"{_names(empty)} has no values"
    return f"it holds no size of memory in use; if one of these columns is, pass --column: {_names(signals)}"


def stated_unit(signal: Signal) -> float | None:
    return 1.0 if signal.in_bytes else signal.unit or meaning(signal.name).unit


def units_of(memory: Sequence[Signal], hints: Hints, notes: list[str]) -> list[float]:
    """The bytes that one of each signal's values stands for."""
    if any(signal.role == "share" or "%" in signal.name for signal in memory):
        return [_share_of(memory, hints, notes)] * len(memory)
    if hints.unit:
        kept = [signal.in_bytes or signal.name == "memory_bytes" for signal in memory]
        units = [1.0 if is_kept else hints.unit for is_kept in kept]
        if any(stated_unit(signal) not in (None, unit) for signal, unit in zip(memory, units, strict=True)):
            notes.append("--unit overrode the unit that the file states")
        return units
    unstated: dict[str, list[Signal]] = defaultdict(list)
    for signal in (signal for signal in memory if stated_unit(signal) is None):
        unstated[signal.name if signal.role != "unknown" else ""].append(signal)
    for alike in unstated.values():
        names, peak = first_few((excerpt(signal.name) for signal in alike), 3), _peak(alike)
        if not _look_like_bytes(alike):
            message = f"{names} states no unit (it reaches {peak:.10g}): pass --unit B, KiB, MiB or GiB"
            raise NeedsHint(message, unit=1 if peak > 1e8 else KIB if peak > 1e5 else MIB)
        notes.append(f"took {names} for bytes (see --unit)")
    return [stated_unit(signal) or 1.0 for signal in memory]


def _share_of(shares: Sequence[Signal], hints: Hints, notes: list[str]) -> float:
    name = excerpt(shares[0].name)
    if not all(signal.role == "share" or signal.name.endswith("(%)") for signal in shares):
        raise UserError(f"of {_names(shares)}, one is a percentage, which is no size of memory")
    if not hints.limit:
        raise NeedsHint(f"{name} is no size of memory but a share: say of what, with --limit", limit=16 * GIB)
    is_percent = _peak(shares) > 1.5 or re.search("%|pct|perc|pmem", name.lower())
    notes.append(f"took {name} for the {'percentage' if is_percent else 'fraction'} of --limit in use")
    return hints.limit / (100 if is_percent else 1)


def _peak(signals: Sequence[Signal]) -> float:
    return max((float(np.nanmax(signal.values, initial=0)) for signal in signals), default=0)


def _look_like_bytes(signals: Sequence[Signal]) -> bool:
    """Bytes come in whole pages, or are too many for KiB: the kernel counts those in fours."""
    peak = _peak(signals)
    if peak < 16 * MIB:
        return False
    values = np.concatenate([signal.values[signal.values > 0] for signal in signals])
    if np.mean(values % PAGE == 0) > 0.9:
        return True
    # Any counter grows this large, so the name must be that of memory, or of a pod.
    is_named = all(s.role != "unknown" or s.labels or is_pod_name(s.name) for s in signals)
    return is_named and bool(peak >= 1e9 or (peak >= 1e8 and np.mean(values % 4 > 0) > 0.5))
