"""What each model costs: after its load, at its peak, and retained now."""

import mmap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from triton_watchdog.accounting.charges import LOADS, Charge, Charges
from triton_watchdog.accounting.estimates import LEAST_POOL, load_overhead, memory_touched, size_after_load
from triton_watchdog.accounting.holders import Accounts, holder
from triton_watchdog.accounting.work import Work, WorkTracker
from triton_watchdog.core.observation import SERVER_ROLE, Observation
from triton_watchdog.core.report import Cost, ModelStatus
from triton_watchdog.core.samples import Reading
from triton_watchdog.triton.model_config import (
    backend,
    instance_kinds,
    is_ensemble,
    is_stand_in,
)

SERVER = f"host/{SERVER_ROLE}"


@dataclass(slots=True)
class StubLevel:
    """The memory of a Python model's stubs in one series, once they had loaded."""

    process_start: float | None
    after_load: float
    is_measured: bool  # it was seen before its first request; otherwise this is the lowest seen


@dataclass(slots=True)
class CostState:
    server_start: float | None = None
    stacks: dict[str, list[Charge]] = field(default_factory=dict)  # by series
    stubs: dict[str, StubLevel] = field(default_factory=dict)  # by series
    host: dict[str, Cost] = field(default_factory=dict)  # by model
    gpu: dict[str, Cost] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Part:
    """A piece of one model's memory."""

    model: str
    on_gpu: bool
    after_load: float
    retained: float
    is_measured: bool


class CostTracker:
    def __init__(self, saved: CostState) -> None:
        self.state = saved
        self._work = WorkTracker()
        self._charges: dict[str, Charges] = {}
        self._backends: dict[str, str | None] = {}
        self.needed_host_bytes: float | None = None
        self.needed_gpu_bytes: float | None = None

    def update(self, seen: Observation, readings: Mapping[str, Reading], accounts: Accounts) -> None:
        if not (seen.triton and seen.triton.stats is not None):
            return
        server = readings.get(SERVER)
        if server and server.process_start != self.state.server_start:
            self.state, self._work, self._charges = CostState(server.process_start), WorkTracker(), {}
        level_before = sum(charge.bytes for charge in self.state.stacks.get(SERVER, ()))
        work = self._work.update(seen, (server.memory_bytes - level_before) / mmap.PAGESIZE if server else 0)
        shared = {
            name: reading
            for name, reading in readings.items()
            if holder(name).role == SERVER_ROLE or accounts.ownership.get(name) == "if_driven"
        }
        for name, reading in shared.items():
            self._charge(name, reading.memory_bytes, work, seen)
        parts = [*self._in_stubs(readings, work), *self._in_shared(list(shared), work, seen)]
        asleep = {name for name, config in seen.triton.configs.items() if is_stand_in(config)}
        state = self.state
        state.host = _totals([part for part in parts if not part.on_gpu], state.host, work, asleep)
        state.gpu = _totals([part for part in parts if part.on_gpu], state.gpu, work, asleep)
        self._note_stub_peaks(seen)
        held = {False: 0.0, True: 0.0}
        for name, reading in readings.items():
            if name in shared or holder(name).model:
                held[holder(name).gpu is not None] += reading.memory_bytes
        self.needed_host_bytes = _needed(held[False], state.host, asleep)
        self.needed_gpu_bytes = _needed(held[True], state.gpu, asleep) if state.gpu else None

    def describe(self, models: Sequence[ModelStatus], seen: Observation) -> tuple[ModelStatus, ...]:
        """A model keeps its last known backend while it sleeps, or Triton is down."""
        configs = seen.triton.configs if seen.triton else {}
        known = self._backends | {
            name: "ensemble" if is_ensemble(config) else backend(config) or None
            for name, config in configs.items()
            if not is_stand_in(config)
        }
        self._backends = {model.name: known.get(model.name) for model in models}
        host, gpu = self.state.host, self.state.gpu
        return tuple(
            replace(
                one, backend=known.get(one.name), host_cost=host.get(one.name), gpu_cost=gpu.get(one.name)
            )
            for one in models
        )

    def _charge(self, series: str, level: float, work: Work, seen: Observation) -> None:
        if series not in self._charges:
            stack, place = self.state.stacks.get(series, []), holder(series)
            self._charges[series] = Charges(
                stack, on_host=series == SERVER, is_device_total=place.role is None
            )
        charges = self._charges[series]
        estimates = {
            model: size
            for model in work.instances
            if (size := size_after_load(model, seen, is_host=series == SERVER)) is not None
        }
        charges.update(level, work, estimates)
        # An estimate is made once, so it waits for a sample of the threads that is late.
        if series != SERVER or seen.threads is not None:
            _estimate_earlier_loads(charges, estimates, work, seen, is_host=series == SERVER)
        self.state.stacks[series] = charges.stack

    def _in_stubs(self, readings: Mapping[str, Reading], work: Work) -> list[_Part]:
        known, self.state.stubs, parts = self.state.stubs, {}, []
        for name, reading in readings.items():
            if (model := reading.model) is None or model not in work.now.models:
                continue
            size, level = reading.memory_bytes, known.get(name)
            if level is None or level.process_start != reading.process_start:
                level = StubLevel(
                    reading.process_start, size, is_measured=not work.now.models[model].requests
                )
            level.after_load = min(level.after_load, size)
            self.state.stubs[name] = level
            parts.append(
                _Part(
                    model,
                    holder(name).gpu is not None,
                    level.after_load,
                    size - level.after_load,
                    level.is_measured,
                )
            )
        return parts

    def _in_shared(self, series: Sequence[str], work: Work, seen: Observation) -> list[_Part]:
        on_cpu, parts = _on_cpu(work, seen), []
        for name in series:
            place = holder(name)
            # A Python model's stubs hold its memory, unless a device total is all that is known of them.
            models = work.instances.keys() if place.role else work.now.models.keys() - on_cpu
            for charge in self.state.stacks[name]:
                if len(charge.models) == 1 and charge.models[0] in models:
                    loaded, retained = (charge.bytes, 0) if charge.evidence in LOADS else (0, charge.bytes)
                    is_measured = bool(place.role) and not charge.evidence.endswith("estimate")
                    parts.append(
                        _Part(charge.models[0], place.gpu is not None, loaded, retained, is_measured)
                    )
        return parts

    def _note_stub_peaks(self, seen: Observation) -> None:
        """The kernel knows the peaks that fell between two samples."""
        peaks: dict[str, float] = defaultdict(float)
        for process in seen.host.processes if seen.host else ():
            if process.model and f"host/{process.role}" in self.state.stubs:
                peaks[process.model] = max(peaks[process.model], process.peak_bytes or 0)
        for model, peak in peaks.items():
            if (cost := self.state.host.get(model)) and peak > (cost.peak_bytes or 0):
                self.state.host[model] = replace(cost, peak_bytes=peak)


