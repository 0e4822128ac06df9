"""Which models worked between two samples, and which threads touched new memory."""

from collections.abc import Mapping
from dataclasses import dataclass

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.model_threads import NO_REQUESTS, NO_THREAD, Counters, ModelThreads
from triton_watchdog.core.observation import ModelStats
from triton_watchdog.triton.model_config import instance_count, lives_in_server

UNUSUAL = 2  # times the longest that a model's executions have taken so far


@dataclass(frozen=True, slots=True)
class Work:
    """What happened since the sample before. Ensembles are left out, since their steps do the work."""

    now: Counters
    instances: Mapping[str, int]  # of each model that lives in the server process
    active: frozenset[str]
    unusual: frozenset[str]  # served their first requests, or far slower ones than before
    loaded: frozenset[str]  # were not served before, or not in these versions
    reloaded: frozenset[str]
    unloaded: frozenset[str]
    is_loading: bool
    faults: Mapping[int, int]  # page faults of each thread
    excess_faults: Mapping[int, float]  # beyond those that it usually gives back
    threads: ModelThreads
    allocated: Mapping[int, int]  # the bytes by which a thread's live allocations rose, with the heap sampler


class WorkTracker:
    """Follows one server process."""

    def __init__(self) -> None:
        self._counters: Counters | None = None
        self._time = 0.0
        self._threads = ModelThreads()
        self._slowest: dict[str, float] = {}  # seconds for one execution
        # Each thread's faults and busy seconds while memory did not rise.
        self._returned: dict[int, tuple[float, float]] = {}
        self._perhaps_returned: dict[int, tuple[float, float]] = {}  # those of the last sample

    def update(self, account: Account, risen_pages: float, *, is_acting: bool) -> Work:
        loads = {name: load for name, load in account.loads.items() if account.holds_memory(name)}
        models = {name: load.stats for name, load in loads.items()}
        now = Counters(models, account.observation.threads or {})
        before, elapsed = self._counters or now, account.steady_time - self._time
        kept = {
            name
            for name in models.keys() & before.models.keys()
            if models[name].versions == before.models[name].versions
        }
        reloaded = {name for name in kept if loads[name].by and account.models[name].signs}
        before_models = {name: before.models[name] for name in kept - reloaded}
        active = {
            name
            for name, stats in models.items()
            if stats.requests > before_models.get(name, NO_REQUESTS).requests
        }
        busy = {
            thread: one.busy_seconds - before.threads.get(thread, NO_THREAD).busy_seconds
            for thread, one in now.threads.items()
            if before.threads and one != before.threads.get(thread)
        }
        self._counters, self._time = now, account.steady_time
        instances = {
            name: instance_count(account.config(name)) or 1
            for name in models
            if lives_in_server(account.config(name))
        }
        faults = {
            thread: now.threads[thread].faults - before.threads.get(thread, NO_THREAD).faults
            for thread in busy
        }
        allocated = {
            thread: now.threads[thread].allocated_bytes
            - before.threads.get(thread, NO_THREAD).allocated_bytes
            for thread in busy
        }
        running = {thread for thread, seconds in busy.items() if seconds > elapsed / 2}
        self._threads.update(Counters(before_models, before.threads), now, instances, running)
        return Work(
            now=now,
            instances=instances,
            active=frozenset(active),
            unusual=self._unusual(active, before_models, models),
            loaded=frozenset(models.keys() - kept),
            reloaded=frozenset(reloaded),
            unloaded=frozenset(before.models.keys() - kept),
            is_loading=is_acting or any(entry.state == "LOADING" for entry in account.triton.index or ()),
            faults=faults,
            excess_faults=self._excess_faults(busy, faults, now, risen_pages),
            threads=self._threads,
            allocated={thread: size for thread, size in allocated.items() if size > 0},
        )

    def _unusual(
        self, active: set[str], before: Mapping[str, ModelStats], now: Mapping[str, ModelStats]
    ) -> frozenset[str]:
        """A pool grows when a model is asked for more than before, and that takes it longer."""
        self._slowest = {name: seconds for name, seconds in self._slowest.items() if name in before}
        unusual = set()
        for name in active:
            earlier = before.get(name, NO_REQUESTS)
            each = (now[name].compute_seconds - earlier.compute_seconds) / max(
                now[name].executions - earlier.executions, 1
            )
            slowest = self._slowest.get(name, earlier.compute_seconds / max(earlier.executions, 1))
            if each > UNUSUAL * slowest:
                unusual.add(name)
            self._slowest[name] = max(each, slowest)
        return frozenset(unusual)

    def _excess_faults(
        self, busy: Mapping[int, float], all_faults: Mapping[int, int], now: Counters, risen_pages: float
    ) -> dict[int, float]:
        """A model that allocates and frees for each request faults all the time, and keeps nothing."""
        self._returned = {
            thread: totals for thread, totals in self._returned.items() if thread in now.threads
        }
        # Threads are read a moment after memory, so only the next sample shows that faults kept nothing.
        for thread, (faults, seconds) in self._perhaps_returned.items():
            if risen_pages < faults / 10:
                returned, returned_seconds = self._returned.get(thread, (0, 0))
                self._returned[thread] = returned + faults, returned_seconds + seconds
        excess, self._perhaps_returned = {}, {}
        for thread, seconds in busy.items():
            faults = all_faults[thread]
            returned, returned_seconds = self._returned.get(thread, (0, 0))
            beyond = faults - (returned * seconds / returned_seconds if returned_seconds else 0)
            if beyond > 0:
                excess[thread] = beyond
            if risen_pages < faults / 10:
                self._perhaps_returned[thread] = faults, seconds
        return excess
