"""The named columns of numbers that every format is read into."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Floats, Indices
from triton_watchdog.readers.headings import Role, meaning

MAX_SERIES = 2000
MEMORY = "memory"  # the name of a signal that a format knows to be memory in use


@dataclass(frozen=True, eq=False)
class Signal:
    """One quantity of one thing over time, in the order of the file."""

    name: str  # a column's heading or a metric's name
    time: Floats
    values: Floats
    labels: Mapping[str, str] = field(default_factory=dict)
    in_bytes: bool = False  # each value came with its unit
    is_size: bool = True  # unless the values came with another unit, such as %
    unit: float | None = None  # in bytes, where the format implies it
    process_start: Floats | None = None
    limit: Floats | None = None  # in bytes, where each value came with one
    part_of: str | None = None  # the `holder` label of the signal that includes this one
    column: tuple[str, ...] = ()  # other names that --column knows it by
    remark: str | None = None  # for the user, if this signal is used
    problem: UserError | None = None  # why it cannot be used

    @property
    def role(self) -> Role:
        return meaning(self.name).role


def check_series_count(count: int) -> None:
    if count > MAX_SERIES:
        raise UserError(f"it has more than {MAX_SERIES:,} series, the limit; split it")


def every_step(time: Floats, step: float | None) -> Floats:
    """--step wins over the times of a file."""
    return np.unique(time, return_inverse=True)[1].astype(np.float64) * step if step else time


def in_time_order(time: Floats, values: Floats) -> Indices:
    """The rows to keep so that time rises strictly: of those at one time, the last with a value."""
    order = np.lexsort((np.isfinite(values), time))
    return order[np.diff(time[order], append=np.inf) > 0]


def aligned(signal_time: Floats, values: Floats, time: Floats) -> Floats:
    """The signal's latest value at each of these times; unknown once it is two steps old."""
    keep = in_time_order(signal_time, values)
    signal_time, values = signal_time[keep], values[keep]
    if not len(keep):
        return np.full(len(time), np.nan)
    latest = np.searchsorted(signal_time, time, side="right") - 1
    step = np.median(np.diff(signal_time)) if len(keep) > 1 else np.inf
    return np.where((latest >= 0) & (time - signal_time[latest] <= 2 * step), values[latest], np.nan)
