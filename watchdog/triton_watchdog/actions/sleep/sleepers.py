"""Follows the models that are asleep: what they save, whether they can wake, and how often they do."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter, ValidationError

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.limits import HOST, Sizes, describe, host_and_gpu
from triton_watchdog.accounting.server import Server
from triton_watchdog.actions.control import Control
from triton_watchdog.actions.job import Job, NotNow, Result
from triton_watchdog.actions.safety import room, unchanged
from triton_watchdog.actions.sleep import eligibility, stand_in
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.report import ModelStatus, Sleep
from triton_watchdog.core.units import format_size
from triton_watchdog.core.words import listed
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store

MOST_DOUBLINGS = 5
CONFIRM_CYCLES = 3
SHORT_OF_ROOM_SHARE = 0.25  # of --sleep-idle-after: long enough idle when a sleeping model needs the room
LEAST_SHM_SHARE = 0.9  # of what a sleep needed: the stand-in itself takes a little
SCAN_TIME_SHARE = 0.01  # of the time may go into checking one model's files


@dataclass(frozen=True, slots=True)
class Note:
    """Travels in the stand-in's config, so that any watchdog knows the model behind it."""

    since: float = 0.0
    backend: str | None = None
    size: Sizes = field(default_factory=dict)  # what it held
    need: Sizes = field(default_factory=dict)  # what it takes to wake
    load_seconds: float | None = None
    digest: str | None = None
    outside_paths: list[str] = field(default_factory=list)
    shm_bytes: int = 0  # for the requests that wake it

    def text(self) -> str:
        return _NOTE.dump_json(self).decode()


_NOTE = TypeAdapter(Note)


@dataclass(slots=True)
class SleepHistory:
    digest: str | None = None  # of the files that `load_seconds` holds for
    load_seconds: float | None = None
    last_wake_seconds: float | None = None
    short_sleeps: int = 0  # in a row
    since: float | None = None  # while it sleeps
    freed: Sizes = field(default_factory=dict)


@dataclass(slots=True)
class _FileWatch:
    since: float
    next_scan: float = 0.0
    quick_digest: str = ""
    changed: str | None = None


def sleeping(account: Server) -> dict[str, Note]:
    notes = {}
    for model, config in account.triton.configs.items():
        if (text := stand_in.note(config)) is not None and account.serves(model):
            try:
                notes[model] = _NOTE.validate_json(text)
            except ValidationError:
                notes[model] = Note()
    return notes


def cannot_wake(account: Account, model: str) -> bool:
    """The stand-in fails a request only if the load fails: the model's own errors count as its successes."""
    stats = account.stats(model)
    return bool(stats and stats.failed) or bool(account.dead_stubs(model))


def to_wake(account: Account) -> list[str]:
    """Those whose stand-in fails requests, or would: /dev/shm has filled up since they went to sleep."""
    free = eligibility.free_in(account.host.shm) if account.host.shm else math.inf
    return [
        model
        for model, note in sleeping(account).items()
        if cannot_wake(account, model)
        or (free < LEAST_SHM_SHARE * note.shm_bytes and not _too_large(note, account.free))
    ]


