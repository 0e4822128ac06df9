"""Checks that a program cleaned up after itself."""

from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import wait_for


class Footprint:
    """A process, its descendants and their files in /dev/shm, as they are now."""

    def __init__(self, pid):
        first = psutil.Process(pid)
        self.processes = [first, *first.children(recursive=True)]
        self.regions = set()
        for process in self.processes:
            with suppress(psutil.Error):
                mapped = (Path(area.path) for area in process.memory_maps())
                self.regions |= {path for path in mapped if path.parent == Path("/dev/shm") and path.exists()}

    def wait_until_gone(self):
        wait_for(lambda: not any(map(_is_alive, self.processes)), 60, "its processes to end")
        wait_for(lambda: not any(map(Path.exists, self.regions)), 60, "its shared memory to be removed")


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
