"""What every action uses to run a job: guarded calls, waits with deadlines, and measuring the result."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from psutil import pid_exists

from triton_watchdog.accounting.account import Account
from triton_watchdog.actions import results
from triton_watchdog.actions.control import Control, Failure
from triton_watchdog.actions.job import Job, Refusal, Result, Served
from triton_watchdog.actions.safety import unchanged
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.units import MINUTE, format_duration

FIRST_POLL, LAST_POLL = 0.25, 5.0
DRAIN_SECONDS = MINUTE  # for the old copy to finish its requests
SETTLE_SECONDS = 10.0  # for its memory to be returned after that

LOG_FIX = "Triton's log has the details."

Look = Callable[[], Account]


class Stopping(Exception):
    """The watchdog is shutting down. The job stays stored."""


class Ended(Exception):
    """The job cannot go on."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.detail)
        self.result = result


def called_off(why: str) -> Ended:
    return Ended(Result("refused", why))


def interrupted(*, may_still_run: bool = False) -> Ended:
    return Ended(Result("refused", "the watchdog was stopped midway", may_still_run=may_still_run))


@dataclass(slots=True)
class Execution:
    job: Job
    approved: Account | None  # the account that the job has just passed; None if it was interrupted
    settings: Settings
    control: Control
    observe: Look
    stopping: threading.Event
    save: Callable[[Job], object]

    def update(self, **changes: Any) -> None:
        self.job = replace(self.job, **changes)
        self.save(self.job)

    def replace_model(
        self, account: Account, config: Mapping[str, Any], files: Mapping[str, bytes] | None = None
    ) -> Failure | None:
        """Loads a new copy beside the old one, which Triton then ends."""
        return self.control.load(
            self.job.model, config, files, account.host.server, lambda: self.recheck(account)
        )

    def recheck(self, account: Account) -> None:
        """Triton has no conditional load or unload, so this comes as close before the call as it can."""
        try:
            unchanged.confirm(self.settings, account, self.job)
        except Refusal:
            raise called_off("its files have just changed") from None
        if self.served_now() != self.job.served:
            raise called_off("someone else has just loaded or unloaded it")

    def served_now(self) -> Served | None:
        served = self.control.served(self.job.model)
        if self.job.server and not pid_exists(self.job.server[0]):
            raise self._server_ended()
        return served

    def after_interruption(self, *, has_stubs: bool) -> Account:
        """Waits for a load that may have been sent. It is never sent again: the operator may have acted since."""
        job = self.job

        def is_over(account: Account) -> bool:
            return job.is_loaded(account) or set(account.living_stubs(job.model)) <= set(job.old_stubs)

        account = self.until(is_over)
        if account.serves(job.model) and not job.is_loaded(account):
            # A load inside the server process shows nowhere while it is under way.
            raise interrupted(may_still_run=not (has_stubs and is_over(account)))
        return account

    def require_loaded(self, account: Account, error: Failure | None) -> None:
        """Ends the job unless Triton serves what it loaded, and every ensemble over that."""
        job = self.job
        if not account.serves(job.model):
            raise called_off("someone else unloaded it meanwhile")
        if error and not job.is_loaded(account):
            detail = f"{error.problem}. The model is still served"
            raise Ended(Result("failed", detail, LOG_FIX, may_still_run=not error.answered))
        if not job.is_loaded(account):
            raise called_off("someone else loaded it meanwhile")
        for entry in (entry for name in job.ensembles for entry in account.entries(name) if entry.failed):
            detail = f"the ensemble `{entry.name}` did not come back with it: {entry.reason}"
            raise Ended(Result("failed", detail, f"Mend that, and load `{entry.name}`."))

    def measure(self, is_in_effect: Callable[[Account], bool]) -> Result:
        """Waits for the memory to come back."""
        job, drain = self.job, min(DRAIN_SECONDS, self.settings.action_timeout)
        account = self.until(lambda now: not job.lingering_stubs(now), drain)
        if not job.lingering_stubs(account):
            self.until(
                lambda now: results.has_worked(job, now) or not is_in_effect(now), min(SETTLE_SECONDS, drain)
            )
            self._pause(1.0)  # a driver returns memory a moment after its process ends
            account = self.look()
        if not is_in_effect(account):
            return Result("done", "it was loaded or unloaded again before the result could be measured")
        return results.result(job, self.approved, account)

    def until(self, condition: Callable[[Account], bool], seconds: float | None = None) -> Account:
        """The first account that meets the condition, or the last one within the time or --action-timeout."""
        deadline, pause = time.monotonic() + (seconds or self.settings.action_timeout), FIRST_POLL
        while not condition(account := self.look()) and (left := deadline - time.monotonic()) > 0:
            self._pause(min(pause, left))
            pause = min(1.5 * pause, LAST_POLL)
        return account

    def look(self) -> Account:
        """Waits for an account that shows the job's model and its server, so that no step rests on missing data."""
        job, timeout = self.job, self.settings.action_timeout
        deadline, pause = time.monotonic() + timeout, 0.0
        while True:
            self._pause(pause)
            account = self.observe()
            if job.server and account.server_id not in (None, job.server):
                raise self._server_ended()
            if account.shows(job.model) and (account.server_id or not job.server):
                return account
            if time.monotonic() > deadline:
                detail = f"Triton could not be asked for {format_duration(timeout)}"
                raise Ended(Result("failed", detail, f"Check that Triton is up and serves `{job.model}`."))
            pause = min(2 * pause or FIRST_POLL, LAST_POLL)

    def _server_ended(self) -> Ended:
        self.update(is_down=False)  # what the new process loads is the operator's choice
        fix = f"Check that `{self.job.model}` is loaded, and see Triton's last log for why it ended."
        return Ended(Result("failed", "Triton ended before the job did", fix))

    def _pause(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise Stopping
