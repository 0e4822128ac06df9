"""Decides which GPUs are Triton's, and how much of each its processes hold."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from triton_watchdog.core.observation import CLIENT_ROLE, Gap, Gpu, Observation, Usage

FALLBACK_AFTER = 3  # cycles without NVML, so that one slow call does not switch the source of a series

_NO_PROCESSES_FIX = (
    "Share Triton's PID namespace (driver 565 or later), or run in the host's (hostPID) on older drivers."
)


@dataclass(frozen=True, slots=True)
class GpuShare:
    uuid: str
    label: str
    usage: Usage
    from_nvml: bool
    has_only_strangers: bool = False
    by_role: Mapping[str, int] = field(default_factory=dict)
    is_unified: bool = False  # `usage` is then only the sum of its processes


@dataclass(frozen=True, slots=True)
class Gpus:
    shares: tuple[GpuShare, ...] = ()
    lost: tuple[Gpu, ...] = ()
    gaps: tuple[Gap, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)  # by UUID, of every GPU seen so far
    tritons: frozenset[str] = frozenset()
    cycles_without_nvml: int = FALLBACK_AFTER

    def after(self, seen: Observation) -> "Gpus":
        reported = seen.metrics.gpus if seen.metrics else {}
        misses = 0 if seen.gpu else self.cycles_without_nvml + 1
        if 0 < misses < FALLBACK_AFTER:
            return replace(self, shares=(), cycles_without_nvml=misses)
        gpus, roles = seen.gpu.gpus if seen.gpu else (), _roles(seen)
        labels = {
            **{uuid: uuid[:12] for uuid in reported},
            **self.labels,
            **{one.uuid: label(one) for one in gpus},
        }
        in_use = (gpu.uuid for gpu in gpus if any(map(_is_triton, map(roles.get, gpu.processes))))
        tritons = self.tritons.union(reported, in_use)
        watched = [gpu for gpu in gpus if _is_watched(gpu, gpus, tritons, roles, seen)]
        shares = [_share(gpu, usage, roles) for gpu in watched if (usage := _usage(gpu, seen))]
        covered = {name for gpu in gpus if gpu.memory or gpu.lost for name in (gpu.uuid, gpu.parent)}
        shares += [
            GpuShare(uuid, labels[uuid], usage, from_nvml=False)
            for uuid, usage in reported.items()
            if uuid not in covered
        ]
        lost = tuple(gpu for gpu in watched if gpu.lost) if seen.gpu else self.lost
        # Without Triton's processes, nothing shows whether NVML would give their memory.
        has_server = bool(seen.host and seen.host.server)
        gaps = tuple(gap for gap in _gaps(shares, watched) if has_server or gap.name != "gpu_processes")
        return Gpus(tuple(shares), lost, gaps, labels, tritons, misses)


def _is_watched(
    gpu: Gpu, gpus: tuple[Gpu, ...], tritons: frozenset[str], roles: dict[int, str], seen: Observation
) -> bool:
    """A sidecar sees every GPU of the node. Until some are known to be Triton's, any may be."""
    if gpu.uuid in tritons or not roles.keys().isdisjoint(gpu.processes):
        return True
    if gpu.parent in tritons:
        return not any(other.parent == gpu.parent and other.uuid in tritons for other in gpus)
    if tritons and (seen.triton or seen.metrics):
        return False
    return not (roles and gpu.processes)


def _usage(gpu: Gpu, seen: Observation) -> Usage | None:
    """A GPU with unified memory has no size of its own. Its processes can take what the machine has free."""
    held = sum(size or 0 for size in gpu.processes.values())
    if gpu.is_unified and held and seen.host and seen.host.available_bytes is not None:
        return Usage(held, held + seen.host.available_bytes)
    return gpu.memory


def _share(gpu: Gpu, usage: Usage, roles: dict[int, str]) -> GpuShare:
    sizes: dict[str, list[int | None]] = defaultdict(list)
    for pid, size in gpu.processes.items():
        if pid in roles:
            sizes[roles[pid]].append(size)
    return GpuShare(
        gpu.uuid,
        label(gpu),
        usage,
        from_nvml=True,
        has_only_strangers=bool(roles and gpu.processes and not any(map(_is_triton, sizes))),
        by_role={role: sum(filter(None, held)) for role, held in sizes.items() if all(held)},
        is_unified=gpu.is_unified,
    )


def label(gpu: Gpu) -> str:
    return f"GPU {gpu.index}" + (f" ({gpu.uuid[:12]})" if gpu.parent else "")


def _is_triton(role: str | None) -> bool:
    return role is not None and not role.startswith(CLIENT_ROLE)


def _roles(observation: Observation) -> dict[int, str]:
    if not (observation.host and observation.gpu and observation.gpu.pids_are_local):
        return {}
    return {process.pid: process.role for process in observation.host.processes}


def _gaps(shares: list[GpuShare], watched: list[Gpu]) -> tuple[Gap, ...]:
    gaps = []
    in_use = [share for share in shares if share.from_nvml and not share.has_only_strangers]
    if in_use and not any(share.by_role for share in in_use):
        detail = "NVML gives no memory for Triton's processes, so GPU figures are device totals."
        gaps.append(Gap("gpu_processes", f"{detail} Request counts still name the model.", _NO_PROCESSES_FIX))
    if borrowed := [share.label for share in shares if not share.from_nvml]:
        detail = (
            f"Figures for {', '.join(borrowed)} are device totals from Triton's own metrics, not from NVML."
        )
        gaps.append(Gap("gpu_fallback", detail, "Give the watchdog NVML to see each process's share."))
    measured = {share.uuid for share in shares}
    if unread := [gpu for gpu in watched if not gpu.lost and gpu.uuid not in measured]:
        detail = (
            "NVML gives no memory for " + ", ".join(f"{label(gpu)} ({gpu.error})" for gpu in unread) + "."
        )
        fix = (
            "Reading a MIG device takes a privileged container, or NVIDIA_MIG_MONITOR_DEVICES=all with CAP_SYS_ADMIN. "
            "A GPU with unified memory shows once Triton has a process on it that the watchdog can see."
        )
        gaps.append(Gap("gpu_memory", detail, fix))
    return tuple(gaps)
