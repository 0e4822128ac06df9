"""Wires the pipeline to the store, the sinks, the actions and the web server."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import structlog

from triton_watchdog.actions.service import ActionService
from triton_watchdog.alerts.notifier import Notifier
from triton_watchdog.alerts.silences import Silences
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.faults import Faults
from triton_watchdog.core.findings import Finding, by_urgency
from triton_watchdog.core.report import DaemonReport
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import format_duration
from triton_watchdog.heap.table import Heap
from triton_watchdog.pipeline.cycle import Pipeline
from triton_watchdog.record.incidents import IncidentLog
from triton_watchdog.record.snapshot import SnapshotWriter
from triton_watchdog.schedule import Schedule
from triton_watchdog.storage.store import Store
from triton_watchdog.web.server import WebServer

SAVE_EVERY = 25  # seconds; a crash may lose at most a minute
STALLED_AFTER_INTERVALS = 5
MIN_STALLED_AFTER = 30  # seconds
HEARTBEAT_SECONDS = 30
STOP_TIMEOUT = 0.8  # seconds for each part to stop; all must fit in five
WATCHING = "watching the server"

log = structlog.get_logger()


class Daemon:
    def __init__(self, settings: Settings, bad_settings: Sequence[str] = ()) -> None:
        self._settings = settings
        self._report = DaemonReport(settings.name, (), ())
        self._web = WebServer(settings.address, self, settings.runbook_url, settings.expose_page)
        self._store = Store(settings.state_path)
        self._pipeline = Pipeline(
            settings, interval=settings.interval, confirm_after=settings.confirm_after, store=self._store
        )
        self._notifier = Notifier(settings, self._store)
        self._actions = ActionService(settings, self._store, self._pipeline.fresh_account)
        self._schedule = Schedule(self._cycle, settings.interval)
        self._silences = Silences(settings.state_path)
        self._incidents = IncidentLog(self._store, settings.confirm_after, self._pipeline.tracker.latest_time)
        self._snapshot = SnapshotWriter(self._store, settings)
        self._errors = Faults()
        self._shown_errors: dict[str, Finding] = {}
        self._own_findings: dict[str, list[Finding]] = {"settings": _setting_findings(bad_settings)}
        self._cycling = threading.Lock()
        self._finished_at, self._saved_at = time.monotonic(), -math.inf

    def run(self, stop: threading.Event, heartbeat: Callable[[], None] = lambda: None) -> None:
        """`heartbeat` is called every few seconds, unless sampling has stalled."""
        settings = self._settings
        listen = f"{settings.listen.rpartition(':')[0]}:{self._web.port}"
        log.info("started", server=settings.name, triton=settings.triton_url, listen=listen)
        for part in (self._notifier, self._actions, self._schedule, self._web):
            part.start()
        while not stop.wait(min(settings.interval / 2, HEARTBEAT_SECONDS)):
            if not self.stalled():
                heartbeat()
            self._schedule.run_if_overdue()
        self._stop()

    def report(self) -> DaemonReport:
        return self._report

    def trace(self, name: str, seconds: float | None = None) -> Trace | None:
        return self._pipeline.trace(name, seconds)

    def heap(self, name: str) -> Heap | None:
        return self._pipeline.heaps.live(name)

    def incident_trace(self, identity: str, until: float, /) -> Trace | None:
        return self._incidents.trace(identity, until)

    def stalled(self) -> str | None:
        seconds = time.monotonic() - self._finished_at
        if seconds > max(STALLED_AFTER_INTERVALS * self._settings.interval, MIN_STALLED_AFTER):
            return f"no sample for {format_duration(seconds)}"
        return None

    def _cycle(self) -> None:
        with self._cycling:
            errors, report = self._errors, self._report
            with errors.caught(WATCHING, "Every finding is out of date."):
                report = self._watch()
            complete, now = WATCHING not in errors, self._pipeline.clock()
            if complete:
                with errors.caught("deciding on actions"):
                    report = self._actions.update(self._pipeline.account, report)
            report = self._with_errors(report, now)
            with errors.caught("reading silences"):
                report = replace(report, silences=self._silences.active())
            with errors.caught("recording incidents"):
                if complete:
                    self._incidents.update(report, now, self.trace)
                report = replace(report, incidents=self._incidents.incidents)
            # A step of the clock makes it due too, or a restart would take the step for an outage.
            is_due = not 0 <= now - self._saved_at < SAVE_EVERY
            # Saved before anyone is told, so that a restart cannot forget what an alert has said.
            if _log_changes(self._report.findings, report.findings) or is_due:
                self._saved_at = now
                self._save(replace(report, sinks=self._report.sinks))
            with errors.caught("sending alerts"):
                self._notifier.update(report, now, complete=complete)
                report = replace(report, sinks=self._notifier.statuses())
            self._report = report

    def _watch(self) -> DaemonReport:
        for part, findings in (
            ("checking the state", self._state_findings),
            ("checking the sinks", lambda: self._notifier.findings(self._report)),
            ("reporting on actions", self._actions.findings),
        ):
            with self._errors.caught(part):  # a part that fails keeps its last findings
                self._own_findings[part] = findings()
        others = [finding for findings in self._own_findings.values() for finding in findings]
        report = self._pipeline.cycle(
            others, self._actions.busy_models(), restart_due=bool(self._report.restart_due)
        )
        self._finished_at = time.monotonic()
        return report

    def _with_errors(self, report: DaemonReport, now: float) -> DaemonReport:
        """`report` may be the last cycle's, with the errors of that one."""
        shown = self._shown_errors
        kept = [finding for finding in report.findings if finding not in shown.values()]
        self._shown_errors = {
            part: shown.get(part) or replace(one, since=now) for part, one in self._errors.items()
        }
        findings = [*kept, *self._shown_errors.values()]
        return replace(report, findings=by_urgency(findings, is_down=report.triton_down_since is not None))

    def _save(self, report: DaemonReport) -> None:
        # Each commit waits for the disk, so the history takes the report along.
        with self._store.transaction():
            with self._errors.caught("saving the report"):
                if report.time is not None:
                    self._snapshot.save(report, self._pipeline.observation)
            with self._errors.caught("saving the history"):
                self._pipeline.save()

    def _state_findings(self) -> list[Finding]:
        if not (problem := self._store.problem):
            return []
        summary = f"The watchdog's own state is at risk: {problem.rstrip('.')}. Watching goes on."
        remedy = "Check --state-dir: it must be writable, have free space, and come from this version or an older one."
        return [Finding("state_degraded", "state_degraded", "warning", summary, remedy)]

    def _stop(self) -> None:
        self._schedule.stop()
        # A cycle that is waiting for a hung source has changed nothing yet, so saving beside it is safe.
        self._cycling.acquire(timeout=STOP_TIMEOUT)
        self._save(self._report)
        self._actions.stop(STOP_TIMEOUT)
        self._notifier.stop(STOP_TIMEOUT)
        self._pipeline.close()
        self._web.stop()
        self._store.close()
        log.info("stopped")


def _setting_findings(errors: Sequence[str]) -> list[Finding]:
    if not errors:
        return []
    summary = (
        f"The watchdog has a bad setting, so it takes no action and uses the default: {'; '.join(errors)}"
    )
    remedy = (
        "Correct it in the ConfigMap or the Secret, which the running pod follows, or in the pod's variables."
    )
    return [Finding("bad_setting", "bad_setting", "warning", summary, remedy)]


def _log_changes(before: tuple[Finding, ...], after: tuple[Finding, ...]) -> bool:
    known = {finding.id: finding.severity for finding in before}
    raised = [finding for finding in after if known.get(finding.id) != finding.severity]
    ended = known.keys() - {finding.id for finding in after}
    for one in raised:
        write = log.info if one.severity == "info" else log.warning
        write(
            "finding", id=one.id, kind=one.kind, severity=one.severity, summary=one.summary, remedy=one.remedy
        )
    for identity in sorted(ended):
        log.info("finding ended", id=identity)
    return bool(raised or ended)
