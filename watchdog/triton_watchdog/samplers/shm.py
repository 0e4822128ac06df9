"""Triton's /dev/shm: how full it is, and the regions that a killed server has left there."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from triton_watchdog.core.observation import ServerProcess, Usage
from triton_watchdog.samplers.command_lines import is_stub
from triton_watchdog.samplers.procfs import Entry

_PREFIX_OPTION = re.compile(r"shm-region-prefix-name=(\S+)")
_DEFAULT_PREFIX = r"triton_\w+_backend_shm_region_"
_BLOCK = 512


class SharedMemory:
    """For one server process. Only the regions that were there when it was first seen can be an earlier one's."""

    def __init__(self, folder: Path, server: ServerProcess) -> None:
        self._folder = folder
        given = map(re.escape, _PREFIX_OPTION.findall(" ".join(server.arguments)))
        pattern = re.compile("|".join(given) or _DEFAULT_PREFIX)
        self._candidates = {path.name for path in folder.glob("*") if pattern.match(path.name)}
        self._started = server.start

    def usage(self) -> Usage | None:
        try:
            usage = psutil.disk_usage(str(self._folder))
        except OSError:
            return None
        return Usage(usage.used, usage.total or None)

    def orphans(self, processes: Iterable[Entry]) -> dict[str, int]:
        """Bytes by name, of those that no stub uses and that nothing has written since this server started."""
        stubs = filter(is_stub, processes if self._candidates else ())
        in_use, sizes = {name for stub in stubs if not stub.zombie for name in stub.arguments[2:3]}, {}
        for name in self._candidates - in_use:
            with suppress(OSError):
                status = (self._folder / name).stat()
                if status.st_mtime < self._started:
                    sizes[name] = status.st_blocks * _BLOCK
        return sizes
