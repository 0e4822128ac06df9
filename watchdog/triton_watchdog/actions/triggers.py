"""The reasons to act on a model. Whether it is safe to act is decided later."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import psutil

from triton_watchdog.accounting import headroom
from triton_watchdog.accounting.headroom import HOST, Sizes
from triton_watchdog.actions import memory
from triton_watchdog.actions.job import Proposal, Trigger
from triton_watchdog.actions.loads import LoadTracker
from triton_watchdog.actions.safety import room
from triton_watchdog.actions.sleep import stand_in
from triton_watchdog.actions.sleep.sleepers import Sleepers
from triton_watchdog.actions.view import ServerView
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import CLIENT_ROLE
from triton_watchdog.core.units import HOUR, MIB, format_duration, format_size

URGENT_SECONDS = 6 * HOUR  # as for a critical leak
LEAST_LEAKED = 8 * MIB
LEAST_RETAINED = 32 * MIB
RETAINED_SHARE = 0.1
LARGE_ON_HOST, LARGE_ON_GPU = 256 * MIB, 64 * MIB
LEAST_IDLE_HOST = 2 * stand_in.COST_BYTES  # clearly more than the stand-in that would take its place
MACHINE_BYTES = psutil.virtual_memory().total


@dataclass(frozen=True, slots=True)
class Situation:
    """Everything that a decision may rest on."""

    settings: Settings
    view: ServerView
    loads: LoadTracker
    sleepers: Sleepers
    findings: Sequence[Finding]

    def about(self, model: str) -> list[Finding]:
        return [finding for finding in self.findings if model in finding.models]

    def is_idle(self, model: str, seconds: float | None) -> bool:
        return seconds is not None and self.loads.idle_for(self.view, model) >= seconds

    def idleness(self, model: str) -> str:
        return f"it was idle for {format_duration(self.loads.idle_for(self.view, model))}"


def is_tritons_leak(finding: Finding) -> bool:
    return finding.kind == "leak" and bool(finding.series) and f"/{CLIENT_ROLE}" not in finding.series[0]


def dead_stub(now: Situation, model: str) -> Iterator[Proposal]:
    # One that died before the watchdog started cannot be traced to its model.
    dead = {one.model for one in now.view.host.processes if one.zombie and one.is_stub}
    if dead & {model, None} and any(finding.kind == "instance_died" for finding in now.about(model)):
        yield Proposal(model, "dead_stub", "its Python stub died")


def leak(now: Situation, model: str) -> Iterator[Proposal]:
    view, load, limit = now.view, now.loads.current[model], now.settings.memory_limit
    for finding in filter(is_tritons_leak, now.about(model)):
        left, series = finding.seconds_to_limit, finding.series[0]
        is_critical = finding.severity == "critical"
        if finding.suspect != model or left is None:
            continue
        reason = f"its leak reaches the limit in {format_duration(left)}"
        proposal = Proposal(model, "leak", reason, series, left)
        # The finding outlives a reload, but there is nothing to free until the memory has grown again.
        # The floor counts too: where other models serve at the same time, little is charged to this one alone.
        role = proposal.role(view)
        held = memory.of_series(memory.held_by(view, role), series)
        growth = [*load.growth(role, held).values(), *load.above_floor(role, held).values()]
        if max(growth, default=0) < LEAST_LEAKED:
            continue
        # A large model runs out of room for its second copy long before the limit.
        need = room.second_copy(view, model, load, busy=True, on_gpu=proposal.on_gpu)
        free, spare = headroom.free(view.observation, limit), room.spare(view, need, limit)
        windows = [
            left * size / free[name] for name, size in memory.of_series(spare, series).items() if size > 0
        ]
        if windows and windows[0] < URGENT_SECONDS:
            early = f"its leak leaves no room for a reload in {format_duration(windows[0])}"
            yield replace(proposal, reason=reason if is_critical else early, seconds_left=windows[0])
        elif is_critical:
            yield proposal


def idle(
    now: Situation, model: str, trigger: Trigger, above_percent: float | None = None
) -> Iterator[Proposal]:
    """Leaves out a model that is known to be too small to be worth it."""
    view, reason = now.view, now.idleness(model)
    held, size = (
        memory.held_for(view, model, view.holder(model)),
        memory.size_of(view, model, now.loads.current[model]),
    )
    most = held | size
    host, gpu = memory.host_and_gpu(most)
    if (
        HOST in most
        and (host or 0) < LEAST_IDLE_HOST * len(view.versions(model))
        and (gpu or 0) < LARGE_ON_GPU
    ):
        return
    if above_percent is not None:
        full = headroom.percent_full(view.observation, now.settings.memory_limit, MACHINE_BYTES)
        fullest = max((full.get(resource, 0) for resource in held), default=0)
        if fullest < above_percent:
            return
        reason += f" with memory {fullest:.0f}% full"
    yield Proposal(model, trigger, reason, priority=sum(size.values()) * now.loads.idle_for(view, model))


def retention(now: Situation, model: str) -> Iterator[Proposal]:
    """Memory that models share counts only where it has been traced to this one."""
    view, load, role = now.view, now.loads.current[model], now.view.holder(model)
    if not load.stats.requests:
        return
    named = [
        one.series[0]
        for one in now.about(model)
        if one.kind == "retention" and one.series and one.models == (model,)
    ]
    on_gpu = any(series.startswith("gpu/") for series in named)
    idleness, held = now.idleness(model), memory.held_for(view, model, role, on_gpu=on_gpu)
    size, growth = memory.size_of(view, model, load), load.growth(role, held)
    above_floor = load.above_floor(role, held)
    # Of several GPUs, the one that has grown most.
    for resource in sorted(held, key=lambda name: -above_floor[name]):
        retained, series = growth[resource], f"{resource}/{role}"
        if not memory.is_own(role, resource, view.gpus_are_itemised):
            if cost := memory.cost_in(view, model, load, resource):
                retained = cost.retained_bytes or 0
            elif not any(memory.of_series({resource: 0}, name) for name in named):
                continue
        is_named = series in named and retained >= LEAST_LEAKED
        if is_named or retained >= max(LEAST_RETAINED, RETAINED_SHARE * size.get(resource, 0)):
            reason = f"{idleness} and retained {format_size(retained)}"
            yield Proposal(
                model, "retention", reason, series, priority=retained * now.loads.idle_for(view, model)
            )
            return
    if not load.seen_unused and _may_hide_much(view, model, held):
        yield Proposal(model, "unknown_retention", f"{idleness}, and its level after loading was never seen")


def _may_hide_much(view: ServerView, model: str, held: Sizes) -> bool:
    """A shared figure says something of this model only if no other has a part in it."""
    role = view.holder(model)
    others = [name for name in view.triton.stats or () if name != model and not view.is_ensemble(name)]
    for resource, size in held.items():
        by_process = resource == HOST or view.gpus_are_itemised
        is_alone = not any(view.holder(name) == role or not by_process for name in others)
        if is_alone and size >= (LARGE_ON_HOST if resource == HOST else LARGE_ON_GPU):
            return True
    return False
