"""Infers loads, which Triton does not count, and follows each model from one to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from triton_watchdog.accounting.holders import gpu_series
from triton_watchdog.accounting.limits import Sizes, lowest
from triton_watchdog.accounting.server import Server
from triton_watchdog.core.observation import MODEL_ROLE, ModelStats, ProcessId
from triton_watchdog.triton.model_config import backend, instance_count, lives_in_server

MAX_MODELS = 1000
MAX_DEPARTED = 100

Loader = Literal["operator", "recycle", "sleep", "wake"]


@dataclass(frozen=True, slots=True)
class Load:
    """One copy of a model, from its load on. Stored."""

    server: ProcessId | None
    stats: ModelStats  # Triton's own counters, and the versions
    seen_unused: bool = False  # so `floor` is the level after loading, not just the lowest that was seen
    number: int = 0  # rises with every load
    by: Loader | None = None  # None if it came before the first sample
    not_before: float | None = None  # the last time at which it had not begun, if that was seen
    not_after: float | None = None  # the first time at which it was over
    marker: str | None = None
    stubs: frozenset[ProcessId] = frozenset()  # those that there were when it was over
    instances: int = 0  # how many stubs it needs
    floor: Sizes = field(default_factory=dict)  # the least that its holder has held
    working_floor: Sizes = field(default_factory=dict)  # once it has served, since some models load lazily
    itemised: bool = False  # the GPU figures are its processes', not whole devices

    @property
    def identity(self) -> tuple[ProcessId | None, int]:
        return self.server, self.number


@dataclass(frozen=True, slots=True)
class Model:
    seen: float
    requests: int = 0  # running totals, which outlive reloads and restarts
    loads: int = 0  # failed ones too
    load: Load | None = None  # the last one that worked
    is_served: bool = False
    loading_since: float | None = None  # steady time
    failure: str | None = None
    backend: str | None = None  # never a stand-in's
    latest_requests: int = 0  # since the sample before
    in_flight: float = 0.0
    idle_seconds: float = 0.0  # time in which it could not be read does not count
    signs: frozenset[str] = frozenset()  # of a load that this sample shows to be over
    failed: int = 0  # of `requests`, since the watchdog started


def follow_models(
    models: Mapping[str, Model], before: Server | None, now: Server, forget_after: float
) -> dict[str, Model]:
    """`before` is the last sample that had this server's statistics."""
    assert now.triton.stats is not None
    unserved = (one.name for one in now.triton.index or () if one.failed or one.state == "LOADING")
    present = list(dict.fromkeys((*now.triton.stats, *unserved)))[:MAX_MODELS]
    # A few of the others stay for a while, since they may come back.
    gone = (name for name in models.keys() - present if abs(now.time - models[name].seen) < forget_after)
    room = min(MAX_DEPARTED, MAX_MODELS - len(present))
    seen = {name: models[name].seen for name in sorted(gone, key=lambda name: -models[name].seen)[:room]}
    seen |= dict.fromkeys(present, now.time)
    return {
        name: _follow(name, models.get(name) or Model(now.time), seen[name], before, now)
        for name in sorted(seen)
    }


def _follow(name: str, model: Model, seen: float, before: Server | None, now: Server) -> Model:
    if model.load and None not in (model.load.server, now.server_id) and model.load.server != now.server_id:
        # A new server starts its counters again, and what it loads at start-up is no reload.
        model, before = (
            Model(seen, model.requests, model.loads, backend=model.backend, failed=model.failed),
            None,
        )
    load, stats = model.load, now.stats(name)
    signs = _signs_of_a_load(name, model, now)
    failure = next((entry.reason for entry in now.entries(name) if entry.failed), None)
    loading_since = _loading_since(name, model, before, now) if not signs else None
    # One load can show a sign now and another in the next sample. A Python model's config can take longer.
    is_late = bool(model.signs - {"served"} and signs.isdisjoint(model.signs)) or (
        signs == {"marker"} and _kept_stubs(name, load, now)
    )
    is_news = (signs and not is_late) or failure not in (None, model.failure) or loading_since is not None
    loads = model.loads + bool(is_news and model.loading_since is None and (before or load))
    earlier = load.stats if load and model.is_served else None
    # A new counter can pass the old value between two polls only if that was about one poll's worth.
    if "counters" in signs or (
        "stubs" in signs and earlier and earlier.requests <= 2 * model.latest_requests
    ):
        earlier = None
    requests, failed, in_flight, idle = 0, model.failed, 0.0, 0.0
    if stats:
        requests = stats.requests - (earlier.requests if earlier else 0)
        failed += stats.failed - (earlier.failed if earlier else 0)
        if before and (elapsed := now.steady_time - before.steady_time) > 0:
            # Little's law: seconds spent in the server, per second, is the mean number of requests in it.
            in_flight = (stats.request_seconds - (earlier.request_seconds if earlier else 0)) / elapsed
            if stats == earlier and not signs and not now.queued(name):
                idle = model.idle_seconds + elapsed * (before.queued(name) == now.queued(name) == 0)
        if signs or not load:
            loads = max(loads, load.number + (not is_late)) if load else loads
            load = _new_load(name, model, stats, loads, before, now)
        load = _measured(name, load, stats, now)
    config = now.config(name)
    kind = "ensemble" if now.is_ensemble(name) else backend(config) or None
    kind = kind if config and not now.is_asleep(name) else model.backend
    lasting = model.requests + requests, loads, load, bool(stats), loading_since, failure, kind
    return Model(seen, *lasting, requests, in_flight, idle, signs, failed)