def _on_cpu(work: Work, seen: Observation) -> set[str]:
    assert seen.triton
    return {model for model in work.instances if instance_kinds(seen.triton.configs[model]) == {"KIND_CPU"}}


def _estimate_earlier_loads(
    charges: Charges, estimates: Mapping[str, float], work: Work, seen: Observation, *, is_host: bool
) -> None:
    """Models that were loaded before the first sample left no step to measure."""
    charged = {charge.models[0] for charge in charges.stack if charge.evidence in LOADS}
    sizes = {model: size for model, size in estimates.items() if model not in charged}
    overhead = 1.0
    if sizes and is_host:
        for model, touched in memory_touched(sizes.keys(), _on_cpu(work, seen), work).items():
            room = charges.stack[0].bytes - sum(sizes.values()) - LEAST_POOL
            if (pool := min(touched, room)) > 0:
                charges.carve_out(model, pool, "faults_estimate")
        overhead = load_overhead(charges.stack[0].bytes, sum(sizes.values()))
    for model, size in sizes.items():
        charges.carve_out(model, overhead * size, "load_estimate")


def _totals(
    parts: Sequence[_Part], before: Mapping[str, Cost], work: Work, asleep: set[str]
) -> dict[str, Cost]:
    by_model: dict[str, list[_Part]] = defaultdict(list)
    for part in parts:
        by_model[part.model].append(part)
    costs = {model: replace(before[model], retained_bytes=0) for model in asleep & before.keys()}
    for model, own in by_model.items():
        after_load, retained = (
            round(sum(part.after_load for part in own)),
            round(sum(part.retained for part in own)),
        )
        earlier_peak = before[model].peak_bytes or 0 if model in before and model not in work.loaded else 0
        if peak := max(after_load + retained, earlier_peak):
            is_measured = all(part.is_measured for part in own)
            costs[model] = Cost(after_load, peak, retained, "measured" if is_measured else "estimated")
    return costs


def _needed(held: float, costs: Mapping[str, Cost], asleep: set[str]) -> float | None:
    """Every model at its peak at once, and a second copy of the largest, as a recycle needs for a moment."""
    if not held:
        return None
    now = sum(
        (cost.after_load_bytes or 0) + (cost.retained_bytes or 0)
        for model, cost in costs.items()
        if model not in asleep
    )
    peaks = sum(cost.peak_bytes or 0 for cost in costs.values())
    return held - now + peaks + max((cost.after_load_bytes or 0 for cost in costs.values()), default=0)
