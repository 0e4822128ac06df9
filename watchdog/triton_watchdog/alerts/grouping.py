"""Holds related messages for a while, to send them as one. No I/O and no clock."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from triton_watchdog.accounting.holders import holder
from triton_watchdog.alerts.message import Message, combined
from triton_watchdog.core.findings import SEVERITY_RANK, Finding
from triton_watchdog.core.report import DaemonReport

MAX_SHARE_OF_TIME_LEFT = 0.05  # that a message may spend waiting for others


@dataclass(slots=True)
class Group:
    """The leaks under one limit, or the routine actions."""

    held: list[Message] = field(default_factory=list)
    sent_at: float = -math.inf
    sent_rank: int = -1  # of the severity of the last message


@dataclass(frozen=True, slots=True)
class Waits:
    """In seconds."""

    next_leak: float  # for another growing process to be confirmed
    next_action: float
    longest: float  # for a group that keeps growing; also the least time between two digests of actions
    between_leaks: float  # the least time between two messages about one limit

    @classmethod
    def scaled(cls, confirm_after: float, interval: float) -> Self:
        return cls(confirm_after / 2, 12 * interval, 2 * confirm_after, confirm_after)


class Grouper:
    def __init__(self, waits: Waits, groups: dict[str, Group]) -> None:
        self._waits = waits
        self.groups = groups

    def update(self, messages: Sequence[Message], now: float, expecting: Collection[str]) -> list[Message]:
        """The messages to send now. `expecting` are the groups that more findings are about to join."""
        due = []
        for message in messages:
            if (key := _group_key(message.finding)) is None:
                due.append(message)
                continue
            due += _hold(self.groups.setdefault(key, Group()), message, now)
        for key, group in self.groups.items():
            group.sent_at = min(group.sent_at, now)  # the clock may have stepped back
            if group.held and not group.held[0].time <= now < self._due_at(group, key in expecting):
                due += _release(group, now)
        return due

    def withdraw(self, finding_ids: Collection[str]) -> list[Message]:
        """Takes back the held messages that would raise or repeat these findings."""
        withdrawn = []
        for group in self.groups.values():
            found = [one for one in group.held if one.finding.id in finding_ids and one.event != "resolved"]
            group.held = [one for one in group.held if one not in found]
            withdrawn += found
        return withdrawn

    def note_dropped(self, message: Message) -> None:
        """A message that never arrived is no reason to hold back the next."""
        if group := self.groups.get(_group_key(message.finding) or ""):
            group.sent_at, group.sent_rank = -math.inf, -1

    def _due_at(self, group: Group, expects_more: bool) -> float:
        first, last, waits = group.held[0], group.held[-1], self._waits
        latest = first.time + waits.longest
        if first.finding.kind == "action_done":
            due = latest if expects_more else min(last.time + waits.next_action, latest)
            return max(due, group.sent_at + waits.longest)
        # Once there are two, more are likely: a series may turn from stable to leak in one step.
        gathering = first.event == "firing" and (expects_more or len(group.held) > 1)
        due = min(last.time + waits.next_leak, latest) if gathering else first.time
        if max(_rank(message) for message in group.held) <= group.sent_rank:
            due = max(due, group.sent_at + waits.between_leaks)
        deadlines = (
            message.time + MAX_SHARE_OF_TIME_LEFT * left
            for message in group.held
            if (left := message.finding.seconds_to_limit) is not None
        )
        return min([due, *deadlines])


def expecting_more(report: DaemonReport) -> set[str]:
    """Each limit under which a process is growing that no leak names yet, and the actions while one runs."""
    named = {name for finding in report.findings if finding.kind == "leak" for name in finding.series}
    growing = (one.name for one in report.series if one.verdict == "growing" and one.name not in named)
    actions = {"action_done" for record in report.actions if record.outcome == "running"}
    return actions | {f"leak:{_limit(name)}" for name in growing if holder(name).role}


def _group_key(finding: Finding) -> str | None:
    if finding.rules.about == "growth" and finding.series:
        return f"{finding.kind}:{_limit(finding.series[0])}"
    return finding.kind if finding.rules.several and finding.is_event else None


def _limit(series: str) -> str:
    """A watched client may be in a container of its own."""
    held_by = holder(series)
    return held_by.gpu or (series if held_by.client else "host")


def _hold(group: Group, message: Message, now: float) -> list[Message]:
    """Returns what must be sent first, so that an alert's start and end keep their order."""
    earlier = next((held for held in group.held if held.finding.id == message.finding.id), None)
    if (
        earlier
        and earlier.alert_key == message.alert_key
        and "resolved" not in (earlier.event, message.event)
    ):
        event = "firing" if earlier.event == "firing" else message.event
        group.held[group.held.index(earlier)] = replace(earlier, event=event, finding=message.finding)
        return []
    released = _release(group, now) if earlier else []
    group.held.append(message)
    return released


def _release(group: Group, now: float) -> list[Message]:
    held, group.held = sorted(group.held, key=_most_urgent_first), []
    group.sent_at, group.sent_rank = now, max(_rank(message) for message in held)
    still_open = [message for message in held if message.event != "resolved"]
    resolved = [message for message in held if message.event == "resolved"]
    return [combined(parts) for parts in (still_open, resolved) if parts]


def _rank(message: Message) -> int:
    """An end ranks below every severity, so a new leak after it is not held back."""
    return -1 if message.event == "resolved" else SEVERITY_RANK[message.finding.severity]


def _most_urgent_first(message: Message) -> tuple[int, float]:
    return -SEVERITY_RANK[message.finding.severity], -(message.finding.bytes_per_hour or 0)
