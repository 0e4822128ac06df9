"""The geometry of one series' chart. Every coordinate is a percentage, from the left and from the top."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triton_watchdog.core.dates import date, is_date
from triton_watchdog.core.findings import Deploy
from triton_watchdog.core.samples import Floats, Trace
from triton_watchdog.core.units import DAY, HOUR, MIB, MINUTE
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.web.view import is_rising

_TIME_STEPS = (
    *((count, 1, "s") for count in (1, 2, 5, 10, 30)),
    *((count, MINUTE, "min") for count in (1, 2, 5, 10, 20, 30)),
    *((count, HOUR, "h") for count in (1, 2, 3, 6, 12)),
    *((count, DAY, "d") for count in (1, 2, 7, 14, 30, 90, 365)),
)
MAX_RESTART_MARKS = 20


@dataclass(frozen=True, slots=True)
class Tick:
    position: float
    label: str


@dataclass(frozen=True, slots=True)
class Chart:
    memory: str  # this and the next three are SVG paths
    trend: str
    forecast: str
    forecast_range: str
    idle: list[tuple[float, float]]  # left and width
    restarts: list[float]
    limit: float | None  # None also when it lies too far above to draw
    end: float  # where the samples end and the forecast begins
    moment: float | None  # when an incident began
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    deploys: list[Tick]


@dataclass(frozen=True, slots=True)
class _Frame:
    start: float
    stop: float
    low: float
    high: float

    def x(self, time: float) -> float:
        return round(100 * float(time - self.start) / (self.stop - self.start), 1)

    def y(self, size: float) -> float:
        return round(100 * float(self.high - size) / (self.high - self.low), 1)

    def path(self, *points: tuple[float, float]) -> str:
        return "M" + "L".join(f"{self.x(time):g} {self.y(size):g}" for time, size in points)


def draw(
    series: SeriesReport,
    trace: Trace,
    columns: int,
    *,
    with_forecast: bool = True,
    moment: float | None = None,
    deploys: Sequence[Deploy] = (),
) -> Chart | None:
    """Its size depends on `columns` alone, however long the trace. None without two samples."""
    known = np.isfinite(trace.memory_bytes)
    time, memory = trace.time[known], trace.memory_bytes[known]
    if len(time) < 2:
        return None
    end, level = float(time[-1]), float(memory[-1])
    slope = (series.bytes_per_hour or 0) / HOUR if with_forecast and is_rising(series) else 0.0
    ahead = _horizon(series, end - float(time[0])) if slope else 0.0
    low, high = _size_range(series, float(memory.min()), max(float(memory.max()), level + slope * ahead))
    frame = _Frame(float(time[0]), end + ahead, low, high)
    restarts = _restarts(trace)

    trend = forecast = forecast_range = ""
    if slope:
        this_run = time >= (restarts[-1] if len(restarts) else time[0])
        if this_run.any():
            began = max(time[this_run][0], end - (level - memory[this_run].min()) / slope)
            trend = frame.path((began, level - slope * (end - began)), (end, level))
        forecast = frame.path((end, level), (frame.stop, level + slope * ahead))
        if series.bytes_per_hour_range:
            edges = ((frame.stop, level + rate / HOUR * ahead) for rate in series.bytes_per_hour_range)
            forecast_range = frame.path((end, level), *edges) + "Z"

    # One for each moment, such as a new Triton under all models, and in place of the restart that it brought.
    marks = {
        frame.x(one.time): one.label if one.change == "triton" else f"{one.model}: {one.label}"
        for one in deploys[-MAX_RESTART_MARKS:]
        if frame.start <= one.time <= end
    }
    near = max(100 * float(np.diff(time).max()) * 2 / (frame.stop - frame.start), 1)
    lefts = [frame.x(restart) for restart in restarts[-MAX_RESTART_MARKS:]]
    limit = series.limit_bytes
    return Chart(
        memory=_memory_path(time, memory, frame, columns),
        trend=trend,
        forecast=forecast,
        forecast_range=forecast_range,
        idle=[
            (frame.x(start), round(frame.x(stop) - frame.x(start), 1))
            for start, stop in idle_windows(trace, series.suspect, time[0], end, columns)
        ],
        restarts=[left for left in lefts if all(abs(left - mark) > near for mark in marks)],
        limit=frame.y(limit) if limit and low <= limit <= high else None,
        end=frame.x(end),
        moment=None if moment is None else frame.x(min(max(moment, frame.start), frame.stop)),
        x_ticks=_time_ticks(frame, end),
        y_ticks=_size_ticks(frame),
        deploys=[Tick(*mark) for mark in marks.items()],
    )


def idle_windows(
    trace: Trace, model: str | None, start: float, stop: float, columns: int
) -> list[tuple[float, float]]:
    """When `model`, or else every model, had no request. Unknown is not idle."""
    totals = [trace.requests[model]] if model and model in trace.requests else list(trace.requests.values())
    busy = np.zeros(len(trace.time) - 1, dtype=bool)
    seen = busy.copy()
    for total in totals:
        change = np.diff(total)
        busy |= np.abs(change) > 0
        seen |= np.isfinite(change)
    if trace.pending is not None and model not in trace.requests:
        busy |= trace.pending[1:] > 0
    idle = seen & ~busy & ~_gaps(trace.time)
    edges = np.flatnonzero(np.diff(idle, prepend=False, append=False))
    windows = np.clip(trace.time[edges], start, stop).reshape(-1, 2)
    wide_enough = windows[:, 1] - windows[:, 0] >= (stop - start) / columns
    return [(float(left), float(right)) for left, right in windows[wide_enough]]


def _horizon(series: SeriesReport, span: float) -> float:
    """Up to the limit, unless that would squeeze the history into a corner."""
    left = series.seconds_to_limit
    return max(1.1 * left, span / 10) if left is not None and left <= 2 * span else span / 3


def _size_range(series: SeriesReport, low: float, high: float) -> tuple[float, float]:
    # Zoomed in far enough, the noise of a healthy series would look like a leak.
    least = 2 * MIB if is_rising(series) else max(high / 4, 16 * MIB)
    spare = max(0.0, least - (high - low)) / 2
    low, high = low - spare, high + spare
    limit = series.limit_bytes
    if limit and limit - low <= 4 * (high - low):
        high = max(high, limit)
    margin = (high - low) / 12
    return max(0.0, low - margin), max(high + margin, least)


def _restarts(trace: Trace) -> Floats:
    if trace.process_start is None:
        return np.empty(0)
    known = np.isfinite(trace.process_start)
    moments: Floats = trace.time[known][1:][np.diff(trace.process_start[known]) != 0]
    return moments


def _gaps(time: Floats) -> np.ndarray:
    """Steps far longer than both of their neighbours. Old history is coarser, which is no gap."""
    steps = np.diff(time)
    if len(steps) < 2:
        return np.zeros(len(steps), dtype=bool)
    around = np.pad(steps, 1)
    gaps: np.ndarray = steps > np.maximum(5 * np.maximum(around[:-2], around[2:]), (time[-1] - time[0]) / 50)
    return gaps


def _memory_path(time: Floats, memory: Floats, frame: _Frame, columns: int) -> str:
    """Each column keeps its lowest and highest sample, so that no spike is lost."""
    after_gap = np.concatenate(([True], _gaps(time)))
    column = np.floor((time - time[0]) / (time[-1] - time[0]) * columns)
    first = np.flatnonzero(after_gap | (np.diff(column, prepend=-1) > 0))
    last = np.append(first[1:], len(time)) - 1
    lows, highs = np.minimum.reduceat(memory, first), np.maximum.reduceat(memory, first)
    rising = memory[last] >= memory[first]
    steps = []
    for begins, left, right, enters, leaves in zip(
        after_gap[first].tolist(),
        time[first].tolist(),
        time[last].tolist(),
        np.where(rising, lows, highs).tolist(),
        np.where(rising, highs, lows).tolist(),
        strict=True,
    ):
        step = frame.path((left, enters), (right, leaves)) if right > left else frame.path((left, enters))
        steps.append(step if begins else "L" + step[1:])
    return "".join(steps)


def _time_ticks(frame: _Frame, end: float) -> list[Tick]:
    """Round clock times in UTC. A log with no dates is counted from its last sample."""
    span = frame.stop - frame.start
    fitting = (step for step in _TIME_STEPS if step[0] * step[1] >= span / 4.5)
    count, seconds, unit = next(fitting, (math.ceil(span / 4 / DAY), DAY, "d"))
    step, has_dates = count * seconds, is_date(frame.start) and is_date(frame.stop)
    origin = 0 if has_dates else end

    def label(index: int) -> str:
        if not has_dates:
            return f"{index * count:+} {unit}" if index else "end"
        if index * step % DAY:
            return date(index * step, "%H:%M:%S" if step < MINUTE else "%H:%M")
        return date(index * step, "%d %b" if step < 365 * DAY else "%b %Y").removeprefix("0")

    indices = range(math.ceil((frame.start - origin) / step), math.floor((frame.stop - origin) / step) + 1)
    return [Tick(frame.x(origin + index * step), label(index)) for index in indices]


def _size_ticks(frame: _Frame) -> list[Tick]:
    in_gib = frame.high >= 1024 * MIB and frame.high - frame.low >= 400 * MIB
    size, unit = (1024 * MIB, "GiB") if in_gib else (MIB, "MiB")
    rough = (frame.high - frame.low) / size / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    indices = range(math.ceil(frame.low / size / step), math.floor(frame.high / size / step) + 1)
    return [Tick(frame.y(index * step * size), f"{index * step:g} {unit}") for index in indices]
