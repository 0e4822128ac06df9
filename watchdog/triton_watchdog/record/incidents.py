"""Keeps ended findings, deaths and actions, each at its worst and with the points of its chart."""

from collections import Counter
from collections.abc import Callable
from dataclasses import fields, replace

from triton_watchdog.core.findings import INCIDENTS_KEPT_FOR, SEVERITY_RANK, Finding, Incident
from triton_watchdog.core.report import Report
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.record.chart_data import ChartData, series_to_chart
from triton_watchdog.record.snapshot import Snapshot
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store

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
        self._open: dict[str, Incident] = {}  # each current finding, at its worst
        self._saved_at: dict[str, float] = {}
        # The report is saved far more often than an open incident, so it has the last figures before a kill.
        if (last := Snapshot(store).report.load()) and last.time:
            self._open = self._at_their_worst(last, last.time)
        self.incidents = self._ended()

    def trace(self, identity: str, until: float) -> Trace | None:
        """Safe to call from any thread."""
        incident = next((one for one in self.incidents if (one.id, one.until) == (identity, until)), None)
        data = incident and self._chart_slot(_key(incident)).load()
        return data.to_trace() if data else None

    def update(self, report: Report, now: float, trace_of: TraceSource) -> None:
        current = self._at_their_worst(report, now)
        was_open = {key: one for key, one in self._stored.items() if one.until is None} | self._open
        changed = {key: one for key, one in current.items() if self._is_due(key, one, now)}
        for key in was_open.keys() - current.keys():
            changed[key] = _ending(was_open[key], self._last_seen or now)
        expired = {key for key, one in self._stored.items() if now - (one.until or now) > INCIDENTS_KEPT_FOR}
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
        self._open, self._last_seen = current, now
        self._saved_at = {key: time for key, time in self._saved_at.items() if key in current}

    def _at_their_worst(self, report: Report, now: float) -> dict[str, Incident]:
        series = {one.name: one for one in report.series}
        current: dict[str, Incident] = {}
        for finding in report.findings:
            key, lead = _key(finding), series.get(finding.series[0]) if finding.series else None
            before, latest = self._open.get(key) or self._stored.get(key), _as_incident(finding, lead, now)
            if before:
                current[key] = self._worse(before, latest, lead, now)
            elif _is_worth_keeping(finding) and len(current) < MAX_INCIDENTS:
                current[key] = latest
        return current

    def _worse(self, before: Incident, latest: Incident, lead: SeriesReport | None, now: float) -> Incident:
        """The higher severity, and then the more memory. A new process inherits a leak, but not its figures."""
        restarted = lead.restarted_at if lead and latest.rules.about == "growth" else None
        has_lost_its_process = bool(restarted and before.worst_at and before.worst_at < restarted)
        is_inherited = has_lost_its_process and now - (restarted or 0) < self._confirm_after
        is_same_series = before.series[:1] == latest.series[:1]
        holds_less = is_same_series and (latest.memory_bytes or 0) < (before.memory_bytes or 0)
        if _names_its_cause(latest) and not _names_its_cause(before) and not has_lost_its_process:
            holds_less = False  # the probe may answer only after the peak
        rise = SEVERITY_RANK[latest.severity] - SEVERITY_RANK[before.severity]
        is_milder = rise < 0 or (rise == 0 and (holds_less or is_inherited))
        if not is_milder and (before.last_known or not latest.last_known):
            return latest
        # What happened to the old process is over, and is listed while the finding goes on.
        return _ending(before, (before.worst_at or now) if has_lost_its_process else None)

    def _is_due(self, key: str, incident: Incident, now: float) -> bool:
        if key not in self._saved_at or abs(now - self._saved_at[key]) >= self._confirm_after:
            return True
        stored = self._stored.get(key, incident)
        has_news = incident.is_event and stored.summary != incident.summary
        return has_news or (stored.severity, stored.until) != (incident.severity, incident.until)

    def _new_chart(
        self, incident: Incident, report: Report, now: float, trace_of: TraceSource
    ) -> ChartData | None:
        """It ends at the incident's worst, so it is drawn again only when that has moved."""
        key, since, end = _key(incident), incident.since or now, incident.worst_at or now
        earlier = self._chart_slot(key).load()
        if earlier and key in self._stored and self._stored[key].worst_at == incident.worst_at:
            return None
        name = earlier.name if earlier and not incident.series else series_to_chart(incident, report.series)
        leaks = (one.since for one in report.series if one.name == name and one.verdict == "leak")
        began = min([since, *filter(None, leaks)])
        lead_up = max(end - began, LEAD_UP * self._confirm_after)
        trace = trace_of(name, now - began + lead_up) if name else None
        if trace is None:
            return None
        # A row sums up many samples, and the one that holds the peak may reach past it.
        row_starts = trace.time - trace.details.get("clock", 0) + trace.details.get("clock_first", 0)
        trace = trace.select(row_starts.round(2) <= round(end, 2))
        # A series that expired and came back has lost the history that the earlier chart has.
        if not len(trace.time) or (earlier and trace.time[0] > since):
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


def _names_its_cause(finding: Finding) -> bool:
    return bool(finding.line or finding.allocated_by)


def _as_incident(finding: Finding, lead: SeriesReport | None, now: float) -> Incident:
    values = {field.name: getattr(finding, field.name) for field in fields(Finding)}
    worst_at = finding.since if finding.kind == "server_died" else now
    return _ending(
        Incident(**values, worst_at=worst_at, memory_bytes=lead.memory_bytes if lead else None), None
    )


def _ending(incident: Incident, until: float | None) -> Incident:
    if incident.is_event:
        until = incident.noticed or incident.since
    elif until is not None:
        until = max(until, incident.since or 0)  # the clock may have stepped back
    return replace(incident, until=until)
