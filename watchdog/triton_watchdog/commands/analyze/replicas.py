"""The same leak in many replicas is one finding, led by the pod with the least time left."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from triton_watchdog.commands.analyze.analysis import format_moment
from triton_watchdog.core.findings import SEVERITY_RANK, Deploy, Finding
from triton_watchdog.core.units import format_duration
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.core.words import first_few
from triton_watchdog.explain import rollback
from triton_watchdog.explain.memory import memory_findings
from triton_watchdog.explain.titles import title_at, title_of
from triton_watchdog.readers.prometheus.discovery import PodName

_GENERATED = "[bcdfghjklmnpqrstvwxz2456789]"  # Kubernetes leaves out vowels
_REPLICA_SUFFIX = re.compile(
    rf"-(?:{_GENERATED}{{5,10}}|(?=[a-f]*\d)[a-f\d]{{4,10}})-[a-z\d]{{3,5}}$|-\d+$|-{_GENERATED}{{5}}$"
)


@dataclass(frozen=True, slots=True)
class PodSeries:
    pod: PodName
    holder: str  # its name within the pod
    report: SeriesReport
    confirm_after: float
    stalls: Sequence[Finding] = ()
    is_gone: bool = False
    first_seen: float = 0

    @property
    def urgency(self) -> tuple[bool, bool, float, float, str]:
        report = self.report
        left = math.inf if report.seconds_to_limit is None else report.seconds_to_limit
        rate = report.bytes_per_hour or 0 if report.verdict in ("leak", "growing") else 0
        return report.verdict != "leak", self.is_gone, left, -rate, report.name


def workload(pod: PodName) -> str:
    """`prod/triton-*` for a pod of the Deployment, StatefulSet or DaemonSet `triton`."""
    if not pod.is_pod:
        return pod.pod if pod.namespace else "*"
    return str(replace(pod, pod=_REPLICA_SUFFIX.sub("-*", pod.pod)))


def merge_replicas(all_series: Sequence[PodSeries]) -> tuple[tuple[Finding, ...], tuple[SeriesReport, ...]]:
    """The findings, the least time left first, and the row that stands for each in the table."""
    alike: dict[tuple[object, ...], list[tuple[PodSeries, Finding]]] = defaultdict(list)
    for series in sorted(all_series, key=lambda series: series.urgency):
        for finding in memory_findings([series.report], stalls=() if series.is_gone else series.stalls):
            key = (workload(series.pod), _place(series.holder), finding.kind, finding.driver, finding.suspect)
            alike[key].append((series, finding))
    replicas = defaultdict(set)
    for series in all_series:
        replicas[workload(series.pod)].add(series.pod)
    merged = [_merge(key, members, len(replicas[str(key[0])])) for key, members in alike.items()]
    merged = [
        (_with_revision(finding, members, all_series), row)
        for (finding, row), members in zip(merged, alike.values(), strict=True)
    ]
    merged.sort(key=lambda pair: _time_left(pair[0]))
    return tuple(finding for finding, _ in merged), tuple(row for _, row in merged)


def _with_revision(
    finding: Finding, members: list[tuple[PodSeries, Finding]], all_series: Sequence[PodSeries]
) -> Finding:
    """Names the first revision of a Deployment that leaks, if the one before it ran for long enough and did not."""
    lead = members[0][0]
    revisions: dict[str, list[PodSeries]] = defaultdict(list)
    for one in sorted(all_series, key=lambda one: one.first_seen):
        if (workload(one.pod), _place(one.holder)) == (workload(lead.pod), _place(lead.holder)):
            revisions[_revision(one.pod)].append(one)
    names = list(revisions)
    waits = {
        name: [wait for one in pods if (wait := _time_to_verdict(one))] for name, pods in revisions.items()
    }
    first = names.index(_revision(lead.pod))
    while first and waits[names[first - 1]]:
        first -= 1
    if finding.kind != "leak" or not first or "" in names or not waits[names[first]]:
        return finding
    watched = max((one.report.last_seen or 0) - one.first_seen for one in revisions[names[first - 1]])
    if watched < min(waits[names[first]]):
        return finding
    deploy = Deploy(
        finding.suspect, names[first], names[first - 1], revisions[names[first]][0].first_seen, "revision"
    )
    return replace(
        finding,
        summary=f"{finding.summary} It has leaked since {rollback.loaded(deploy)}. {rollback.before(deploy)}",
        remedy=f"Roll back to the pods whose `pod-template-hash` is {deploy.previous_version}. "
        f"Until then: {finding.remedy}",
        deploy=deploy,
    )


def _revision(pod: PodName) -> str:
    """Only a Deployment's pods have it in their names."""
    suffix = _REPLICA_SUFFIX.search(pod.pod) if pod.is_pod else None
    return suffix[0][1:].rpartition("-")[0] if suffix else ""


def _time_to_verdict(series: PodSeries) -> float | None:
    return next(
        (event.time - series.first_seen for event in series.report.events if event.verdict == "leak"), None
    )


def _time_left(finding: Finding) -> tuple[float, int]:
    left = math.inf if finding.seconds_to_limit is None else finding.seconds_to_limit
    return left, -SEVERITY_RANK[finding.severity]


def _place(holder: str) -> str:
    """A leak in host memory shows in the container and in its processes alike."""
    return "gpu" if holder.startswith("gpu/") else "host"


def _merge(
    key: tuple[object, ...], members: list[tuple[PodSeries, Finding]], replicas: int
) -> tuple[Finding, SeriesReport]:
    lead, finding = members[0]
    pods = list(dict.fromkeys(series.pod for series, _ in members))
    evidence = finding.evidence
    if lead.is_gone and lead.report.last_seen:
        evidence = (f"Last seen {format_moment(lead.report.last_seen)} UTC: it no longer runs.", *evidence)
    row, summary, title = lead.report, finding.summary, title_of(finding)
    if len(pods) > 1:
        title = title_at(finding.kind, f"{len(pods)} of {replicas} pods of {key[0]}")
        summary = f"{len(pods)} of {replicas} pods of {key[0]}; the most urgent: {summary}"
        evidence = (*evidence, f"Pods: {first_few(_pods(series for series, _ in members), 12)}.")
        row = replace(row, name=f"{key[0]}: {lead.holder if key[1] == 'host' else 'gpu'} ({len(pods)} pods)")
    merged = replace(
        finding,
        id=":".join(str(part) for part in (finding.kind, *key[:2], finding.driver, finding.suspect) if part),
        severity=max((member.severity for _, member in members), key=SEVERITY_RANK.__getitem__),
        title=title,
        summary=summary,
        since=min((member.since for _, member in members if member.since is not None), default=None),
        series=tuple(series.report.name for series, _ in members),
        evidence=evidence,
    )
    return merged, row


def _pods(members: Iterable[PodSeries]) -> Iterable[str]:
    described: dict[PodName, str] = {}
    for series in members:
        left = series.report.seconds_to_limit
        state = " (gone)" if series.is_gone else "" if left is None else f" ({format_duration(left)} left)"
        described.setdefault(series.pod, series.pod.pod + state)
    return described.values()
