"""What Triton's log shows of requests that failed for lack of memory or another resource."""

import re
from dataclasses import dataclass, field

from triton_watchdog.config.recycle import recycle_command
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.words import counted, listed

MAX_MODELS = 20
MAX_QUOTED = 300


@dataclass(frozen=True, slots=True)
class Cause:
    name: str
    pattern: str
    summary: str
    remedy: str
    is_survived: bool = False  # the request went on, more slowly


_FIND_THE_LEAK = (
    "If it comes only after hours of serving, memory leaks: `triton-watchdog run` names the model."
)
# The first that matches a line counts, so the more specific ones come first.
CAUSES = (
    Cause(
        "cuda_pool",
        r"CNMEM_STATUS_OUT_OF_MEMORY, falling back to",
        "Triton's CUDA memory pool was too small, so tensors went through slower host memory",
        "Raise --cuda-memory-pool-byte-size=GPU:BYTES for the GPU in that line, to hold all tensors in flight.",
        is_survived=True,
    ),
    Cause(
        "pinned_pool",
        r"failed to allocate pinned system memory, falling back to",
        "Triton's pinned memory pool was too small, so tensors went through slower pageable memory",
        "Raise --pinned-memory-pool-byte-size to hold all tensors in flight.",
        is_survived=True,
    ),
    Cause(
        "gpu_memory",
        r"CUDA (?:failure 2: |error: |[Rr]untime (?:error.{0,200}: |\())?out of memory|CUDA_ERROR_OUT_OF_MEMORY"
        r"|cudaErrorMemoryAllocation|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED|OutOfMemory|OOM when allocating tensor.*GPU"
        r"|(?i:cuda|gpu).{0,200}out of memory",
        "GPU memory ran out",
        "Make room on the GPU: lower max_batch_size or the instance count of its models, or move one to another "
        f"GPU. {_FIND_THE_LEAK}",
    ),
    Cause(
        "arena",
        r"Failed to allocate memory for requested buffer of size|Available memory of \d+ is smaller than requested",
        "ONNX Runtime's memory arena could not grow (GPU memory, if the model runs on one)",
        "Lower the model's max_batch_size or the size of its largest inputs, or raise its gpu_mem_limit if it has "
        "one. The arena keeps what its largest request needed, which leaves less for other models.",
    ),
    Cause(
        "shared_memory",
        r"Failed to increase the shared memory pool size|Unable to initialize shared memory key",
        "Shared memory (/dev/shm) ran out",
        "Give the container a larger /dev/shm (Docker: --shm-size; Kubernetes: an emptyDir in memory).",
    ),
    Cause(
        "open_files",
        r"Too many open files",
        "Triton reached its limit on open files",
        "If the number of open files keeps rising, a model does not close them: `triton-watchdog run` names it. "
        "Otherwise raise the limit (Docker: --ulimit nofile=65536).",
    ),
    Cause(
        "host_memory",
        r"std::bad_alloc|\bMemoryError\b|ArrayMemoryError|Cannot allocate memory|can't allocate memory",
        "Host memory ran out",
        f"Lower max_batch_size or the instance count, or give Triton more memory. {_FIND_THE_LEAK}",
    ),
    Cause(
        "stub",
        r"Stub process (?:'[^']*' )?is (?:not healthy|unhealthy)|Killed process \d+ \(triton_python_b",
        "A Python model's process died or hung",
        "To serve it again, run `{recycle}` beside the server, or restart Triton. To find the cause, look for an "
        "OOM kill in `dmesg`, a full /dev/shm, or a crash in the lines before.",
    ),
)
_PATTERNS = [(cause, re.compile(cause.pattern)) for cause in CAUSES]
_WORTH_READING = re.compile(r"emory|MEMORY|ALLOC|_alloc|OOM|open files|Stub process|Killed process")
_RECOVERED = re.compile(r"falling back to|[Ss]kipping tactic|Tactic Device request")
_MODEL = re.compile(r"(?:Stub process|model instance|instance) '([^']+?)(?:_\d+){0,2}'|[Mm]odel '([^']+)'")


@dataclass(slots=True)
class Occurrences:
    last_line: str = ""
    count: int = 0
    models: dict[str, None] = field(default_factory=dict)


def note_failure(line: str, seen: dict[Cause, Occurrences]) -> None:
    if not _WORTH_READING.search(line):
        return
    cause = next((cause for cause, pattern in _PATTERNS if pattern.search(line)), None)
    if cause and (cause.is_survived or not _RECOVERED.search(line)):
        found = seen.setdefault(cause, Occurrences())
        found.last_line, found.count = line, found.count + 1
        if (model := _MODEL.search(line)) and len(found.models) < MAX_MODELS:
            found.models[model[1] or model[2]] = None


def serving_failures(seen: dict[Cause, Occurrences], settings: ServerSettings) -> list[Finding]:
    return [
        Finding(
            id=f"serving_failure:{cause.name}",
            kind="serving_failure",
            severity="warning" if cause.is_survived else "critical",
            summary=f"{cause.summary} while serving{f' {listed(found.models)}' if found.models else ''}.",
            remedy=cause.remedy.format(recycle=recycle_command(settings, next(iter(found.models), "MODEL"))),
            models=tuple(found.models),
            evidence=(
                f"{counted(found.count, 'line')} of the log, the last: {found.last_line[:MAX_QUOTED]}",
            ),
        )
        for cause, found in seen.items()
    ]
