"""The daemon's handle on actions. Nothing here waits for Triton or for the model repository."""

import threading
from contextlib import suppress
from dataclasses import replace

from triton_watchdog.accounting.account import Account
from triton_watchdog.actions import notices
from triton_watchdog.actions.execution import Look, Stopping
from triton_watchdog.actions.job import Result
from triton_watchdog.actions.loop import ActionLoop
from triton_watchdog.actions.restart import RestartAdvice
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.faults import Faults
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.report import DaemonReport
from triton_watchdog.storage.store import Store


class ActionService:
    def __init__(self, settings: Settings, store: Store, look: Look) -> None:
        self._settings = settings
        self._stopping = threading.Event()
        self._wake = threading.Event()
        self._loop = ActionLoop(settings, store, look, self._stopping)
        self._restart = RestartAdvice(least_age=settings.confirm_after)
        self._latest: tuple[Account, DaemonReport] | None = None
        self._about_sleepers: list[Finding] = []
        self._faults = Faults()
        self._thread = threading.Thread(target=self._run, name="actions", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def update(self, account: Account, report: DaemonReport) -> DaemonReport:
        """Hands over the latest cycle, and returns its report with the actions' fields filled in."""
        self._latest = account, report
        self._wake.set()
        if not self._settings.dry_run:
            suspects = {finding.suspect for finding in report.findings if finding.suspect}
            curable = {model for model in suspects if self._loop.can_recycle_on_leak(model)}
            self._restart.update(account, report.findings, curable)
        journal, job = self._loop.journal, self._loop.journal.job
        records = tuple(journal.records)
        if job and all(record.time != job.time for record in records):
            records += (job.proposal.record(job.time, Result("running")),)
        models, due = self._loop.sleepers.describe(report.models, account), self._restart.reason
        return replace(
            report, models=models, actions=records, action_totals=tuple(journal.totals), restart_due=due
        )

    def findings(self) -> list[Finding]:
        if self._latest is None:
            return []
        account, loop = self._latest[0], self._loop
        if account.triton.stats is not None:  # a sample that Triton missed ends nothing
            self._about_sleepers = list(loop.sleepers.findings(account))
        return [
            *(notice.finding for notice in loop.journal.notices.values() if account.time <= notice.until),
            *(notices.of_outage(one.job, one.problem, one.since) for one in loop.journal.outages.values()),
            *loop.obstacles.findings,
            *self._faults.copy().values(),
            *(self._about_sleepers if account.observation.triton or account.host.server else ()),
        ]

    def busy_models(self) -> frozenset[str]:
        job = self._loop.journal.job
        return frozenset(job.models if job else ())

    def stop(self, timeout: float) -> None:
        """A job that has not ended by then stays stored, and is finished at the next start."""
        self._stopping.set()
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(timeout)

    def _run(self) -> None:
        while self._wake.wait():
            self._wake.clear()
            if self._stopping.is_set() or self._latest is None:
                return
            with self._faults.caught("acting on models"), suppress(Stopping):
                self._loop.step(*self._latest)
