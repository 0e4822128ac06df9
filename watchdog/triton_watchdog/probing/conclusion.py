"""Decides from the probe's measurements what a model's growth is."""

from dataclasses import dataclass, replace
from itertools import pairwise

from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.findings import CodeLine, Package
from triton_watchdog.core.units import KIB, MIB
from triton_watchdog.probing.reply import Holder, Reply

LEAST_HELD = MIB  # a holder of less cannot be the growth that the detector saw
# The share of the growth that a holder must explain. A cache needs more, because it can silence an alert.
HOLDER_SHARE, CACHE_SHARE = 0.2, 0.5
LEAST_GROWTH, LEAST_PER_REQUEST = 32 * KIB, 128  # a healthy stub's heap drifts by less
OWN_BLOCKS = 300  # objects that the probe itself may add during its readings
BLOCK_BYTES, CONTAINER_SHARE = 48, 0.05
# For the allocator to be the cause: free memory, and its share of all memory while it rises or stands still.
LEAST_FREE, RISING_FREE_SHARE, FREE_SHARE = 8 * MIB, 0.1, 0.4

_INCOMPLETE = "The model has more objects than the probe may read, so it saw only part."
_GARBAGE = (
    "The probe saw Python objects pile up that no attribute or module leads to. They may be in a thread's "
    "local variables, or be garbage that awaits collection."
)


@dataclass(slots=True)
class _Weighed:
    holder: Holder
    gained: float
    held: float


def conclude(reply: Reply, *, on_gpu: bool, time: float = 0, instances: int = 1) -> Diagnosis:
    first, last = reply.readings[0], reply.readings[-1]
    requests = max(last.requests - first.requests, 0)
    known = Diagnosis(
        "unknown",
        time,
        requests,
        gpu_allocated_bytes=last.gpu_allocated,
        gpu_reserved_bytes=last.gpu_reserved,
    )
    incomplete = None if reply.complete else _INCOMPLETE
    field = "gpu_allocated" if on_gpu else "heap_used"
    native = _steady_growth(reply, field)
    blocks = 0 if on_gpu else _steady_growth(reply, "blocks")
    outside_heap = 0 if on_gpu else _steady_growth(reply, "outside_heap")
    # Without the heap's free memory: small items can pin far more of it around them, and are still the cause.
    growth = native + max(blocks * BLOCK_BYTES, outside_heap)
    if found := _main_holder(reply.holders, growth, on_gpu):
        return _with_holder(known, found, instances)
    floor = max(LEAST_GROWTH, LEAST_PER_REQUEST * requests)
    # A holder that is too small to be named still explains its part of the growth.
    explained = sum(one.gpu_gained if on_gpu else one.host_gained for one in reply.holders)
    are_objects_unexplained = not reply.holders or explained < growth / 2 < blocks * BLOCK_BYTES
    if blocks > OWN_BLOCKS + requests / 2 and are_objects_unexplained:
        # Reference cycles pile up in a healthy model too, until a full collection frees them.
        containers = (last.containers or 0) - (first.containers or 0)
        if containers > CONTAINER_SHARE * blocks and first.full_collections == last.full_collections:
            return replace(known, problem=incomplete or _GARBAGE)
        return replace(known, cause="unreached", problem=incomplete)
    native -= explained
    if native >= floor and native >= growth * HOLDER_SHARE and _also_grew_earlier(reply, field):
        return replace(known, cause="native", bytes_per_request=native / requests if requests else None)
    free, total, kept = last.heap_free or 0, last.resident, "heap_free"
    if on_gpu:
        total, kept = last.gpu_reserved or 0, "gpu_reserved"
        free = total - (last.gpu_allocated or 0)
    share = RISING_FREE_SHARE if _steady_growth(reply, kept) else FREE_SHARE
    if free >= max(LEAST_FREE, share * total):
        return replace(known, cause="allocator", free_bytes=min(free, total))
    return replace(known, problem=incomplete)


def _steady_growth(reply: Reply, field: str) -> float:
    """From the first reading to the last; zero for noise or a sawtooth."""
    values = [value for reading in reply.readings if (value := getattr(reading, field)) is not None]
    steps = sorted(after - before for before, after in pairwise(values))
    # One jump, as when a library enlarges its buffer, is no part of the steady growth around it.
    if len(steps) > 1:
        steps[-1] = steps[-2]
    growth = sum(steps)
    if growth <= 0 or steps[0] < -growth / len(steps):
        return 0
    rises = sum(step > growth / len(steps) / 10 for step in steps)
    return growth if rises > 0.6 * len(steps) else 0


def _also_grew_earlier(reply: Reply, field: str) -> bool:
    """Memory that follows the load can rise for a while. A leak rises in two separate spans."""
    if len(reply.earlier) < 2:
        return True
    start, end = reply.earlier
    was_idle = start.requests == end.requests and reply.readings[0].requests < reply.readings[-1].requests
    return was_idle or (getattr(end, field) or 0) - (getattr(start, field) or 0) > LEAST_GROWTH / 2


def _main_holder(holders: list[Holder], growth: float, on_gpu: bool) -> _Weighed | None:
    weighed = [
        _Weighed(one, *((one.gpu_gained, one.gpu_held) if on_gpu else (one.host_gained, one.host_held)))
        for one in holders
    ]
    weighed.sort(key=lambda one: -one.gained)
    # Growth that no measured holder explains goes to the heaviest one whose native bytes are unknown.
    unexplained = growth - sum(one.gained for one in weighed)
    opaque = next((one for one in weighed if one.holder.opaque), None)
    if opaque and unexplained > LEAST_GROWTH:
        opaque.gained += unexplained
        items, added = opaque.holder.items, opaque.holder.items_gained
        opaque.held = opaque.gained * items / added if items and added else LEAST_HELD
    total = max(growth, sum(one.gained for one in weighed))
    fitting = [
        one
        for one in weighed
        if one.held >= LEAST_HELD
        and one.gained >= total * (CACHE_SHARE if one.holder.bound else HOLDER_SHARE)
    ]
    # A cache will stop growing, so a holder without a bound matters more.
    return max(fitting, key=lambda one: (one.holder.bound is None, one.gained), default=None)


def _with_holder(known: Diagnosis, found: _Weighed, instances: int) -> Diagnosis:
    holder, requests = found.holder, known.requests
    to_fill = None
    if holder.bound and holder.items:
        to_fill = max(holder.bound - holder.items, 0) * found.held / holder.items * instances
    return replace(
        known,
        cause="holder" if to_fill is None else "cache",
        holder=holder.name,
        holder_type=holder.type,
        line=CodeLine(holder.line.file, holder.line.number, holder.line.text) if holder.line else None,
        package=Package(*holder.package) if holder.package else None,
        items=holder.items,
        items_per_request=holder.items_gained / requests if requests and holder.items_gained else None,
        bytes_per_request=found.gained / requests if requests else None,
        bound=holder.bound,
        bytes_to_fill=to_fill,
    )
