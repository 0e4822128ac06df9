"""Everything about actions that must outlive the watchdog: the current job, the limits and the record."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.limits import Sizes
from triton_watchdog.actions import notices
from triton_watchdog.actions.job import Job, Proposal, Refusal, Result
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import ProcessId
from triton_watchdog.core.report import ActionRecord, ActionTotal
from triton_watchdog.core.units import DAY, HOUR, MINUTE

MAX_RECORDS = 50
MAX_FAILURES = 2  # each failed load may leave GPU memory behind
SHOWN_FOR = HOUR
FIRST_RETRY, LAST_RETRY = 2.0, 30 * MINUTE


@dataclass(frozen=True, slots=True)
class Attempt:
    proposal: Annotated[Proposal, Field(alias="want")]
    ended: float
    dry_run: bool


@dataclass(frozen=True, slots=True)
class Notice:
    finding: Finding
    until: float


@dataclass(frozen=True, slots=True)
class LastOutcome:
    """What the last attempt showed. It holds for one Triton process."""

    server: ProcessId | None
    model: str
    time: float
    ineffective: bool = False
    failures: int = 0
    lingering_stubs: list[ProcessId] = field(default_factory=list)
    spare: Sizes = field(default_factory=dict)

    @property
    def stops_retries(self) -> bool:
        return self.ineffective or self.failures >= MAX_FAILURES

    def applies(self, account: Account, *, is_leak: bool) -> bool:
        if (self.failures or not is_leak) and account.time - self.time > DAY:
            return False
        if account.server_id is None:
            return True
        stubs = account.living_stubs(self.model)
        have_ended = bool(self.lingering_stubs) and not any(stub in stubs for stub in self.lingering_stubs)
        return account.server_id == self.server and not have_ended


@dataclass(frozen=True, slots=True)
class Outage:
    """A model that a job unloaded and could not load again. The job has ended, and others may run."""

    job: Job
    problem: str
    since: float
    next_try: float

    def lasts(self, account: Account) -> bool:
        is_same_server = account.server_id in (None, self.job.server)
        return is_same_server and not account.serves(self.job.model) and account.time - self.since < DAY


@dataclass(slots=True)
class Journal:
    """One thread writes it. Others read it, so its collections are replaced, never changed."""

    job: Job | None = None
    attempts: list[Attempt] = field(default_factory=list)
    last_outcomes: Annotated[dict[str, LastOutcome], Field(alias="lessons")] = field(default_factory=dict)
    notices: dict[str, Notice] = field(default_factory=dict)  # these two by the proposal's key
    records: list[ActionRecord] = field(default_factory=list)
    totals: list[ActionTotal] = field(default_factory=list)
    paused_until: float = 0.0
    outages: dict[str, Outage] = field(default_factory=dict)  # by model

    def forget(self, account: Account) -> None:
        self.attempts = [attempt for attempt in self.attempts if account.time - attempt.ended < DAY]
        self.last_outcomes = {
            key: last
            for key, last in self.last_outcomes.items()
            if last.applies(account, is_leak=key.startswith("leak:"))
        }
        # Kept after it is no longer shown, so that a refusal that returns is not announced again.
        self.notices = {
            key: notice for key, notice in self.notices.items() if account.time - notice.until < DAY
        }
        self.outages = {model: outage for model, outage in self.outages.items() if outage.lasts(account)}

    def move_times(self, step: float) -> None:
        self._change_times(lambda time, _: time + step, 0)

    def limit_times(self, now: float, longest_pause: float) -> None:
        """Undoes times that were stored while the clock was ahead."""
        self._change_times(lambda time, most_ahead: min(time, now + most_ahead), longest_pause)

    def _change_times(self, change: Callable[[float, float], float], longest_pause: float) -> None:
        """`change` gets a time, and how far it can lie in the future."""
        self.paused_until = change(self.paused_until, longest_pause)
        self.attempts = [replace(one, ended=change(one.ended, 0)) for one in self.attempts]
        self.last_outcomes = {
            key: replace(one, time=change(one.time, 0)) for key, one in self.last_outcomes.items()
        }
        self.notices = {
            key: replace(one, until=change(one.until, 2 * SHOWN_FOR)) for key, one in self.notices.items()
        }
        self.outages = {
            model: replace(one, since=change(one.since, 0), next_try=change(one.next_try, LAST_RETRY))
            for model, one in self.outages.items()
        }

    def note_outage(self, job: Job, problem: str, now: float) -> None:
        """Each wait is as long as the outage has lasted."""
        others = {model: outage for model, outage in self.outages.items() if model != job.model}
        since = self.outages[job.model].since if job.model in self.outages else now
        outage = Outage(job, problem, since, now + min(max(now - since, FIRST_RETRY), LAST_RETRY))
        self.outages = {**others, job.model: outage} if job.owes_a_load else others

    def post(self, topic: str, finding: Finding, until: float) -> None:
        self.notices = {**self.notices, topic: Notice(finding, until)}

    def keep_showing(self, proposal: Proposal, until: float) -> None:
        """Keeps the reason for giving up visible while it still matters."""
        if notice := self.notices.get(proposal.key):
            self.post(proposal.key, notice.finding, max(until, notice.until))

    def refuse(self, proposal: Proposal, refusal: Refusal, now: float, until: float) -> bool:
        """True the first time for this cause."""
        finding = notices.of_refusal(proposal, refusal, now)
        known = next((one.finding for one in self.notices.values() if one.finding.id == finding.id), None)
        self.post(proposal.key, replace(finding, since=known.since) if known else finding, until)
        if not known:
            self._record(proposal.record(now, Result("refused", refusal.problem)))
        return not known

    def finish(self, job: Job, result: Result, now: float) -> None:
        proposal = job.proposal
        self.post(proposal.key, notices.of_result(job, result, now), now + SHOWN_FOR)
        self._record(proposal.record(job.time, result))
        if result.outcome != "refused":
            self.attempts = [*self.attempts, Attempt(proposal, now, result.outcome == "dry_run")]
        if result.outcome in ("done", "ineffective", "failed"):
            last = self.last_outcomes.get(proposal.key)
            failures = (last.failures if last else 0) + 1 if result.outcome == "failed" else 0
            shown = result.outcome == "ineffective", failures, result.lingering_stubs, result.spare
            last = LastOutcome(job.server, job.model, job.time, *shown)
            self.last_outcomes = {**self.last_outcomes, proposal.key: last}
        if job.owes_a_load:
            self.note_outage(job, result.detail, now)
        self.job = None

    def _record(self, record: ActionRecord) -> None:
        self.records = [*self.records, record][-MAX_RECORDS:]
        totals = {(total.action, total.outcome): total for total in self.totals}
        key = record.action, record.outcome
        old = totals.get(key, ActionTotal(*key, 0, 0))
        freed = (record.host_bytes_freed or 0) + (record.gpu_bytes_freed or 0)
        totals[key] = replace(old, count=old.count + 1, bytes_freed=old.bytes_freed + freed)
        self.totals = list(totals.values())
