"""Findings about memory itself: leaks, growth that will reach the limit, retention and backlog."""

import math
from collections.abc import Sequence
from dataclasses import replace

from triton_watchdog.core.findings import SEVERITY_RANK, Deploy, Finding, Kind, Severity
from triton_watchdog.core.units import DAY, HOUR, format_size
from triton_watchdog.core.verdicts import BY_REQUESTS, SeriesReport
from triton_watchdog.core.words import listed, sentences
from triton_watchdog.detect.thresholds import HORIZON, LEAST_BYTES, NEAR
from triton_watchdog.explain import advice, diagnoses, outlook, rollback
from triton_watchdog.explain.jumps import FULL
from triton_watchdog.explain.subject import Place, Subject
from triton_watchdog.explain.titles import title_at

CRITICAL_WITHIN, WARNING_WITHIN = NEAR, 14 * DAY  # of the limit, for a confirmed leak
RUNNING_OUT_CRITICAL_WITHIN, RUNNING_OUT_WITHIN = HOUR, DAY  # for any growth, at its recent pace
SPED_UP = 4  # a leak whose recent pace is this many times its usual one has sped up by more than traffic does
NEARLY_FULL = 0.8
FLAT_SHARE = 0.1  # an idle slope below this share of the loaded one reads as flat


def memory_findings(series: Sequence[SeriesReport], stalls: Sequence[Finding] = ()) -> list[Finding]:
    """For the series of one file, each of which has its limit to itself."""
    findings: list[Finding] = []
    for one in series:
        fullness = one.memory_bytes / one.limit_bytes if one.memory_bytes and one.limit_bytes else None
        subject = Subject([one], Place(one.name), blamed(one), fullness=fullness, others=stalls)
        found = for_verdict(subject)
        findings += found + running_out(subject, found)
    return [*stalls, *(one.with_outlook_said() for one in findings)]


def blamed(series: SeriesReport) -> tuple[str, ...]:
    return (series.suspect,) if series.suspect else series.candidates


def for_verdict(subject: Subject) -> list[Finding]:
    """The finding for the leading series' verdict, if it has one."""
    lead, stall = subject.lead, subject.stall
    if lead.verdict == "retention":
        # A recycle shows in the bytes at once, and in the verdict only at the detector's next run.
        is_freed = lead.retained_bytes is not None and lead.retained_bytes < LEAST_BYTES
        return [] if is_freed else [_retention(subject)]
    if lead.verdict == "backlog" and not stall:
        return [_backlog(subject)]
    # Growth that was confirmed only during a stall is the requests that wait.
    if lead.verdict == "leak" and not (stall and (stall.since or 0) <= (lead.since or 0)):
        return [_leak(subject)]
    return []


def is_running_out(series: SeriesReport) -> bool:
    left = series.recent_seconds_to_limit
    return left is not None and left < RUNNING_OUT_WITHIN


def running_out(subject: Subject, found: Sequence[Finding]) -> list[Finding]:
    """The safety net, which needs no verdict. It is left out where a leak in `found` already says as much."""
    lead, place = subject.lead, subject.place
    urgent = [one for one in subject.series if is_running_out(one)]
    if not urgent or diagnoses.is_cache_that_fits(subject.diagnosis, subject.headroom):
        return []
    soonest = min(urgent, key=lambda one: one.recent_seconds_to_limit or 0)
    left = soonest.recent_seconds_to_limit or 0
    severity: Severity = "critical" if left < RUNNING_OUT_CRITICAL_WITHIN else "warning"
    # Most growth without a verdict stops, so it pages only once it has lasted as long as it has left.
    lasted = (soonest.recent_horizon_seconds or math.inf) / HORIZON
    if soonest.verdict != "leak" and lasted < left and (subject.fullness or 0) < FULL:
        severity = "info"
    if any(
        one.kind == "leak"
        and lead.name in one.series
        and (one.seconds_to_limit or 0) <= SPED_UP * max(left, RUNNING_OUT_CRITICAL_WITHIN)
        and SEVERITY_RANK[one.severity] >= SEVERITY_RANK[severity]
        for one in found
    ):
        return []
    cause = f", with requests to {listed(subject.models, 'or')}" if subject.models and not place.model else ""
    if subject.stall:
        cause = ", as requests wait for a stalled model"
    pace = _per_hour(lead.recent_bytes_per_hour)
    summary = sentences(
        f"Memory is running out in {place.name}: it has lately grown by {pace}{cause}.",
        _probes_observation(subject),
    )
    finding = _finding(
        "running_out", severity, subject, summary, advice.for_running_out(subject), _level(subject)
    )
    when = outlook.time_left(left, soonest.limit_bytes, subject.limit_name)
    return [replace(finding, bytes_per_hour=lead.recent_bytes_per_hour, seconds_to_limit=left, outlook=when)]


