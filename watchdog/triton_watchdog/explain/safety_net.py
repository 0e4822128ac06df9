"""The safety net: growth of any shape that will reach its limit within a day. It needs no verdict."""

from collections import defaultdict
from dataclasses import replace

from triton_watchdog.accounting.holders import SHM, holder
from triton_watchdog.accounting.limits import Limit
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.explain.causes import models_behind, subject_of
from triton_watchdog.explain.check import ServerState, ServerView
from triton_watchdog.explain.memory import is_running_out, running_out


def safety_net(view: ServerView, server: ServerState, leaks: list[Finding]) -> list[Finding]:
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
