"""The one account of the server: its limits, its loads and what each model holds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from triton_watchdog.accounting.limits import HOST, Sizes, lowest
from triton_watchdog.accounting.loads import Load, Model, follow_models
from triton_watchdog.accounting.readings import Memory
from triton_watchdog.accounting.server import Server, is_own
from triton_watchdog.core.observation import SERVER_ROLE, Observation
from triton_watchdog.core.report import Cost, ModelStatus
from triton_watchdog.core.units import DAY
from triton_watchdog.triton.model_config import instance_count, instance_groups

WARM_REQUESTS = 100


@dataclass(frozen=True, slots=True)
class Costs:
    host: Mapping[str, Cost] = field(default_factory=dict)  # these three by model
    gpu: Mapping[str, Cost] = field(default_factory=dict)
    left_by_reloads: Mapping[str, float] = field(default_factory=dict)  # in the server, and nobody's cost
    needed_host_bytes: float | None = None
    needed_gpu_bytes: float | None = None

    def reloads_cost_more(self, model: str) -> bool:
        """Whether its reloads have left more in the server than one more could free."""
        cost = self.host.get(model)
        return self.left_by_reloads.get(model, -1) >= (cost.retained_bytes or 0 if cost else 0)

    def without(self, model: str) -> "Costs":
        host, gpu = ({name: one[name] for name in one if name != model} for one in (self.host, self.gpu))
        return replace(self, host=host, gpu=gpu)


@dataclass(frozen=True)
class Account(Server):
    """Each sample's account is made from the one before, which stays as it was. So any thread may make one."""

    memory_limit: float | None = None
    forget_after: float = DAY  # a model that is gone
    memory: Memory = field(default_factory=Memory)
    models: Mapping[str, Model] = field(default_factory=dict)
    costs: Costs = field(default_factory=Costs)  # they take several samples to tell, so the cycle adds them
    server_floor: Sizes = field(default_factory=dict)  # since a model last came or went
    counted: Server | None = None  # the last sample with this server's statistics
    has_queue_metric: bool = False
    gpu_memory_limit: float | None = None

    def after(self, seen: Observation, watched: Collection[str] = ()) -> "Account":
        """The `watched` series keep their last limit while they cannot be read."""
        now, models, costs = Server(seen, self.gpus.after(seen)), self.models, self.costs
        if step := seen.clock_steps - self.observation.clock_steps:
            models = {name: _moved(model, step) for name, model in models.items()}
        counted, floor = self.counted, self.server_floor
        if counted and len({counted.server_id, now.server_id} - {None}) > 1:
            counted = None
        has_queue = bool(now.pending is not None or (counted and self.has_queue_metric))
        if now.triton.stats is not None:
            # Time in which Triton did not answer is not known to be idle.
            before = counted and (counted if self.triton.stats is not None else _without_queues(counted))
            models = follow_models(models, before, now, self.forget_after)
            loaded = {name for name, model in models.items() if model.signs}
            for name in loaded & self.loads.keys():  # a cost is that of one load
                costs = costs.without(name)
            is_settled = (
                counted and not loaded and (counted.triton.stats or {}).keys() == now.triton.stats.keys()
            )
            floor, counted = lowest(floor if is_settled else {}, now.held_by(SERVER_ROLE)), now
        memory = self.memory.after(now, self.memory_limit, self.gpu_memory_limit, watched)
        given = self.memory_limit, self.forget_after
        return Account(
            seen, now.gpus, *given, memory, models, costs, floor, counted, has_queue, self.gpu_memory_limit
        )

    @cached_property
    def loads(self) -> dict[str, Load]:
        """Of the models that were served when Triton last answered."""
        return {name: model.load for name, model in self.models.items() if model.load and model.is_served}

    @property
    def last_answer(self) -> Server:
        """A Triton that is silent but still runs has the models that it had."""
        has_died = self.counted and self.observation.host and self.counted.server_id != self.server_id
        return self if self.counted is None or self.triton.stats is not None or has_died else self.counted

    def has_same_load(self, earlier: "Account", model: str) -> bool:
        old, new = earlier.loads.get(model), self.loads.get(model)
        return bool(old and new and old.number == new.number and old.server in (None, new.server))

    def loading(self, longest: float) -> list[str]:
        """The models whose load is under way, unless it has taken longer than this."""
        began = {name: model.loading_since for name, model in self.models.items()}
        return [name for name, at in began.items() if at is not None and self.steady_time - at < longest]

    def instances(self, model: str) -> int | None:
        if not (load := self.loads.get(model)) or not self.holds_memory(model):
            return None
        return load.instances or instance_count(self.config(model)) * (len(load.stats.versions) or 1) or None

    @property
    def is_hardly_used(self) -> bool:
        """Whether some model's peak may be still to come."""
        return any(
            self.models[name].requests < WARM_REQUESTS for name in self.loads if self.holds_memory(name)
        )

    def idle_for(self, model: str) -> float:
        return self.models[model].idle_seconds if self.serves(model) and self.queued(model) == 0 else 0.0

    def dead_stubs(self, model: str) -> int:
        """Triton leaves a dead stub as a zombie, and from 26.01 reaps it."""
        load, living = self.loads.get(model), len(self.living_stubs(model))
        zombies = len(self.stubs(model)) - living
        if load is None or self.host.server is None or load.server != self.server_id:
            return zombies
        # One that died before the watchdog started cannot be traced to its model.
        has_lost = zombies or len(load.stubs) >= load.instances or self._has_nameless_zombie
        return max(load.instances - living, 0) if has_lost else 0

    @cached_property
    def free(self) -> Sizes:
        """What is left under the tightest limit of each resource."""
        return {name: one.limit - one.used for name, one in self.memory.tritons_limits.items() if one.limit}

    def cost_in(self, model: str, resource: str) -> Cost | None:
        """The cost on GPUs is a total, which is spread over those that the model's instances are on."""
        if resource == HOST or (cost := self.costs.gpu.get(model)) is None:
            return self.costs.host.get(model) if resource == HOST else None
        gpus = {gpu for group in instance_groups(self.config(model)) for gpu in group.get("gpus", ())}
        sizes = cost.after_load_bytes, cost.peak_bytes, cost.retained_bytes
        after_load, peak, retained = (size and size / (len(gpus) or 1) for size in sizes)
        return Cost(after_load, peak, retained, cost.basis)

    def size_of(self, model: str) -> Sizes:
        """What this model holds now. A resource in which that is unknown is left out."""
        role, sizes = self.holder(model), {}
        for resource, held in self.held_for(model, role).items():
            if is_own(role, resource, self.gpus_are_itemised):
                sizes[resource] = held
            elif cost := self.cost_in(model, resource):
                sizes[resource] = min(held, (cost.after_load_bytes or 0) + (cost.retained_bytes or 0))
        return sizes

    def above_floor(self, model: str, role: str, held: Sizes) -> Sizes:
        floor = self.server_floor if role == SERVER_ROLE else self.loads[model].floor
        return {resource: size - floor.get(resource, 0) for resource, size in held.items()}

    def growth(self, model: str, role: str, held: Sizes) -> Sizes:
        """Since its load. In a figure that models share, only what has been charged to this one, if anything has."""
        grown = self.above_floor(model, role, held)
        for resource, size in held.items():
            cost = (self.costs.host if resource == HOST else self.costs.gpu).get(model)
            if cost and cost.retained_bytes and not is_own(role, resource, self.loads[model].itemised):
                grown[resource] = min(cost.retained_bytes, size)
        return grown

    @cached_property
    def queues(self) -> Mapping[str, float] | None:
        """Before Triton 23.09, the requests in flight. An ensemble's repeat those of its steps, so it is left out."""
        if self.has_queue_metric or self.triton.stats is None:
            return self.pending
        return {
            name: round(self.models[name].in_flight, 1) for name in self.loads if not self.is_ensemble(name)
        }

    @cached_property
    def statuses(self) -> tuple[ModelStatus, ...]:
        def status(name: str, model: Model) -> ModelStatus:
            entry = max(reversed(self.entries(name)), key=lambda one: one.in_transition, default=None)
            state = "READY" if self.serves(name) else entry.state if entry else None
            pending = (self.queues or {}).get(name)
            costs = self.costs.host.get(name), self.costs.gpu.get(name)
            return ModelStatus(
                name,
                state,
                model.requests,
                model.loads,
                pending,
                model.backend,
                *costs,
                None,
                self.instances(name),
            )

        return tuple(status(name, model) for name, model in self.models.items())

    @cached_property
    def _has_nameless_zombie(self) -> bool:
        return any(one.zombie and one.is_stub and not one.model for one in self.host.processes)


def _without_queues(server: Server) -> Server:
    return Server(replace(server.observation, metrics=None))


def _moved(model: Model, step: float) -> Model:
    if load := model.load:
        load = replace(
            load,
            not_before=load.not_before and load.not_before + step,
            not_after=load.not_after and load.not_after + step,
        )
    return replace(model, seen=model.seen + step, load=load)
