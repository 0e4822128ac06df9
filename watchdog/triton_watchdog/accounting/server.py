"""The questions about models, processes and their memory that one sample can answer."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from triton_watchdog.accounting.gpu_shares import Gpus
from triton_watchdog.accounting.holders import gpu_series
from triton_watchdog.accounting.limits import HOST, Sizes
from triton_watchdog.core.observation import (
    CLIENT_ROLE,
    MODEL_ROLE,
    SERVER_ROLE,
    HostSample,
    IndexEntry,
    ModelConfig,
    ModelStats,
    Observation,
    Process,
    ProcessId,
    TritonSample,
)
from triton_watchdog.triton.model_config import (
    STAND_IN_PARAMETER,
    instance_kinds,
    is_ensemble,
    is_stand_in,
    lives_in_server,
    parameters,
)

# Triton reloads a model only if its config differs. The value also shows whether a load has happened.
RECYCLE_MARKER = "triton_watchdog_recycle"


@dataclass(frozen=True)
class Server:
    observation: Observation
    gpus: Gpus = field(default_factory=Gpus)

    @property
    def time(self) -> float:
        return self.observation.time

    @property
    def steady_time(self) -> float:
        """For ages and waits: unlike `time`, it never steps."""
        return self.observation.time - self.observation.clock_steps

    @cached_property
    def host(self) -> HostSample:
        return self.observation.host or HostSample(None)

    @cached_property
    def triton(self) -> TritonSample:
        return self.observation.triton or TritonSample(None, None)

    @property
    def server_id(self) -> ProcessId | None:
        return self.host.server.identity if self.host.server else None

    def shows(self, model: str) -> bool:
        """Whether the state of this model is known. That of others need not be."""
        is_read = self.triton.stats is not None and self.triton.index is not None
        return is_read and (bool(self.config(model)) or not self.serves(model))

    def holds_memory(self, model: str) -> bool:
        """An ensemble holds none, and a stand-in is not the model."""
        return not (self.is_ensemble(model) or self.is_asleep(model))

    def is_asleep(self, model: str) -> bool:
        return model in self.asleep

    def is_ensemble(self, model: str) -> bool:
        return is_ensemble(self.config(model))

    def marker(self, model: str) -> str | None:
        """What a watchdog's last load left in its config, or "" if nothing. None if the config is unknown."""
        left = parameters(config := self.config(model))
        return left.get(STAND_IN_PARAMETER, left.get(RECYCLE_MARKER, "")) if config else None

    def stats(self, model: str) -> ModelStats | None:
        return (self.triton.stats or {}).get(model)

    def serves(self, model: str) -> bool:
        return self.stats(model) is not None

    @cached_property
    def pending(self) -> Mapping[str, float] | None:
        return self.observation.metrics.pending if self.observation.metrics else None

    def queued(self, model: str) -> float | None:
        return self.pending.get(model) if self.pending else None

    def config(self, model: str) -> ModelConfig:
        return self.triton.configs.get(model, {})

    def entries(self, model: str) -> list[IndexEntry]:
        return self._by_model.get(model, [])

    def versions(self, model: str) -> list[int]:
        """Those being served from a repository."""
        return sorted(int(one.version) for one in self.entries(model) if one.state == "READY" and one.version)

    def in_transition(self, model: str) -> bool:
        return any(entry.in_transition for entry in self.entries(model))

    def has_state(self, model: str, state: str) -> bool:
        return any(entry.state == state for entry in self.entries(model))

    def ensembles_over(self, model: str) -> list[str]:
        """The served ensembles that need it, also by way of other ensembles."""
        found = [model]
        for member in found:
            configs = self.triton.configs.items()
            found += [name for name, config in configs if name not in found and member in steps(config)]
        return found[1:]

    def processes(self, role: str) -> list[Process]:
        return self.by_role.get(role, [])

    def stubs(self, model: str) -> list[Process]:
        """Dead ones too, but not that of the stand-in that a model in the server process has just replaced."""
        return self._stubs.get(model, [])

    def living_stubs(self, model: str) -> list[ProcessId]:
        return [stub.identity for stub in self.stubs(model) if not stub.zombie]

    def holder(self, model: str) -> str:
        """The role whose processes hold the model's memory."""
        return MODEL_ROLE + model if self.stubs(model) else SERVER_ROLE

    @cached_property
    def gpus_are_itemised(self) -> bool:
        """Whether the driver gives figures for Triton's processes, and not only for whole devices."""
        return any(not role.startswith(CLIENT_ROLE) for gpu in self.gpus.shares for role in gpu.by_role)

    def held_by(self, role: str, itemised: bool | None = None) -> Sizes:
        """Where the driver gives no figures by process, each whole GPU stands in."""
        by_process = self.gpus_are_itemised if itemised is None else itemised
        held: Sizes = {}
        if self.host.server:
            held[HOST] = sum(process.memory_bytes or 0 for process in self.processes(role))
        for gpu in self.gpus.shares:
            if not by_process or role in gpu.by_role:
                held[gpu_series(gpu.uuid)] = gpu.by_role[role] if by_process else gpu.usage.used_bytes
        return held

    def held_for(self, model: str, role: str, *, on_gpu: bool = False) -> Sizes:
        """As `held_by`, without the GPU figures that cannot be this model's."""
        held = self.held_by(role)
        is_its_own = role != SERVER_ROLE and self.gpus_are_itemised
        if on_gpu or is_its_own or instance_kinds(self.config(model)) != {"KIND_CPU"}:
            return held
        return {resource: size for resource, size in held.items() if resource == HOST}

    @cached_property
    def by_role(self) -> dict[str, list[Process]]:
        by_role = defaultdict(list)
        for process in self.host.processes:
            by_role[process.role].append(process)
        return by_role

    @cached_property
    def asleep(self) -> frozenset[str]:
        return frozenset(name for name, config in self.triton.configs.items() if is_stand_in(config))

    @cached_property
    def _stubs(self) -> dict[str, list[Process]]:
        by_model = defaultdict(list)
        for process in self.host.processes:
            if process.model and not lives_in_server(self.config(process.model)):
                by_model[process.model].append(process)
        return by_model

    @cached_property
    def _by_model(self) -> dict[str, list[IndexEntry]]:
        by_model = defaultdict(list)
        for entry in self.triton.index or ():
            by_model[entry.name].append(entry)
        return by_model


def is_own(role: str, resource: str, itemised: bool) -> bool:
    """False where models share the figure: in the server process, and on a GPU with no figures by process."""
    return role != SERVER_ROLE and (resource == HOST or itemised)


def steps(config: ModelConfig) -> list[str]:
    return [step["model_name"] for step in config.get("ensemble_scheduling", {}).get("step", ())]
