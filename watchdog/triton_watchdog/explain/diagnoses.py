"""Puts what the probe found inside a Python model into words."""

from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.findings import CodeLine, Package
from triton_watchdog.core.units import format_size
from triton_watchdog.core.words import counted, quoted
from triton_watchdog.explain import allocations

CACHE_MAY_TAKE = 0.8  # of the room that is left

_FIXES_BY_TYPE = {
    "autograd graph": "keep only `.detach()` or `.item()` of the tensor{where}, or run under `torch.inference_mode()`",
    "lru_cache": "give the cache {holder} a `maxsize`",
}
_HOW_IT_IS_KEPT = {
    "native": "No object of yours holds it: it is native memory that is never freed.",
    "unreleased": "No object of yours holds it: an extension never releases these objects.",
    "arena": "No object of yours is seen to hold it: an arena fills.",
    "unreached": "A Python object that the probe cannot name holds it.",
}
# By cause and by whether the memory is a GPU's: what the probe saw, and the fix.
_WITHOUT_HOLDER = {
    ("native", False): (
        "The probe found no Python object that holds it, and malloc's memory in use grows, as from a native library.",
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
            "look for an extension that never releases them, a thread's local variables, or a call to `gc.disable()`",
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
    if diagnosis.holder is None and diagnosis.line:
        return _call(diagnosis, diagnosis.line)
    if diagnosis.holder is None:
        return _WITHOUT_HOLDER.get((diagnosis.cause, on_gpu), ("", ""))[0]
    what = quoted(diagnosis.holder)
    if kind := diagnosis.holder_type:
        what += f" ({'an' if kind.lower().startswith((*'aeio', 'lru', 'nd')) else 'a'} {kind})"
    what += f" in {_named(diagnosis.package)}" if diagnosis.package else ""
    where = f", {_at(diagnosis.line)}" if diagnosis.line else ""
    if diagnosis.cause == "cache" and diagnosis.bound is not None:
        held = "" if diagnosis.items is None else f" and has {diagnosis.items:,}"
        return f"{what} takes at most {counted(diagnosis.bound, 'item')}{held}{where}."
    return f"{what} {_growth(diagnosis.items_per_request)}{where}."


def fix(diagnosis: Diagnosis, *, on_gpu: bool) -> str:
    """A clause that says what to change, or nothing."""
    if _is_from_the_sampler(diagnosis):
        return allocations.fix(diagnosis)
    if (package := diagnosis.package) and diagnosis.cause != "cache" and not diagnosis.holder:
        first = "" if diagnosis.is_sure else "leave that call out for a `soak` to be sure, then "
        return f"{first}try a newer {quoted(package.name)}, or send its authors `triton-watchdog bundle`"
    if diagnosis.holder is None and (line := diagnosis.line):
        return f"release or close what `{line.file}:{line.number}` makes, or make it once in `initialize`"
    if diagnosis.holder is None:
        return _WITHOUT_HOLDER.get((diagnosis.cause, on_gpu), ("", ""))[1]
    holder, line = quoted(diagnosis.holder), diagnosis.line
    if diagnosis.cause == "cache":
        return f"lower the bound of {holder}, which does not fit under the limit"
    wording = _FIXES_BY_TYPE.get(diagnosis.holder_type or "", "stop adding to {holder}{where}, or bound it")
    newer = f"; if your code does not add to it, try a newer {quoted(package.name)}" if package else ""
    return wording.format(holder=holder, where=f" at `{line.file}:{line.number}`" if line else "") + newer


def evidence(diagnosis: Diagnosis) -> list[str]:
    lines = [diagnosis.problem] if diagnosis.problem else []
    if diagnosis.allocated_by:
        lines.append(allocations.stack(diagnosis.allocated_by))
    elif diagnosis.libraries:
        lines.append(f"The libraries on the stack: {' < '.join(map(quoted, diagnosis.libraries))}.")
    if diagnosis.line and not diagnosis.holder and diagnosis.bytes_per_request:
        lines.append(f"The probe saw {format_size(diagnosis.bytes_per_request)} of each request outlive it.")
    if diagnosis.cause == "allocator" and diagnosis.free_bytes:
        lines.append(f"The allocator keeps {format_size(diagnosis.free_bytes)} that is free.")
    if diagnosis.gpu_reserved_bytes and diagnosis.gpu_allocated_bytes is not None:
        allocated, reserved = map(format_size, (diagnosis.gpu_allocated_bytes, diagnosis.gpu_reserved_bytes))
        lines.append(f"On the GPU, PyTorch has {allocated} allocated and {reserved} reserved.")
    return lines


def _call(diagnosis: Diagnosis, line: CodeLine) -> str:
    who = _named(diagnosis.package) if diagnosis.package else None
    if not diagnosis.is_sure:
        return (
            f"The probe is unsure. The likeliest cause is the call{f' to {who}' if who else ''} {_at(line)}."
        )
    what = f"{who} keeps memory from each call" if who else "Memory is kept from each call"
    return f"{what} {_at(line)}. {_HOW_IT_IS_KEPT[diagnosis.cause]}"


def _at(line: CodeLine) -> str:
    return f"at `{line.file}:{line.number}`" + (f": {quoted(line.text)}" if line.text else "")


def _named(package: Package) -> str:
    return f"{quoted(package.name)} {package.version}"


def _is_from_the_sampler(diagnosis: Diagnosis) -> bool:
    return bool(diagnosis.allocated_by and not diagnosis.line) or diagnosis.cause == "not_live"


def _growth(items_per_request: float | None) -> str:
    if not items_per_request or items_per_request <= 0:
        return "keeps growing"
    if items_per_request < 0.75:
        return f"grows by one item in about {max(round(1 / items_per_request), 2):,} requests"
    items = round(items_per_request)
    return f"grows by {'one item' if items == 1 else f'{items:,} items'} per request"
