"""Decides what one sink is told, and when. No I/O and no clock."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

from triton_watchdog.alerts.message import Event, Message
from triton_watchdog.core.findings import SEVERITY_RANK, Finding, Severity
from triton_watchdog.core.units import DAY, HOUR
from triton_watchdog.core.words import all_match

CRITICAL_REMINDERS = 6  # for each reminder of a warning
MAX_FLAP_DOUBLINGS = 6
REMEMBER_CLOSED = DAY
RETRY_UNDELIVERED = HOUR


@dataclass(frozen=True, slots=True)
class Rules:
    min_severity: Severity
    remind_after: float
    resolve_after: float  # how long a finding must stay away to be resolved
    start_grace: float  # how long findings may take to reappear after the watchdog starts
    mutes: tuple[str, ...] = ()

    def wants(self, finding: Finding) -> bool:
        # A change to the server is no problem, but whoever hears of warnings should know of it.
        severity: Severity = "warning" if finding.kind == "action_done" else finding.severity
        if SEVERITY_RANK[severity] < SEVERITY_RANK[self.min_severity]:
            return False
        return not self._muted(finding)

    def _muted(self, finding: Finding) -> bool:
        mutes = (mute.partition(":") for mute in self.mutes)
        globs = [glob or "*" for kind, _, glob in mutes if kind in ("*", finding.kind)]
        return all_match(finding.models or ("",), globs)


@dataclass(slots=True)
class Alert:
    """A finding that the sink has been told of."""

    finding: Finding  # as in the last message
    started: float
    told: float  # when the last message was queued
    closed: float | None = None
    flaps: int = 0
    unheard: bool = False  # the last message never arrived


class Lifecycle:
    def __init__(self, rules: Rules, stored: Iterable[Alert] = ()) -> None:
        self._rules = rules
        # A restart is how a wrong URL gets fixed, so what never arrived fires anew.
        self._alerts = {alert.finding.id: alert for alert in stored if not alert.unheard}
        self._not_seen_since_start = set(self._alerts)
        self._missing_since: dict[str, float] = {}
        self._current: dict[str, Finding] = {}

    @property
    def alerts(self) -> list[Alert]:
        return list(self._alerts.values())

    def update(
        self, findings: Sequence[Finding], now: float, silenced: Container[str] = (), *, complete: bool = True
    ) -> list[Message]:
        """The messages that are due. Unless the findings are `complete`, a missing one may not have ended."""
        self._forget_the_future(now)
        self._current = {finding.id: finding for finding in findings}
        messages = [self._on_present(one, now, one.id in silenced) for one in self._current.values()]
        if complete:
            missing = [alert for alert in self.alerts if alert.finding.id not in self._current]
            messages += [self._on_absent(alert, findings, now) for alert in missing]
        return [message for message in messages if message]

    def open_alerts(self, now: float) -> list[Message]:
        """A reminder of each, with today's figures under the severity and models that the sink knows."""
        messages = []
        for alert in self.alerts:
            if alert.closed is None:
                sent, current = alert.finding, self._current.get(alert.finding.id, alert.finding)
                finding = replace(current, severity=sent.severity, models=sent.models)
                messages.append(Message("reminder", finding, now, alert.started))
        return messages

    def mark_undelivered(self, message: Message) -> None:
        if alert := self._alerts.get(message.finding.id):
            alert.unheard = True

    def take_back(self, message: Message) -> None:
        """For a message that will not be sent after all. The alert is then as the sink last heard of it."""
        if alert := self._alerts.get(message.finding.id):
            if message.previous:
                alert.finding = message.previous
            else:
                del self._alerts[message.finding.id]

    def _forget_the_future(self, now: float) -> None:
        """After the clock steps back, a wait starts again instead of lasting until the clock catches up."""
        self._missing_since = {key: min(since, now) for key, since in self._missing_since.items()}
        for alert in self._alerts.values():
            alert.told, alert.closed = min(alert.told, now), alert.closed and min(alert.closed, now)

    def _on_present(self, finding: Finding, now: float, silenced: bool) -> Message | None:
        self._not_seen_since_start.discard(finding.id)
        self._missing_since.pop(finding.id, None)
        if silenced or not self._rules.wants(finding):
            return None
        alert = self._alerts.get(finding.id)
        event = self._event_due(alert, finding, now)
        if event is None:
            return None
        previous = alert.finding if alert and alert.closed is None else None
        if alert is None or alert.closed is not None:
            started = now if finding.since is None else finding.since
            alert = Alert(finding, started, now, flaps=alert.flaps + 1 if alert else 0)
            self._alerts[finding.id] = alert
        alert.finding, alert.told, alert.unheard = finding, now, False
        return Message(event, finding, now, alert.started, previous=previous)

    def _event_due(self, alert: Alert | None, finding: Finding, now: float) -> Event | None:
        if alert is None:
            return "firing"
        if finding.is_sent_once and finding.since != alert.finding.since:
            return "firing"  # it has happened again
        if alert.closed is not None:
            return None if finding.is_sent_once else "firing"
        if SEVERITY_RANK[finding.severity] > SEVERITY_RANK[alert.finding.severity]:
            return "escalated"
        if alert.unheard and now - alert.told >= RETRY_UNDELIVERED:
            return "firing"
        period = self._rules.remind_after / (CRITICAL_REMINDERS if finding.severity == "critical" else 1)
        return "reminder" if not finding.is_sent_once and now - alert.told >= period else None

    def _on_absent(self, alert: Alert, findings: Sequence[Finding], now: float) -> Message | None:
        finding = alert.finding
        if alert.closed is not None:
            if now - alert.closed > REMEMBER_CLOSED:
                del self._alerts[finding.id]
            return None
        if any(other.kind in finding.rules.becomes and other.is_related_to(finding) for other in findings):
            self._missing_since.pop(finding.id, None)
            return None
        wait = self._rules.resolve_after * 2 ** min(alert.flaps, MAX_FLAP_DOUBLINGS)
        if finding.id in self._not_seen_since_start:
            wait = max(wait, self._rules.start_grace)
        if now - self._missing_since.setdefault(finding.id, now) < wait:
            return None
        self._not_seen_since_start.discard(finding.id)
        del self._missing_since[finding.id]
        alert.closed = now
        return None if finding.is_sent_once else Message("resolved", finding, now, alert.started)
