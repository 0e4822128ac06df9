"""Reads the heap sampler's tables: of processes that grow, and of those that were killed."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.holders import SERVER, holder
from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.observation import SERVER_ROLE, Process, ProcessId
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.detect.thresholds import HORIZON
from triton_watchdog.heap.growth import diagnose, holding
from triton_watchdog.heap.table import SUFFIX, Heap, read_heap
from triton_watchdog.samplers.procfs import probe_path
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store

LOOKS_TO_CONFIRM = 6  # at a growing process, in each `confirm_after`
MOST_AT_ONCE = 2  # series in one cycle

TraceOf = Callable[[str, float], Trace | None]


@dataclass(frozen=True, slots=True)
class _Look:
    processes: frozenset[ProcessId]
    verdict: str
    time: float
    large_blocks: Heap | None = None
    diagnosis: Diagnosis | None = None


class Heaps:
    def __init__(self, folder: Path | None, confirm_after: float, store: Store | None = None) -> None:
        self._folder, self._confirm_after = folder and folder.absolute(), confirm_after
        # Stored for `bundle`, and for a kill that takes the watchdog along.
        self._slot = Slot(store or Store(None), "heap_tables", list[tuple[ProcessId, tuple[str, Path]]])
        self._tables = dict(self._slot.load() or ())  # each with its process's role
        self._looks: dict[str, _Look] = {}  # by series
        self.killed: dict[str, Diagnosis] = {}  # by role: what a process that died in this cycle had held

    @property
    def is_in_server(self) -> bool:
        return any(os.access(path, os.R_OK) for path in self._of(SERVER).values())

    def update(self, account: Account, series: Sequence[SeriesReport], trace_of: TraceOf) -> None:
        self.killed = {}
        if self._folder is None:
            self._tables = {}
        elif account.observation.host:
            self._follow_processes(self._folder, account)
            self._follow_growth(account, series, trace_of)

    def _follow_processes(self, folder: Path, account: Account) -> None:
        living = [one for one in account.host.processes if not one.zombie and _has_a_table(one, account)]
        before = self._tables
        self._tables = {
            one.identity: before.get(one.identity) or (one.role, probe_path(folder, one.identity, SUFFIX))
            for one in living
        }
        if self._tables != before:
            self._slot.save(list(self._tables.items()))
        self.killed = _held_by(before[one] for one in before.keys() - self._tables.keys())

    def _follow_growth(self, account: Account, series: Sequence[SeriesReport], trace_of: TraceOf) -> None:
        looks, due = {}, []
        for one in (one for one in series if one.verdict == "leak" or one.recent_bytes_per_hour):
            if processes := frozenset(self._of(one.name)):
                look = self._looks.get(one.name)
                look = looks[one.name] = (
                    look if look and look.processes == processes else _Look(processes, "", 0)
                )
                if (
                    look.verdict != one.verdict
                    or account.steady_time - look.time >= self._confirm_after / LOOKS_TO_CONFIRM
                ):
                    due.append(one)
        for one in sorted(
            due, key=lambda one: (looks[one.name].verdict == one.verdict, looks[one.name].time)
        )[:MOST_AT_ONCE]:
            looks[one.name] = self._look(one, looks[one.name], account, trace_of)
        self._looks = looks

    def beside(self, probed: Mapping[str, Diagnosis]) -> dict[str, Diagnosis]:
        """By series. An object or a line of the model says more than the native code that allocated it."""
        found = dict(probed)
        for name, look in self._looks.items():
            known = probed.get(name)
            if look.diagnosis and not (known and (known.holder or known.line)):
                found[name] = look.diagnosis
            elif look.diagnosis and known and known.cause == "native":
                found[name] = replace(known, allocated_by=look.diagnosis.allocated_by)
        return found

    def live(self, series: str) -> Heap | None:
        """Of all the processes behind a series. Safe from any thread."""
        heaps = list(filter(None, map(read_heap, self._of(series).values())))
        return Heap(heaps[0].allocator, [block for one in heaps for block in one.blocks]) if heaps else None

    def _of(self, series: str) -> dict[ProcessId, Path]:
        place = holder(series)
        return {
            one: path for one, (role, path) in self._tables.items() if role == place.role and not place.gpu
        }

    def _look(self, series: SeriesReport, last: _Look, account: Account, trace_of: TraceOf) -> _Look:
        look, now = (
            replace(last, verdict=series.verdict, time=account.steady_time),
            time.clock_gettime(time.CLOCK_BOOTTIME),
        )
        started = max(one.start for one in account.host.processes if one.identity in last.processes)
        lasted = series.leaked_for_seconds or (series.recent_horizon_seconds or 0) / HORIZON
        lasted = min(lasted, account.steady_time - started)
        if (
            not (heap := self.live(series.name))
            or not (trace := trace_of(series.name, lasted))
            or len(trace.time) < 2
        ):
            return look
        times = trace.time - account.time + now
        found = diagnose(
            heap, last.large_blocks, times[0], now, lambda at: float(np.interp(at, times, trace.memory_bytes))
        )
        if found and found.cause == "not_live" and holder(series.name).model:
            found = None  # Python keeps its small objects outside malloc, where only the probe can look
        large = replace(heap, blocks=sorted(heap.blocks, key=lambda block: -block.bytes)[:16])
        return replace(look, large_blocks=large, diagnosis=found or last.diagnosis)


def _has_a_table(process: Process, account: Account) -> bool:
    return process.identity == account.server_id or (process.is_stub and process.role != SERVER_ROLE)


def _held_by(tables: Iterable[tuple[str, Path]]) -> dict[str, Diagnosis]:
    """A process that ends by itself takes its table along."""
    heaps = ((role, read_heap(path)) for role, path in tables)
    found = [(role, held) for role, heap in heaps if heap and (held := holding(heap.blocks))]
    return dict(sorted(found, key=lambda item: item[1].allocated_bytes))
