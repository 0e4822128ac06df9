"""What the probe or the heap sampler found inside a process whose memory grows."""

from dataclasses import dataclass
from typing import Literal

from triton_watchdog.core.findings import CodeLine, Frame, Package

Cause = Literal[
    "holder",  # a Python object keeps growing
    "cache",  # a Python object grows, but has a bound
    "response_cache",  # not from the probe: Triton's own cache, whose bound is on its command line
    "unreached",  # Python objects pile up where no attribute or module leads, such as in a local variable
    "native",  # memory in use grows, and no Python object holds it
    "unreleased",  # Python objects pile up that nothing refers to: an extension never releases them
    "arena",  # one call keeps touching new pages of memory that was allocated long ago
    "allocator",  # the memory is free, but malloc (on a GPU, PyTorch) keeps it
    "not_live",  # the heap sampler saw little of the growth allocated and still in use
    "unknown",  # nothing explains the growth, or the probe could not look
]


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """For one series, from one instance of its model. None is unknown. Text comes from the user's code."""

    cause: Cause
    time: float = 0
    requests: int = 0  # served while the probe watched
    holder: str | None = None  # such as `self.seen`; set for `holder` and `cache`
    holder_type: str | None = None  # such as `list`, `lru_cache`, `ndarray` or `autograd graph`
    line: CodeLine | None = None
    items: int | None = None  # None where items are not counted: an array, a string, a graph
    items_per_request: float | None = None
    bytes_per_request: float | None = None  # of the holder, or of native memory
    bound: int | None = None  # the most items that a cache takes
    bytes_to_fill: float | None = None  # what that cache will still add, in all instances together
    free_bytes: int | None = None  # free, but kept by the allocator
    gpu_allocated_bytes: int | None = None  # by PyTorch
    gpu_reserved_bytes: int | None = None
    problem: str | None = None  # a sentence on why the probe could not look
    package: Package | None = None
    is_sure: bool = True  # of the line and the package; otherwise they are only a guess
    libraries: tuple[str, ...] = ()  # on the stack of the allocations, innermost first
    allocated_by: tuple[Frame, ...] = ()  # from here on, from the heap sampler
    allocated_bytes: int = 0  # what that stack holds
    allocated_share: float = 0  # of the live bytes that were looked at
    allocator: str | None = None  # the library of its malloc