def _leak(subject: Subject) -> Finding:
    lead, soonest, release = subject.lead, subject.soonest, subject.facts.release
    if subject.diagnosis and diagnoses.is_cache_that_fits(subject.diagnosis, subject.headroom):
        summary = sentences(f"A cache is filling in {subject.place.name}.", _probes_observation(subject))
        stops = f"It stops by itself after about {format_size(subject.diagnosis.bytes_to_fill or 0)} more."
        return replace(_finding("leak", "info", subject, summary, "Nothing.", _level(subject)), outlook=stops)
    if subject.on_trial:
        return _on_trial(subject, subject.on_trial)
    deploy = subject.deploy
    advisory, left = advice.known_leak(subject), soonest.seconds_to_limit
    summary = sentences(
        f"Leak in {subject.place.name}: {_pace(subject)}{f', since {rollback.loaded(deploy)}' if deploy else ''}.",
        rollback.before(deploy) if deploy else None,
        None
        if advisory and not (subject.diagnosis and subject.diagnosis.allocated_by)
        else _probes_observation(subject),
        advisory.sentence(release) if advisory and release else None,
    )
    severity = severity_of_a_leak(left, subject.series)
    idle, loaded = lead.idle_bytes_per_hour, lead.loaded_bytes_per_hour
    is_flat = lead.driver == "requests" and idle is not None and abs(idle) < FLAT_SHARE * (loaded or 0)
    evidence = (
        sentences(_level(subject), "It does not grow while idle." if is_flat else None),
        f"The request counts of {listed(subject.models)} do not tell them apart." * (len(subject.models) > 1),
        advisory.citation if advisory else "",
    )
    remedy = advice.for_leak(subject, advisory, is_pressing=severity != "info")
    if deploy:
        remedy = f"{rollback.steps(deploy, subject.facts)} Until then: {remedy}"
    finding = replace(_finding("leak", severity, subject, summary, remedy, *evidence), deploy=deploy)
    when = outlook.time_left(left, soonest.limit_bytes, subject.limit_name, soonest.seconds_to_limit_range)
    return replace(finding, bytes_per_hour=lead.bytes_per_hour, seconds_to_limit=left, outlook=when)


def _on_trial(subject: Subject, deploy: Deploy) -> Finding:
    summary = f"Leak in {subject.place.name}: {_pace(subject)}, until {rollback.loaded(deploy)}."
    finding = _finding("leak", "info", replace(subject, diagnosis=None, notes=()), summary, "Nothing yet.")
    return replace(
        finding, outlook="Checking whether it still leaks, which takes as many requests as it took to show."
    )


def severity_of_a_leak(left: float | None, series: Sequence[SeriesReport]) -> Severity:
    """Much growth levels off, so a page waits for it as long as that costs only a fifth of the time left."""
    if left is None:
        return "warning"
    if left < CRITICAL_WITHIN:
        return "critical"
    lasted = max(one.leaked_for_seconds or math.inf for one in series)
    soonest = min([left, *(one.seconds_to_limit_range[0] for one in series if one.seconds_to_limit_range)])
    return "warning" if soonest < HORIZON * lasted and left < WARNING_WITHIN else "info"


