"""A digest of each served model's files, which tells a deploy from a reload of the same."""

from collections.abc import Mapping
from pathlib import Path

from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.observation import HostSample, TritonSample
from triton_watchdog.samplers.source import Sampler
from triton_watchdog.triton.model_files import scan

_Load = tuple[
    str, tuple[str, ...], int, int
]  # the model, its versions, the server's start and its newest stub's


class ModelDigestSampler(Sampler[Mapping[str, str]]):
    """Reads the files once for each load that shows in the versions or the processes."""

    def __init__(self, settings: ServerSettings) -> None:
        self._repositories: tuple[str, ...] = ()
        self._served: list[_Load] = []
        self._digests: dict[_Load, str] = {}

    def follow(self, host: HostSample | None, triton: TritonSample | None) -> bool:
        if not (host and host.server and triton and triton.stats):
            return False
        self._repositories = host.server.repositories
        stubs = {
            one.model: one.start_ticks for one in sorted(host.processes, key=lambda one: one.start_ticks)
        }
        self._served = [
            (name, stats.versions, host.server.start_ticks, stubs.get(name, 0))
            for name, stats in triton.stats.items()
        ]
        return True

    def sample(self, *, fresh: bool) -> Mapping[str, str]:
        known = self._digests
        self._digests = {
            load: known[load] if load in known else self._read(*load[:2]) for load in self._served
        }
        return {load[0]: digest for load, digest in self._digests.items() if digest}

    def _read(self, model: str, versions: tuple[str, ...]) -> str:
        """Empty if they cannot be read, as in cloud storage."""
        scans = (scan(Path(root, model, version)) for root in self._repositories for version in versions)
        return "".join(one.digest[:16] for one in scans if not one.unreadable)
