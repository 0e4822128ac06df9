"""One cycle of watching: sample, detect, explain. `run` repeats it on a schedule, and `soak` in a loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from triton_watchdog.accounting.account import Account, Costs
from triton_watchdog.accounting.costs import CostState, CostTracker
from triton_watchdog.accounting.deploys import Deploys, Release
from triton_watchdog.accounting.holders import SHM, holder
from triton_watchdog.accounting.limits import of_series
from triton_watchdog.accounting.loads import Load
from triton_watchdog.accounting.ownership import others_totals
from triton_watchdog.accounting.saved import LOADS_KEY, Totals, restored_models, totals_of
from triton_watchdog.accounting.suspects import narrowed_by_stack, with_suspect
from triton_watchdog.accounting.time_left import with_time_left, without_time_left
from triton_watchdog.config.probe import ProbeSettings
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.config.state import RecordSettings
from triton_watchdog.core.clock import SteadyClock
from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import Observation
from triton_watchdog.core.report import DaemonReport, Room
from triton_watchdog.core.samples import Sample, Trace
from triton_watchdog.core.units import DAY
from triton_watchdog.core.verdicts import SeriesReport, Standing
from triton_watchdog.core.words import listed
from triton_watchdog.detect.other_programs import as_another_programs
from triton_watchdog.explain.check import ServerView
from triton_watchdog.explain.explainer import Explainer, ExplainerState
from triton_watchdog.pipeline.counts import Counts, Floors
from triton_watchdog.pipeline.deploys import deploys_of_leaks, standings_by_series
from triton_watchdog.pipeline.tracker import MAX_SERIES, SeriesTracker
from triton_watchdog.probing.heaps import Heaps
from triton_watchdog.probing.prober import Prober
from triton_watchdog.samplers.sources import Sources
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store

STATE_KEY, COSTS_KEY = "watcher", "costs"  # as stored in format 1
SOURCE_TIMEOUT = 0.8  # as a share of the interval
FORGET_MODELS_AFTER = 48  # times confirm_after: a day by default


@dataclass(frozen=True, slots=True)
class PipelineState:
    activity: Totals = field(default_factory=dict)
    explainer: ExplainerState = field(default_factory=ExplainerState)
    counts: Floors = field(default_factory=dict)


def stored_account(store: Store, settings: ServerSettings, forget_after: float = DAY) -> Account:
    """What the next sample's account is made from."""
    totals = (Slot(store, STATE_KEY, PipelineState).load() or PipelineState()).activity
    models = restored_models(totals, Slot(store, LOADS_KEY, dict[str, Load]).load() or {})
    spent = Slot(store, COSTS_KEY, CostState).load() or CostState()
    costs = Costs(spent.host, spent.gpu)
    return Account(
        Observation(0),
        memory_limit=settings.memory_limit,
        gpu_memory_limit=settings.gpu_memory_limit,
        forget_after=forget_after,
        models=models,
        costs=costs,
    )