def _signs_of_a_load(name: str, model: Model, now: Server) -> frozenset[str]:
    """No single one shows every load: an unused model's counters stay at zero, and not every model has stubs."""
    load, stats, marker = model.load, now.stats(name), now.marker(name)
    if stats is None or load is None or not model.is_served:
        return frozenset({"served"} if stats else ())
    stubs = [stub.identity for stub in now.stubs(name)]
    signs = {
        "counters": stats.fell_from(load.stats),
        "versions": stats.versions and load.stats.versions not in ((), stats.versions),
        "marker": None not in (marker, load.marker) and marker != load.marker,
        "stubs": stubs and load.stubs and load.stubs.isdisjoint(stubs) and not now.has_state(name, "LOADING"),
    }
    return frozenset(sign for sign, shows in signs.items() if shows)


def _kept_stubs(name: str, load: Load | None, now: Server) -> bool:
    return bool(load and (stubs := now.living_stubs(name)) and load.stubs.issuperset(stubs))


def _loading_since(name: str, model: Model, before: Server | None, now: Server) -> float | None:
    """While a served model is reloaded, its index entry stays READY. Only a surplus of stubs shows it."""
    stubs = [one for one in now.processes(MODEL_ROLE + name) if one.model and not one.zombie]
    own, needed = (model.load.stubs, model.load.instances * now.serves(name)) if model.load else ((), 0)
    if not now.has_state(name, "LOADING") and (
        len(stubs) <= needed or all(one.identity in own for one in stubs)
    ):
        return None
    began = [(before or now).steady_time, *(one.start for one in stubs if one.identity not in own)]
    return min(began) if model.loading_since is None else model.loading_since


def _new_load(
    name: str, model: Model, stats: ModelStats, number: int, before: Server | None, now: Server
) -> Load:
    old, marker = model.load, now.marker(name)
    by: Loader | None = "operator" if before or old else None
    if now.is_asleep(name):
        by = "sleep"
    elif old and old.by == "sleep" and model.is_served:
        by = "wake"
    elif by and marker and marker != (old and old.marker):
        by = "recycle"
    not_before = None
    if before:
        began = before.steady_time if model.loading_since is None else model.loading_since
        not_before = began + now.observation.clock_steps
    if old and old.number == number:  # only a late sign of the same load
        not_before, by = old.not_before, old.by if marker == old.marker else by
    stubs = frozenset(
        one.identity for one in now.processes(MODEL_ROLE + name) if one.model and not one.zombie and by
    )
    return Load(now.server_id, stats, not stats.requests, number, by, not_before, now.time, marker, stubs)


def _measured(name: str, load: Load, stats: ModelStats, now: Server) -> Load:
    config, living = now.config(name), now.living_stubs(name)
    instances = load.instances or len(living)
    if config:
        in_stubs = (living or backend(config) or instances) and not lives_in_server(config)
        has_stubs = now.is_asleep(name) or (in_stubs and not now.is_ensemble(name))
        instances = max(instance_count(config), 1) * (len(stats.versions) or 1) if has_stubs else 0
    # Stubs that only came into view, or that an update in place added, are no new load.
    if (missing := instances - len(stubs := load.stubs)) > 0:
        stubs = stubs.union(sorted(set(living) - stubs, key=lambda stub: stub[1])[:missing])
    floor, working, unused, itemised = load.floor, load.working_floor, load.seen_unused, now.gpus_are_itemised
    if now.holds_memory(name) and len(living) >= instances:
        held = now.held_by(now.holder(name))
        if stats.requests:
            working = lowest(working, held)
            unused &= load.itemised or not itemised  # its own first figure on a GPU came too late
        elif itemised:
            held = {gpu_series(gpu.uuid): 0.0 for gpu in now.gpus.shares} | held
        floor = lowest(floor, held)
    origin = (
        load.number,
        load.by,
        load.not_before,
        load.not_after,
        now.marker(name) if config else load.marker,
    )
    levels = floor, working, load.itemised or itemised
    return Load(load.server or now.server_id, stats, unused, *origin, stubs, instances, *levels)
