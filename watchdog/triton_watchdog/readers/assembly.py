"""Joins each memory signal with its limit and with what the server was doing, into a trace."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from triton_watchdog.config.analyze import Hints, NeedsHint
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Floats, Trace
from triton_watchdog.core.units import GIB, MIB
from triton_watchdog.core.words import excerpt, first_few
from triton_watchdog.readers.choice import choose_memory, stated_unit, units_of
from triton_watchdog.readers.doubts import check_series
from triton_watchdog.readers.headings import meaning, words
from triton_watchdog.readers.naming import series_names
from triton_watchdog.readers.signals import Signal, aligned, check_series_count, in_time_order

MAX_MEMORY = 2.0**56  # "unlimited" and DCGM's "no value" are written as numbers near 2**63
_POD_LABELS = ("cluster", "namespace", "pod")

ByRole = dict[str, list[Signal]]


def assemble(file_name: str, signals: Sequence[Signal], hints: Hints, notes: list[str]) -> list[Trace]:
    if any(re.search("use|usage", signal.name.lower()) for signal in signals):
        signals = [replace(one, name=f"{one.name} total") if _is_fixed_size(one) else one for one in signals]
    memory = choose_memory(signals, hints)
    check_series_count(len(memory))
    _use(memory, notes)
    by_role: ByRole = defaultdict(list)
    for signal in signals:
        by_role[signal.role].append(signal)
    units = units_of(memory, hints, notes)
    names = series_names(file_name, memory)
    by_holder = {one.labels.get("holder") or "": name for one, name in zip(memory, names, strict=True)}
    sized = [_in_use(one, unit, by_role, hints, notes) for one, unit in zip(memory, units, strict=True)]
    check_series(dict(zip(names, sized, strict=True)), hints, notes)
    traces = [
        replace(
            _trace(name, signal, by_role, notes), part_of=signal.part_of and by_holder.get(signal.part_of)
        )
        for signal, name in zip(sized, names, strict=True)
        if np.isfinite(signal.values).any()
    ]
    chosen = dict.fromkeys(signal.name for signal in memory)
    shown = first_few(map(excerpt, chosen), 3)
    if not traces:
        raise UserError(f"{shown} has no values")
    passed_over = [excerpt(s.name) for s in signals if s.name not in chosen and _may_be_memory(s, memory[0])]
    if passed_over and not hints.column:
        notes.append(f"analyzed {shown}, not {first_few(passed_over, 4)} (see --column)")
    uncounted = [excerpt(s.name) for s in by_role["other"] if "requests" in words(s.name) and not s.in_bytes]
    if uncounted and not by_role["requests"]:
        notes.append(f"did not use {first_few(uncounted, 3)}: head a running total `requests:<model>`")
    return traces


def _may_be_memory(signal: Signal, chosen: Signal) -> bool:
    if signal.role == "other" and chosen.role == "unknown":  # a pod may be named `rate-limiter`
        return signal.in_bytes or bool((signal.values > MIB).any())
    has_sizes = signal.is_size and bool(np.isfinite(signal.values).any())
    return has_sizes and signal.role in ("memory", "side_memory", "unknown")


def _use(signals: Sequence[Signal], notes: list[str]) -> None:
    for signal in signals:
        if signal.problem:
            raise signal.problem
        if signal.remark:
            notes.append(signal.remark)


def _is_fixed_size(signal: Signal) -> bool:
    return bool(re.match(r"(?i)(memory.)?size", signal.name)) and len(np.unique(signal.values)) == 1


def _in_use(memory: Signal, unit: float, by_role: ByRole, hints: Hints, notes: list[str]) -> Signal:
    """The bytes in use, which are NaN where unknown, and their limit."""
    size, limit = memory.values * unit, memory.limit
    if limit is None or not (limit > 0).any():
        limit = None if memory.role == "share" else _limit(memory, unit, by_role)
    if memory.role == "free":
        most = float(np.nanmax(size, initial=1, where=size < MAX_MEMORY))
        if limit is None and most > (hints.limit or 0):
            message = f"{excerpt(memory.name)} is what is free, and no size of memory in use: pass the total"
            raise NeedsHint(f"{message} with --limit", limit=2.0 ** math.ceil(math.log2(max(most, GIB))))
        notes.append(f"took the total less {excerpt(memory.name)} for the memory in use")
        size = ((hints.limit or 0) if limit is None else limit) - size
    is_process = meaning(memory.name).is_process or memory.process_start is not None
    is_known = (size > 0 if is_process and (size > 0).any() else size >= 0) & (size < MAX_MEMORY)
    size = np.where(is_known, size, np.nan)  # a process that has exited reads as zero
    return replace(memory, values=size, limit=None if limit is None else np.where(limit > 0, limit, np.nan))


def _trace(name: str, memory: Signal, by_role: ByRole, notes: list[str]) -> Trace:
    keep, rows = in_time_order(memory.time, memory.values), len(memory.time)
    if len(keep) < rows / 2:
        notes.append(f"its {rows:,} rows have only {len(keep):,} different times; kept the last of each")
    keep = keep[np.isfinite(memory.values[keep])]
    time = memory.time[keep]

    def beside(role: str) -> list[tuple[Signal, Floats]]:
        found = [signal for signal in by_role[role] if _same_holder(signal, memory)]
        _use(found, notes)
        return [(signal, aligned(signal.time, signal.values, time)) for signal in found]

    def per_model(role: str) -> dict[str, Floats]:
        parts = defaultdict(list)
        for signal, values in beside(role):
            if model := meaning(signal.name).model or signal.labels.get("model"):
                parts[model].append(values)
        return {model: known_sum(arrays) for model, arrays in parts.items()}

    queues, starts = ([values for _, values in beside(role)] for role in ("pending", "process_start"))
    own_start = None if memory.process_start is None else memory.process_start[keep]
    return Trace(
        name,
        time,
        memory.values[keep],
        limit_bytes=None if memory.limit is None else memory.limit[keep],
        process_start=starts[0] if starts else own_start,
        pending=known_sum(queues) if queues else None,
        requests=per_model("requests"),
        loads=per_model("loads"),
        failures=per_model("failures"),
        log_end=float(np.nanmax(memory.time)),
    )


def with_limit(trace: Trace, limit: float | None) -> Trace:
    """--limit wins over the limit in the data."""
    return replace(trace, limit_bytes=np.full(len(trace.time), limit)) if limit else trace


def known_sum(arrays: Sequence[Floats]) -> Floats:
    return np.where(np.isnan(arrays).all(axis=0), np.nan, np.nansum(arrays, axis=0))


def _same_holder(signal: Signal, memory: Signal) -> bool:
    """Exporters agree on a pod's name, but each has its own `job` and `instance`."""
    shared = signal.labels.keys() & memory.labels.keys()
    if "pod" in shared and signal.role not in ("limit", "free"):
        shared &= set(_POD_LABELS)
    return all(signal.labels[key] == memory.labels[key] for key in shared)


def _limit(memory: Signal, unit: float, by_role: ByRole) -> Floats | None:
    """The total of the same memory, or else what is used and what is free together."""
    own = meaning(memory.name)
    for role in ("limit",) if own.role == "free" else ("limit", "free"):
        usable = [s for s in by_role[role] if s.is_size and not s.problem and _same_holder(s, memory)]
        matches = [s for s in usable if meaning(s.name).subject == own.subject and s.name != memory.name]
        if not matches and role == "limit" and (own.role == "unknown" or len(usable) == 1):
            matches = [s for s in usable if not meaning(s.name).subject and "limit" in s.name.lower()]
        if own.is_process:  # a machine's or a GPU's total is not this process's limit
            matches = [signal for signal in matches if "limit" in signal.name.lower()]
        if matches:
            other = matches[0]
            same_unit = not other.in_bytes and stated_unit(other) in (None, stated_unit(memory))
            its_unit = unit if same_unit else stated_unit(other) or unit
            limit = aligned(other.time, other.values, memory.time) * its_unit
            limit += memory.values * unit if role == "free" else 0
            is_known = (limit > 0) & (limit < MAX_MEMORY)
            return np.where(is_known, limit, np.nan) if is_known.any() else None
    return None
