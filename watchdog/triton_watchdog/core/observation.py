"""Everything that one look at the server shows. None is unknown, never zero."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from triton_watchdog.core.report import ResourceUse

SERVER_ROLE = "tritonserver"
MODEL_ROLE = "model/"
CLIENT_ROLE = "process/"
OPEN_FILES, THREADS, MAPPINGS = "open_files", "threads", "memory_mappings"
SHM_REGIONS = "shm_regions"

ProcessId = tuple[int, int]  # the PID and its start, in ticks since boot
ModelConfig = Mapping[str, Any]  # as Triton's config endpoint gives it
# `pytriton`: the models' code runs in the server's parent. `embedded`: the server is a library in a program.
Launch = Literal["plain", "mpi", "pytriton", "embedded"]


@dataclass(frozen=True, slots=True)
class Gap:
    """Something that a working source cannot see, and how to fix that."""

    name: str
    detail: str
    fix: str


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    start: float  # Unix time, without the steps that the clock has made since the watchdog started
    role: str  # `tritonserver`, `model/<name>` or `process/<name>`
    memory_bytes: int | None  # a page shared with others counts for one of them; None for a zombie
    model: str | None = None  # of a Python stub
    zombie: bool = False
    is_stub: bool = False  # a stub's own children share its role, but have no `model`
    start_ticks: int = 0  # since boot
    peak_bytes: int | None = None  # the most that it has held, between samples too
    shared_bytes: int = 0  # the part of `memory_bytes` that is shared memory

    @property
    def identity(self) -> ProcessId:
        return self.pid, self.start_ticks


@dataclass(frozen=True, slots=True)
class ServerProcess:
    pid: int
    start: float
    arguments: tuple[str, ...]
    repositories: tuple[str, ...]  # as the watchdog can open them, where it can; may be cloud URLs
    control_mode: str  # `none`, `poll` or `explicit`
    strict_readiness: bool
    start_ticks: int = 0
    launch: Launch = "plain"

    @property
    def identity(self) -> ProcessId:
        return self.pid, self.start_ticks


@dataclass(frozen=True, slots=True)
class ServerThread:
    busy_seconds: float
    faults: int
    allocated_bytes: int = 0  # and not yet freed, by the heap sampler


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
    client_containers: Mapping[str, Usage] = field(default_factory=dict)  # by role
    gaps: tuple[Gap, ...] = ()
    spare_threads: int | None = None  # how many more the cgroup allows
    total_bytes: int | None = None  # of the machine
    limit_bytes: int | None = None  # from --memory-limit-file
    orphaned_regions: Mapping[str, int] = field(default_factory=dict)  # bytes by file in /dev/shm
    has_huge_pages: bool = False  # transparent huge pages are `always`
    major_faults: int | None = None  # pages that the server has had to wait for, since its start


@dataclass(frozen=True, slots=True)
class Gpu:
    uuid: str
    name: str = ""
    index: int | None = None
    memory: Usage | None = None
    processes: Mapping[int, int | None] = field(default_factory=dict)  # bytes by PID, as the driver has them
    lost: bool = False
    error: str = ""
    parent: str | None = None  # of a MIG device
    is_unified: bool = False  # its processes' bytes are the machine's RAM, yet in no RSS and no cgroup


@dataclass(frozen=True, slots=True)
class GpuSample:
    driver_version: str
    gpus: tuple[Gpu, ...]
    pids_are_local: bool = True  # older drivers give host PIDs, which may collide with ours


@dataclass(frozen=True, slots=True)
class ModelStats:
    """Triton's counters, summed over a model's versions. They restart at each load."""

    succeeded: int
    failed: int
    request_seconds: float  # spent in the server by finished requests, queueing included
    compute_seconds: float = 0.0  # spent by its instances; a batch counts once, except on the metrics page
    executions: int = 0
    responses: int = 0  # few backends count them
    host_bytes: int | None = None  # Triton's `memory_usage`: the size at load, which few backends give
    gpu_bytes: Mapping[int, int] = field(default_factory=dict)  # the same, by CUDA's index
    versions: tuple[str, ...] = ()  # the metrics page gives none

    @property
    def requests(self) -> int:
        return self.succeeded + self.failed

    def fell_from(self, before: "ModelStats") -> bool:
        return (
            self.succeeded < before.succeeded
            or self.failed < before.failed
            or self.request_seconds < before.request_seconds
        )


@dataclass(frozen=True, slots=True)
class IndexEntry:
    name: str
    version: str | None
    state: str | None  # None: never loaded
    reason: str = ""

    @property
    def failed(self) -> bool:
        return self.state == "UNAVAILABLE" and self.reason not in ("", "unloaded")

    @property
    def in_transition(self) -> bool:
        return self.state in ("LOADING", "UNLOADING")


@dataclass(frozen=True, slots=True)
class TritonSample:
    version: str | None
    stats: Mapping[str, ModelStats] | None
    index: tuple[IndexEntry, ...] | None = None
    configs: Mapping[str, ModelConfig] = field(default_factory=dict)  # of served models, without tensors
    shm_regions: int | None = None  # registered by clients, system and CUDA together
    gaps: tuple[Gap, ...] = ()
    shm_region_bytes: int = 0  # of the system ones


@dataclass(frozen=True, slots=True)
class Engine:
    """An LLM engine, which takes requests out of Triton's queue and keeps a queue of its own."""

    progress: float  # changes whenever it does any work; request counts do not show that
    waiting: float = 0.0  # by its own gauge, which freezes when it hangs
    counts_on_arrival: bool = False  # Triton counts a success as soon as the engine has a request


@dataclass(frozen=True, slots=True)
class MetricsSample:
    pending: Mapping[str, float] | None  # by model, its engine's queue included; None before Triton 23.09
    gpus: Mapping[str, Usage] = field(default_factory=dict)  # by UUID
    engines: Mapping[str, Engine] = field(default_factory=dict)  # by model
    wake_seconds: Mapping[str, float] = field(default_factory=dict)  # by model, from its stand-in
    load_seconds: Mapping[str, float] = field(default_factory=dict)  # by model; not in older releases
    custom: Mapping[str, set[str]] = field(default_factory=dict)  # models' own, with their labels' values
    silent_engines: frozenset[str] = (
        frozenset()
    )  # models whose engine shows no progress, even when it is well


@dataclass(frozen=True, slots=True)
class ResourceSample:
    uses: tuple[ResourceUse, ...]
    gaps: tuple[Gap, ...] = ()


@dataclass(frozen=True, slots=True)
class Observation:
    """A source that did not answer this time is None."""

    time: float
    host: HostSample | None = None
    gpu: GpuSample | None = None
    triton: TritonSample | None = None
    metrics: MetricsSample | None = None
    disk_configs: Mapping[str, ModelConfig] = field(default_factory=dict)  # read when Triton serves none
    triton_answers: bool = False  # with any HTTP reply, a refusal included
    resources: ResourceSample | None = None
    threads: Mapping[int, ServerThread] | None = None  # of the server process, by thread ID
    model_file_bytes: Mapping[str, int] = field(default_factory=dict)
    clock_steps: float = 0.0  # the seconds by which `time` has jumped since the watchdog started
    model_digests: Mapping[str, str] = field(default_factory=dict)  # of the served versions' files
