"""Counts a page that several processes share for only one of them, so that their sizes add up.

A forked worker's RSS includes all that it inherited. The process that forked it keeps its whole RSS, and each
worker's is reduced by an overlap. The overlap comes from PSS, which is costly and needs privilege, so it is
read now and then; in between, a worker's growth shows in its RSS.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from triton_watchdog.core.observation import Gap
from triton_watchdog.samplers.command_lines import is_stub
from triton_watchdog.samplers.cpu_budget import CpuBudget
from triton_watchdog.samplers.procfs import Entry, Memory, ProcessTable

_ESTIMATED = Gap(
    "forked_workers",
    "What forked workers share with their parent is estimated, and pages that they copy by writing to them "
    "are not counted.",
    "Run the watchdog as Triton's user and group, or as root with CAP_SYS_PTRACE (Linux 5.3 or later).",
)


class SharedPages:
    def __init__(self, table: ProcessTable) -> None:
        self._table = table
        self._budget = CpuBudget()
        self._overlaps: dict[tuple[int, int], int] = {}  # by a worker's identity
        self._is_estimated = False

    @property
    def gaps(self) -> tuple[Gap, ...]:
        return (_ESTIMATED,) if self._is_estimated and self._overlaps else ()

    def sizes(self, entries: Iterable[Entry]) -> dict[int, Memory]:
        """The memory of each process that is alive, by PID."""
        members = {entry.pid: entry for entry in entries}
        whole = {pid: memory for pid in members if (memory := self._table.memory(pid))}
        groups: dict[int, list[Entry]] = defaultdict(list)
        stubs_shared: dict[int, int] = defaultdict(int)
        for pid, memory in whole.items():
            entry = origin = members[pid]
            while origin.is_fork and origin.parent in whole:
                origin = members[origin.parent]
            if origin is not entry:
                groups[origin.pid].append(entry)
            elif is_stub(entry) and entry.parent in whole:
                stubs_shared[entry.parent] += memory.shared
        self._update_overlaps(groups, whole)
        sizes = dict(whole)
        for server, shared in stubs_shared.items():  # it maps the region of each of its stubs
            sizes[server] = _less(whole[server], 0, shared)
        for origin_pid, workers in groups.items():
            for one in workers:
                sizes[one.pid] = _less(whole[one.pid], self._overlaps[one.identity], whole[origin_pid].shared)
        return sizes

    def _update_overlaps(self, groups: Mapping[int, list[Entry]], whole: Mapping[int, Memory]) -> None:
        before, self._overlaps = self._overlaps, {}
        for worker in chain(*groups.values()):
            # Until it is measured, a worker is taken to share as much as it can with its parent.
            overlap = before.get(worker.identity, whole[worker.parent].own)
            self._overlaps[worker.identity] = min(overlap, whole[worker.pid].own)
        if groups and self._budget.is_due:
            with self._budget.spending():
                measured = [self._measure(origin, workers) for origin, workers in groups.items()]
            self._is_estimated = not all(measured)

    def _measure(self, origin: int, workers: list[Entry]) -> bool:
        """Sets the overlaps so that the group adds up to its PSS. False if that cannot be read."""
        try:
            of_origin = self._table.excess_over_pss(origin)
            of_workers = {one.identity: self._table.excess_over_pss(one.pid) for one in workers}
        except ProcessLookupError:
            return True  # it has just ended; the next round will do
        except OSError:
            return False
        scale = 1 + of_origin / max(sum(of_workers.values()), 1)
        self._overlaps |= {identity: round(excess * scale) for identity, excess in of_workers.items()}
        return True


def _less(memory: Memory, own: int, shared: int) -> Memory:
    own, shared = min(own, memory.own), min(shared, memory.shared)
    return Memory(
        memory.own - own, memory.shared - shared, memory.peak and memory.peak - own - shared, memory.has_files
    )