def _retention(subject: Subject) -> Finding:
    place, held, models = subject.place, subject.lead.retained_bytes, listed(subject.models, "or")
    amount = f"{format_size(held)} more than after loading" if held else "what its busiest moment needed"
    who = models if models and not place.model else "it"
    summary = sentences(f"Retention in {place.name}: {who} keeps {amount}.", _probes_observation(subject))
    return _finding("retention", "info", subject, summary, advice.for_retention(subject))


def _backlog(subject: Subject) -> Finding:
    is_tight = (subject.fullness or 0) >= NEARLY_FULL
    models = f" for {listed(subject.models, 'or')}" if subject.models else ""
    summary = sentences(
        f"Backlog in {subject.place.name}: memory rises and falls with the requests that wait{models}.",
        f"{subject.fullness:.0%} of the limit is in use." if is_tight else None,
    )
    return _finding(
        "backlog", "warning" if is_tight else "info", subject, summary, advice.for_backlog(subject)
    )


def _pace(subject: Subject) -> str:
    """One rate, in the unit of whatever drives the leak."""
    lead, hourly = subject.lead, _per_hour(subject.lead.bytes_per_hour)
    models = listed(subject.models, "or")
    if lead.driver in BY_REQUESTS:
        target = f" to {models}" if models and not subject.place.model else ""
        request = "failed request" if lead.driver == "failures" else "request"
        if each := lead.bytes_per_request or lead.bytes_per_failure:
            return f"{format_size(each)} per {request}{target}"
        return f"{hourly}, with {request}s{target}"
    if lead.driver == "reloads":
        amount = format_size(lead.bytes_per_load) if lead.bytes_per_load else f"{hourly},"
        return f"{amount} left behind by each load{models and f' of {models}'}"
    where = f", with the work of {models}" if models and not subject.place.model else ""
    return hourly + where + (", whatever the traffic" if lead.driver == "time" else "")


def _per_hour(rate: float | None) -> str:
    return "an unknown amount" if rate is None else f"{format_size(rate)}/h"


def _level(subject: Subject) -> str:
    held, fullness = subject.lead.memory_bytes, subject.fullness
    if held is None:
        return ""
    return f"It holds {format_size(held)}" + (
        f", and {fullness:.0%} of the limit is in use." if fullness else "."
    )


def _probes_observation(subject: Subject) -> str | None:
    diagnosis = subject.diagnosis
    return diagnoses.observation(diagnosis, on_gpu=subject.place.memory == "gpu") if diagnosis else None


def _finding(
    kind: Kind, severity: Severity, subject: Subject, summary: str, remedy: str, *evidence: str
) -> Finding:
    lead, diagnosis = subject.lead, subject.diagnosis
    lines = [*evidence, *(diagnoses.evidence(diagnosis) if diagnosis else ()), *subject.notes]
    if len(subject.series) > 1:
        lines.append(f"It also shows in {listed(one.name for one in subject.series[1:])}.")
    is_named = len(subject.models) == 1 and (
        subject.place.model or any(one.suspect for one in subject.series)
    )
    return Finding(
        id=f"{kind}:{lead.name}",
        kind=kind,
        severity=severity,
        title=title_at(kind, subject.place.name),
        summary=summary,
        remedy=remedy,
        since=lead.since if lead.verdict == kind else lead.last_seen,
        series=tuple(one.name for one in subject.series),
        models=subject.models,
        evidence=tuple(filter(None, lines)),
        driver=lead.driver,
        suspect=subject.models[0] if is_named else None,
        holder=diagnosis.holder if diagnosis else None,
        line=diagnosis.line if diagnosis and diagnosis.is_sure else None,
        package=diagnosis.package if diagnosis and diagnosis.is_sure else None,
        allocated_by=diagnosis.allocated_by if diagnosis else (),
    )
