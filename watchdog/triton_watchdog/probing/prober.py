"""Chooses which growing model to ask, asks it on a thread of its own, and keeps the diagnoses."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import structlog

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.holders import holder
from triton_watchdog.accounting.limits import HOST
from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import Process
from triton_watchdog.core.units import HOUR, MIB
from triton_watchdog.core.verdicts import BY_REQUESTS, SeriesReport
from triton_watchdog.probing.attribution import attribute
from triton_watchdog.probing.conclusion import conclude
from triton_watchdog.probing.reply import Reply
from triton_watchdog.probing.sockets import ProbeError, ask
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store

# How long the probe watches: a share of confirm_after, within these seconds.
WATCH_SHARE, SHORTEST_WATCH, LONGEST_WATCH = 1 / 15, 4, 600
ATTRIBUTION = 3  # times as long, at most, for the line of a leak with no holder
MAX_DOUBLINGS = 3  # of the time until the next question, and of the time to watch while nothing is found
NEAR_LIMIT = 6 * HOUR  # growth that would reach the limit this soon is asked about whatever its verdict
# A new leak's alert waits for its first diagnosis for this share of confirm_after, or these seconds if more.
# It never waits for more than a share of the time that is left.
HOLD_SHARE, SHORTEST_HOLD, HOLD_SHARE_OF_TIME_LEFT = 1 / 3, 30, 1 / 20
LEAST_ROOM = 64 * MIB  # with less, the probe's own memory could cause the OOM kill
REASONS = ("leak", "growing", "retention")  # to ask, the most urgent first

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Known:
    """About one series. It holds for as long as the stub that gave it lives."""

    diagnosis: Diagnosis
    stub: tuple[int, int]  # PID and start ticks
    reason: str | None  # for the last question
    asked_at: float
    repeats: int = 0  # earlier questions for the same reason


class Prober:
    """Without a folder it asks nothing."""

    def __init__(self, folder: Path | None, confirm_after: float, store: Store | None = None) -> None:
        self._folder, self._confirm_after = folder, confirm_after
        # Kept across restarts, or a cache that was known to be bounded would page until it is asked again.
        self._slot = Slot(store or Store(None), "probe", dict[str, _Known])
        self._known = (self._slot.load() or {}) if folder else {}
        self.diagnoses = {name: known.diagnosis for name, known in self._known.items()}  # by series
        self._answered: dict[str, _Known] = {}  # written by the thread, and read once it has ended
        self._awaited: set[str] = set()
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()

    def update(self, account: Account, series: Sequence[SeriesReport]) -> None:
        """Never waits: it takes in an answer that has come, and starts the next question if one is due."""
        if self._folder is None:
            return
        is_asking = bool(self._thread and self._thread.is_alive())
        answered = {} if is_asking else self._answered
        known = _still_valid(self._known | answered, series, account)
        answered.clear()
        if known != self._known:
            self._known, self.diagnoses = known, {name: one.diagnosis for name, one in known.items()}
            self._slot.save(known)
        askable, now = [one for one in series if account.living_stubs(_model(one))], account.time
        self._awaited = {one.name for one in askable if self._is_awaited(one, now)}
        idle = {name for name, model in account.models.items() if not model.latest_requests}
        growing = (one for one in askable if one.driver not in BY_REQUESTS or _model(one) not in idle)
        due = [one for one in growing if self._is_due(one, now)]
        if due and not is_asking and account.free.get(HOST, LEAST_ROOM) >= LEAST_ROOM:
            model = _model(min(due, key=self._turn))
            stubs = [stub for stub in account.stubs(model) if not stub.zombie]
            arguments = self._folder, [one for one in due if _model(one) == model], stubs, now
            self._thread = threading.Thread(target=self._ask, args=arguments, name="probe", daemon=True)
            self._thread.start()

    def hold_back(self, findings: Sequence[Finding]) -> tuple[Finding, ...]:
        """Lowers a new leak to `info` for a moment, so that its alert has the line, or is not sent for a cache."""
        note = "The alert waits until the probe has looked inside the model."
        return tuple(
            replace(one, severity="info", evidence=(*one.evidence, note))
            if one.kind == "leak" and self._awaited.intersection(one.series[:1])
            else one
            for one in findings
        )

    def close(self) -> None:
        """Hangs up, which makes the probe stop and put everything back."""
        self._stop.set()

    def _is_awaited(self, series: SeriesReport, now: float) -> bool:
        known = self._known.get(series.name)
        if series.verdict != "leak" or (known and (known.reason == "leak" or known.diagnosis.holder)):
            return False
        longest = max(HOLD_SHARE * self._confirm_after, SHORTEST_HOLD)
        if series.seconds_to_limit is not None:
            longest = min(longest, HOLD_SHARE_OF_TIME_LEFT * series.seconds_to_limit)
        return series.since is not None and 0 <= now - series.since < longest

    def _turn(self, series: SeriesReport) -> tuple[float, int]:
        """Whoever has waited longest goes first, so that no model keeps the others from being asked."""
        known, reason = self._known.get(series.name), _reason(series)
        return known.asked_at if known and known.reason == reason else 0, REASONS.index(reason or "")

    def _is_due(self, series: SeriesReport, now: float) -> bool:
        reason, known = _reason(series), self._known.get(series.name)
        if reason is None or known is None:
            return reason is not None
        if reason != known.reason and reason != "growing":
            return True  # what grew while the model warmed up need not be what leaks
        if reason == "retention":
            return False
        cause = known.diagnosis.cause
        wait = self._confirm_after / (3 if cause in ("cache", "unknown") else 1)
        # A cache keeps an alert quiet, so it is checked as often as at first.
        doublings = 0 if cause == "cache" else min(known.repeats, MAX_DOUBLINGS)
        return not 0 <= now - known.asked_at < wait * 2.0**doublings

    def _ask(self, folder: Path, series: list[SeriesReport], stubs: list[Process], now: float) -> None:
        before = self._known.get(series[0].name)
        misses = before.repeats + 1 if before and not _is_complete(before.diagnosis) else 0
        # After a miss another instance is tried, and for longer, since a leak can be rare.
        stub = sorted(stubs, key=lambda one: -(one.memory_bytes or 0))[misses % len(stubs)]
        seconds = max(self._confirm_after * WATCH_SHARE, SHORTEST_WATCH) * 2 ** min(misses, MAX_DOUBLINGS)
        seconds = min(seconds, LONGEST_WATCH)
        reply, problem = None, None
        try:
            reply = ask(folder, stub, seconds, self._stop)
        except ProbeError as error:
            problem = str(error)
        for one in series:
            found = Diagnosis("unknown", now, problem=problem)
            if reply:
                found = conclude(reply, on_gpu=bool(holder(one.name).gpu), time=now, instances=len(stubs))
            if (
                reply
                and _needs_attribution(one, found)
                and (leaks := _per_request(one, reply, seconds, len(stubs)))
            ):
                try:
                    sites = ask(
                        folder, stub, min(ATTRIBUTION * seconds, LONGEST_WATCH), self._stop, leaks=leaks
                    )
                    found = attribute(found, sites, leaks)
                except ProbeError as error:
                    found = replace(found, problem=str(error))
            log.info("probe", series=one.name, cause=found.cause, holder=found.holder, problem=problem)
            answer = _Known(found, stub.identity, _reason(one), now)
            self._answered[one.name] = _merged(self._known.get(one.name), answer)


def _needs_attribution(series: SeriesReport, found: Diagnosis) -> bool:
    """Only a confirmed leak is explained, since bounded caches and garbage also outlive their requests."""
    is_open = found.cause in ("native", "unreached", "unknown") or (
        found.cause == "holder" and not found.line
    )
    return series.verdict == "leak" and series.driver != "time" and not holder(series.name).gpu and is_open


def _is_complete(diagnosis: Diagnosis) -> bool:
    return diagnosis.cause in ("allocator", "cache") or diagnosis.line is not None


def _per_request(series: SeriesReport, reply: Reply, seconds: float, instances: int) -> float | None:
    """The readings took half of the `seconds`."""
    served = (reply.readings[-1].requests - reply.readings[0].requests) * instances
    if not served:
        return None
    return series.bytes_per_request or (series.bytes_per_hour or 0) / HOUR * seconds / 2 / served


def _merged(old: _Known | None, new: _Known) -> _Known:
    """Finding no growth this time does not outdate what was found before, if the leak had no chance to show."""
    if old is None:
        return new
    new = replace(new, repeats=old.repeats + 1 if old.reason == new.reason else 0)
    before, now = old.diagnosis, new.diagnosis
    if before.line and not now.line and now.holder == before.holder and old.reason == new.reason == "leak":
        return replace(new, diagnosis=before, stub=old.stub)
    if now.cause not in ("unknown", "allocator") or before.cause == "unknown":
        return new
    if before.cause == "cache":
        stands = not now.requests and not now.problem
    else:
        stands = not now.requests or (before.cause == "holder" and old.reason == new.reason == "leak")
    return replace(new, diagnosis=before, stub=old.stub) if stands else new


def _still_valid(known: dict[str, _Known], series: Sequence[SeriesReport], now: Account) -> dict[str, _Known]:
    """New instances may have new code, and a cache that has filled must not excuse the next growth."""
    kept = {}
    for one in (one for one in series if one.name in known):
        identities = now.living_stubs(_model(one))
        has_filled = known[one.name].diagnosis.cause == "cache" and _reason(one) is None
        if not has_filled and (not identities or known[one.name].stub in identities):
            kept[one.name] = known[one.name]
    return kept


def _reason(series: SeriesReport) -> str | None:
    if series.verdict in REASONS:
        return series.verdict
    left = series.recent_seconds_to_limit
    return "growing" if series.sustained or (left is not None and left < NEAR_LIMIT) else None


def _model(series: SeriesReport) -> str:
    """The model whose stubs may hold it. A GPU's total is used where the driver names no process."""
    place = holder(series.name)
    return place.model or (series.suspect if place.gpu and not place.role else None) or ""
