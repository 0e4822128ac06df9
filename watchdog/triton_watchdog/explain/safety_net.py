"""The safety net: growth of any shape that will reach its limit within a day. It needs no verdict."""

from collections import defaultdict
from dataclasses import replace

from triton_watchdog.accounting.holders import SHM, holder
from triton_watchdog.accounting.limits import Limit
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.detect.signals import least_growth
from triton_watchdog.explain.causes import models_behind, subject_of
from triton_watchdog.explain.check import ServerState, ServerView
from triton_watchdog.explain.memory import is_running_out, running_out

HELD_FOR = 1 / 4  # of `confirm_after`: three runs of the detector


class SafetyNet:
    """A critical finding outlasts a short pause in growth, as when the kernel reclaims at the limit."""

    def __init__(self) -> None:
        self._critical: list[
            tuple[Finding, float, float]
        ] = []  # each with when it was found, and the memory then

    def __call__(self, view: ServerView, server: ServerState, leaks: list[Finding]) -> list[Finding]:
        found, now = _running_out(view, server, leaks), view.account.steady_time
        levels = {one.name: one.memory_bytes or 0 for one in view.series}
        said = [*found, *(one for one in leaks if one.kind == "leak" and one.severity == "critical")]
        ended = {name for one in said for name in one.series} | server.unmeasured(view)
        held = [
            (one, since, level)
            for one, since, level in self._critical
            if now - since < HELD_FOR * server.confirm_after
            and ended.isdisjoint(one.series)
            and one.suspect not in server.not_running
            and levels.get(one.series[0], 0) > level - least_growth(level)
        ]
        self._critical = held + [
            (one, now, levels[one.series[0]]) for one in found if one.severity == "critical"
        ]
        return found + [one for one, _, _ in held]


def _running_out(view: ServerView, server: ServerState, leaks: list[Finding]) -> list[Finding]:
    """One finding for each limit."""
    by_limit: dict[Limit | None, list[SeriesReport]] = defaultdict(list)
    # A series that is no longer read belongs to a process that has ended, unless a source is at fault.
    is_blind = any(source.state in ("failing", "hung") for source in view.sources)
    ended = set() if is_blind else server.unmeasured(view)
    for one in view.series:
        if one.name != SHM and one.name not in ended and is_running_out(one):
            by_limit[view.account.memory.limits.get(one.name)].append(one)
    findings = []
    for group in map(_fastest_first, by_limit.values()):
        subject = subject_of(group, view, server, models_behind(group[0]))
        model = subject.place.model
        if model in server.not_running or server.load_explains_growth(view, model):
            continue
        # A GPU that Triton is not known to use is no reason to wake anyone.
        is_unmeasured = view.account.memory.ownership.get(group[0].name) == "if_driven"
        may_be_unused = is_unmeasured and subject.place.holder == "shared_total" and not server.facts.uses_gpu
        for finding in running_out(subject, leaks):
            findings.append(replace(finding, severity="warning") if may_be_unused else finding)
    return findings


def _fastest_first(group: list[SeriesReport]) -> list[SeriesReport]:
    """The processes and then their total; only the total where they make under half of its growth."""

    def rate(one: SeriesReport) -> float:
        return one.recent_bytes_per_hour or 0

    processes = sorted((one for one in group if holder(one.name).role), key=rate, reverse=True)
    totals = [one for one in group if not holder(one.name).role]
    return totals if 2 * sum(map(rate, processes)) < max(map(rate, totals), default=0) else processes + totals
