"""The few points of a trace that an incident keeps, to draw its chart after the series is gone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from triton_watchdog.accounting.holders import CONTAINER, holder
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import SERVER_ROLE
from triton_watchdog.core.samples import Floats, Trace
from triton_watchdog.core.verdicts import SeriesReport

MAX_POINTS = 160
MAX_MODELS = 3
_OPTIONAL = ("limit_bytes", "process_start", "pending")


@dataclass(frozen=True, slots=True)
class ChartData:
    name: str
    columns: dict[str, list[float]]
    requests: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, trace: Trace, models: Sequence[str]) -> Self:
        """Keeps the ends, and the highest point of each stretch: the peak is what ran into the limit."""
        trace = replace(trace, memory_bytes=trace.details.get("max_bytes", trace.memory_bytes))
        stretches = np.array_split(np.arange(len(trace.time)), min(len(trace.time), MAX_POINTS - 2))
        peaks = (rows[np.nan_to_num(trace.memory_bytes[rows]).argmax()] for rows in stretches)
        kept = np.unique([0, *peaks, len(trace.time) - 1])
        columns = {name: getattr(trace, name) for name in ("time", "memory_bytes", *_OPTIONAL)}
        named = [model for model in models if model in trace.requests] or list(trace.requests)
        return cls(
            trace.name,
            {name: values[kept].round(3).tolist() for name, values in columns.items() if values is not None},
            {model: trace.requests[model][kept].tolist() for model in named[:MAX_MODELS]},
        )

    def to_trace(self) -> Trace:
        columns = _arrays(self.columns)
        limit, start, pending = (columns.get(name) for name in _OPTIONAL)
        time, memory = columns["time"], columns["memory_bytes"]
        return Trace(self.name, time, memory, limit, start, pending, _arrays(self.requests))


def series_to_chart(finding: Finding, series: Sequence[SeriesReport]) -> str | None:
    """Its leading series. Failing that, its one model's, and for a death the whole server's."""
    if finding.series:
        return finding.series[0]
    of_its_models = [one for one in series if holder(one.name).model in finding.models]
    choices = [one.name for one in sorted(of_its_models, key=lambda one: -(one.memory_bytes or 0))]
    if finding.rules.about == "death":
        choices.insert(len(choices) if len(finding.models) == 1 else 0, CONTAINER)
    if finding.models or finding.rules.about == "death":
        choices.append(f"host/{SERVER_ROLE}")  # where a model with no process of its own lives
    names = {one.name for one in series}
    return next((name for name in choices if name in names), None)


def _arrays(columns: dict[str, list[float]]) -> dict[str, Floats]:
    return {name: np.array(values, dtype=float) for name, values in columns.items()}
