"""What each model costs: after its load, at its peak, and retained now."""

import mmap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from triton_watchdog.accounting.account import Account, Costs
from triton_watchdog.accounting.charges import LOADS, Charge, Charges, by_models
from triton_watchdog.accounting.estimates import LEAST_POOL, load_overhead, memory_touched, size_after_load
from triton_watchdog.accounting.holders import SERVER, holder
from triton_watchdog.accounting.limits import HOST, of_series
from triton_watchdog.accounting.work import Work, WorkTracker
from triton_watchdog.core.observation import SERVER_ROLE, Observation
from triton_watchdog.core.report import Cost
from triton_watchdog.triton.model_config import instance_kinds


@dataclass(slots=True)
class CostState:
    server_start: float | None = None
    stacks: dict[str, list[Charge]] = field(default_factory=dict)  # by series
    host: dict[str, Cost] = field(default_factory=dict)  # by model
    gpu: dict[str, Cost] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Part:
    """A piece of one model's memory."""

    model: str
    after_load: float
    retained: float
    is_measured: bool
    peak: float = 0


class CostTracker:
    def __init__(self, saved: CostState) -> None:
        self.state = saved
        self._work = WorkTracker()
        self._charges: dict[str, Charges] = {}

    def costs(self, account: Account, *, is_acting: bool = False) -> Costs:
        """`is_acting` says that a load may be under way, which inside the server nothing else shows."""
        if account.triton.stats is None:
            return replace(account.costs, host=self.state.host, gpu=self.state.gpu)
        readings, server = account.memory.readings, account.memory.readings.get(SERVER)
        if server and server.process_start != self.state.server_start:
            self.state, self._work, self._charges = CostState(server.process_start), WorkTracker(), {}
        state = self.state
        risen = server.memory_bytes - sum(one.bytes for one in state.stacks.get(SERVER, ())) if server else 0
        work = self._work.update(account, risen / mmap.PAGESIZE, is_acting=is_acting)
        parts: dict[bool, list[_Part]] = {False: [], True: []}  # on the host, and on GPUs
        rest = {False: 0.0, True: 0.0}  # what is no model's
        for name, reading in readings.items():
            place = holder(name)
            if place.role == SERVER_ROLE or account.memory.ownership.get(name) == "if_driven":
                self._charge(name, reading.memory_bytes, work, account.observation)
                own, coming = self._in_shared(name, work, account)
                rest[bool(place.gpu)] += (
                    reading.memory_bytes - coming - sum(one.after_load + one.retained for one in own)
                )
                parts[bool(place.gpu)] += own
            elif place.model in work.now.models:
                parts[bool(place.gpu)] += _in_stubs(name, reading.memory_bytes, account)
        state.host = _totals(parts[False], state.host, work, account)
        state.gpu = _totals(parts[True], state.gpu, work, account)
        left = by_models(one for one in state.stacks.get(SERVER, ()) if one.evidence == "reload")
        return Costs(
            state.host,
            state.gpu,
            {models[0]: size for models, size in left.items() if len(models) == 1},
            _needed(rest[False], state.host) if server else None,
            _needed(rest[True], state.gpu) if state.gpu else None,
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

    def _in_shared(self, series: str, work: Work, account: Account) -> tuple[list[_Part], float]:
        """The models' parts, and the bytes that may yet turn out to be a load."""
        place, charges, parts, coming = holder(series), self._charges[series], [], 0.0
        # A Python model's stubs hold its memory, unless a device total is all that is known of them.
        models = (
            work.instances.keys()
            if place.role
            else work.now.models.keys() - _on_cpu(work, account.observation)
        )
        for charge in charges.stack:
            if charges.is_vague(charge):
                coming += charge.bytes
            elif len(charge.models) == 1 and charge.models[0] in models and charge.evidence != "reload":
                loaded, retained = (charge.bytes, 0) if charge.evidence in LOADS else (0, charge.bytes)
                is_measured = bool(place.role) and not charge.evidence.endswith("estimate")
                parts.append(_Part(charge.models[0], loaded, retained, is_measured))
        return parts, coming


def _in_stubs(series: str, size: float, account: Account) -> list[_Part]:
    """Nothing while an old or a new copy is there too."""
    model = holder(series).model or ""
    load, stubs = account.loads[model], account.stubs(model)
    if sum(not stub.zombie for stub in stubs) != load.instances:
        return []
    after_load = min([size, *of_series(load.floor, series).values()])
    # The kernel knows the peaks that fell between two samples.
    peak = max((stub.peak_bytes or 0 for stub in stubs), default=0) if series.startswith(HOST) else 0
    return [_Part(model, after_load, size - after_load, load.seen_unused, peak)]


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
        # Where one fault may bring a huge page, faults do not tell whose pool it is.
        faulted = mmap.PAGESIZE * sum(thread.faults for thread in work.now.threads.values())
        is_told = not (seen.host and seen.host.has_huge_pages) and faulted >= charges.stack[0].bytes / 2
        for model, touched in memory_touched(
            sizes.keys() if is_told else (), _on_cpu(work, seen), work
        ).items():
            room = charges.stack[0].bytes - sum(sizes.values()) - LEAST_POOL
            if (pool := min(touched, room)) > 0:
                charges.carve_out(model, pool, "faults_estimate")
        overhead = load_overhead(charges.stack[0].bytes, sum(sizes.values()))
    for model, size in sizes.items():
        charges.carve_out(model, overhead * size, "load_estimate")


def _totals(
    parts: Sequence[_Part], before: Mapping[str, Cost], work: Work, account: Account
) -> dict[str, Cost]:
    by_model: dict[str, list[_Part]] = defaultdict(list)
    for part in parts:
        by_model[part.model].append(part)
    costs: dict[str, Cost] = {}
    for model, load in account.loads.items():
        earlier, own = before.get(model), by_model[model]
        if earlier and account.is_asleep(model):
            costs[model] = replace(earlier, retained_bytes=0)
        elif earlier and load.instances and len(account.living_stubs(model)) != load.instances:
            costs[model] = earlier
        elif own:
            is_same_model = model not in work.loaded or load.by == "wake"
            after_load, retained = sum(one.after_load for one in own), sum(one.retained for one in own)
            earlier_peak = earlier.peak_bytes or 0 if earlier and is_same_model else 0
            if peak := max(after_load + retained, earlier_peak, *(one.peak for one in own)):
                sizes = round(after_load), round(peak), round(retained)
                costs[model] = Cost(
                    *sizes, "measured" if all(one.is_measured for one in own) else "estimated"
                )
    return costs


def _needed(rest: float, costs: Mapping[str, Cost]) -> float:
    """Every model at its peak at once, and a second copy of the largest, as a recycle needs for a moment."""
    peaks = sum(cost.peak_bytes or 0 for cost in costs.values())
    return rest + peaks + max((cost.after_load_bytes or 0 for cost in costs.values()), default=0)
