"""The memory cgroup of a process, v1 or v2."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from triton_watchdog.core.observation import Usage
from triton_watchdog.samplers.procfs import read_number, read_small

UNLIMITED = 2**62  # v1 says "no limit" with a number near 2**63


@dataclass(frozen=True, slots=True)
class _Files:
    mount: str
    usage: str
    limit: str
    statistics: str  # what the names in memory.stat begin with
    events: str


_V1 = _Files("memory", "memory.usage_in_bytes", "memory.limit_in_bytes", "total_", "memory.oom_control")
_V2 = _Files("", "memory.current", "memory.max", "", "memory.events")


def counter(path: Path, name: str) -> int | None:
    """The value on the line `name value` of a kernel file."""
    try:
        match = re.search(rf"^{name} (\d+)$".encode(), read_small(path), re.MULTILINE)
    except OSError:
        return None
    return int(match[1]) if match else None


class Cgroup:
    def __init__(self, mount: Path, folder: Path, files: _Files, *, is_through_process: bool) -> None:
        self.is_through_process = is_through_process  # so it cannot be read once that process has died
        self._folder = folder
        self._files = files
        levels = [folder, *(parent for parent in folder.parents if parent.is_relative_to(mount))]
        self._limit_files = [level / files.limit for level in levels if (level / files.limit).exists()]
        if files is _V1:
            levels = [mount.with_name("pids") / level.relative_to(mount) for level in levels]
        self._thread_limited = [level for level in levels if read_number(level / "pids.max") is not None]

    @classmethod
    def of(cls, pid: int, proc: Path, own_mounts: Path) -> Self | None:
        """A sidecar's own mounts show only its own cgroup, so it also looks through the process's root."""
        try:
            lines = (proc / str(pid) / "cgroup").read_text().splitlines()
        except OSError:
            return None
        paths = {name: line.split(":", 2)[2] for line in lines for name in line.split(":")[1].split(",")}
        files = _V1 if "memory" in paths else _V2
        path = PurePosixPath(paths.get(files.mount, "/").lstrip("/"))
        for mounts in (own_mounts, proc / str(pid) / "root/sys/fs/cgroup"):
            mount = mounts / files.mount
            for folder in [mount] if ".." in path.parts else [mount / path, mount]:
                if pid in _members(folder) and (folder / files.usage).exists():
                    return cls(mount, folder, files, is_through_process=mounts != own_mounts)
        return None

    def usage(self) -> Usage | None:
        """What the kernel cannot reclaim before an OOM kill, under the tightest limit of any ancestor."""
        try:
            used = int(read_small(self._folder / self._files.usage))
            written = [read_small(path).strip() for path in self._limit_files]
            statistics = read_small(self._folder / "memory.stat")
        except (OSError, ValueError):
            return None
        cached = re.findall(
            rf"\n{self._files.statistics}(?:in)?active_file (\d+)".encode(), b"\n" + statistics
        )
        if not cached:
            return None
        limits = [int(limit) for limit in written if limit.isdigit() and int(limit) < UNLIMITED]
        return Usage(max(used - sum(map(int, cached)), 0), min(limits, default=None))

    def oom_kills(self) -> int | None:
        return counter(self._folder / self._files.events, "oom_kill")

    def spare_threads(self) -> int | None:
        pairs = [
            (read_number(one / "pids.max"), read_number(one / "pids.current")) for one in self._thread_limited
        ]
        return min((max(limit - used, 0) for limit, used in pairs if limit and used), default=None)

    def members(self) -> set[int]:
        return _members(self._folder)


def _members(folder: Path) -> set[int]:
    try:
        return set(map(int, (folder / "cgroup.procs").read_bytes().split()))
    except (OSError, ValueError):
        return set()
