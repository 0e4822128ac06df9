"""When a proposed action may start."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.limits import of_series
from triton_watchdog.actions.job import Proposal, Refusal
from triton_watchdog.actions.journal import Attempt, Journal
from triton_watchdog.actions.safety import room
from triton_watchdog.actions.triggers import Situation
from triton_watchdog.config.daemon import Settings

LONGEST_DELAY = 0.1  # of the time left
RECHECK_CYCLES = 6


@dataclass(slots=True)
class _Wait:
    """Its times are steady."""

    since: float
    share: float  # random, so that replicas do not act together
    not_before: float = 0.0


class Pacing:
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings = settings
        self._journal = journal
        self._waits: dict[str, _Wait] = {}
        self.recheck_after = RECHECK_CYCLES * settings.interval

    def follow(self, proposals: Sequence[Proposal], account: Account) -> None:
        now = account.steady_time
        self._waits = {one.key: self._waits.get(one.key) or _Wait(now, random.random()) for one in proposals}

    def postpone(self, proposal: Proposal, seconds: float, account: Account) -> None:
        self._waits[proposal.key].not_before = account.steady_time + seconds

    def is_due(self, now: Situation, proposal: Proposal) -> bool:
        account, wait = now.account, self._waits[proposal.key]
        ended = [one.ended for one in self._attempts() if one.proposal.model == proposal.model]
        earliest = max([self._journal.paused_until, *(one + self._settings.action_cooldown for one in ended)])
        if account.time < earliest or self._has_room_to_wait(now, proposal):
            wait.since = account.steady_time  # the delay comes on top, or replicas would fall into step
            return False
        delay = wait.share * LONGEST_DELAY * (proposal.seconds_left or 0)
        return account.steady_time >= max(wait.not_before, wait.since + delay)

    def check_cap(self, proposal: Proposal) -> None:
        """Tidying up idle models must not use up the actions that a leak will need."""
        cap = self._settings.max_actions_per_day
        if sum(attempt.proposal.is_urgent == proposal.is_urgent for attempt in self._attempts()) >= cap:
            fix = "Act by hand, or raise --max-actions-per-day."
            raise Refusal("cap", f"the daily cap of {cap} is used up", fix)

    def _attempts(self) -> list[Attempt]:
        return [attempt for attempt in self._journal.attempts if attempt.dry_run == self._settings.dry_run]

    def _has_room_to_wait(self, now: Situation, proposal: Proposal) -> bool:
        """A fast leak is critical again at once. It may use half of the room before the next recycle."""
        last = self._journal.last_outcomes.get(proposal.key)
        if proposal.trigger != "leak" or last is None:
            return False
        spare = room.spare(now.account, now.second_copy(proposal.model, busy=True, on_gpu=proposal.on_gpu))
        then = of_series(last.spare, proposal.series)
        return any(spare.get(resource, 0) > size / 2 > 0 for resource, size in then.items())
