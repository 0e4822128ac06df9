"""Charges the memory of a process that several models share to those models.

The memory is a stack of charges. A rise adds one, and a fall takes from the newest, so buffers that come and go
cancel out. A rise is charged a sample or more later, since Triton counts a request only when it ends.
"""

import mmap
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from triton_watchdog.accounting.model_threads import Counters
from triton_watchdog.accounting.work import Work
from triton_watchdog.core.units import MIB

# In samples:
LONGEST_WAIT = 30  # for the request behind a rise to end
UNSEEN_LOAD = 7  # a load can go on for this long before the index shows it

MOST_CHARGES = 64
# As shares of the faults of the thread with the most. A backend's thread pool takes as many, and fits no model.
LEAST_FAULTS, LEAST_MATCHED_FAULTS = 0.05, 0.25
HUGE_PAGE = 2 * MIB
IN_SMALL_PAGES = 0.8  # the share of a rise that faults must account for to be a measure of it

Models = tuple[str, ...]
Evidence = Literal[
    "load",  # the step at its load
    "load_estimate",
    "faults",  # page faults on its thread, or its allocations
    "faults_estimate",  # the same, from before the first sample
    "unusual_requests",
    "requests",  # it was serving at the time
    "reload",  # what the server still held after it, which is no cost of the model
    "none",
]
LOADS: tuple[Evidence, ...] = ("load", "load_estimate")


@dataclass(slots=True)
class Charge:
    bytes: float
    models: Models = ()  # several, if it could be any of them
    evidence: Evidence = "none"
    sample: int = 0


@dataclass(slots=True)
class _Rise:
    """What is known of a rise that has not been charged yet."""

    charge: Charge
    faults: dict[int, float]  # by thread
    since: dict[int, Counters]
    has_huge_pages: bool = False
    active: set[str] = field(default_factory=set)
    unusual: set[str] = field(default_factory=set)


