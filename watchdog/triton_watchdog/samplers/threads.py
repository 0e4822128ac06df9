"""What each thread of tritonserver has done and taken. That tells apart the models that live inside it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from triton_watchdog.config.probe import ProbeSettings
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.observation import HostSample, ServerThread, TritonSample
from triton_watchdog.heap.table import SUFFIX, bytes_by_thread
from triton_watchdog.samplers.procfs import last_status_number, probe_path, read_small
from triton_watchdog.samplers.source import Sampler
from triton_watchdog.triton.model_config import lives_in_server

MAX_THREADS = 10_000
_MINOR_FAULTS = 7  # the field of /proc/PID/task/TID/stat, after the thread's name


class ThreadSampler(Sampler[Mapping[int, ServerThread]]):
    def __init__(self, settings: ServerSettings) -> None:
        self._probe_dir = settings.probe_dir if isinstance(settings, ProbeSettings) else None
        self._server = (0, 0)
        self._own_ids: dict[int, int] = {}  # those that the threads have inside their container
        self._threads: dict[int, ServerThread] = {}

    def follow(self, host: HostSample | None, triton: TritonSample | None) -> bool:
        if not (host and host.server and triton):
            return False
        self._server = host.server.identity
        return any(map(lives_in_server, triton.configs.values()))

    def sample(self, *, fresh: bool) -> Mapping[int, ServerThread]:
        folder, threads = f"/proc/{self._server[0]}/task", {}
        for thread in map(int, os.listdir(folder)[:MAX_THREADS]):  # noqa: PTH208
            with suppress(OSError, ValueError, IndexError):  # it has just ended
                # Waiting for a core counts, as it does in Triton's own durations.
                running, waiting = map(int, read_small(f"{folder}/{thread}/schedstat").split()[:2])
                busy, known = (running + waiting) / 1e9, self._threads.get(thread)
                if known is None or known.busy_seconds != busy:
                    fields = read_small(f"{folder}/{thread}/stat").rpartition(b")")[2].split()
                    known = ServerThread(busy, int(fields[_MINOR_FAULTS]))
                threads[thread] = known
        self._threads = threads
        allocated = self._probe_dir and bytes_by_thread(probe_path(self._probe_dir, self._server, SUFFIX))
        if not allocated:
            return threads
        self._own_ids = {
            one: self._own_ids.get(one) or last_status_number(one, b"NSpid") or one for one in threads
        }
        return {
            one: replace(threads[one], allocated_bytes=allocated.get(self._own_ids[one], 0))
            for one in threads
        }
