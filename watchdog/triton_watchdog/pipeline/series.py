"""One watched series: what was last read of it, and what the detector makes of it."""

import math
from dataclasses import dataclass, field, replace

from triton_watchdog.core.samples import Reading
from triton_watchdog.core.units import HOUR
from triton_watchdog.core.verdicts import Event, SeriesReport
from triton_watchdog.detect.decide import next_state
from triton_watchdog.detect.state import State
from triton_watchdog.detect.tick import Tick
from triton_watchdog.history.history import History

_PROCESSES_KEPT = 50
_RECYCLES_KEPT = 10


@dataclass(slots=True)
class Seen:
    """The part of a series that changes with every sample."""

    samples: int = 0
    time: float | None = None
    memory_bytes: float | None = None
    limit_bytes: float | None = None
    beats_missed: int = 0  # ticks since it was last read

    def note(self, reading: Reading, time: float, samples: int) -> None:
        limit = reading.limit_bytes
        self.samples += samples
        self.time, self.memory_bytes, self.beats_missed = time, reading.memory_bytes, 0
        self.limit_bytes = limit if limit is not None and 0 < limit < math.inf else None


@dataclass(slots=True)
class Series:
    """The part that changes rarely; `revision` counts how often."""

    name: str
    model: str | None = None
    processes: list[tuple[float, float]] = field(default_factory=list)  # (first seen, process_start)
    state: State = field(default_factory=State)
    events: tuple[Event, ...] = ()
    revision: int = 0
    restarted_at: float | None = None
    recycled_at: tuple[float, ...] = ()

    def identify(self, reading: Reading, now: float, time: float) -> None:
        """Notes who holds the memory. `now` is on the history's clock, and `time` on the wall's."""
        start = reading.process_start
        replaced = (
            start is not None and start == start and (not self.processes or self.processes[-1][1] != start)
        )
        if replaced and start is not None:
            self.restarted_at = time if self.processes else None
            self.processes = [*self.processes, (now, start)][-_PROCESSES_KEPT:]
        if replaced or reading.model != self.model:
            self.model = reading.model
            self.revision += 1

    def note_recycle(self, time: float) -> None:
        if time not in self.recycled_at:
            self.recycled_at = (*self.recycled_at, time)[-_RECYCLES_KEPT:]
            self.revision += 1

    def update_verdict(self, history: History, tick: Tick, time: float) -> None:
        started = self.processes[-1][0] if len(self.processes) > 1 else 0
        state = next_state(
            self.state, history.past(self.name, self.model, started), tick, bool(self.processes)
        )
        if state.verdict != self.state.verdict:
            self.events = (*self.events, Event(time, state.verdict))
        if state != self.state:
            self.state = state
            self.revision += 1

    def report(self, seen: Seen) -> SeriesReport:
        state, growth, forecast = self.state, self.state.growth, self.state.forecast
        retained = None
        if state.loaded_bytes is not None and seen.memory_bytes is not None:
            retained = max(seen.memory_bytes - state.loaded_bytes, 0)
        leaked_for = None
        if state.confirmed_by and self.events and seen.time is not None:
            leaked_for = state.confirmed_by.seconds + max(seen.time - self.events[-1].time, 0)
        recent, horizon = state.recent_pace(leaked_for)
        report = SeriesReport(
            self.name,
            seen.samples,
            seen.time,
            seen.memory_bytes,
            seen.limit_bytes,
            state.verdict,
            retained_bytes=retained,
            recent_bytes_per_hour=recent,
            recent_horizon_seconds=horizon,
            sustained=state.sustained,
            events=self.events,
            leaked_for_seconds=leaked_for,
            restarted_at=self.restarted_at,
            recycled_at=self.recycled_at,
        )
        if growth is None or forecast is None:
            return replace(report, bytes_per_hour=recent) if state.verdict == "growing" else report
        return replace(
            report,
            driver=growth.cause.driver,
            suspect=growth.cause.suspect,
            candidates=growth.cause.candidates,
            bytes_per_request=growth.cause.bytes_per_request,
            bytes_per_load=growth.cause.bytes_per_load,
            bytes_per_failure=growth.cause.bytes_per_failure,
            bytes_per_hour=forecast.bytes_per_hour,
            bytes_per_hour_range=(forecast.slowest, forecast.fastest),
            idle_bytes_per_hour=_per_hour(growth.idle_per_second),
            loaded_bytes_per_hour=_per_hour(growth.loaded_per_second),
        )


def _per_hour(per_second: float | None) -> float | None:
    return None if per_second is None else per_second * HOUR
