"""What a model inside the server holds, where the watchdog did not see it arrive."""

import mmap
from collections.abc import Iterable

from triton_watchdog.accounting.model_threads import Counters
from triton_watchdog.accounting.work import Work
from triton_watchdog.core.observation import Observation
from triton_watchdog.core.units import MIB
from triton_watchdog.triton.model_config import instance_groups, on_gpu

LEAST_POOL = 32 * MIB  # a thread that has touched less than this is not worth an estimate
BARE_SERVER = 64 * MIB  # tritonserver with one backend and no model, on a CPU
MOST_PER_FILE_BYTE = 2  # a load reads the file and builds its own copy, and the allocator may keep both


def size_after_load(model: str, seen: Observation, *, is_host: bool) -> float | None:
    """Triton's own figure where it has one. Otherwise each instance is taken to hold a copy of the files."""
    assert seen.triton and seen.triton.stats
    stats, groups = seen.triton.stats[model], instance_groups(seen.triton.configs[model])
    gpus = max(len(seen.metrics.gpus) if seen.metrics else 0, 1)
    if reported := (stats.host_bytes if is_host else sum(stats.gpu_bytes.values()) / gpus):
        return reported
    if model not in seen.model_file_bytes:
        return None
    here = [group for group in groups if on_gpu(group) != is_host]
    copies = sum(int(group.get("count") or 1) * (len(group.get("gpus") or ()) / gpus or 1) for group in here)
    return seen.model_file_bytes[model] * copies


def load_overhead(unexplained: float, sizes: float) -> float:
    """The factor by which models of these `sizes` together must exceed them, to fill the server's memory."""
    return min(max((unexplained - BARE_SERVER) / max(sizes, 1), 1), MOST_PER_FILE_BYTE)


def memory_touched(models: Iterable[str], on_cpu: set[str], work: Work) -> dict[str, float]:
    """The memory that each model's threads have ever touched, of which a pool keeps all."""
    sizes = {thread: one.faults * mmap.PAGESIZE for thread, one in work.now.threads.items()}
    owners = {
        thread: work.threads.models_on(thread, Counters()) for thread in sizes if sizes[thread] >= LEAST_POOL
    }
    if not all(owners.values()):
        owners |= {
            thread: one for thread, one in work.threads.nearest_models(on_cpu).items() if thread in owners
        }
    return {model: sum(sizes[thread] for thread in owners if owners[thread] == {model}) for model in models}
