"""Joins each memory signal with its limit and with what the server was doing, into a trace."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from triton_watchdog.config.analyze import Hints, NeedsHint
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Floats, Trace
from triton_watchdog.core.units import GIB, MIB, format_size
from triton_watchdog.core.words import counted, excerpt, first_few
from triton_watchdog.readers.choice import choose_memory, is_free, is_share, stated_unit, units_of
from triton_watchdog.readers.doubts import doubt_about, stop_unless_chosen
from triton_watchdog.readers.headings import Role, meaning, words
from triton_watchdog.readers.naming import series_names
from triton_watchdog.readers.signals import Signal, aligned, check_series_count, in_time_order

MAX_MEMORY = 2.0**56  # "unlimited" and DCGM's "no value" are written as numbers near 2**63
_POD_LABELS = ("cluster", "namespace", "pod")


def assemble(file_name: str, signals: Sequence[Signal], hints: Hints, notes: list[str]) -> list[Trace]:
    signals = [_as_limit(signal, signals) for signal in signals]
    memory = choose_memory(signals, hints)
    check_series_count(len(memory))
    _use(memory, notes)
    by_role: dict[Role, list[Signal]] = defaultdict(list)
    for signal in signals:
        by_role[meaning(signal.name).role].append(signal)
    units = units_of(memory, hints, notes)
    names = series_names(file_name, memory)
    by_holder = {signal.labels.get("holder", ""): name for signal, name in zip(memory, names, strict=True)}
    pairs = zip(memory, units, strict=True)
    sized = [_in_use(signal, unit, by_role, hints, notes) for signal, unit in pairs]
    _check(sized, names, hints, notes)
    traces = [
        replace(trace, part_of=by_holder.get(signal.part_of) if signal.part_of else None)
        for signal, name in zip(sized, names, strict=True)
        if (trace := _trace(name, signal, by_role, notes))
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
        notes.append(
            f"did not use {first_few(uncounted, 3)}: head a running total of requests `requests:<model>`"
        )
    return traces


def _may_be_memory(signal: Signal, chosen: Signal) -> bool:
    role = meaning(signal.name).role
    if role == "other" and meaning(chosen.name).role == "unknown":  # a pod may be named `rate-limiter`
        return signal.in_bytes or bool((signal.values > MIB).any())
    return (
        role in ("memory", "side_memory", "unknown")
        and signal.is_size
        and np.isfinite(signal.values).any().item()
    )


def _use(signals: Sequence[Signal], notes: list[str]) -> None:
    for signal in signals:
        if signal.problem:
            raise signal.problem
        if signal.remark:
            notes.append(signal.remark)


def _as_limit(signal: Signal, signals: Sequence[Signal]) -> Signal:
    """A `memory size` that never changes, beside a `memory usage`, is its total."""
    if (
        signal.name.lower().count("size")
        and meaning(signal.name).role == "memory"
        and not meaning(signal.name).is_process
    ):
        has_usage = any(re.search("use|usage", other.name.lower()) for other in signals)
        if has_usage and len(np.unique(signal.values)) == 1:
            return replace(signal, name=f"{signal.name} total")
    return signal


def _in_use(
    memory: Signal, unit: float, by_role: Mapping[Role, list[Signal]], hints: Hints, notes: list[str]
) -> Signal:
    """The bytes in use, which are NaN where unknown, and their limit."""
    size, limit = memory.values * unit, memory.limit
    if limit is None or not (limit > 0).any():
        limit = None if is_share(memory) else _limit(memory, unit, by_role)
    if is_free(memory):
        most = float(np.nanmax(size, initial=1, where=size < MAX_MEMORY))
        if limit is None and most > (hints.limit or 0):
            raise NeedsHint(
                f"{excerpt(memory.name)} is what is free, up to {format_size(most)}, and no size of memory in "
                "use: pass the total with --limit (for a machine, see `free -h`)",
                limit=2.0 ** math.ceil(math.log2(max(most, GIB))),
            )
        notes.append(f"took the total less {excerpt(memory.name)} for the memory in use")
        size = ((hints.limit or 0) if limit is None else limit) - size
    is_process = meaning(memory.name).is_process or memory.process_start is not None
    is_known = (size > 0 if is_process and (size > 0).any() else size >= 0) & (size < MAX_MEMORY)
    size = np.where(is_known, size, np.nan)  # a process that has exited reads as zero
    return replace(memory, values=size, limit=None if limit is None else np.where(limit > 0, limit, np.nan))


def _check(memory: Sequence[Signal], names: Sequence[str], hints: Hints, notes: list[str]) -> None:
    """A misreading shows in most series of a file. One odd series among many only gets a note."""
    doubts = [
        f"{name or 'it'} {doubt}"
        for name, one in zip(names, memory, strict=True)
        if (doubt := doubt_about(one))
    ]
    if 2 * len(doubts) >= len(memory):
        stop_unless_chosen(doubts[0], hints, notes)
    notes += doubts[:2]


def _trace(name: str, memory: Signal, by_role: Mapping[Role, list[Signal]], notes: list[str]) -> Trace | None:
    size = memory.values
    keep = in_time_order(memory.time, size)
    if len(keep) < len(size) / 2:
        notes.append(
            f"its {counted(len(size), 'row')} have only {len(keep):,} different times; kept the last of each"
        )
    keep = keep[np.isfinite(size[keep])]
    if not len(keep):
        return None
    time, size = memory.time[keep], size[keep]

    def beside(role: Role) -> list[tuple[Signal, Floats]]:
        found = [signal for signal in by_role[role] if _same_holder(signal, memory)]
        _use(found, notes)
        return [(signal, aligned(signal.time, signal.values, time)) for signal in found]

    def per_model(role: Role) -> dict[str, Floats]:
        parts = defaultdict(list)
        for signal, values in beside(role):
            if model := meaning(signal.name).model or signal.labels.get("model"):
                parts[model].append(values)
        return {model: known_sum(arrays) for model, arrays in parts.items()}

    queues = [values for _, values in beside("pending")]
    starts = [values for _, values in beside("process_start")]
    own_start = None if memory.process_start is None else memory.process_start[keep]
    return Trace(
        name,
        time,
        size,
        limit_bytes=None if memory.limit is None else memory.limit[keep],
        process_start=starts[0] if starts else own_start,
        pending=known_sum(queues) if queues else None,
        requests=per_model("requests"),
        loads=per_model("loads"),
        failures=per_model("failures"),
    )


def with_limit(trace: Trace, limit: float | None) -> Trace:
    """--limit wins over the limit in the data."""
    return replace(trace, limit_bytes=np.full(len(trace.time), limit)) if limit else trace


def known_sum(arrays: Sequence[Floats]) -> Floats:
    return np.where(np.isnan(arrays).all(axis=0), np.nan, np.nansum(arrays, axis=0))


def _same_holder(signal: Signal, memory: Signal) -> bool:
    """Exporters agree on a pod's name, but each has its own `job` and `instance`."""
    shared = signal.labels.keys() & memory.labels.keys()
    if "pod" in shared and meaning(signal.name).role not in ("limit", "free"):
        shared &= set(_POD_LABELS)
    return all(signal.labels[key] == memory.labels[key] for key in shared)


def _limit(memory: Signal, unit: float, by_role: Mapping[Role, list[Signal]]) -> Floats | None:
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
