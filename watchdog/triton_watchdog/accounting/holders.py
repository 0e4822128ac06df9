"""What a series' name says: who holds it, and where."""

from dataclasses import dataclass
from functools import lru_cache

from triton_watchdog.core.observation import CLIENT_ROLE, MODEL_ROLE, SERVER_ROLE

SERVER, CONTAINER, SHM = f"host/{SERVER_ROLE}", "host/container", "host/shm"


@dataclass(frozen=True, slots=True)
class Holder:
    gpu: str | None
    role: str | None  # None for a total: a device, the container or /dev/shm
    model: str | None = None
    client: str | None = None


@lru_cache(maxsize=4096)
def holder(series: str) -> Holder:
    if series in (CONTAINER, SHM):
        return Holder(None, None)
    resource, _, role = series.partition("/")
    gpu = None
    if resource != "host":
        gpu, _, role = role.partition("/")
    return Holder(gpu, role or None, _after(role, MODEL_ROLE), _after(role, CLIENT_ROLE))


def gpu_series(uuid: str) -> str:
    return "gpu/" + uuid.replace("/", "_")  # old MIG UUIDs contain slashes


def _after(role: str, prefix: str) -> str | None:
    return role.removeprefix(prefix) if role.startswith(prefix) else None
