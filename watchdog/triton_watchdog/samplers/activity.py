"""Turns Triton's restarting counters into running totals, and infers loads, which Triton does not count."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from triton_watchdog.report import ModelStatus
from triton_watchdog.samplers.observation import IndexEntry, ModelStats, Observation, TritonSample

SAME_LOAD_CYCLES = 2  # different signs this close together are one load


@dataclass(slots=True)
class _Model:
    seen: float
    requests: int = 0
    loads: int = 0
    stats: ModelStats | None = None  # None while it is not served
    latest_increase: int = 0
    in_flight: float = 0.0
    stubs: frozenset[int] = frozenset()  # of the last load that was counted
    failure: str | None = None
    signs: dict[str, int] = field(default_factory=dict)  # the cycle in which each sign last showed

    def note_load(self, sign: str, cycle: int) -> None:
        echoes = [cycle - when <= SAME_LOAD_CYCLES for other, when in self.signs.items() if other != sign]
        if sign in self.signs or not any(echoes):
            self.loads += 1
            self.signs = {}
        self.signs[sign] = cycle


class ActivityTracker:
    def __init__(self, forget_after: float, saved: Mapping[str, Any] | None = None) -> None:
        self._forget_after = forget_after
        self._models = {
            name: _Model(seen, requests, loads, ModelStats(*stats) if stats else None)
            for name, (seen, requests, loads, stats) in (saved or {}).items()
        }
        self._cycle = 0
        self._server: int | None = None
        self._counted_at: float | None = None
        self._has_queue_metric = False
        self.statuses: tuple[ModelStatus, ...] = ()
        self.requests: dict[str, float] = {}
        self.loads: dict[str, float] = {}
        self.pending: float | None = None

    def saved(self) -> dict[str, Any]:
        """Totals must go on across a restart of the watchdog, or it would look like a burst of requests."""
        return {
            name: [model.seen, model.requests, model.loads, _numbers(model.stats)]
            for name, model in self._models.items()
        }

    def update(self, observation: Observation) -> None:
        self._cycle += 1
        now, triton = observation.time, observation.triton
        self._follow_server(observation)
        replaced = self._note_stubs(observation)
        if triton and triton.stats is not None:
            self._note_stats(triton.stats, replaced, now)
        if triton and triton.index is not None:
            self._note_failures(triton.index, now)
        self._models = {
            name: one for name, one in self._models.items() if now - one.seen < self._forget_after
        }
        self._publish(observation)

    def _follow_server(self, observation: Observation) -> None:
        """A new server starts its counters again, and what it loads at start-up is no reload."""
        server = observation.host.server if observation.host else None
        if server is None:
            return
        if self._server not in (None, server.start_ticks):
            self._counted_at, self._has_queue_metric = None, False
            for model in self._models.values():
                model.stats, model.stubs, model.failure = None, frozenset(), None
        self._server = server.start_ticks

    def _note_stubs(self, observation: Observation) -> set[str]:
        stubs: dict[str, set[int]] = defaultdict(set)
        for process in observation.host.processes if observation.host else ():
            if process.model and not process.zombie:
                stubs[process.model].add(process.pid)
        replaced = set()
        for name, pids in stubs.items():
            model = self._models.get(name)
            if model and model.stubs.isdisjoint(pids):
                if model.stubs and self._counted_at is not None:
                    model.note_load("stubs", self._cycle)
                    replaced.add(name)
                model.stubs = frozenset(pids)
        return replaced

    def _note_stats(self, served: Mapping[str, ModelStats], replaced: set[str], now: float) -> None:
        elapsed = None if self._counted_at is None else now - self._counted_at
        for name, model in self._models.items():
            if name not in served:
                model.stats, model.in_flight = None, 0.0
        for name, stats in served.items():
            model = self._models.setdefault(name, _Model(now))
            before = model.stats
            restarted = before is None or stats.fell_from(before)
            if restarted and elapsed is not None:
                model.note_load("counters", self._cycle)
            # A new counter can pass the old value between two polls only if that was about one poll's worth.
            overtaken = before and name in replaced and before.requests <= 2 * model.latest_increase
            if before is None or restarted or overtaken:
                before = ModelStats(0, 0, 0)
            model.latest_increase = stats.requests - before.requests
            model.requests += model.latest_increase
            # Little's law: seconds spent in the server, per second, is the mean number of requests in it.
            model.in_flight = (stats.request_seconds - before.request_seconds) / elapsed if elapsed else 0.0
            model.stats, model.seen = stats, now
        self._counted_at = now

    def _note_failures(self, index: Iterable[IndexEntry], now: float) -> None:
        """A failed load shows as a new reason, or as the same one after a spell of LOADING."""
        failures = {entry.name: entry.reason for entry in index if entry.failed}
        for name, reason in failures.items():
            model = self._models.setdefault(name, _Model(now))
            model.seen = now
            if model.failure != reason:
                model.note_load("failure", self._cycle)
        for name, model in self._models.items():
            model.failure = failures.get(name)

    def _publish(self, observation: Observation) -> None:
        triton = observation.triton
        counted = triton is not None and triton.stats is not None
        self.requests = {name: model.requests for name, model in self._models.items()} if counted else {}
        self.loads = {name: model.loads for name, model in self._models.items()} if counted else {}
        queues = observation.metrics.pending if observation.metrics else None
        self._has_queue_metric |= queues is not None
        if triton and counted and not self._has_queue_metric:
            queues = self._estimated_queues(triton)
        self.pending = None if queues is None else sum(queues.values())
        states = _states(triton.index if triton else None)
        self.statuses = tuple(
            ModelStatus(
                name,
                "READY" if counted and model.stats else states.get(name),
                model.requests,
                model.loads,
                (queues or {}).get(name),
            )
            for name, model in sorted(self._models.items())
        )

    def _estimated_queues(self, triton: TritonSample) -> dict[str, float]:
        """An ensemble's time repeats that of its steps, so it is left out."""
        return {
            name: round(model.in_flight, 1)
            for name, model in self._models.items()
            if model.stats and "ensemble_scheduling" not in triton.configs.get(name, {})
        }


def _numbers(stats: ModelStats | None) -> list[float] | None:
    return [stats.succeeded, stats.failed, stats.request_seconds] if stats else None


def _states(index: Iterable[IndexEntry] | None) -> dict[str, str | None]:
    return {entry.name: entry.state for entry in sorted(index or (), key=lambda one: one.in_transition)}
