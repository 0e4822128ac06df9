"""What the history takes in: live samples one at a time, or a whole trace at once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triton_watchdog.core.verdicts import SeriesReport

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

COUNTERS = ("requests", "loads", "failures")  # each has a running total for each model
COUNT_SERIES = "count/"  # begins the name of a series whose unit is not bytes

# What the daemon knows of a row beside its means. The clock is its own: seconds since its first sample.
ROW_DETAILS = (
    "samples",
    "min_bytes",
    "max_bytes",
    "clock",
    "clock_first",
    "clock_last",
    "counted",
    "resets",
    "restarts",
)


@dataclass(frozen=True, slots=True)
class Reading:
    """One series at one moment."""

    memory_bytes: float
    limit_bytes: float | None = None
    process_start: float | None = None  # changes when the holder of the memory is replaced
    model: str | None = None  # set when the holder works for this model alone, as a Python stub does


@dataclass(frozen=True, slots=True)
class Sample:
    """One server at one moment. A series or model that is absent is unknown, never zero."""

    time: float
    readings: Mapping[str, Reading]
    requests: Mapping[str, float] = field(default_factory=dict)  # running totals, which may restart
    loads: Mapping[str, float] = field(default_factory=dict)  # running totals
    pending: float | None = None
    failures: Mapping[str, float] = field(default_factory=dict)  # those of the `requests` that failed


@dataclass(frozen=True, slots=True)
class Origin:
    """How the daemon that recorded a trace treated it."""

    confirm_after: float
    model: str | None = None  # as in Reading
    report: SeriesReport | None = None  # at the last row


@dataclass(frozen=True, slots=True)
class Trace:
    """One series over time. Every array is as long as `time`, which rises strictly; NaN is unknown."""

    name: str
    time: Floats
    memory_bytes: Floats
    limit_bytes: Floats | None = None
    process_start: Floats | None = None
    pending: Floats | None = None
    requests: Mapping[str, Floats] = field(default_factory=dict)
    loads: Mapping[str, Floats] = field(default_factory=dict)
    part_of: str | None = None  # the series that includes this one, as a GPU does its processes
    # From the daemon: ROW_DETAILS, and `requests_first:<model>`, `requests_last:<model>` and so for each counter.
    details: Mapping[str, Floats] = field(default_factory=dict)
    origin: Origin | None = None
    failures: Mapping[str, Floats] = field(default_factory=dict)  # those of the `requests` that failed
    log_end: float | None = None  # where its log goes on without it

    @property
    def counters(self) -> dict[str, Mapping[str, Floats]]:
        return {kind: getattr(self, kind) for kind in COUNTERS}

    def with_report_from(self, series: Iterable[SeriesReport]) -> "Trace":
        """The daemon's final report of it, which also draws on the rest of the server."""
        report = next((one for one in series if one.name == self.name), None)
        return replace(self, origin=replace(self.origin, report=report)) if self.origin and report else self

    def select(self, rows: Mask) -> "Trace":
        def selected(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: values[rows] for key, values in value.items()}
            return value[rows] if isinstance(value, np.ndarray) else value

        return Trace(*(selected(getattr(self, field.name)) for field in fields(self)))
