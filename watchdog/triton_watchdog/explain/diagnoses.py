"""Puts what the probe found inside a Python model into words."""

from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.units import format_size
from triton_watchdog.core.words import counted, quoted
from triton_watchdog.explain import allocations

CACHE_MAY_TAKE = 0.8  # of the room that is left

_FIXES_BY_TYPE = {
    "autograd graph": "keep only `.detach()` or `.item()` of the tensor{where}, or run under `torch.inference_mode()`",
    "lru_cache": "give the cache {holder} a `maxsize`",
}
# By cause and by whether the memory is a GPU's: what the probe saw, and the fix.
_WITHOUT_HOLDER = {
    ("native", False): (
        "No Python object holds it: a native library allocates memory and does not free it.",
        "close what the model opens in native libraries, or upgrade them",
    ),
    ("native", True): (
        "PyTorch's allocated memory grows, and the probe cannot see what holds the tensors.",
        "find the tensors with `torch.cuda.memory._record_memory_history()`",
    ),
    ("response_cache", False): (
        "That fits Triton's response cache, which takes its memory as it fills.",
        "lower the size in Triton's --cache-config",
    ),
    ("allocator", False): (
        "The model has freed this memory, but malloc keeps it.",
        f"start Triton with {allocations.TO_GIVE_BACK}",
    ),
    ("allocator", True): (
        "The model has freed this memory, but PyTorch keeps it in its cache.",
        "start Triton with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    ),
    **dict.fromkeys(
        [("unreached", False), ("unreached", True)],
        (
            "Python objects pile up outside any attribute or module.",
            "look at the local variables of the model's threads, and for a call to `gc.disable()`",
        ),
    ),
}


def is_cache_that_fits(diagnosis: Diagnosis | None, headroom: float | None) -> bool:
    if (
        diagnosis is None
        or diagnosis.cause not in ("cache", "response_cache")
        or diagnosis.bytes_to_fill is None
    ):
        return False
    return headroom is None or diagnosis.bytes_to_fill < CACHE_MAY_TAKE * headroom


def observation(diagnosis: Diagnosis, *, on_gpu: bool) -> str:
    """A sentence on what keeps the memory, or nothing if the probe could not tell."""
    if _is_from_the_sampler(diagnosis):
        return allocations.observation(diagnosis)
    if diagnosis.holder is None:
        return _WITHOUT_HOLDER.get((diagnosis.cause, on_gpu), ("", ""))[0]
    what = quoted(diagnosis.holder)
    if kind := diagnosis.holder_type:
        what += f" ({'an' if kind.lower().startswith((*'aeio', 'lru', 'nd')) else 'a'} {kind})"
    line = diagnosis.line
    where = (
        f", at `{line.file}:{line.number}`" + (f": {quoted(line.text)}" if line.text else "") if line else ""
    )
    if diagnosis.cause == "cache" and diagnosis.bound is not None:
        held = "" if diagnosis.items is None else f" and has {diagnosis.items:,}"
        return f"{what} takes at most {counted(diagnosis.bound, 'item')}{held}{where}."
    return f"{what} {_growth(diagnosis.items_per_request)}{where}."


def fix(diagnosis: Diagnosis, *, on_gpu: bool) -> str:
    """A clause that says what to change, or nothing."""
    if _is_from_the_sampler(diagnosis):
        return allocations.fix(diagnosis)
    if diagnosis.holder is None:
        return _WITHOUT_HOLDER.get((diagnosis.cause, on_gpu), ("", ""))[1]
    holder, line = quoted(diagnosis.holder), diagnosis.line
    if diagnosis.cause == "cache":
        return f"lower the bound of {holder}, which does not fit under the limit"
    wording = _FIXES_BY_TYPE.get(diagnosis.holder_type or "", "stop adding to {holder}{where}, or bound it")
    return wording.format(holder=holder, where=f" at `{line.file}:{line.number}`" if line else "")


def evidence(diagnosis: Diagnosis) -> list[str]:
    lines = [diagnosis.problem] if diagnosis.problem else []
    if diagnosis.allocated_by:
        lines.append(allocations.stack(diagnosis.allocated_by))
    if diagnosis.cause == "allocator" and diagnosis.free_bytes:
        lines.append(f"The allocator keeps {format_size(diagnosis.free_bytes)} that is free.")
    if diagnosis.gpu_reserved_bytes and diagnosis.gpu_allocated_bytes is not None:
        allocated, reserved = map(format_size, (diagnosis.gpu_allocated_bytes, diagnosis.gpu_reserved_bytes))
        lines.append(f"On the GPU, PyTorch has {allocated} allocated and {reserved} reserved.")
    return lines


def _is_from_the_sampler(diagnosis: Diagnosis) -> bool:
    return bool(diagnosis.allocated_by) or diagnosis.cause == "not_live"


def _growth(items_per_request: float | None) -> str:
    if not items_per_request or items_per_request <= 0:
        return "keeps growing"
    if items_per_request < 0.75:
        return f"grows by one item in about {max(round(1 / items_per_request), 2):,} requests"
    items = round(items_per_request)
    return f"grows by {'one item' if items == 1 else f'{items:,} items'} per request"
