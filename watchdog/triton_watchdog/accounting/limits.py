"""What runs out, and how near that is. Sizes are by resource: `host` or `gpu/<uuid>`."""

from dataclasses import dataclass

from triton_watchdog.accounting.holders import CONTAINER
from triton_watchdog.core.observation import CLIENT_ROLE, HostSample, Usage
from triton_watchdog.core.units import format_size

HOST = "host"
MACHINE = "that the machine can give it"  # the label of a limit that nobody set

Sizes = dict[str, float]


@dataclass(frozen=True, slots=True)
class Limit:
    label: str
    used: float
    limit: float
    series: str | None = None  # the total that shows `used`
    others: float = 0  # what other programs hold, which is in neither figure

    @property
    def headroom(self) -> float:
        return max(self.limit - self.used, 0)

    @property
    def fullness(self) -> float:
        return (self.used + self.others) / (self.limit + self.others or 1)


def tritons_limit(host: HostSample, given: float | None) -> Limit | None:
    """The limit with the least headroom around Triton's host memory. `given` is --memory-limit."""
    own = (one.memory_bytes or 0 for one in host.processes if not one.role.startswith(CLIENT_ROLE))
    # A killed server's regions are charged to the pod, but not to its next container.
    used = sum(own) + sum(host.orphaned_regions.values())
    if host.container and not host.container_is_shared:
        is_uncounted = host.orphaned_regions and used > host.container.used_bytes
        used = used if is_uncounted else host.container.used_bytes
    return tightest(host, used, (given, host.limit_bytes) if host.server else (), host.container, CONTAINER)


def tightest(
    host: HostSample,
    used: float,
    given: tuple[float | None, ...],
    container: Usage | None,
    series: str | None = None,
) -> Limit | None:
    limits = [Limit("memory limit", used, limit) for limit in given if limit]
    if container and container.limit_bytes:
        limits.append(Limit("container limit", container.used_bytes, container.limit_bytes, series))
    if host.available_bytes is not None:
        most = used + host.available_bytes
        others = max((host.total_bytes or 0) - most, 0)
        limits.append(Limit(MACHINE, used, most, series, others))
    return min(limits, key=lambda one: one.limit - one.used, default=None)


def of_series(sizes: Sizes, series: str | None) -> Sizes:
    """The resource that a series lives in; with no series, all of them."""
    return {
        name: size for name, size in sizes.items() if series is None or f"{series}/".startswith(f"{name}/")
    }


def host_and_gpu(sizes: Sizes) -> tuple[float | None, float | None]:
    on_gpus = [size for resource, size in sizes.items() if resource != HOST]
    return sizes.get(HOST), sum(on_gpus) if on_gpus else None


def lowest(floor: Sizes, held: Sizes) -> Sizes:
    return floor | {resource: min(size, floor.get(resource, size)) for resource, size in held.items()}


def describe(resource: str) -> str:
    return "host memory" if resource == HOST else f"memory on {resource.removeprefix('gpu/')}"


def amounts(sizes: Sizes) -> str:
    parts = zip(host_and_gpu(sizes), ("host", "GPU"), strict=True)
    return " and ".join(f"{format_size(size)} of {where} memory" for size, where in parts if size)
