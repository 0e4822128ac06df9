"""One round of deciding and acting. It runs in one thread, so there is one action at a time."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace

import structlog

from triton_watchdog.accounting.account import Account
from triton_watchdog.actions import catalog, recycle
from triton_watchdog.actions.control import Control
from triton_watchdog.actions.execution import Ended, Execution, Look, Stopping
from triton_watchdog.actions.job import Job, NotNow, Proposal, Refusal, Result
from triton_watchdog.actions.journal import SHOWN_FOR, Journal
from triton_watchdog.actions.preflight import Obstacles
from triton_watchdog.actions.safety import unchanged
from triton_watchdog.actions.safety.ensembles import with_configs_from_disk
from triton_watchdog.actions.safety.lock import exclusive
from triton_watchdog.actions.safety.pacing import Pacing
from triton_watchdog.actions.safety.proofs import Proofs
from triton_watchdog.actions.sleep.sleepers import Sleepers, to_wake
from triton_watchdog.actions.triggers import Situation
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.clock import LEAST_STEP
from triton_watchdog.core.report import DaemonReport
from triton_watchdog.core.units import DAY
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store

log = structlog.get_logger()


class ActionLoop:
    def __init__(self, settings: Settings, store: Store, look: Look, stopping: threading.Event) -> None:
        self._settings = settings
        self._look = look
        self._stopping = stopping
        self._journal_slot = Slot(store, "actions/ledger", Journal)
        self.journal = self._journal_slot.load() or Journal()
        self.sleepers = Sleepers(settings, store)
        self.obstacles = Obstacles(settings)
        self._proofs = Proofs(store)
        self._pacing = Pacing(settings, self.journal)
        self._control = Control(settings)
        self._refused: set[str] = set()
        self._next_wake: dict[str, float] = {}
        self._clock_steps = 0.0
        self._acted_at = 0.0

    def can_recycle_on_leak(self, model: str) -> bool:
        """False once it is clear that no recycle is coming, or that it would not help."""
        key = Proposal(model, "leak", "").key
        last = self.journal.last_outcomes.get(key)
        is_ruled_out = self.obstacles.block_all or key in self._refused or bool(last and last.stops_retries)
        return self._settings.recycle_on_leak and self._settings.allows(model) and not is_ruled_out

    def step(self, account: Account, report: DaemonReport) -> None:
        if account.steady_time < self._acted_at:
            return  # sampled before the last action had ended
        self._follow_clock(account)
        with suppress(NotNow):
            if self.journal.job:
                self._resume(account, self.journal.job)
                return
            now = Situation(self._settings, account, self._proofs, self.sleepers, report.findings)
            self._follow(now)
            if account.triton.stats is None or self._restore_one(account) or self._wake_one(account):
                return
            if self._settings.acts and not self.obstacles.forbid:
                self._act(now)

    def _follow(self, now: Situation) -> None:
        account, outages = now.account, self.journal.outages
        self.journal.forget(account)
        if self.journal.outages != outages:
            self._journal_slot.save(self.journal)
        self._survey(now)
        self.sleepers.update(account)
        if account.observation.triton is None:
            self._control.is_refused = False  # it may come back with other flags
        if self._settings.acts:
            self.obstacles.update(account, control_refused=self._control.is_refused)

    def _follow_clock(self, account: Account) -> None:
        """Stored times move with a step of the clock, so that no wait ends early or lasts a day longer."""
        if step := account.observation.clock_steps - self._clock_steps:
            self._clock_steps += step
            self.journal.move_times(step)
            self._journal_slot.save(self.journal)
        self.journal.limit_times(account.time + LEAST_STEP, self._settings.action_timeout)

    def _survey(self, now: Situation) -> None:
        """Takes each digest while it is easy to tell that nothing has changed."""
        for model in now.models if self._settings.reloads and now.account.host.server else ():
            if not (proof := self._proofs.of(now.account, model)).surveyed:
                proof.surveyed = True
                with suppress(Refusal):
                    unchanged.verify(self._settings, now.account, model, proof)
        self._proofs.save(now.account)

    def _act(self, now: Situation) -> None:
        proposals = catalog.proposals_for(now)
        self._pacing.follow(proposals, now.account)
        self._refused &= {proposal.key for proposal in proposals}
        for proposal in proposals:
            last = self.journal.last_outcomes.get(proposal.key)
            if last and last.stops_retries:
                self.journal.keep_showing(proposal, now.account.time + self._pacing.recheck_after)
            elif self._pacing.is_due(now, proposal):
                with exclusive(self._settings, now.account):
                    fresh = with_configs_from_disk(self._look())
                    self._pacing.postpone(proposal, self._pacing.recheck_after, fresh)
                    if fresh.has_same_load(now.account, proposal.model):
                        self._consider(proposal, replace(now, account=fresh))
                return  # the account is old by now

    def _consider(self, proposal: Proposal, now: Situation) -> None:
        account, model = now.account, proposal.model
        fresh = {one.key: one for one in catalog.ACTIONS[proposal.action].propose(now, model)}.get(
            proposal.key
        )
        if fresh is None:
            raise NotNow
        try:
            self._pacing.check_cap(fresh)
            job = catalog.plan(now, self._control, fresh)
            self._store_intent(job)
        except Refusal as refusal:
            return self._refuse(proposal, refusal, account.time)
        self._refused.discard(proposal.key)
        if self._settings.dry_run:
            self._pacing.postpone(proposal, DAY, account)  # or it would be proposed again at once
            return self._finish(job, Result("dry_run"))
        log.info("action started", action=fresh.action, model=model, reason=fresh.reason)
        return self._run(job, account)

    def _store_intent(self, job: Job) -> None:
        if self._stopping.is_set():
            raise Stopping
        if not self._save(None if self._settings.dry_run else job):
            self._save(None)  # or the intent would be written once the disk recovers
            problem = "the intent cannot be stored, so an interrupted action could not be finished"
            raise Refusal("no_store", problem, "Give the watchdog a writable --state-dir.")

    def _save(self, job: Job | None) -> bool:
        self.journal.job = job
        return self._journal_slot.save(self.journal)

    def _refuse(self, proposal: Proposal, refusal: Refusal, now: float) -> None:
        self._refused.add(proposal.key)
        shown_for = min(3 * self._pacing.recheck_after, SHOWN_FOR)
        until = now + shown_for + self._settings.interval * len(self._refused)
        if self.journal.refuse(proposal, refusal, now, until):
            log.warning("action refused", action=proposal.action, model=proposal.model, why=refusal.problem)
            self._journal_slot.save(self.journal)

    def _resume(self, account: Account, job: Job) -> None:
        if not self._may_call(job.model):
            fix = f"Check that Triton serves `{job.model}`."
            return self._finish(
                job, Result("failed", "it was interrupted, and the settings no longer allow it", fix)
            )
        with exclusive(self._settings, account):
            log.info("finishing an interrupted action", action=job.proposal.action, model=job.model)
            return self._run(job, None)

    def _may_call(self, model: str) -> bool:
        return self._settings.acts and self._settings.allows(model) and not self._settings.dry_run

    def _run(self, job: Job, approved: Account | None) -> None:
        execution = self._execution(job, approved, self._save)
        result = catalog.run(execution)
        self._finish(execution.job, result)

    def _execution(self, job: Job, approved: Account | None, save: Callable[[Job], object]) -> Execution:
        return Execution(job, approved, self._settings, self._control, self._look, self._stopping, save)

    def _finish(self, job: Job, result: Result) -> None:
        account = self._look()
        self._follow_clock(account)
        self._acted_at = account.steady_time
        if result.may_still_run:
            self.journal.paused_until = account.time + self._settings.action_timeout
        self.journal.finish(job, result, account.time)
        self._journal_slot.save(self.journal)
        if job.proposal.action == "sleep" and result.outcome != "dry_run":
            self.sleepers.record(job, result)
        record = asdict(self.journal.records[-1])
        log.info("action ended", **{key: record[key] for key in record if key not in ("time", "reason")})

    def _restore_one(self, account: Account) -> bool:
        """Tries again to load a model that a recycle has left unloaded. True if there was one."""
        for model, outage in self.journal.outages.items():
            if account.time >= outage.next_try and self._may_call(model) and not account.in_transition(model):
                with exclusive(self._settings, account):
                    execution, problem = self._execution(outage.job, None, self._save_outage), outage.problem
                    try:
                        recycle.restore(execution)
                    except Ended as ended:
                        problem = ended.result.detail
                self.journal.note_outage(execution.job, problem, self._look().time)
                self._journal_slot.save(self.journal)
                return True
        return False

    def _wake_one(self, account: Account) -> bool:
        broken = [model for model in to_wake(account) if self._may_call(model)]
        self._next_wake = {model: self._next_wake.get(model, 0) for model in broken}
        for model in broken:
            if account.steady_time >= self._next_wake[model]:
                with exclusive(self._settings, account):
                    self._next_wake[model] = account.steady_time + self._settings.action_cooldown
                    self.sleepers.wake(self._control, account, model)
                return True
        return False

    def _save_outage(self, job: Job) -> None:
        if not job.is_down:
            self.journal.note_outage(job, "", 0)
            self._journal_slot.save(self.journal)
