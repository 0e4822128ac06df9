"""One reading for each holder of memory, with the limit around it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from triton_watchdog.accounting.holders import CONTAINER, SHM, gpu_series, holder
from triton_watchdog.accounting.limits import HOST, Limit, tightest, tritons_limit
from triton_watchdog.accounting.server import Server
from triton_watchdog.core.observation import CLIENT_ROLE, SERVER_ROLE, Process
from triton_watchdog.core.samples import Reading

SHARING_MEMORY = 0.05  # a probe or a short `kubectl exec` must not make a container shared

# Whose growth a total shows: Triton's; Triton's if it follows requests or loads; or anyone's.
Ownership = Literal["own", "if_driven", "shared"]


@dataclass(frozen=True, slots=True)
class Memory:
    readings: dict[str, Reading] = field(default_factory=dict)  # these three by series
    # These two keep what was last known, so that a process that died can still be described.
    limits: dict[str, Limit] = field(default_factory=dict)
    ownership: dict[str, Ownership] = field(default_factory=dict)
    tritons_limits: dict[str, Limit] = field(default_factory=dict)  # by resource
    server_start: int | None = None
    sharing: float | None = None  # how much of the time other programs run in Triton's cgroup
    in_client_regions: float = (
        0  # of the server's memory: it counts towards the limit, but is in no series of its own
    )

    def after(
        self, server: Server, given_limit: float | None, gpu_limit: float | None, watched: Collection[str]
    ) -> "Memory":
        host, sharing = server.host, self.sharing
        if host.container:
            shared = float(host.container_is_shared)
            sharing = shared if sharing is None else sharing + SHARING_MEMORY * (shared - sharing)
        mapped = sum(one.shared_bytes for one in server.processes(SERVER_ROLE))
        registered = server.triton.shm_region_bytes if server.observation.triton else self.in_client_regions
        now = Memory(
            limits={name: one for name, one in self.limits.items() if name in watched},
            ownership={name: one for name, one in self.ownership.items() if name in watched},
            server_start=host.server.start_ticks if host.server else self.server_start,
            sharing=sharing,
            in_client_regions=min(mapped, registered),
        )
        living = {
            role: [one for one in members if not one.zombie] for role, members in server.by_role.items()
        }
        starts = {role: now._start(role, members) for role, members in living.items() if members}
        now._read_host(server, given_limit, starts)
        now._read_gpus(server, gpu_limit, starts)
        return now

    def _start(self, role: str, members: list[Process]) -> int | None:
        if role == SERVER_ROLE:
            return self.server_start
        if role.startswith(CLIENT_ROLE):
            return min(member.start_ticks for member in members)
        # The sum changes when any instance comes or goes, and with it the level of the series.
        return sum(member.start_ticks for member in members if member.is_stub)

    def _read_host(self, server: Server, given: float | None, starts: Mapping[str, int | None]) -> None:
        host = server.host
        if limit := tritons_limit(host, given):
            self.tritons_limits[HOST] = limit
        for role, start in starts.items():
            size, around = sum(one.memory_bytes or 0 for one in server.processes(role)), limit
            if role == SERVER_ROLE:
                size = max(size - round(self.in_client_regions), 0)
            elif role.startswith(CLIENT_ROLE):
                its_own = () if host.server else (given, host.limit_bytes)  # in a client's pod
                around = tightest(host, size, its_own, host.client_containers.get(role))
            self._add(server, f"host/{role}", size, around, start)
        if host.container:
            self.ownership[CONTAINER] = "shared" if (self.sharing or 0) > 0.5 else "own"
            used = host.container.used_bytes
            around = (
                tightest(host, used, (), host.container, CONTAINER) if host.container_is_shared else limit
            )
            self._add(server, CONTAINER, used, around, self.server_start)
        if host.shm:
            used, size_limit = host.shm.used_bytes, host.shm.limit_bytes
            around = Limit("size of /dev/shm", used, size_limit, SHM) if size_limit else None
            self._add(server, SHM, used, around, self.server_start)

    def _read_gpus(self, server: Server, given: float | None, starts: Mapping[str, int | None]) -> None:
        for gpu in server.gpus.shares:
            name, used = gpu_series(gpu.uuid), gpu.usage.used_bytes
            if gpu.by_role or gpu.has_only_strangers:
                self.ownership[name] = "shared"  # the processes' own series say what is Triton's
            elif self.server_start is None or SERVER_ROLE in starts:
                self.ownership[name] = "if_driven"  # a GPU that looks empty may hold another pod's processes
            device = share = Limit(f"of {gpu.label}", used, gpu.usage.limit_bytes or 0, name)
            own = sum(size for role, size in gpu.by_role.items() if not role.startswith(CLIENT_ROLE))
            # Where the driver gives only a total, all of that counts.
            if (
                given
                and (not device.limit or given - (own or used) < device.headroom)
                and (own or not gpu.has_only_strangers)
            ):
                share = Limit(f"share of {gpu.label}", own or used, given, None if own else name)
            self.tritons_limits[name] = share
            if not gpu.is_unified:
                # DCGM and NVML count the driver's reserve differently, so a change of source starts a new run.
                start = self.server_start if gpu.from_nvml else (self.server_start or 0) + 0.5
                self._add(server, name, used, device if own else share, start)
            for role, size in gpu.by_role.items():
                around = device if role.startswith(CLIENT_ROLE) else share
                self._add(server, f"{name}/{role}", size, around, starts.get(role))

    def _add(self, server: Server, name: str, size: float, around: Limit | None, start: float | None) -> None:
        model = holder(name).model
        if around:
            self.limits[name] = around
        # A stand-in's memory uses up headroom, but says nothing about the model that it stands in for.
        if not model or (server.stubs(model) and not server.is_asleep(model)) or not server.config(model):
            self.readings[name] = Reading(size, around.limit if around else None, start, model)