class Pipeline:
    def __init__(
        self, settings: ServerSettings, *, interval: float, confirm_after: float, store: Store | None = None
    ) -> None:
        self._slot = Slot(store or Store(None), STATE_KEY, PipelineState)
        saved = self._slot.load() or PipelineState()
        self._settings = settings
        self._source_timeout = min(SOURCE_TIMEOUT * interval, settings.triton_timeout)
        self.tracker = SeriesTracker(confirm_after, store)
        self.clock = SteadyClock()
        self.account = stored_account(self._slot.store, settings, FORGET_MODELS_AFTER * confirm_after)
        self._counts = Counts(saved.counts)
        self.explainer = Explainer(interval, confirm_after, saved.explainer)
        self._costs_slot = Slot(self._slot.store, COSTS_KEY, CostState)
        self._costs = CostTracker(self._costs_slot.load() or CostState())
        self._deploys_slot = Slot(self._slot.store, "releases", dict[str, list[Release]])
        self.deploys = Deploys(self._deploys_slot.load() or {})
        self._sources = Sources(settings, self.clock)
        probe_dir = settings.probe_dir if isinstance(settings, ProbeSettings) else None
        self.prober = Prober(probe_dir, confirm_after, store)
        self.heaps = Heaps(probe_dir, confirm_after, store)
        self._series: Sequence[SeriesReport] = ()

    @property
    def observation(self) -> Observation:
        return self.account.observation

    @property
    def diagnoses(self) -> dict[str, Diagnosis]:
        return self.heaps.beside(self.prober.diagnoses)

    def trace(self, name: str, seconds: float | None = None) -> Trace | None:
        trace = self.tracker.trace(name, seconds)
        return trace and trace.with_report_from(self._series)

    def cycle(
        self,
        others: Sequence[Finding] = (),
        acting_on: frozenset[str] = frozenset(),
        *,
        restart_due: bool = False,
    ) -> DaemonReport:
        if step := self.clock.follow_system_clock():
            self.tracker.correct_clock(step)
        return self.evaluate(
            self._sources.sample(self._source_timeout), others, acting_on, restart_due=restart_due
        )

    def evaluate(
        self,
        seen: Observation,
        others: Sequence[Finding] = (),
        acting_on: frozenset[str] = frozenset(),
        *,
        restart_due: bool = False,
    ) -> DaemonReport:
        """`others` are findings from outside the pipeline; `acting_on` are the models being reloaded."""
        before, tracker, sources = self.account, self.tracker, self._sources.statuses()
        account = before.after(seen, tracker.names)
        with tracker.faults.caught("the accounting of costs"):  # detection does not depend on them
            account = replace(account, costs=self._costs.costs(account, is_acting=bool(acting_on)))
        self.account = account
        if any(model.signs for model in account.models.values()):
            self._save_account()  # `recycle` reads it
        standings: dict[str, Standing] = {}
        with tracker.faults.caught("following deploys"):
            self.deploys.update(account)
            standings = standings_by_series(self.deploys, account)
        tracker.observe(
            self._sample(account), is_down=self.explainer.down_since is not None, standings=standings
        )
        for name, load in account.loads.items():
            if account.models[name].signs and load.by == "recycle":
                tracker.note_recycle(name, load.not_before or seen.time)
        timed = with_time_left(tracker.reports(), account.memory.limits)
        with tracker.faults.caught("reading the heap sampler's tables"):
            self.heaps.update(account, timed, tracker.trace)
        series = self._attributed(timed)
        blamed, on_trial = deploys_of_leaks(series, self.deploys)
        series = self._series = tuple(
            without_time_left(one) if one.name in on_trial else one for one in series
        )
        self.prober.update(account, series)
        view = ServerView(
            account=account,
            series=series,
            shm=next((one for one in timed if one.name == SHM), None),
            counts=self._counts.risen({one.name: one for one in tracker.reports(of_counts=True)}),
            sources=sources,
            others=[*others, *tracker.faults.values(), *_left_out(tracker.left_out)],
            acting_on=acting_on,
            restart_due=restart_due,
            settings=self._settings,
            diagnoses=self.diagnoses,
            has_heap_sampler=self.heaps.is_in_server,
            deploys=self.deploys,
            blamed_deploys=blamed,
            deploys_on_trial=on_trial,
            killed=self.heaps.killed,
        )
        record = self._settings if isinstance(self._settings, RecordSettings) else None
        return DaemonReport(
            server=self._settings.name,
            series=series,
            findings=self.prober.hold_back(self.explainer.findings(view)),
            time=seen.time,
            triton_version=self.explainer.facts.version,
            triton_down_since=self.explainer.down_since,
            models=account.statuses,
            sources=sources,
            needed_host_bytes=account.costs.needed_host_bytes,
            needed_gpu_bytes=account.costs.needed_gpu_bytes,
            needed_is_lower_bound=account.is_hardly_used,
            limits=tuple(
                Room(name, one.label, one.used, one.limit)
                for name, one in account.memory.tritons_limits.items()
                if one.limit
            ),
            deploys=self.deploys.all,
            resources=seen.resources.uses if seen.resources else (),
            state_dir=str(record.state_path.absolute()) if record else None,
            state_is_temporary=bool(record and record.state_is_temporary),
        )

    def look(self) -> Observation:
        return self._sources.look()

    def fresh_account(self) -> Account:
        """Safe from any thread. The last account is taken first, so that it is the older of the two."""
        last = self.account
        return last.after(self.look())

    def save(self) -> None:
        with self._slot.store.transaction():  # the history goes last, and takes the rest along in one commit
            self._save_account()
            self.tracker.save()

    def close(self) -> None:
        self.prober.close()
        self._sources.close()

    def _save_account(self) -> None:
        store, account = self._slot.store, self.account
        with store.transaction():
            self._slot.save(PipelineState(totals_of(account), self.explainer.state, self._counts.floors))
            Slot(store, LOADS_KEY, dict[str, Load]).save(account.loads)
            self._costs_slot.save(self._costs.state)
            self._deploys_slot.save(self.deploys.releases)

    def _sample(self, account: Account) -> Sample:
        readings = account.memory.readings | self._counts.readings(account, self.tracker.names)
        if account.triton.stats is None:  # without configs, a stand-in would pass for its model
            asleep = account.last_answer.asleep
            readings = {name: one for name, one in readings.items() if one.model not in asleep}
        models = {} if account.triton.stats is None else account.models
        requests = {name: model.requests for name, model in models.items()}
        loads = {name: model.loads for name, model in models.items()}
        failures = {name: model.failed for name, model in models.items()}
        pending = None if account.queues is None else round(sum(account.queues.values()), 1)
        return Sample(account.time, readings, requests, loads, pending, failures)

    def _attributed(self, series: Sequence[SeriesReport]) -> tuple[SeriesReport, ...]:
        not_tritons, stacks = others_totals(series, self.account.memory.ownership), self._costs.state.stacks
        diagnoses = self.diagnoses

        def with_its_model(one: SeriesReport) -> SeriesReport:
            charged = with_suspect(_with_retained(one, self.account), stacks.get(one.name, ()))
            return narrowed_by_stack(charged, diagnoses.get(one.name), self.account.config)

        return tuple(
            as_another_programs(one) if one.name in not_tritons else with_its_model(one) for one in series
        )


def _with_retained(series: SeriesReport, account: Account) -> SeriesReport:
    """The detector only estimates the level after loading. Where the account has measured it, that counts."""
    load = account.loads.get(holder(series.name).model or "")
    reading = account.memory.readings.get(series.name)
    if not (load and load.seen_unused and reading):
        return series
    level = min([reading.memory_bytes, *of_series(load.floor, series.name).values()])
    return replace(series, retained_bytes=reading.memory_bytes - level)


def _left_out(names: Sequence[str]) -> Iterator[Finding]:
    if names:
        summary = f"The watchdog keeps at most {MAX_SERIES:,} series, so it would not see a leak in {listed(names)}."
        yield Finding(
            "blind_source:series", "blind_source", "warning", summary, "Spread the models over more servers."
        )
