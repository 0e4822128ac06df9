"""The process table, from files in /proc that every user may read.

psutil offers neither RssAnon nor start ticks, and walks the whole table to find children.
"""

import math
import os
import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

MAX_COMMAND_LINE = 32768
MAX_CACHE_SECONDS = 60

_KERNEL_THREAD = 0x00200000  # PF_KTHREAD, in the flags of /proc/PID/stat
_FORKED_WITHOUT_EXEC = 0x00000040  # PF_FORKNOEXEC
_STATUS_SIZE = re.compile(rb"\n(VmRSS|RssAnon|RssFile|RssShmem|VmSwap|VmHWM):\s*(\d+)")
_ROLLUP_SIZE = re.compile(rb"\n(Anonymous|Pss_Anon|Swap|SwapPss):\s*(\d+)")


@dataclass(frozen=True, slots=True)
class Entry:
    pid: int
    parent: int
    name: str  # the kernel's, cut to 15 characters
    start_ticks: int
    zombie: bool
    arguments: tuple[str, ...]  # a zombie keeps those it was last seen with
    is_kernel_thread: bool = False
    is_fork: bool = False  # it runs its parent's program, and began with its parent's pages

    @property
    def identity(self) -> tuple[int, int]:
        return self.pid, self.start_ticks

    @property
    def program(self) -> str:
        return self.arguments[0].rpartition("/")[2] if self.arguments else self.name


@dataclass(frozen=True, slots=True)
class Memory:
    """Bytes that the kernel cannot reclaim."""

    own: int  # anonymous, in RAM or in swap
    shared: int  # System V, /dev/shm and shared anonymous mappings
    peak: int | None = None
    has_files: bool = False  # gVisor gives only VmRSS, which counts cached files too

    @property
    def total(self) -> int:
        return self.own + self.shared


@dataclass(frozen=True, slots=True)
class _Cached:
    entry: Entry
    inode: int
    first_seen: float
    expires: float


def read_small(path: str | Path, limit: int = 65536) -> bytes:
    """One read, without the cost of a Python file object."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, limit)
    finally:
        os.close(descriptor)


def read_number(path: Path) -> int | None:
    try:
        return int(read_small(path))
    except (OSError, ValueError):
        return None


def last_status_number(pid: int, name: bytes) -> int | None:
    """Of `NSpid`, that is the ID inside its own container."""
    with suppress(OSError):
        if match := re.search(rb"^%b:.*?(\d+)$" % name, read_small(f"/proc/{pid}/status"), re.MULTILINE):
            return int(match[1])
    return None


def probe_path(folder: Path, process: tuple[int, int], suffix: str) -> Path:
    """A process names its socket and its heap table for the PID that it has in its own container, and its start."""
    pid, start_ticks = process
    return folder / f"{last_status_number(pid, b'NSpid') or pid}-{start_ticks}{suffix}"


class ProcessTable:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.entries: dict[int, Entry] = {}
        self._cache: dict[int, _Cached] = {}
        self._children: dict[int, list[Entry]] = {}

    def scan(self, *, fresh: bool) -> None:
        """Young processes are read often, since they may yet exec; old ones once a minute; the kernel's once."""
        now, cache = time.monotonic(), {}
        with os.scandir(self.root) as listing:
            folders = [(int(item.name), item.inode()) for item in listing if item.name.isdigit()]
        for pid, inode in folders:
            known = self._cache.get(pid)
            # A reused PID gets a new inode, which the listing shows for free.
            if known and known.inode == inode and now < known.expires and not fresh:
                cache[pid] = known
            elif entry := self._read(pid, known.entry if known else None):
                first = known.first_seen if known and known.entry.identity == entry.identity else now
                lifetime = math.inf if entry.is_kernel_thread else min(now - first, MAX_CACHE_SECONDS)
                cache[pid] = _Cached(entry, inode, first, now + lifetime)
        self._cache = cache
        self.entries = {pid: known.entry for pid, known in cache.items()}
        self._children = defaultdict(list)
        for entry in self.entries.values():
            self._children[entry.parent].append(entry)

    def family(self, entry: Entry) -> list[Entry]:
        """The process and its descendants, parents first."""
        members, seen = [entry], {entry.pid}
        for member in members:
            children = [child for child in self._children.get(member.pid, ()) if child.pid not in seen]
            seen.update(child.pid for child in children)
            members += children
        return members

    def ancestors(self, entry: Entry) -> list[Entry]:
        line: list[Entry] = []
        while (parent := self.entries.get(entry.parent)) and parent not in line:
            line.append(entry := parent)
        return line

    def memory(self, pid: int) -> Memory | None:
        """None once the process has exited."""
        try:
            kib = dict(_STATUS_SIZE.findall(b"\n" + read_small(f"{self.root}/{pid}/status")))
        except OSError:
            return None
        if b"RssAnon" not in kib:
            return Memory(size, 0, has_files=True) if (size := 1024 * int(kib.get(b"VmRSS", 0))) else None
        own, shared = 1024 * (int(kib[b"RssAnon"]) + int(kib.get(b"VmSwap", 0))), 1024 * int(kib[b"RssShmem"])
        peak = 1024 * (int(kib.get(b"VmHWM", 0)) - int(kib.get(b"RssFile", 0)))
        return Memory(own, shared, max(peak, own + shared))

    def excess_over_pss(self, pid: int) -> int:
        """How much of `Memory.own` is other processes' share. The kernel walks every page for this."""
        try:
            kib = dict(_ROLLUP_SIZE.findall(read_small(f"{self.root}/{pid}/smaps_rollup")))
        except FileNotFoundError:
            if self.memory(pid):
                raise
            raise ProcessLookupError from None
        if b"Pss_Anon" not in kib:
            raise OSError("the kernel is older than 5.3")
        return 1024 * (
            int(kib[b"Anonymous"]) + int(kib[b"Swap"]) - int(kib[b"Pss_Anon"]) - int(kib[b"SwapPss"])
        )

    def major_faults(self, pid: int) -> int | None:
        try:
            return int(read_small(f"{self.root}/{pid}/stat").rpartition(b")")[2].split()[9])
        except (OSError, IndexError):
            return None

    def status_numbers(self, pid: int, name: str) -> list[int]:
        """The numbers on one line of the process's status."""
        try:
            line = re.search(rf"^{name}:(.*)".encode(), read_small(f"{self.root}/{pid}/status"), re.MULTILINE)
        except OSError:
            return []
        return list(map(int, line[1].split())) if line else []

    def _read(self, pid: int, before: Entry | None) -> Entry | None:
        try:
            head, _, tail = read_small(f"{self.root}/{pid}/stat").rpartition(b")")
            fields = tail.split()
            state, parent, start_ticks = fields[0], int(fields[1]), int(fields[19])
            flags = int(fields[6])
            command = read_small(f"{self.root}/{pid}/cmdline", MAX_COMMAND_LINE)
        except (OSError, ValueError, IndexError):
            return None
        arguments = tuple(command.rstrip(b"\0").decode(errors="replace").split("\0")) if command else ()
        if not arguments and before and before.start_ticks == start_ticks:
            arguments = before.arguments
        name = head.partition(b"(")[2].decode(errors="replace")
        kinds = bool(flags & _KERNEL_THREAD), bool(flags & _FORKED_WITHOUT_EXEC)
        return Entry(pid, parent, name, start_ticks, state in (b"Z", b"X"), arguments, *kinds)
