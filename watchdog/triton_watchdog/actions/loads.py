"""What is known of each model since it was last loaded: its idleness and its lowest memory."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from triton_watchdog.accounting.headroom import HOST, Sizes
from triton_watchdog.actions.memory import held_by, is_own
from triton_watchdog.actions.view import ProcessId, ServerView, identity
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.observation import SERVER_ROLE, ModelStats
from triton_watchdog.core.report import Cost, ModelStatus

LOADS_KEY = "actions/loads"


@dataclass(slots=True)
class LoadedModel:
    server: ProcessId | None
    oldest_stub: ProcessId | None
    stats: ModelStats
    seen_unused: bool  # so `floor` is the level after loading, not just the lowest that was seen
    not_before: float | None = None  # the last time at which it had not happened yet, if that was seen
    floor: Sizes = field(default_factory=dict)
    working_floor: Sizes = field(default_factory=dict)  # once it has served, since some models load lazily
    server_floor: Sizes = field(default_factory=dict)  # since another model last came or went
    itemised: bool = False  # the GPU figures are its processes', not whole devices
    surveyed: bool = False
    digest: str | None = None  # of its files, once they are proven to be the ones that were loaded
    file_bytes: float | None = None
    not_after: float | None = None  # the first time at which it had happened
    began: float | None = None  # by the clock that its files' times were set by
    marker: str | None = None
    host_cost: Cost | None = None
    gpu_cost: Cost | None = None

    def was_reloaded(self, view: ServerView, model: str) -> bool:
        stats, marker = view.stats(model), view.marker(model)
        return (
            stats is None
            or stats.fell_from(self.stats)
            or (None not in (marker, self.marker) and marker != self.marker)
        )

    def is_replaced(self, view: ServerView, model: str) -> bool:
        now = view.server_id, _oldest_stub(view, model)
        return self.was_reloaded(view, model) or (
            now[0] is not None and now != (self.server, self.oldest_stub)
        )

    def above_floor(self, role: str, held: Sizes) -> Sizes:
        floor = self.server_floor if role == SERVER_ROLE else self.floor
        return {resource: size - floor.get(resource, 0) for resource, size in held.items()}

    def growth(self, role: str, held: Sizes) -> Sizes:
        """In a figure that models share, only what has been charged to this one, if anything has."""
        grown = self.above_floor(role, held)
        for resource, size in held.items():
            cost = self.host_cost if resource == HOST else self.gpu_cost
            if cost and cost.retained_bytes and not is_own(role, resource, self.itemised):
                grown[resource] = cost.retained_bytes if resource == HOST else min(cost.retained_bytes, size)
        return grown


class LoadTracker:
    """Follows models that no action may touch too, so that `triton-watchdog recycle` knows their size."""

    def __init__(self, settings: Settings, stored: dict[str, LoadedModel]) -> None:
        self._settings = settings
        self.current = stored
        self._idle: dict[str, float] = {}  # seconds; time in which it could not be read does not count
        self._view: ServerView | None = None
        self._last_time: float | None = None  # at which no load was known to be under way
        self._loading_since: dict[str, float] = {}

    def update(self, view: ServerView, models: Iterable[ModelStatus] = ()) -> bool:
        """True if a model has been loaded or unloaded."""
        served = view.triton.stats
        previous, self._view = self._view, view
        if served is None:
            return False
        self._idle = {
            name: self._idle_time(previous, view, name) for name in served if self._settings.allows(name)
        }
        before, self.current = (
            self.current,
            {name: self._follow(view, name, one) for name, one in served.items()},
        )
        has_news = before.keys() != served.keys() or any(
            before[name] is not self.current[name] for name in served
        )
        server = held_by(view, SERVER_ROLE)
        for load in self.current.values():
            load.server_floor = _lowest({} if has_news and previous else load.server_floor, server)
        for model in models:
            if model.name in served:
                self.current[model.name].host_cost, self.current[model.name].gpu_cost = (
                    model.host_cost,
                    model.gpu_cost,
                )
        self._loading_since = {name: self._loading_since.get(name, view.uptime) for name in _loading(view)}
        if not self.under_way(view):
            self._last_time = view.time
        return has_news

    def move_times(self, step: float) -> None:
        self._last_time = self._last_time and self._last_time + step
        for load in self.current.values():
            load.not_before = load.not_before and load.not_before + step
            load.not_after = load.not_after and load.not_after + step

    def under_way(self, view: ServerView) -> list[str]:
        """The models being loaded. One that is stuck does not hold up the others for good."""
        oldest = view.uptime - self._settings.action_timeout
        return [name for name in _loading(view) if self._loading_since.get(name, view.uptime) > oldest]

    def idle_for(self, view: ServerView, model: str) -> float:
        """Zero for a model that is not allowed, or cannot be read."""
        is_quiet = self._is_unchanged(view, model) and view.queued(model) == 0
        return self._idle.get(model, 0.0) if is_quiet else 0.0

    def _idle_time(self, previous: ServerView | None, view: ServerView, model: str) -> float:
        if previous is None or view.queued(model) or not self._is_unchanged(view, model):
            return 0.0
        was_watched = previous.serves(model) and previous.queued(model) == view.queued(model) == 0
        return self._idle.get(model, 0.0) + (view.uptime - previous.uptime if was_watched else 0.0)

    def _is_unchanged(self, view: ServerView, model: str) -> bool:
        load = self.current.get(model)
        return load is not None and not load.is_replaced(view, model) and view.stats(model) == load.stats

    def _follow(self, view: ServerView, model: str, stats: ModelStats) -> LoadedModel:
        load = self.current.get(model)
        if load is None or load.is_replaced(view, model):
            # A stub or server that merely came into view is no proof of a load.
            not_before = self._last_time if load is None or load.was_reloaded(view, model) else None
            load = LoadedModel(
                view.server_id, _oldest_stub(view, model), stats, not stats.requests, not_before
            )
            load.not_after = view.time
        load.stats, load.marker = stats, view.marker(model) if view.config(model) else load.marker
        if not any(stub.zombie for stub in view.stubs(model)):
            _measure(view, model, load)
        return load


def _measure(view: ServerView, model: str, load: LoadedModel) -> None:
    held = held_by(view, view.holder(model))
    itemised = view.gpus_are_itemised
    if load.stats.requests:
        load.working_floor = _lowest(load.working_floor, held)
        load.seen_unused &= load.itemised or not itemised  # its own first figure on a GPU came too late
    elif itemised and view.observation.gpu:
        held = {f"gpu/{gpu.uuid}": 0.0 for gpu in view.observation.gpu.gpus if gpu.memory} | held
    load.itemised |= itemised
    load.floor = _lowest(load.floor, held)


def _loading(view: ServerView) -> list[str]:
    return [entry.name for entry in view.triton.index or () if entry.state == "LOADING"]


def _oldest_stub(view: ServerView, model: str) -> ProcessId | None:
    stubs = view.stubs(model)
    return identity(min(stubs, key=lambda stub: stub.start_ticks)) if stubs else None


def _lowest(floor: Sizes, held: Sizes) -> Sizes:
    return floor | {resource: min(size, floor.get(resource, size)) for resource, size in held.items()}