class Sleepers:
    """The actions' thread updates it. `describe` and `findings` are for the cycle's thread, and wait for nothing."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._slot = Slot(store, "actions/sleep", dict[str, SleepHistory])
        self._history = self._slot.load() or {}
        self._files: dict[str, _FileWatch] = {}
        self._is_short_of_room = False
        self._failing_since: dict[str, float] = {}
        self._wake_errors: dict[str, str] = {}

    def update(self, account: Account) -> None:
        if account.triton.stats is None:
            return
        asleep, before = sleeping(account), {name: replace(one) for name, one in self._history.items()}
        known = {model: self._history.get(model) or SleepHistory() for model in [*self._history, *asleep]}
        self._history = {model: history for model, history in known.items() if account.serves(model)}
        for model, history in self._history.items():
            if account.config(model):
                self._follow(account, model, history, asleep.get(model))
        if self._history != before:
            self._slot.save(self._history)
        self._files = {model: self._check_files(account, model, note) for model, note in asleep.items()}
        self._wake_errors = {
            model: error
            for model, error in self._wake_errors.items()
            if model in asleep and cannot_wake(account, model)
        }
        self._is_short_of_room = any(_too_large(note, account.free) for note in asleep.values())

    def idle_time_needed(self, model: str) -> float | None:
        if (after := self._settings.sleep_idle_after) is None:
            return None
        return (
            SHORT_OF_ROOM_SHARE * after
            if self._is_short_of_room
            else after * 2 ** self._of(model).short_sleeps
        )

    def load_seconds(self, model: str, digest: str | None) -> float | None:
        history = self._of(model)
        return history.load_seconds if history.digest == digest else None

    def record(self, job: Job, result: Result) -> None:
        history = replace(self._of(job.model), digest=job.digest, load_seconds=job.load_seconds)
        if result.outcome in ("done", "ineffective"):
            history.since, history.freed = job.time, result.freed
        self._history = {**self._history, job.model: history}
        self._slot.save(self._history)

    def wake(self, control: Control, account: Account, model: str) -> None:
        """Makes the load that the stand-in cannot, which at least gives the reason."""

        def still_asleep() -> None:
            if not (served := control.served(model)) or stand_in.note(served.config) is None:
                raise NotNow

        def still_as_woken() -> None:
            if not (served := control.served(model)) or served.config != served.pinned():
                raise NotNow

        config = stand_in.wake_config(account.config(model))
        if error := control.load(model, config, None, account.host.server, still_asleep):
            self._wake_errors = {**self._wake_errors, model: error.problem.rstrip(".")}
        elif config:
            # Triton takes any staged files for loaded now, and would ignore the operator's load of them.
            files = stand_in.placeholders(config, config["version_policy"]["specific"]["versions"])
            control.load(model, config, files, account.host.server, still_as_woken)

    def describe(self, models: Sequence[ModelStatus], account: Account) -> tuple[ModelStatus, ...]:
        known = account.last_answer
        asleep = sleeping(known)

        def described(model: ModelStatus, note: Note) -> ModelStatus:
            history, estimate = self._of(model.name), dict(note.size)
            if HOST in estimate:
                estimate[HOST] = max(
                    estimate[HOST] - stand_in.COST_BYTES * len(known.versions(model.name)), 0
                )
            host, gpu = host_and_gpu((history.since == note.since and history.freed) or estimate)
            sleep = Sleep(min(note.since, account.time), host, gpu, note.load_seconds or None)
            return replace(model, sleep=sleep, backend=note.backend)

        return tuple(described(one, asleep[one.name]) if one.name in asleep else one for one in models)

    def findings(self, account: Account) -> Iterator[Finding]:
        asleep = sleeping(account)
        failing = [model for model in asleep if cannot_wake(account, model)]
        self._failing_since = {
            model: self._failing_since.get(model, account.steady_time) for model in failing
        }
        for model, note in asleep.items():
            # The stand-in also fails a request that its backend rejects, so the watchdog's own load has the last word.
            waited = account.steady_time - self._failing_since.get(model, account.steady_time)
            if model in self._wake_errors or waited >= CONFIRM_CYCLES * self._settings.interval:
                why = self._wake_errors.get(model, "Triton's log says why")
                summary = f"`{model}` is asleep and could not be woken, so its requests fail: {why}."
                remedy = "Mend what keeps it from loading. Its next request then wakes it."
                yield Finding(
                    f"wake_failed:{model}", "wake_failed", "critical", summary, remedy, models=(model,)
                )
            if (watch := self._files.get(model)) and watch.since == note.since and watch.changed:
                what = f"The files of `{model}` have changed while it sleeps ({watch.changed})"
                summary = f"{what}. Its next request deploys edits to its served versions."
                remedy = f"Load `{model}` now to check the change, or put the old files back."
                yield Finding(
                    f"sleep_at_risk:files:{model}",
                    "sleep_at_risk",
                    "warning",
                    summary,
                    remedy,
                    models=(model,),
                )
        if asleep:
            yield from _lack_of_room(asleep, account.free)

    def _of(self, model: str) -> SleepHistory:
        return self._history.get(model) or SleepHistory()

    def _follow(self, account: Account, model: str, history: SleepHistory, note: Note | None) -> None:
        metrics = account.observation.metrics
        if (seconds := metrics.wake_seconds.get(model) if metrics else None) not in (
            None,
            history.last_wake_seconds,
        ):
            history.load_seconds = history.last_wake_seconds = seconds
        if note and note.since != history.since:
            history.since, history.freed, history.digest = note.since, {}, note.digest
        elif note is None and history.since is not None:
            # A sleep that is shorter than the wait before it is not worth a slow answer.
            wait = (self._settings.sleep_idle_after or 0) * 2**history.short_sleeps
            is_short = account.time - history.since < wait
            history.short_sleeps = min(history.short_sleeps + 1, MOST_DOUBLINGS) if is_short else 0
            history.since, history.freed = None, {}

    def _check_files(self, account: Account, model: str, note: Note) -> _FileWatch:
        """Contents are read only when sizes or times have changed."""
        watch = self._files.get(model)
        watch = watch if watch and watch.since == note.since else _FileWatch(note.since)
        if note.digest is None or account.host.server is None or account.steady_time < watch.next_scan:
            return watch
        began = time.monotonic()
        quick = unchanged.scan(account, model, note.outside_paths, read_contents=False)
        watch.next_scan = account.steady_time + (time.monotonic() - began) / SCAN_TIME_SHARE
        if (mark := quick.digest + (quick.unreadable or "")) != watch.quick_digest:
            scan = unchanged.scan(account, model, note.outside_paths)
            watch.quick_digest = mark
            watch.changed = scan.unreadable or (None if scan.digest == note.digest else scan.changed)
        return watch


def _too_large(note: Note, free: Sizes) -> bool:
    return any(room.MARGIN * size > free[name] for name, size in note.need.items() if name in free)


def _lack_of_room(asleep: dict[str, Note], free: Sizes) -> Iterator[Finding]:
    needed: Counter[str] = Counter()
    for note in asleep.values():
        needed.update(note.need)
    for resource in needed.keys() & free.keys():
        here = {model: note for model, note in asleep.items() if note.need.get(resource)}
        alone = [model for model, note in here.items() if _too_large(note, {resource: free[resource]})]
        if alone or needed[resource] > free[resource]:
            what = (
                f"{listed(alone)} may fail to wake"
                if alone
                else "The sleeping models cannot all wake at once"
            )
            summary = (
                f"{what}: together they need {format_size(needed[resource])} of {describe(resource)}, "
                f"and {format_size(max(free[resource], 0))} is free."
            )
            remedy = "Raise the limit, or unload models that this server need not serve."
            yield Finding(
                f"sleep_at_risk:room:{resource}",
                "sleep_at_risk",
                "warning",
                summary,
                remedy,
                models=tuple(alone or here),
            )
