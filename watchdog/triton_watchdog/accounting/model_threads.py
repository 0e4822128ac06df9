"""Which model each thread of the server works for.

All threads have the same name. But each model instance has one of its own, which is busy just while the model
computes, so its busy time keeps step with the compute time in that model's statistics.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from triton_watchdog.core.observation import ModelStats, ServerThread

# A thread's busy time over its model's compute time. On a crowded machine it also waits between requests.
POSSIBLE, EXACT = (0.8, 2), (0.9, 1.1)
SECONDS_PER_EXECUTION = 0.0005  # what an instance's thread may spend outside the model

NO_THREAD, NO_REQUESTS = ServerThread(0, 0), ModelStats(0, 0, 0)


@dataclass(frozen=True, slots=True)
class Counters:
    """Running totals at one sample."""

    models: Mapping[str, ModelStats] = field(default_factory=dict)
    threads: Mapping[int, ServerThread] = field(default_factory=dict)


class ModelThreads:
    def __init__(self) -> None:
        self._now = self._before = Counters()
        self._instances: Mapping[str, int] = {}
        self._known: dict[int, frozenset[str]] = {}  # the models that have fitted a thread every time so far
        self._run_starts: dict[int, Counters] = {}
        self._running: set[int] = set()

    def update(
        self, before: Counters, now: Counters, instances: Mapping[str, int], running: set[int]
    ) -> None:
        """`running` threads were busy for most of the time since `before`."""
        # The request may have begun late in the interval before that.
        starts = {
            thread: self._run_starts[thread] for thread in self._running
        }  # also of a run that just ended
        self._run_starts, self._running = dict.fromkeys(running, self._before) | starts, running
        self._known = {thread: models for thread, models in self._known.items() if thread in now.threads}
        self._before, self._now, self._instances = before, now, instances

    def is_running(self, thread: int) -> bool:
        """Its request may be unfinished, and so in no statistic yet."""
        return thread in self._running

    def before_its_request(self, thread: int) -> Counters:
        return self._run_starts.get(thread, self._before)

    def models_on(self, thread: int, since: Counters) -> frozenset[str]:
        """The models that fit what the thread has done since then. None do for a thread that is no instance's."""
        models = self._fitting(thread, since, POSSIBLE)
        for more in (self._fitting(thread, Counters(), POSSIBLE), self._known.get(thread, models)):
            models = models & more or models
        if models:
            self._known[thread] = models
        exact = models & self._fitting(thread, Counters(), EXACT)
        if len(models) > 1 and len(exact) == 1:
            # One exact fit could be chance, unless each rival has an exact fit of its own.
            others = (
                self._fitting(other, Counters(), EXACT) for other in self._now.threads if other != thread
            )
            if models - exact <= frozenset().union(*others):
                return exact
        return models

    def nearest_models(self, on_cpu: set[str]) -> dict[int, frozenset[str]]:
        """Gives each model that no thread fits the nearest of the threads that fit no model.

        Some thread did the work of a model on the CPU, but time that a hypervisor stole is not in its busy time.
        """
        threads = self._now.threads
        fits = {thread: self._fitting(thread, Counters(), POSSIBLE) for thread in threads}
        spare = {
            thread: one.busy_seconds
            for thread, one in threads.items()
            if one.busy_seconds and not fits[thread]
        }
        nearest: dict[int, frozenset[str]] = {}
        for model in on_cpu.difference(*fits.values()):
            if spare and (compute := self._now.models[model].compute_seconds):
                _, thread = min((abs(math.log(busy / compute)), thread) for thread, busy in spare.items())
                nearest[thread] = nearest.get(thread, frozenset()) | {model}
        return nearest

    def _fitting(self, thread: int, since: Counters, ratios: tuple[float, float]) -> frozenset[str]:
        busy = self._now.threads.get(thread, NO_THREAD).busy_seconds
        busy -= since.threads.get(thread, NO_THREAD).busy_seconds

        def fits(model: str, instances: int) -> bool:
            stats, earlier = self._now.models[model], since.models.get(model, NO_REQUESTS)
            compute = stats.compute_seconds - earlier.compute_seconds
            overhead = SECONDS_PER_EXECUTION * (stats.executions - earlier.executions)
            # Several instances share the work unevenly.
            return (
                compute > 0 and ratios[0] * compute / instances**2 <= busy <= ratios[1] * compute + overhead
            )

        return frozenset(model for model, instances in self._instances.items() if fits(model, instances))
