"""What `soak` reports. Each field of each class is a key of the public JSON."""

from dataclasses import dataclass
from typing import Literal

from triton_watchdog.commands.soak.baseline import Change
from triton_watchdog.core.report import Report
from triton_watchdog.web.headline import Headline

Outcome = Literal["pass", "fail", "inconclusive"]
EXIT_CODES: dict[Outcome, int] = {"pass": 0, "fail": 1, "inconclusive": 2}
_TONES: dict[Outcome, str] = {"pass": "ok", "fail": "critical", "inconclusive": "warning"}


@dataclass(frozen=True, slots=True)
class SmallestLeak:
    memory: Literal["host", "gpu"]
    bytes: int  # over the whole run
    model: str  # the busiest
    bytes_per_request: int


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Outcome
    reason: str
    command_exit_code: int
    load_seconds: float
    idle_seconds: float
    confirm_after: float
    requests: dict[str, int]
    smallest_leaks: tuple[SmallestLeak, ...]
    failed_requests: dict[str, int]
    baseline: tuple[Change, ...] | None


@dataclass(frozen=True, slots=True)
class SoakReport(Report):
    soak: Result | None = None


def headline_of(result: Result) -> Headline:
    """A run can fail, or test nothing, with no finding to show for it."""
    return Headline(f"{result.outcome.upper()}: {result.reason}", _TONES[result.outcome])
