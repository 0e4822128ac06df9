"""A proposed action, the job that it becomes once approved, and its result or refusal."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.holders import holder
from triton_watchdog.accounting.limits import Sizes, host_and_gpu
from triton_watchdog.accounting.server import RECYCLE_MARKER
from triton_watchdog.core.observation import SERVER_ROLE, ProcessId
from triton_watchdog.core.report import ActionKind, ActionOutcome, ActionRecord

# `unknown_retention`: it was first seen after it had served, so only a reload can show what it retains.
_RECYCLES = ("dead_stub", "leak", "retention", "unknown_retention", "manual")
_ACTIONS = {"idle": "unload", **dict.fromkeys(_RECYCLES, "recycle")}  # any other trigger is its action's name


@dataclass(frozen=True, slots=True)
class Proposal:
    model: str
    trigger: str
    reason: str
    series: str | None = None  # where the memory should come back
    seconds_left: float | None = None
    priority: float = 0.0  # among those that are not urgent: the bytes to be freed times the seconds idle

    @property
    def action(self) -> ActionKind:
        return _ACTIONS.get(self.trigger, self.trigger)

    @property
    def is_urgent(self) -> bool:
        return self.trigger in ("dead_stub", "leak")

    @property
    def key(self) -> str:
        return f"{self.trigger}:{self.model}"

    @property
    def on_gpu(self) -> bool:
        return (self.series or "").startswith("gpu/")

    def record(self, time: float, result: "Result") -> ActionRecord:
        freed = host_and_gpu(result.freed)
        return ActionRecord(time, self.action, self.model, self.reason, result.outcome, result.detail, *freed)

    def role(self, account: Account) -> str:
        """Whose memory should fall."""
        is_servers = self.series and holder(self.series).role == SERVER_ROLE
        return SERVER_ROLE if is_servers else account.holder(self.model)


@dataclass(frozen=True, slots=True)
class Served:
    """A model as it was served before the action."""

    config: dict[str, Any]
    versions: list[int]

    def pinned(self) -> dict[str, Any]:
        return {**self.config, "version_policy": {"specific": {"versions": self.versions}}}


@dataclass(frozen=True, slots=True)
class Job:
    """Stored before any call, with all that is needed to finish it."""

    proposal: Annotated[Proposal, Field(alias="want")]
    time: float
    server: ProcessId | None
    role: str  # whose memory is measured
    before: Sizes
    old_stubs: list[ProcessId]
    served: Served
    ensembles: dict[str, Served]
    itemised: bool = False  # `before` has GPU figures by process, not whole devices
    grown: Sizes = field(default_factory=dict)  # what should come back, as far as that is known
    need: Sizes = field(default_factory=dict)
    digest: str | None = None
    unload_first: bool = False
    is_down: bool = True  # with `unload_first`: we may have unloaded it, and it has not been served since
    size: Sizes = field(default_factory=dict)  # for a sleep: the model's own part of `before`
    load_seconds: float | None = None

    @property
    def model(self) -> str:
        return self.proposal.model

    @property
    def models(self) -> list[str]:
        return [self.model, *self.ensembles]

    @property
    def owes_a_load(self) -> bool:
        return self.unload_first and self.is_down

    def reload_config(self) -> dict[str, Any]:
        marker = {RECYCLE_MARKER: {"string_value": f"{self.time:.3f}"}}
        return {**self.served.pinned(), "parameters": {**self.served.config.get("parameters", {}), **marker}}

    def is_loaded(self, account: Account) -> bool:
        """Whether Triton serves what this job has loaded."""
        if self.proposal.action == "sleep" and account.is_asleep(self.model):
            return True
        return account.marker(self.model) == f"{self.time:.3f}"

    def lingering_stubs(self, account: Account) -> list[ProcessId]:
        return [stub for stub in account.living_stubs(self.model) if stub in self.old_stubs]


@dataclass(frozen=True, slots=True)
class Result:
    outcome: ActionOutcome
    detail: str = ""
    fix: str = ""
    freed: Sizes = field(default_factory=dict)
    lingering_stubs: list[ProcessId] = field(default_factory=list)
    spare: Sizes = field(default_factory=dict)  # the room for the next recycle, just after this one
    risen: Sizes = field(default_factory=dict)  # where more is held than before
    may_still_run: bool = False  # Triton never answered, and cannot be told to stop


class Refusal(Exception):
    """A person should know. `code` keeps one finding per cause, whatever figures the text holds."""

    def __init__(self, code: str, problem: str, fix: str) -> None:
        super().__init__(problem)
        self.code, self.problem, self.fix = code, problem, fix


class NotNow(Exception):
    """The moment is wrong, or the reason to act has passed. The daemon tries again without a word."""