class Charges:
    def __init__(self, stack: list[Charge], *, on_host: bool, is_device_total: bool) -> None:
        self.stack = [replace(charge, sample=-LONGEST_WAIT) for charge in stack]
        self._on_host, self._is_device_total = on_host, is_device_total
        self._rises: list[_Rise] = []
        self._sample = self._load_seen_from = 0
        self._spare_faults = 0.0

    def update(self, level: float, work: Work, load_estimates: Mapping[str, float]) -> None:
        self._sample += 1
        if not self.stack:
            self.stack = [Charge(level, sample=-LONGEST_WAIT)]
            return
        self.stack = [charge for charge in self.stack if not _is_freed(charge, work)]
        change = level - sum(charge.bytes for charge in self.stack)
        if change > 0:
            self.stack.append(Charge(change, sample=self._sample))
        else:
            self._release(-change)
        if work.loaded or work.reloaded or work.unloaded:
            self._charge_loads(work, load_estimates)
        elif change > 0:
            self._rises.append(self._rise(self.stack[-1], work))
        # Threads are read a moment after memory, so the faults of a rise can show one sample before it.
        self._spare_faults = max(sum(work.faults.values()) - change / mmap.PAGESIZE, 0)
        if not work.is_loading:
            self._load_seen_from = self._sample
        self._rises = [rise for rise in self._rises if not self._try_to_charge(rise, work)]
        if len(self.stack) > MOST_CHARGES:
            self._merge_old()

    def carve_out(self, model: str, size: float, evidence: Evidence) -> None:
        """Charges a part of the memory that was there at the first sample."""
        first = self.stack[0]
        size = 0 if first.models else min(size, first.bytes)
        first.bytes -= size
        self.stack.insert(1, Charge(size, (model,), evidence, -LONGEST_WAIT))

    def is_vague(self, charge: Charge) -> bool:
        """What rose lately for no clear reason may yet turn out to be a load."""
        return charge.sample > self._load_seen_from - UNSEEN_LOAD and charge.evidence in ("none", "requests")

    def _rise(self, charge: Charge, work: Work) -> _Rise:
        """By the heap sampler where that saw the rise, else by page faults.

        A fault may bring a huge page. Then any thread with enough of them could be behind the rise.
        """
        is_measured = self._on_host and sum(work.allocated.values()) >= charge.bytes / 2
        unexplained = charge.bytes - (sum(work.faults.values()) + self._spare_faults) * mmap.PAGESIZE
        is_huge = (
            self._on_host
            and not is_measured
            and bool(work.now.threads)
            and unexplained > max((1 - IN_SMALL_PAGES) * charge.bytes, HUGE_PAGE / 2)
        )
        counts = work.faults if is_huge else work.excess_faults if self._on_host else {}
        counts = work.allocated if is_measured else counts
        least = LEAST_FAULTS * (unexplained / HUGE_PAGE if is_huge else max(counts.values(), default=0))
        faults = {thread: float(count) for thread, count in counts.items() if count >= least}
        return _Rise(
            charge, faults, {thread: work.threads.before_its_request(thread) for thread in faults}, is_huge
        )

    def _release(self, size: float) -> None:
        for charge in reversed(self.stack):
            taken = min(size, charge.bytes)
            charge.bytes, size = charge.bytes - taken, size - taken
        while len(self.stack) > 1 and not self.stack[-1].bytes and self.stack[-1].evidence not in LOADS:
            self.stack.pop()

    def _charge_loads(self, work: Work, estimates: Mapping[str, float]) -> None:
        """What is vague came with the models that were loaded, or is left over from the copies that went."""
        step = sum(charge.bytes for charge in self.stack if self.is_vague(charge))
        self.stack = [charge for charge in self.stack if not self.is_vague(charge)]
        self._rises = []
        weights = {model: estimates.get(model) or 1 for model in work.loaded}
        evidence: Evidence = "load" if len(weights) == 1 and not self._is_device_total else "load_estimate"
        inside = tuple(sorted(work.reloaded & work.instances.keys()))
        self.stack += [
            Charge(step * weight / sum(weights.values()), (model,), evidence, self._sample)
            for model, weight in weights.items()
        ] or [Charge(step, inside, "reload" if inside else "none", -LONGEST_WAIT)]

    def _try_to_charge(self, rise: _Rise, work: Work) -> bool:
        """False while it is worth waiting for another sample."""
        age = self._sample - rise.charge.sample
        if not rise.charge.bytes:
            return True
        # With huge pages, the thread with the most faults need not be the one behind the rise.
        suspected = sorted(rise.faults, key=lambda thread: -rise.faults[thread])[
            : None if rise.has_huge_pages else 1
        ]
        is_unfinished = any(map(work.threads.is_running, suspected))
        if age <= 1 or not rise.active or is_unfinished:
            rise.active |= work.active
            rise.unusual |= work.unusual
        if (
            age
            and not (is_unfinished and rise.has_huge_pages and age < LONGEST_WAIT)
            and (shares := _faults_by_models(rise, work, is_overdue=age >= LONGEST_WAIT))
        ):
            self._split(rise.charge, shares)
            return True
        if age < LONGEST_WAIT and (age < 2 or is_unfinished or not rise.active or work.is_loading):
            return False
        # Those that finished meanwhile are not behind it. The kernel also makes huge pages by itself.
        if is_unfinished or (rise.has_huge_pages and not rise.faults):
            return True
        if rise.unusual:
            rise.charge.models, rise.charge.evidence = tuple(sorted(rise.unusual)), "unusual_requests"
        elif rise.active and not self._is_device_total:  # on a device, it may be another program's
            rise.charge.models, rise.charge.evidence = tuple(sorted(rise.active)), "requests"
        return True

    def _split(self, charge: Charge, shares: Mapping[Models, float]) -> None:
        place = next(place for place, one in enumerate(self.stack) if one is charge)
        scale = charge.bytes / sum(shares.values())
        self.stack[place : place + 1] = [
            Charge(scale * share, models, "faults", charge.sample) for models, share in shares.items()
        ]

    def _merge_old(self) -> None:
        """Their order no longer matters. Lists of candidates are endless in number, so they become one."""
        first, *old = self.stack[: -LONGEST_WAIT - 1]
        waiting = {id(rise.charge) for rise in self._rises}
        merged: dict[tuple[Models, Evidence], Charge] = {}
        for charge in old:
            key = (charge.models if len(charge.models) == 1 else (), charge.evidence)
            if id(charge) in waiting:
                continue
            total = merged.setdefault(key, replace(charge, bytes=0))
            total.bytes += charge.bytes
            total.models = tuple(sorted({*total.models, *charge.models}))
        kept = [charge for charge in old if id(charge) in waiting]
        self.stack = [first, *merged.values(), *kept, *self.stack[-LONGEST_WAIT - 1 :]]


def by_models(charges: Iterable[Charge]) -> dict[Models, float]:
    totals: dict[Models, float] = defaultdict(float)
    for charge in charges:
        totals[charge.models] += charge.bytes
    return totals


def _faults_by_models(rise: _Rise, work: Work, *, is_overdue: bool) -> dict[Models, float]:
    """Empty unless the threads of model instances had a fair part in the rise."""
    faults: dict[Models, float] = defaultdict(float)
    for thread, count in rise.faults.items():
        if is_overdue or not work.threads.is_running(thread):
            models = work.threads.models_on(thread, rise.since[thread])
            faults[tuple(sorted(models if rise.has_huge_pages else models & rise.unusual or models))] += count
    if rise.has_huge_pages:
        # A model that has too few faults for most of the rise, even in huge pages, is no candidate.
        able = {
            model
            for models, count in faults.items()
            if count * HUGE_PAGE >= rise.charge.bytes / 4
            for model in models
        }
        return {tuple(sorted(able)): 1} if able else {}
    faults.pop((), None)
    return (
        faults if sum(faults.values()) >= LEAST_MATCHED_FAULTS * max(rise.faults.values(), default=0) else {}
    )


def _is_freed(charge: Charge, work: Work) -> bool:
    if len(charge.models) != 1:
        return False
    return charge.models[0] in work.unloaded or (
        charge.models[0] in work.reloaded and charge.evidence not in (*LOADS, "reload")
    )
