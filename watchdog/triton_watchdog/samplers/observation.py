"""Everything that one look at the server shows. None is unknown, never zero."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

SERVER_ROLE = "tritonserver"
MODEL_ROLE = "model/"
CLIENT_ROLE = "process/"

ModelConfig = Mapping[str, Any]  # as Triton's config endpoint gives it


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    start: float  # with the PID, this is its identity
    role: str  # `tritonserver`, `model/<name>` or `process/<name>`
    memory_bytes: int | None  # None for a zombie
    model: str | None = None  # of a Python stub
    zombie: bool = False


@dataclass(frozen=True, slots=True)
class ServerProcess:
    pid: int
    start: float
    arguments: tuple[str, ...]
    repositories: tuple[str, ...]  # as the watchdog can open them, where it can; may be cloud URLs
    control_mode: str  # `none`, `poll` or `explicit`
    strict_readiness: bool


@dataclass(frozen=True, slots=True)
class Usage:
    used_bytes: int
    limit_bytes: int | None


@dataclass(frozen=True, slots=True)
class HostSample:
    server: ServerProcess | None
    processes: tuple[Process, ...] = ()
    available_bytes: int | None = None  # of the machine
    container: Usage | None = None
    container_is_shared: bool = False  # other programs run in Triton's cgroup
    container_oom_kills: int | None = None
    machine_oom_kills: int | None = None
    shm: Usage | None = None


@dataclass(frozen=True, slots=True)
class Gpu:
    uuid: str
    name: str = ""
    index: int | None = None
    memory: Usage | None = None
    processes: Mapping[int, int | None] = field(default_factory=dict)  # bytes by PID, as the driver has them
    lost: bool = False
    error: str = ""


@dataclass(frozen=True, slots=True)
class GpuSample:
    driver_version: str
    gpus: tuple[Gpu, ...]


@dataclass(frozen=True, slots=True)
class ModelStats:
    """Triton's counters, summed over a model's versions. They restart at each load."""

    succeeded: int
    failed: int
    request_seconds: float  # spent in the server by finished requests, queueing included

    @property
    def requests(self) -> int:
        return self.succeeded + self.failed


@dataclass(frozen=True, slots=True)
class IndexEntry:
    name: str
    version: str | None
    state: str | None  # None: never loaded
    reason: str = ""


@dataclass(frozen=True, slots=True)
class TritonSample:
    version: str | None
    stats: Mapping[str, ModelStats] | None
    index: tuple[IndexEntry, ...] | None = None
    configs: Mapping[str, ModelConfig] = field(default_factory=dict)  # of served models, without tensors
    shm_regions: int | None = None  # registered by clients, system and CUDA together


@dataclass(frozen=True, slots=True)
class MetricsSample:
    pending: Mapping[str, float] | None  # by model; None before Triton 23.09
    gpus: Mapping[str, Usage] = field(default_factory=dict)  # by UUID


@dataclass(frozen=True, slots=True)
class Observation:
    """A source that did not answer this time is None."""

    time: float
    host: HostSample | None = None
    gpu: GpuSample | None = None
    triton: TritonSample | None = None
    metrics: MetricsSample | None = None
