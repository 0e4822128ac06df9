"""Reads a model's folder, to tell whether it still holds what Triton loaded."""

import hashlib
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from os import stat_result
from pathlib import Path

from triton_watchdog.core.observation import ModelConfig
from triton_watchdog.core.units import MIB

MAX_ENTRIES = 100_000
MAX_HASHED_FILE = MIB
MAX_HASHED_TOTAL = 16 * MIB
BYTECODE = "__pycache__"  # Triton's own stubs write it while they load
_THROUGH_PROC = re.compile(r"/proc/\d+/(root|cwd)")


@dataclass(slots=True)
class FolderScan:
    digest: str = ""
    size: int = 0
    changed_at: float = 0.0  # by ctime, which copying tools cannot set
    changed: str = ""  # the path that changed last
    file_changed_at: float = 0.0  # without the folders' own times, which do not say what came or went
    unreadable: str | None = None
    marks: list[tuple[str, object]] = field(default_factory=list)  # what the digest is made from
    folders: set[tuple[int, int]] = field(default_factory=set)
    hashed: int = 0

    def note_change(self, path: Path, when: float, *, is_folder: bool = False) -> None:
        self.file_changed_at = max(self.file_changed_at, 0 if is_folder else when)
        if when > self.changed_at:
            self.changed_at, self.changed = when, _THROUGH_PROC.sub("", str(path))


def scan(folder: Path, elsewhere: Iterable[Path] = (), *, read_contents: bool = True) -> FolderScan:
    """Covers the folder, what its links lead to, and the paths `elsewhere` that its config names."""
    walk = FolderScan(hashed=0 if read_contents else MAX_HASHED_TOTAL)
    _note_swaps(folder, walk)
    for place, root in enumerate((folder, *elsewhere)):
        waiting = [root]
        while waiting and len(walk.marks) < MAX_ENTRIES:
            path = waiting.pop()
            try:
                waiting += _visit(walk, path, f"{place}/{path.relative_to(root)}")
            except OSError as error:
                walk.unreadable = f"{_THROUGH_PROC.sub('', str(path))}: {error.strerror}"
        if waiting:
            walk.unreadable = f"{folder} holds more than {MAX_ENTRIES:,} files"
    walk.digest = hashlib.sha256(ascii(walk.marks).encode()).hexdigest()
    return walk


def selected_versions(folder: Path, policy: ModelConfig) -> list[int]:
    """The versions that a load with this `version_policy` would serve."""
    named = (path for path in folder.iterdir() if re.fullmatch(r"0|[1-9][0-9]*", path.name))
    found = sorted(int(path.name) for path in named if path.is_dir())
    if "specific" in policy:
        return [version for version in found if version in map(int, policy["specific"].get("versions", ()))]
    return found if "all" in policy else found[-int(policy.get("latest", {}).get("num_versions", 1)) :]


def _visit(walk: FolderScan, path: Path, name: str) -> list[Path]:
    """Returns the paths inside it."""
    if path.is_symlink():
        walk.note_change(path, path.lstat().st_ctime)
    status = path.stat()
    if not stat.S_ISDIR(status.st_mode):
        walk.size += status.st_size
        walk.note_change(path, status.st_ctime)
        walk.marks.append((name, _content_mark(walk, path, status)))
        return []
    walk.marks.append((name, None))
    if (status.st_dev, status.st_ino) in walk.folders:
        return []
    walk.folders.add((status.st_dev, status.st_ino))
    # A folder's own time shows deletions and moves, unless the bytecode cache explains it.
    if not (path / BYTECODE).is_dir() or status.st_ctime > (path / BYTECODE).stat().st_ctime:
        # A little earlier, so that a file added to it is named instead.
        walk.note_change(path, status.st_ctime - 1e-3, is_folder=True)
    return sorted(child for child in path.iterdir() if child.name != BYTECODE)


def _content_mark(walk: FolderScan, path: Path, status: stat_result) -> object:
    """Small files go by content, so that a sync that rewrites them unchanged does not count."""
    largest = min(MAX_HASHED_FILE, MAX_HASHED_TOTAL - walk.hashed)
    if stat.S_ISREG(status.st_mode) and status.st_size <= largest:
        walk.hashed += status.st_size
        with suppress(OSError):
            return hashlib.sha256(path.read_bytes()).hexdigest()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _note_swaps(folder: Path, scan: FolderScan) -> None:
    """Old files go live when a link above them is switched, or their repository is moved into place."""
    for parent in folder.absolute().parents:
        if _THROUGH_PROC.fullmatch(str(parent)):
            return
        with suppress(OSError):
            status = parent.lstat()
            was_moved = parent == folder.absolute().parent and status.st_ctime > status.st_mtime
            if was_moved or stat.S_ISLNK(status.st_mode):
                scan.note_change(parent, status.st_ctime)
