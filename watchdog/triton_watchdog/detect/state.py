"""What the detector remembers of a series from one run to the next."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from triton_watchdog.core.verdicts import Driver, Verdict
from triton_watchdog.detect import thresholds


@dataclass(frozen=True, slots=True)
class Term:
    """So many bytes for each second, request, failure or load of these models."""

    driver: Driver
    models: tuple[str, ...]
    bytes_each: float


@dataclass(frozen=True, slots=True)
class Cause:
    """As much as the data can tell of what drives growth."""

    driver: Driver | None = None
    suspect: str | None = None
    candidates: tuple[str, ...] = ()
    bytes_per_request: float | None = None
    bytes_per_load: float | None = None
    bytes_per_failure: float | None = None


@dataclass(frozen=True, slots=True)
class Growth:
    """Growth as one window showed it."""

    start: float
    end: float
    terms: tuple[Term, ...]
    cause: Cause
    bytes: float
    noise: Annotated[float, Field(alias="wobble")]  # the scatter about the fit, in bytes
    persistence: float  # the share of the scatter that carries over from one bin to the next
    largest_step: float  # the largest rise that came at once and not with the driver
    level: float  # the memory in use at the start
    counted: bool  # whether request counts were known
    lasted: float  # seconds from the first of the growth to the last
    idle_per_second: float | None = None
    loaded_per_second: float | None = None  # set with each forecast
    steps: int = 0  # how many, if they are the evidence
    under_dips: bool = False  # whether it shows only once they are taken out

    @property
    def signal_to_noise(self) -> float:
        return self.bytes / self.noise

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def fits_in(self, seconds: float) -> bool:
        """Whether a window of this width is about as wide as the growth, or wider."""
        return seconds >= 0.9 * self.seconds


@dataclass(frozen=True, slots=True)
class Forecast:
    """Bytes per hour."""

    bytes_per_hour: float
    slowest: float
    fastest: float


@dataclass(frozen=True, slots=True)
class Pace:
    """Recent growth of any shape."""

    bytes_per_hour: float
    horizon: float  # how many seconds ahead it can be trusted
    steady: bool  # whether it has hardly slowed

    @property
    def reach(self) -> float:
        """In proportion to the growth that it foresees."""
        return self.bytes_per_hour * self.horizon


@dataclass(frozen=True, slots=True)
class State:
    verdict: Verdict = "warming_up"
    started: Annotated[float, Field(alias="born")] = 0  # when the present process was first seen
    growth: Growth | None = None  # while the verdict is `leak` or `growing`, or growth is sustained
    confirmed_by: Annotated[Growth | None, Field(alias="first_proof")] = None  # while the verdict is `leak`
    forecast: Forecast | None = None
    sustained: bool = False
    has_served: bool = False  # whether this process has had a request
    loaded_bytes: float | None = None  # the level once loading was over
    freed_below: float | None = None  # while memory is retained: the level under which it no longer is
    bytes_per_queued: float | None = None  # while there is a backlog
    pace: Pace | None = None
    before_fall: tuple[float, float] | None = None  # `started` and the level, while a fall may yet be a dip

    def recent_pace(self, leaked_for: float | None) -> tuple[float | None, float | None]:
        """Bytes per hour, and how many seconds ahead they can be trusted."""
        pace, forecast = self.pace, self.forecast
        is_outrun = pace and forecast and pace.bytes_per_hour > thresholds.SPED_UP * forecast.fastest
        if forecast and self.growth and self.sustained and not is_outrun:
            horizon = thresholds.HORIZON * (leaked_for or self.growth.seconds)
            return forecast.bytes_per_hour, max(horizon, thresholds.NEAR) if leaked_for else horizon
        return (pace.bytes_per_hour, pace.horizon) if pace else (None, None)
