"""What a check is, and what it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.deploys import Deploys
from triton_watchdog.accounting.holders import SERVER, holder
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.findings import Deploy, Finding
from triton_watchdog.core.observation import IndexEntry, Observation
from triton_watchdog.core.report import ResourceUse, SourceStatus
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.explain.knowledge import ServerFacts
from triton_watchdog.explain.progress import Progress
from triton_watchdog.explain.server_life import ServerLife
from triton_watchdog.explain.thrashing import Thrashing


@dataclass(frozen=True, slots=True)
class RisenCount:
    """A count that stands clearly above the least that its process has had."""

    use: ResourceUse
    lowest: float
    per_hour: float | None  # if it is a leak
    candidates: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ServerView:
    """Everything measured in one cycle."""

    account: Account
    series: Sequence[SeriesReport]
    shm: SeriesReport | None = None  # with the detector's own verdict, whoever fills it
    counts: Sequence[RisenCount] = ()
    sources: Sequence[SourceStatus] = ()
    others: Sequence[Finding] = ()  # from outside the checks, such as those about actions
    acting_on: frozenset[str] = frozenset()
    restart_due: bool = False  # /triton/livez has been asking for one since the last cycle
    settings: ServerSettings = field(default_factory=ServerSettings)
    diagnoses: Mapping[str, Diagnosis] = field(default_factory=dict)  # by series
    deploys: Deploys = field(default_factory=lambda: Deploys({}))
    # By series: the deploy that its leak began with, and one since that may have ended it.
    blamed_deploys: Mapping[str, Deploy] = field(default_factory=dict)
    deploys_on_trial: Mapping[str, Deploy] = field(default_factory=dict)
    has_heap_sampler: bool = False  # in the server
    killed: Mapping[str, Diagnosis] = field(
        default_factory=dict
    )  # by role: the heaps of those that just died

    @property
    def observation(self) -> Observation:
        return self.account.observation


@dataclass(slots=True)
class ServerState:
    """What is remembered between cycles. Version, configs and index stay as last seen while Triton is silent."""

    interval: float
    confirm_after: float
    life: ServerLife
    facts: ServerFacts = field(default_factory=ServerFacts)
    index: Sequence[IndexEntry] = ()
    asleep: frozenset[str] = frozenset()
    unloaded: frozenset[str] = frozenset()  # models that have a series, and are no longer served
    loading_since: float | None = None
    progress: Progress = field(default_factory=Progress)
    thrashing_rate: float | None = None  # in pages a second, while Triton thrashes at its limit
    _thrashing: Thrashing = field(default_factory=Thrashing)

    @property
    def failures(self) -> dict[str, str]:
        """Triton's reason, for each model that failed to load."""
        return {entry.name: entry.reason for entry in self.index if entry.failed}

    @property
    def loading(self) -> set[str]:
        return {entry.name for entry in self.index if entry.state == "LOADING"}

    @property
    def is_loading(self) -> bool:
        return self.life.is_starting or bool(self.loading)

    @property
    def not_running(self) -> frozenset[str]:
        return self.asleep | self.unloaded

    @property
    def blind_seconds(self) -> float:
        """How long a source may be silent before that matters: two minutes by default."""
        return max(3 * self.interval, self.confirm_after / 15)

    def update(self, view: ServerView) -> None:
        seen, triton = view.observation, view.observation.triton
        limit = view.account.memory.limits.get(SERVER)
        self.life.update(
            seen,
            view.series,
            limit,
            self.confirm_after,
            view.killed,
            was_asked=view.restart_due,
            is_thrashing=bool(self.thrashing_rate),
        )
        process = seen.host.server if seen.host and seen.host.server else self.facts.process
        self.facts = replace(self.facts, process=process, settings=view.settings)
        if triton:
            self.index = self.index if triton.index is None and not triton.gaps else triton.index or ()
            self.asleep = view.account.asleep
            # Triton gives no config for a model that is unloading or has failed, and the stand-in's for a sleeper.
            absent = self.asleep | {entry.name for entry in self.index if entry.in_transition or entry.failed}
            known = {**self.facts.configs, **seen.disk_configs}
            configs = {name: config for name, config in known.items() if name in absent}
            configs |= {name: config for name, config in triton.configs.items() if name not in self.asleep}
            self.facts = replace(self.facts, version=triton.version, configs=configs)
            if triton.stats is not None:
                named = {holder(one.name).model or one.suspect for one in view.series}
                running = {holder(one.name).model for one in view.series if one.last_seen == seen.time}
                self.unloaded = frozenset(filter(None, named - running - triton.stats.keys()))
        elif self.life.is_starting or self.life.failed_starts or not self.facts.configs:
            self.facts = replace(self.facts, configs=seen.disk_configs or self.facts.configs)
        if self.life.is_down:
            self.index = [entry for entry in self.index if entry.failed]
        self.loading_since = (self.loading_since or view.account.steady_time) if self.is_loading else None
        self.progress.update(view.account, self.confirm_after, is_down=self.life.is_down)
        paging = self._thrashing.pages_per_second(view.account)
        self.thrashing_rate = None if self.load_explains_growth(view) else paging

    def unmeasured(self, view: ServerView) -> set[str]:
        """The series that have not been read lately."""
        recent = view.observation.time - self.blind_seconds
        return {one.name for one in view.series if one.last_seen is not None and one.last_seen < recent}

    def load_explains_growth(self, view: ServerView, model: str | None = None) -> bool:
        """In the process of `model`, or else in the server and the totals. A load that never ends is no excuse."""
        now = view.account.steady_time
        is_recent = self.loading_since is not None and now - self.loading_since < 2 * self.confirm_after
        if model is None:
            return is_recent or bool(view.acting_on)
        return model in view.acting_on or (is_recent and (self.life.is_starting or model in self.loading))


class Check(Protocol):
    """Called once in each cycle, in any order. A check that remembers something is an object with `__call__`."""

    def __call__(self, view: ServerView, server: ServerState) -> list[Finding]: ...
