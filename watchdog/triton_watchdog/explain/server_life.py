"""Notices that Triton died, and says whether memory killed it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from triton_watchdog.accounting.holders import holder
from triton_watchdog.accounting.limits import Limit
from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.findings import Frame
from triton_watchdog.core.observation import HostSample, Observation
from triton_watchdog.core.units import format_size
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.core.words import quoted
from triton_watchdog.explain.allocations import at_death

AT_THE_LIMIT = 0.9
MIN_KEPT_SECONDS = 120  # so that a scrape and a sink both see it
MAX_GAP_SECONDS = 600  # after a longer gap the kernel's counters may tell of any other process
HEAP_WORTH_NAMING = 0.25  # of the memory in use. With less, the memory was elsewhere, as in Python's objects


@dataclass(slots=True)
class LastSeen:
    """The server process, as it was last seen."""

    identity: list[int]
    time: float
    answered: bool = False
    container_kills: int | None = None
    machine_kills: int | None = None
    is_shared: bool = False
    fullness: float | None = None
    growing: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    used_bytes: float = 0


@dataclass(slots=True)
class Death:
    time: float
    oom: str  # confirmed, likely or unknown
    evidence: list[str]
    growing: list[str]
    models: list[str]
    back_at: float | None = None
    heap: str | None = None  # a sentence on what held most of it
    allocated_by: tuple[Frame, ...] = ()
    last_seen: float | None = None  # alive; `time` is when it was first seen dead
    was_asked: bool = False  # it ended while /triton/livez asked for a restart


@dataclass(slots=True)
class ServerLife:
    """Stored, so that a death is also noticed across a restart of the watchdog."""

    seen: LastSeen | None = None
    death: Death | None = None
    failed_starts: int = 0
    deaths: int = 0

    @property
    def is_starting(self) -> bool:
        return self.seen is not None and not self.seen.answered

    @property
    def is_down(self) -> bool:
        return self.death is not None and self.death.back_at is None

    def update(
        self,
        seen: Observation,
        series: Sequence[SeriesReport],
        around: Limit | None,
        keep_for: float,
        killed: Mapping[str, Diagnosis],
        *,
        was_asked: bool = False,
        is_thrashing: bool = False,
    ) -> None:
        """A death is remembered for `keep_for` seconds after Triton is back."""
        host, now, answers = seen.host, seen.time, seen.triton_answers
        if host:
            identity = [host.server.pid, host.server.start_ticks] if host.server else None
            if self.seen and self.seen.identity != identity:
                self._record_death(self.seen, host, now, killed, was_asked)
                answers = answers and identity is not None  # the reply may be the dead server's last
            if identity:
                answered = answers or bool(self.seen and self.seen.answered)
                kills = host.container_oom_kills, host.machine_oom_kills
                fullness = around.fullness if around and around.limit else None
                # Growth stalls while it thrashes, which says nothing of what brought it there.
                last, used = self.seen, around.used if around else 0
                growth = (last.growing, last.models) if last and is_thrashing else _growing(series)
                self.seen = LastSeen(
                    identity, now, answered, *kills, host.container_is_shared, fullness, *growth, used
                )
        if answers:
            self.failed_starts = 0
            if self.death and self.death.back_at is None:
                self.death.back_at = now
        back_at = self.death.back_at if self.death else None
        if back_at is not None and abs(now - back_at) > max(keep_for, MIN_KEPT_SECONDS):
            self.death, self.deaths = None, 0

    def _record_death(
        self, seen: LastSeen, host: HostSample, now: float, killed: Mapping[str, Diagnosis], was_asked: bool
    ) -> None:
        self.seen, self.death = (
            None,
            Death(now, *_oom_verdict(seen, host, now, was_asked), seen.growing, seen.models),
        )
        self.death.last_seen, self.death.was_asked = seen.time, was_asked and self.death.oom == "unknown"
        role = max(killed, key=lambda role: killed[role].allocated_bytes, default=None)
        if role and killed[role].allocated_bytes >= HEAP_WORTH_NAMING * seen.used_bytes:
            self.death.heap, self.death.allocated_by = at_death(role, killed[role]), killed[role].allocated_by
        if seen.answered:
            self.deaths += 1
        else:
            self.failed_starts, self.deaths = self.failed_starts + 1, 0


def _growing(series: Sequence[SeriesReport]) -> tuple[list[str], list[str]]:
    """The three fastest-growing series in words, and the models behind them."""
    rising = [
        one
        for one in series
        if ((one.verdict in ("leak", "growing") and one.bytes_per_hour) or one.recent_bytes_per_hour or 0) > 0
        and (one.verdict == "leak" or holder(one.name).role)
        and not holder(one.name).client
    ]
    rising.sort(
        key=lambda one: (
            holder(one.name).role is None,
            -(one.bytes_per_hour or one.recent_bytes_per_hour or 0),
        )
    )
    names = (holder(one.name).model or one.suspect for one in rising)
    return [_growth(one) for one in rising[:3]], list(dict.fromkeys(filter(None, names)))[:3]


def _growth(series: SeriesReport) -> str:
    place, rate = holder(series.name), series.bytes_per_hour or series.recent_bytes_per_hour or 0
    who = quoted(place.model) if place.model else place.role or "the total"
    cause = f" because of {quoted(series.suspect)}" if series.suspect and not place.model else ""
    level = f", to {format_size(series.memory_bytes)}" if series.memory_bytes else ""
    return f"{who} ({'GPU' if place.gpu else 'host'} memory) by {format_size(rate)}/h{cause}{level}"


def _oom_verdict(seen: LastSeen, host: HostSample, now: float, was_asked: bool) -> tuple[str, list[str]]:
    def rose(before: int | None, after: int | None) -> bool | None:
        is_recent = abs(now - seen.time) <= MAX_GAP_SECONDS
        return after > before if is_recent and before is not None and after is not None else None

    in_cgroup = rose(seen.container_kills, host.container_oom_kills)
    on_machine = rose(seen.machine_kills, host.machine_oom_kills)
    was_full = (seen.fullness or 0) >= AT_THE_LIMIT
    level = [f"When last seen it used {seen.fullness:.0%} of its memory limit."] if seen.fullness else []
    if in_cgroup:
        verdict = "likely" if seen.is_shared else "confirmed"
        return verdict, ["The kernel counted an OOM kill in Triton's cgroup as it died.", *level]
    # A restarted container has a new cgroup, so a counter that did not rise proves nothing by itself.
    if on_machine and (was_full or in_cgroup is None or host.server):
        return "likely", ["The kernel counted an OOM kill on this machine as Triton died.", *level]
    if was_asked and on_machine is False:  # a restart is due only when it is nearly full
        return "unknown", ["The kernel counted no OOM kill.", *level]
    if was_full:
        return "likely", level
    if on_machine is False:
        return "unknown", ["The kernel counted no OOM kill: it may have crashed, or been stopped.", *level]
    return "unknown", level
