"""What a finding about memory is about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.findings import Deploy, Finding
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.explain.knowledge import ServerFacts


@dataclass(frozen=True, slots=True)
class Place:
    """Where the memory is held."""

    name: str  # as it reads in a sentence
    # `total` is Triton's container or GPU; other programs may use a `shared_total`. None: a series from a file.
    holder: Literal["server", "stub", "client", "total", "shared_total"] | None = None
    memory: Literal["host", "gpu"] | None = None
    model: str | None = None


@dataclass(frozen=True, slots=True)
class Reload:
    """What a reload of one model would cost."""

    size: float = 0  # of its second copy, in the subject's kind of memory
    ensembles: Sequence[str] = ()  # that are down while it is unloaded
    has_backfired: bool = False  # earlier ones have left more behind than it could free
    version: str | None = None  # the one that is served


@dataclass(frozen=True, slots=True)
class Subject:
    """One cause: the series that show it, the first of them leading, and what is known around them."""

    series: Sequence[SeriesReport]
    place: Place
    models: tuple[str, ...] = ()  # the suspect, else the candidates
    limit_name: str = "limit"
    fullness: float | None = None  # of that limit
    facts: ServerFacts = field(default_factory=ServerFacts)
    others: Sequence[Finding] = ()  # what else was found about this server
    diagnosis: Diagnosis | None = None
    reloads: Mapping[str, Reload] = field(default_factory=dict)  # by model
    notes: tuple[str, ...] = ()
    deploy: Deploy | None = None  # that the growth began with
    on_trial: Deploy | None = None  # since the leak was confirmed, and not yet shown to leak or not to

    @property
    def lead(self) -> SeriesReport:
        return self.series[0]

    @property
    def soonest(self) -> SeriesReport:
        timed = [one for one in self.series if one.seconds_to_limit is not None]
        return min(timed, key=lambda one: one.seconds_to_limit or 0, default=self.lead)

    @property
    def headroom(self) -> float | None:
        limit = self.soonest.limit_bytes
        return None if limit is None or self.fullness is None else limit * (1 - self.fullness)

    @property
    def stall(self) -> Finding | None:
        """The stall whose waiting requests may be what this memory holds."""
        for one in self.others:
            if one.kind != "model_stalled":
                continue
            if self.place.holder is None:
                if self.lead.name in one.series:
                    return one
            elif not self.models or set(one.models) & set(self.models):
                return one
        return None
