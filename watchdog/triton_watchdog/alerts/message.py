"""One thing to tell a sink."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from triton_watchdog.core.findings import Finding, Kind

Event = Literal["firing", "escalated", "reminder", "resolved", "test"]


@dataclass(frozen=True, slots=True)
class Message:
    event: Event
    finding: Finding
    time: float
    started: float  # when the cause began
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # the same in every attempt to deliver it
    previous: Finding | None = None  # as in the last message about this alert
    others: tuple["Message", ...] = ()  # sent as one message with this one, which is the most urgent

    @property
    def parts(self) -> list["Message"]:
        """One for each finding."""
        return [replace(self, others=()), *self.others]

    @property
    def alert_key(self) -> tuple[str, float]:
        """The same from `firing` to `resolved`."""
        return self.finding.id, self.started


def combined(parts: Sequence[Message]) -> Message:
    return replace(parts[0], others=tuple(parts[1:]))


@dataclass(frozen=True, slots=True)
class Origin:
    """What every message says about where it comes from."""

    server: str
    runbook_url: str | None
    labels: Mapping[str, str] = field(default_factory=dict)

    def runbook(self, kind: Kind) -> str:
        return f"{self.runbook_url or 'docs/runbook.md'}#{kind}"
