"""Which native code holds a process's memory, or its growth."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, takewhile

from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.findings import Frame
from triton_watchdog.heap.symbols import is_interpreter, is_plumbing
from triton_watchdog.heap.table import PERIOD, Block, Heap

# As shares of the growth's time. Earlier blocks may be a warm-up's, and later ones still in use or in a cache.
SETTLED = (0.1, 0.8)
EXPLAINS, EXPLAINS_LITTLE = 0.4, 0.2  # live bytes, as shares of the resident growth
FEWEST_SAMPLES = 3  # that must be live
SAMPLES_TO_MISS = 64  # that must have been expected, to say that few are live
COMMON = 0.85  # a function that is behind this share of its caller's bytes is named in its place
MOST_FRAMES = 12


def diagnose(
    heap: Heap, earlier: Heap | None, start: float, end: float, resident: Callable[[float], float]
) -> Diagnosis | None:
    """For growth from `start` to `end`, in seconds since boot. None while the samples are too few to tell."""
    first, last = (start + share * (end - start) for share in SETTLED)
    grown = resident(last) - resident(first)
    settled = [block for block in heap.blocks if first <= block.time <= last]
    live = sum(block.bytes for block in settled)
    if live >= EXPLAINS * grown > 0 and (
        len(settled) >= FEWEST_SAMPLES or any(one.is_whole for one in settled)
    ):
        return holding(settled)
    # A buffer that keeps being enlarged is always young. One in use for a request was not there at the last look.
    least = EXPLAINS * (resident(end) - resident(start))
    lasting = (
        {one.stack for one in earlier.blocks if one.is_whole and 2 * one.bytes >= least} if earlier else ()
    )
    if buffers := [
        one for one in heap.blocks if one.time > last and one.bytes >= least > 0 and one.stack in lasting
    ]:
        return holding(buffers)
    if earlier and grown >= SAMPLES_TO_MISS * PERIOD and live < EXPLAINS_LITTLE * grown:
        return Diagnosis("not_live", allocator=heap.allocator)
    return None


def holding(blocks: Iterable[Block]) -> Diagnosis | None:
    """The innermost function behind most of these. None if they are Python's own objects."""
    by_stack: Counter[tuple[Frame, ...]] = Counter()
    for block in blocks:
        by_stack[block.stack] += block.bytes
    by_caller: Counter[tuple[Frame, ...]] = Counter()
    behind: Counter[Frame] = Counter()
    for stack, size in by_stack.items():
        by_caller[frames := _meaningful(stack)] += size
        behind.update(dict.fromkeys(frames, size))
    innermost: Counter[tuple[Frame, ...]] = Counter()
    for frames, size in by_caller.items():
        innermost[frames[:1]] += size
    frames = max(by_caller, key=lambda one: (innermost[one[:1]], by_caller[one]), default=())
    if not frames:
        return None
    # Further out than its own library are the frames that every request has in common.
    own = list(takewhile(lambda frame: frame.library == frames[0].library, frames))
    enough = COMMON * max(behind[frame] for frame in own)
    lead = next(depth for depth, frame in enumerate(own) if behind[frame] >= enough)
    held = behind[frames[lead]]
    return Diagnosis(
        "native",
        libraries=tuple(dict.fromkeys(frame.library for frame in frames if behind[frame] >= COMMON * held)),
        allocated_by=frames[lead:][:MOST_FRAMES],
        allocated_bytes=held,
        allocated_share=held / by_stack.total(),
    )


def _meaningful(stack: Sequence[Frame]) -> tuple[Frame, ...]:
    """Up to the Python code that made the call, if any did."""
    native = takewhile(lambda frame: not (frame.function or "").startswith("_PyEval_EvalFrame"), stack)
    return tuple(
        frame
        for frame, _ in groupby(one for one in native if not is_plumbing(one) and not is_interpreter(one))
    )
