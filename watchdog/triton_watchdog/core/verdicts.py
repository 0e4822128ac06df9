"""What the detector says about one series."""

from dataclasses import dataclass
from typing import Literal

# Of a new release against the last one: it grows far faster, or as that one did before it levelled off.
Standing = Literal["far_past", "like_its_warm_up"]
Verdict = Literal["warming_up", "stable", "growing", "retention", "backlog", "leak"]
WORST_FIRST: tuple[Verdict, ...] = ("leak", "growing", "backlog", "retention", "warming_up", "stable")
Driver = Literal["requests", "time", "reloads", "failures"]
BY_REQUESTS = ("requests", "failures")  # the drivers that stop when a model is idle


@dataclass(frozen=True, slots=True)
class Event:
    """A change of verdict, at the time it could first be known."""

    time: float
    verdict: Verdict


@dataclass(frozen=True, slots=True)
class SeriesReport:
    """Each field is a key of the public JSON. None is unknown."""

    name: str
    samples: int = 0
    last_seen: float | None = None
    memory_bytes: float | None = None
    limit_bytes: float | None = None
    verdict: Verdict = "warming_up"
    driver: Driver | None = None
    suspect: str | None = None
    candidates: tuple[str, ...] = ()
    bytes_per_request: float | None = None
    bytes_per_load: float | None = None
    bytes_per_hour: float | None = None
    bytes_per_hour_range: tuple[float, float] | None = None
    idle_bytes_per_hour: float | None = None
    loaded_bytes_per_hour: float | None = None
    seconds_to_limit: float | None = None
    seconds_to_limit_range: tuple[float, float] | None = None
    recent_bytes_per_hour: float | None = None  # of lasting growth of any shape, whatever the verdict
    recent_horizon_seconds: float | None = None  # how far ahead that pace can be trusted; None is no bound
    recent_seconds_to_limit: float | None = None  # at that pace, if the limit lies within the horizon
    retained_bytes: float | None = None  # held above the level after loading
    sustained: bool = False  # clear growth that is not slowing, whether or not it is confirmed yet
    events: tuple[Event, ...] = ()
    leaked_for_seconds: float | None = None  # from the start of the growth that showed the leak
    bytes_per_failure: float | None = None
    restarted_at: float | None = None  # when its process was last replaced
    recycled_at: tuple[float, ...] = ()  # when the last few recycles of its own model began
    gone: bool | None = None  # it ends before its log does

    @property
    def since(self) -> float | None:
        """When the current verdict began."""
        return self.events[-1].time if self.events else None
