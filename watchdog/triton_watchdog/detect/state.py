"""What the detector remembers of a series from one judgement to the next."""

from dataclasses import dataclass

from triton_watchdog.verdicts import Driver, Verdict

BEATS_TO_CONFIRM = 12  # a series is judged this many times in `confirm_after`


@dataclass(frozen=True, slots=True)
class Beat:
    """The moment of a judgement. Beats are numbered from the first sample; a gap skips some."""

    confirm_after: float
    previous: int
    number: int

    def every(self, beats: int) -> bool:
        """True once in so many beats."""
        return self.number // beats != self.previous // beats


@dataclass(frozen=True, slots=True)
class Term:
    """So many bytes for each second, request or load of these models."""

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


@dataclass(frozen=True, slots=True)
class Growth:
    """Growth as one window showed it."""

    start: float
    end: float
    terms: tuple[Term, ...]
    cause: Cause
    bytes: float
    wobble: float  # the scatter about the fit, in bytes
    clarity: float  # the growth in standard errors


@dataclass(frozen=True, slots=True)
class Forecast:
    """Bytes per hour."""

    bytes_per_hour: float
    slowest: float
    fastest: float
    idle: float | None
    loaded: float | None


@dataclass(frozen=True, slots=True)
class State:
    verdict: Verdict = "warming_up"
    born: float | None = None  # when the present holder of the memory was first seen
    growth: Growth | None = None  # while the verdict is `leak` or `growing`, or growth is sustained
    forecast: Forecast | None = None
    sustained: bool = False
    loaded_bytes: float | None = None  # the level once loading was over
    freed_below: float | None = None  # while memory is retained: the level under which it no longer is
