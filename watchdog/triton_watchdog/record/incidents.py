"""Keeps ended findings, deaths and actions, each with the points of its chart."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import fields

from triton_watchdog.core.findings import SEVERITY_RANK, Finding, Incident
from triton_watchdog.core.report import Report
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import DAY
from triton_watchdog.record.chart_data import ChartData, series_to_chart
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store

KEPT_FOR = 30 * DAY
MAX_INCIDENTS = 200  # ended ones; as many may be open
LEAD_UP = 4  # a chart starts at least this many times confirm_after before its incident
_PREFIX = "incidents/"

TraceSource = Callable[[str, float], Trace | None]  # the last so many seconds of a series


class IncidentLog:
    """A finding is stored as soon as it is raised, since its series or the watchdog may not outlast it."""

    def __init__(self, store: Store, confirm_after: float, last_sample: float | None) -> None:
        self._store, self._confirm_after, self._last_seen = store, confirm_after, last_sample
        loaded = {key: Slot(store, key, Incident).load() for key in store.keys(_PREFIX)}
        self._stored = {key: incident for key, incident in loaded.items() if incident}
        self._worst: dict[str, Finding] = {}  # of each current finding, the latest at its highest severity
        self._saved_at: dict[str, float] = {}
        self.incidents = self._ended()

    def trace(self, identity: str, until: float) -> Trace | None:
        """Safe to call from any thread."""
        incident = next((one for one in self.incidents if (one.id, one.until) == (identity, until)), None)
        data = incident and self._chart_slot(_key(incident)).load()
        return data.to_trace() if data else None

    def update(self, report: Report, now: float, trace_of: TraceSource) -> None:
        current = self._current(report.findings)
        was_open = {key for key, one in self._stored.items() if one.until is None} | self._worst.keys()
        changed = {
            key: _as_incident(one, None) for key, one in current.items() if self._is_due(key, one, now)
        }
        for key in was_open - current.keys():
            changed[key] = _as_incident(self._worst.get(key) or self._stored[key], self._last_seen or now)
        expired = {key for key, one in self._stored.items() if now - (one.until or now) > KEPT_FOR}
        if changed or expired:
            charts = {key: self._new_chart(one, report, now, trace_of) for key, one in changed.items()}
            with self._store.transaction():
                for key, incident in changed.items():
                    self._stored[key], self._saved_at[key] = incident, now
                    Slot(self._store, key, Incident).save(incident)
                    if chart := charts[key]:
                        self._chart_slot(key).save(chart)
                self._delete(expired)
                while surplus := self._surplus():
                    self._delete({surplus})
            self.incidents = self._ended()
        self._worst, self._last_seen = current, now
        self._saved_at = {key: time for key, time in self._saved_at.items() if key in current}

    def _current(self, findings: Sequence[Finding]) -> dict[str, Finding]:
        current: dict[str, Finding] = {}
        for finding in findings:
            key = _key(finding)
            before = self._worst.get(key) or self._stored.get(key)
            if before and (_rank(finding) < _rank(before) or (finding.last_known and not before.last_known)):
                current[key] = before
            elif before or (_is_worth_keeping(finding) and len(current) < MAX_INCIDENTS):
                current[key] = finding
        return current

    def _is_due(self, key: str, finding: Finding, now: float) -> bool:
        if key not in self._saved_at or abs(now - self._saved_at[key]) >= self._confirm_after:
            return True
        stored = self._stored.get(key, finding)
        return stored.severity != finding.severity or (finding.is_event and stored.summary != finding.summary)

    def _new_chart(
        self, incident: Incident, report: Report, now: float, trace_of: TraceSource
    ) -> ChartData | None:
        earlier, since = self._chart_slot(_key(incident)).load(), incident.since or now
        name = earlier.name if earlier and not incident.series else series_to_chart(incident, report.series)
        trace = (
            trace_of(name, now - since + max(now - since, LEAD_UP * self._confirm_after)) if name else None
        )
        # A series that expired and came back has lost the history that the earlier chart has.
        if trace is None or not len(trace.time) or (earlier and trace.time[0] > since):
            return None
        return ChartData.of(trace, incident.models)

    def _surplus(self) -> str | None:
        """The oldest of the commonest kind, so that routine actions cannot push out an OOM kill."""
        ended = {key: one for key, one in self._stored.items() if one.until is not None}
        if len(ended) <= MAX_INCIDENTS:
            return None
        counts = Counter(one.kind for one in ended.values())
        return min(ended, key=lambda key: (-counts[ended[key].kind], ended[key].until))

    def _delete(self, keys: set[str]) -> None:
        for key in keys:
            del self._stored[key]
            Slot(self._store, key, Incident).delete()
            self._chart_slot(key).delete()

    def _ended(self) -> tuple[Incident, ...]:
        """The newest first."""
        ended = [one for one in self._stored.values() if one.until is not None]
        return tuple(sorted(ended, key=lambda one: (one.until, one.since or 0), reverse=True))

    def _chart_slot(self, key: str) -> Slot[ChartData]:
        return Slot(self._store, f"charts/{key}", ChartData)


def _key(finding: Finding) -> str:
    """A finding that returns with the same start, after a gap or a restart, is the same incident."""
    return f"{_PREFIX}{finding.id}@{finding.since or 0:.3f}"


def _is_worth_keeping(finding: Finding) -> bool:
    return finding.severity != "info" or finding.kind == "leak" or finding.is_event


def _rank(finding: Finding) -> int:
    return SEVERITY_RANK[finding.severity]


def _as_incident(finding: Finding, until: float | None) -> Incident:
    if until is not None:
        until = max(until, finding.since or 0)  # the clock may have stepped back
    values = {field.name: getattr(finding, field.name) for field in fields(Finding)}
    return Incident(**values, until=finding.since if finding.is_event else until)
