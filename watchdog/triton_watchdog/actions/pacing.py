"""When a wanted action may start."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from triton_watchdog.actions import memory, room
from triton_watchdog.actions.ledger import Attempt, Ledger
from triton_watchdog.actions.loads import Load
from triton_watchdog.actions.refusal import Refusal
from triton_watchdog.actions.scene import Scene
from triton_watchdog.actions.wants import Want
from triton_watchdog.config.daemon import Settings

LONGEST_DELAY = 0.1  # of the time left
RECHECK_CYCLES = 6


@dataclass(slots=True)
class _Turn:
    wanted_since: float
    share: float  # random, so that replicas do not act together
    not_before: float = 0.0


class Pacing:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        self._turns: dict[str, _Turn] = {}
        self.recheck_after = RECHECK_CYCLES * settings.interval

    def follow(self, wants: Sequence[Want], now: float) -> None:
        self._turns = {want.key: self._turns.get(want.key) or _Turn(now, random.random()) for want in wants}

    def put_off(self, want: Want, seconds: float, now: float) -> None:
        self._turns[want.key].not_before = now + seconds

    def is_due(self, scene: Scene, want: Want, load: Load) -> bool:
        turn = self._turns[want.key]
        cooled = [
            attempt.ended + self._settings.action_cooldown
            for attempt in self._attempts()
            if attempt.want.model == want.model
        ]
        if scene.time < max(self._ledger.paused_until, *cooled, 0) or self._has_room_to_wait(
            scene, want, load
        ):
            turn.wanted_since = scene.time  # the delay comes on top, or replicas would fall into step
            return False
        delay = turn.share * LONGEST_DELAY * (want.seconds_left or 0)
        return scene.time >= max(turn.not_before, turn.wanted_since + delay)

    def check_cap(self, want: Want) -> None:
        """Tidying up idle models must not use up the actions that a leak will need."""
        cap = self._settings.max_actions_per_day
        if sum(attempt.want.is_urgent == want.is_urgent for attempt in self._attempts()) >= cap:
            raise Refusal(
                "cap", f"the daily cap of {cap} is used up", "Act by hand, or raise --max-actions-per-day."
            )

    def _attempts(self) -> list[Attempt]:
        return [attempt for attempt in self._ledger.attempts if attempt.dry_run == self._settings.dry_run]

    def _has_room_to_wait(self, scene: Scene, want: Want, load: Load) -> bool:
        """A fast leak is critical again at once. It may use half of the room before the next recycle."""
        lesson = self._ledger.lessons.get(want.key)
        if want.trigger != "leak" or lesson is None:
            return False
        need = room.second_copy(scene, want.model, load, busy=True, on_gpu=want.on_gpu)
        spare = room.spare(scene, need, self._settings.memory_limit)
        then = memory.of_series(lesson.spare, want.series)
        return any(spare.get(resource, 0) > size / 2 > 0 for resource, size in then.items())
