"""A finding is something that a person should know."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import AfterValidator

from triton_watchdog.core.kinds import KINDS, Rules
from triton_watchdog.core.redaction import Redacted
from triton_watchdog.core.units import DAY
from triton_watchdog.core.verdicts import Driver

Severity = Literal["info", "warning", "critical"]
SEVERITY_RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}
INCIDENTS_KEPT_FOR = 30 * DAY


def _known(kind: str) -> str:
    if kind not in KINDS:
        raise ValueError(f"unknown kind: {kind}")
    return kind


Kind = Annotated[str, AfterValidator(_known)]


@dataclass(frozen=True, slots=True)
class CodeLine(Redacted):
    file: str  # relative to the model's folder
    number: int
    text: str


@dataclass(frozen=True, slots=True)
class Frame:
    library: str  # its file's name
    function: str | None = None  # None where the library has no symbol for it


@dataclass(frozen=True, slots=True)
class Package:
    name: str  # of an installed distribution, as pip knows it
    version: str


Change = Literal["version", "files", "config", "triton", "revision"]


@dataclass(frozen=True, slots=True)
class Deploy:
    """A load that changed what runs. For a new Triton the versions are Triton's, and for a revision the pods'."""

    model: str | None
    version: str | None
    previous_version: str | None
    time: float
    change: Change = "version"

    @property
    def label(self) -> str:
        what = {"files": "new files", "config": "new config", "triton": f"Triton {self.version}"}
        return what.get(self.change, f"{self.change} {self.version}")


@dataclass(frozen=True, slots=True)
class Finding(Redacted):
    """Each field is a key of the public JSON. All text is plain, and may hold anything a user named."""

    id: str  # the same for as long as the cause lasts, also across restarts of the watchdog
    kind: Kind
    severity: Severity
    summary: str
    remedy: str
    since: float | None = None
    series: tuple[str, ...] = ()  # the first one leads
    models: tuple[str, ...] = ()  # the suspect, else the candidates, else the models affected
    evidence: tuple[str, ...] = ()
    driver: Driver | None = None
    suspect: str | None = None
    bytes_per_hour: float | None = None
    seconds_to_limit: float | None = None
    growth_share: float | None = None  # its part of all the growth under its limit, from 0 to 1
    last_known: bool = False  # Triton is down or the model is unloaded, so nothing in it is current
    holder: str | None = None  # the Python object that keeps the memory, from the probe
    line: CodeLine | None = None  # where that object grows, or the call that leaks
    outlook: str | None = None  # the last sentence about growth: how long is left, or why that is unknown
    allocated_by: tuple[Frame, ...] = ()  # the native stack behind most of it, innermost first
    package: Package | None = None  # the library that keeps the memory; `line` is then the model's call to it
    deploy: Deploy | None = None  # with which the growth began
    title: str | None = None  # a headline, where its kind and its models do not make one
    noticed: float | None = None  # for a death that nobody watched: it came between `since` and this

    @property
    def rules(self) -> Rules:
        return KINDS[self.kind]

    @property
    def is_event(self) -> bool:
        """It is over when it is raised, although it is shown for a while."""
        return self.rules.nature == "event" or (self.rules.nature == "outage" and self.severity != "critical")

    @property
    def is_sent_once(self) -> bool:
        """With no reminder and no `resolved`."""
        return self.is_event or self.rules.nature == "notice"

    @property
    def is_failing_now(self) -> bool:
        """A model fails its clients already, which is worse than any forecast."""
        is_serving = self.rules.about in (None, "serving") and self.seconds_to_limit is None
        return self.severity == "critical" and bool(self.models) and is_serving

    def is_related_to(self, other: "Finding") -> bool:
        """Whether they share a series or a model. Triton's death concerns them all."""
        shared = {*self.series, *self.models} & {*other.series, *other.models}
        return bool(shared) or "death" in (self.rules.about, other.rules.about)

    def with_outlook_said(self) -> "Finding":
        """The last step in making a finding, since the outlook can change until then."""
        return replace(self, summary=f"{self.summary} {self.outlook}") if self.outlook else self


@dataclass(frozen=True, slots=True)
class Incident(Finding):
    """A finding that has ended, a death or an action, as it was reported at its worst."""

    until: float | None = None
    worst_at: float | None = None
    memory_bytes: float | None = None  # of its leading series, at that time


def by_urgency(findings: Iterable[Finding], *, is_down: bool = False) -> tuple[Finding, ...]:
    """While Triton `is_down`, that comes first. Leaks under one limit have one time left, so their share decides."""

    def key(one: Finding) -> tuple[float, ...]:
        says_down = is_down and one.rules.about == "death" and one.severity != "info"
        left = math.inf if one.seconds_to_limit is None else one.seconds_to_limit
        rank, share = SEVERITY_RANK[one.severity], one.growth_share or 0
        is_blind = one.kind == "blind_source"
        return not says_down, -rank, one.last_known, not one.is_failing_now, left, -share, is_blind

    return tuple(sorted(findings, key=key))
