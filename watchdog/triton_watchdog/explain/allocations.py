"""Puts what the heap sampler found into words."""

from collections.abc import Sequence

from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.findings import Frame
from triton_watchdog.core.observation import MODEL_ROLE
from triton_watchdog.core.units import format_size
from triton_watchdog.core.words import quoted

NOT_ON_A_GPU = "The heap sampler sees no GPU memory, so it cannot name the function."
NOT_LOADED = "The heap sampler would name the native function: `triton-watchdog doctor` says how to add it."
TO_GIVE_BACK = "MALLOC_ARENA_MAX=2 and MALLOC_MMAP_THRESHOLD_=16384"


def observation(diagnosis: Diagnosis) -> str:
    if diagnosis.cause == "not_live":
        return "Little of it is still allocated: the allocator keeps what was freed, or a library maps memory itself."
    share = "Most" if diagnosis.allocated_share > 0.5 else f"{diagnosis.allocated_share:.0%}"
    return f"{share} of it is allocated in {place(diagnosis.allocated_by)}, and never freed."


def fix(diagnosis: Diagnosis) -> str:
    if diagnosis.cause == "not_live":
        is_glibc = (diagnosis.allocator or "").startswith("libc.")
        without = "" if is_glibc else f"without {quoted(diagnosis.allocator or '')} in LD_PRELOAD, and "
        return f"first start Triton {without}with {TO_GIVE_BACK}"
    library = quoted(diagnosis.allocated_by[0].library)
    return f"free what the caller gets from {library}, or try a newer one and send its authors the stack"


def stack(frames: Sequence[Frame]) -> str:
    return (
        "The stack: " + " < ".join(quoted(frame.function or f"[{frame.library}]") for frame in frames) + "."
    )


def at_death(role: str, held: Diagnosis) -> str:
    whose = f"model {quoted(role.removeprefix(MODEL_ROLE))}" if role.startswith(MODEL_ROLE) else role
    return (
        f"When it died, {format_size(held.allocated_bytes)} of the heap of {whose} ({held.allocated_share:.0%}) "
        f"had been allocated in {place(held.allocated_by)}."
    )


def place(frames: Sequence[Frame]) -> str:
    """The first frame. Where that has no symbol, its library and the nearest caller that has."""
    named = next((frame for frame in frames if frame.function), None)
    library = quoted(frames[0].library)
    if named is None:
        return library
    function = quoted("::".join((named.function or "").split("::")[-2:]))
    return f"{function} ({library})" if named is frames[0] else f"{library}, under {function}"
