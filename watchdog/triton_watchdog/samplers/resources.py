"""What runs out beside memory: open files, threads and memory mappings, for each role."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from triton_watchdog.core.observation import (
    CLIENT_ROLE,
    MAPPINGS,
    OPEN_FILES,
    THREADS,
    Gap,
    HostSample,
    Process,
    ResourceSample,
    TritonSample,
)
from triton_watchdog.core.report import ResourceUse
from triton_watchdog.samplers.cpu_budget import CpuBudget
from triton_watchdog.samplers.procfs import read_number, read_small
from triton_watchdog.samplers.source import Sampler

SLOW_EVERY = 30  # cycles between readings of a process's limits and mappings

_SOFT_LIMIT = re.compile(rb"^Max (open files|processes) +(\d+)", re.MULTILINE)
_FIX = "Run the watchdog as Triton's user and group, or as root with CAP_SYS_PTRACE."


@dataclass(slots=True)
class _Listing:
    """A count that the kernel gives only as a list, at a cost that grows with it."""

    count: int | None = None
    is_refused: bool = False
    budget: CpuBudget = field(default_factory=CpuBudget)

    def update(self, read: Callable[[str], int], folder: str) -> None:
        if self.budget.is_due:
            with self.budget.spending():
                try:
                    self.count, self.is_refused = read(folder), False
                except PermissionError:
                    self.count, self.is_refused = None, True


@dataclass(slots=True)
class _Known:
    cycles: int = 0
    file_limit: int | None = None
    thread_limit: int | None = None
    files: _Listing = field(default_factory=_Listing)
    mappings: _Listing = field(default_factory=_Listing)


class ResourceSampler(Sampler[ResourceSample]):
    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._host = HostSample(None)
        self._known: dict[tuple[int, int], _Known] = {}
        self._mapping_limit: int | None = None

    def follow(self, host: HostSample | None, triton: TritonSample | None) -> bool:
        self._host = host or self._host
        return host is not None

    def sample(self, *, fresh: bool) -> ResourceSample:
        host, before, self._known = self._host, self._known, {}
        uses: dict[tuple[str, str], list[tuple[int, int | None]]] = defaultdict(list)
        for process in host.processes:
            identity = process.pid, process.start_ticks
            known = before.get(identity) or _Known()
            try:
                counts = () if process.zombie else self._counts(process, known)
            except OSError:
                continue  # it has just ended
            self._known[identity] = known
            for resource, used, limit in counts:
                if used is not None:
                    uses[process.role, resource].append((used, limit))
        totals = (_of_role(role, resource, each, host) for (role, resource), each in uses.items())
        return ResourceSample(tuple(totals), self._gaps())

    def _counts(self, process: Process, known: _Known) -> tuple[tuple[str, int | None, int | None], ...]:
        folder = f"{self._proc}/{process.pid}"
        tasks = os.stat(f"{folder}/task")  # noqa: PTH116 (a Path costs more than the call)
        # Since Linux 6.2 the size of this folder is the number of open files, and anyone may read that.
        files: int | None = os.stat(f"{folder}/fd").st_size  # noqa: PTH116
        if not files:
            known.files.update(_listed_files, folder)
            files = known.files.count
        if known.cycles % SLOW_EVERY == 0:
            self._read_limits(folder, known, is_root=tasks.st_uid == 0)
            known.mappings.update(_listed_mappings, folder)
        known.cycles += 1
        return (
            (OPEN_FILES, files, known.file_limit),
            (THREADS, tasks.st_nlink - 2, known.thread_limit),  # a link for each thread, as for any subfolder
            (MAPPINGS, known.mappings.count, self._mapping_limit),
        )

    def _read_limits(self, folder: str, known: _Known, *, is_root: bool) -> None:
        soft = {name: int(value) for name, value in _SOFT_LIMIT.findall(read_small(f"{folder}/limits"))}
        kernel = self._proc / "sys/kernel"
        threads = [read_number(kernel / "threads-max"), read_number(kernel / "pid_max")]
        threads += [] if is_root else [soft.get(b"processes")]
        known.file_limit = soft.get(b"open files")
        known.thread_limit = min(filter(None, threads), default=None)
        self._mapping_limit = read_number(self._proc / "sys/vm/max_map_count")

    def _gaps(self) -> tuple[Gap, ...]:
        hidden = [OPEN_FILES] if any(one.files.is_refused for one in self._known.values()) else []
        hidden += [MAPPINGS] if any(one.mappings.is_refused for one in self._known.values()) else []
        what = " and ".join(hidden).replace("_", " ")
        return (Gap("resources", f"The watchdog may not count Triton's {what}.", _FIX),) if hidden else ()


def _of_role(role: str, resource: str, each: list[tuple[int, int | None]], host: HostSample) -> ResourceUse:
    """Files and mappings are limited in each process, so the fullest one counts. Threads share a limit."""
    if resource != THREADS:
        return ResourceUse(role, resource, *max(each, key=lambda pair: pair[0] / (pair[1] or 2**63)))
    used, limits = sum(count for count, _ in each), [limit for _, limit in each if limit]
    if host.spare_threads is not None and not role.startswith(CLIENT_ROLE):
        limits.append(used + host.spare_threads)
    return ResourceUse(role, resource, used, min(limits, default=None))


def _listed_files(folder: str) -> int:
    return len(os.listdir(f"{folder}/fd"))  # noqa: PTH208


def _listed_mappings(folder: str) -> int:
    with Path(folder, "maps").open("rb", buffering=0) as maps:
        return sum(chunk.count(b"\n") for chunk in iter(lambda: maps.read(65536), b""))
