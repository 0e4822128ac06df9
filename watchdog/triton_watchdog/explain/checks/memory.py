"""Leaks, retention and backlog, and the safety net for growth that no leak explains."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from triton_watchdog.accounting.holders import holder
from triton_watchdog.accounting.limits import Limit
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.units import format_size
from triton_watchdog.core.words import counted, listed
from triton_watchdog.explain.causes import by_cause, subject_of
from triton_watchdog.explain.check import ServerState, ServerView
from triton_watchdog.explain.memory import for_verdict
from triton_watchdog.explain.outlook import time_left
from triton_watchdog.explain.safety_net import SafetyNet
from triton_watchdog.explain.subject import Subject


class Check:
    def __init__(self) -> None:
        self._safety_net = SafetyNet()

    def __call__(self, view: ServerView, server: ServerState) -> list[Finding]:
        findings = _for_verdicts(view, server)
        findings += self._safety_net(view, server, findings)
        return [_or_a_hang(one) if _may_be_a_hang(one, server) else one for one in findings]


def _may_be_a_hang(finding: Finding, server: ServerState) -> bool:
    """Requests that wait in a hung engine take host memory just as a leak for each request does."""
    return (
        finding.kind == "leak"
        and finding.driver in (None, "requests")
        and not holder(finding.series[0]).gpu
        and bool(finding.bytes_per_hour)
        and not server.progress.unseen.isdisjoint(finding.models)
    )


def _or_a_hang(leak: Finding) -> Finding:
    return replace(
        leak,
        id=f"leak_or_hang:{leak.series[0]}",
        kind="leak_or_hang",
        title=None,
        summary=f"Host memory grows by {format_size(leak.bytes_per_hour or 0)}/h with requests to "
        f"{listed(leak.models, 'or')}. The engine shows no progress, so they may be waiting in it.",
        remedy="Send it a request. If no answer comes, it has hung: move traffic away and restart Triton. "
        f"If one comes, this is a leak. {leak.remedy}",
    )


def _for_verdicts(view: ServerView, server: ServerState) -> list[Finding]:
    findings = []
    leaks: dict[Limit, list[tuple[Finding, Subject]]] = defaultdict(list)
    for verdict in ("leak", "retention", "backlog"):
        for group in by_cause([one for one in view.series if one.verdict == verdict]):
            subject = subject_of(group, view, server)
            limit = view.account.memory.limits.get(subject.soonest.name)
            for finding in for_verdict(subject):
                if limit and (finding.bytes_per_hour or 0) > 0 and finding.suspect not in server.not_running:
                    leaks[limit].append((finding, subject))
                elif verdict == "leak" or subject.place.model not in server.not_running:
                    findings.append(finding)
    return findings + [one for limit, under in leaks.items() for one in _with_shares(under, limit, view)]


def _with_shares(leaks: list[tuple[Finding, Subject]], limit: Limit, view: ServerView) -> Iterator[Finding]:
    """Leaks under one limit have one time left. The fastest states it, and the others give their share."""

    def rate(subject: Subject) -> float:
        inside = (one for one in subject.series if view.account.memory.limits.get(one.name) == limit)
        in_processes = sum(one.bytes_per_hour or 0 for one in inside if holder(one.name).role)
        return in_processes or subject.lead.bytes_per_hour or 0

    leaks = sorted(leaks, key=lambda leak: -rate(leak[1]))
    total = next((one.bytes_per_hour or 0 for one in view.series if one.name == limit.series), 0)
    total = max(total, sum(rate(subject) for _, subject in leaks))
    timed = leaks[0][1].soonest
    when = time_left(timed.seconds_to_limit, limit.limit, limit.label, timed.seconds_to_limit_range)
    for place, (finding, subject) in enumerate(leaks):
        share = rate(subject) / total
        finding = replace(
            finding,
            growth_share=share,
            seconds_to_limit=timed.seconds_to_limit,
            severity=leaks[0][0].severity,
        )
        if place:
            part = f"{share:.0%}" if share >= 0.01 else "under 1%"
            yield replace(
                finding,
                outlook=f"That is {part} of the growth towards the {format_size(limit.limit)} {limit.label}.",
            )
        elif len(leaks) > 1 or share < 0.5:
            others = counted(len(leaks) - 1, "other leak") if len(leaks) > 1 else "other growth"
            yield replace(finding, outlook=f"Together with {others}, {when[0].lower()}{when[1:]}")
        else:
            yield finding
