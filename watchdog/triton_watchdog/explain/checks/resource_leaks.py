"""Open files, threads or memory mappings that keep rising toward their limit."""

import math

from triton_watchdog.accounting.holders import holder
from triton_watchdog.core.findings import Finding, Severity
from triton_watchdog.core.observation import (
    CLIENT_ROLE,
    MAPPINGS,
    OPEN_FILES,
    SERVER_ROLE,
    THREADS,
)
from triton_watchdog.core.report import ResourceUse
from triton_watchdog.core.units import HOUR, format_duration
from triton_watchdog.core.words import listed, quoted, sentences
from triton_watchdog.explain.advice import to_recycle
from triton_watchdog.explain.check import RisenCount, ServerState, ServerView
from triton_watchdog.explain.memory import CRITICAL_WITHIN, WARNING_WITHIN

NEARLY_FULL, FULL_SAMPLES = 0.9, 3  # a count that stays this full needs no verdict
_NOUNS = {OPEN_FILES: "open files", THREADS: "threads", MAPPINGS: "memory mappings"}
_ADVICE = {
    OPEN_FILES: "`ls -l /proc/{pid}/fd` shows what stays open. Close each file, socket and mmap after use.",
    THREADS: "Look for a thread, executor or client that is created for each request, and share one instead.",
    MAPPINGS: "`cat /proc/{pid}/maps` shows what stays mapped. Unmap files and shared memory, and join threads.",
}


class Check:
    def __init__(self) -> None:
        self._full_for: dict[tuple[str, str], int] = {}

    def __call__(self, view: ServerView, server: ServerState) -> list[Finding]:
        counts = {(one.use.role, one.use.resource): one for one in view.counts if one.use.resource in _NOUNS}
        full = (
            key for key, one in counts.items() if one.use.used >= NEARLY_FULL * (one.use.limit or math.inf)
        )
        self._full_for = {key: self._full_for.get(key, 0) + 1 for key in full}
        return [
            _finding(one, view, server, is_full=key in self._full_for)
            for key, one in sorted(counts.items())
            if one.per_hour or self._full_for.get(key, 0) >= FULL_SAMPLES
        ]


def _finding(count: RisenCount, view: ServerView, server: ServerState, *, is_full: bool) -> Finding:
    use, rate = count.use, count.per_hour
    model, noun = holder(f"host/{use.role}").model, _NOUNS[use.resource]
    models = (model,) if model else count.candidates
    left = max(use.limit - use.used, 0) / rate * HOUR if use.limit and rate else None
    severity: Severity = "warning" if left is None or left < WARNING_WITHIN else "info"
    where = f"model {quoted(model)}" if model else use.role.replace(CLIENT_ROLE, "client ")
    pace = f", and {rate:,.0f} more each hour" if rate else ""
    process, pids = view.account.host.server, [one.pid for one in view.account.processes(use.role)]
    pid = process.pid if process and use.role == SERVER_ROLE else min(pids, default="PID")
    recycle = model and to_recycle(model, "To free them now", server.facts, view.others)
    program = "the client" if use.role.startswith(CLIENT_ROLE) else "Triton"
    release = recycle or f"To free them now, restart {program}."
    return Finding(
        id=f"resource_leak:{use.role}:{use.resource}",
        kind="resource_leak",
        severity="critical" if is_full or (left is not None and left < CRITICAL_WITHIN) else severity,
        summary=sentences(
            f"Leak of {noun} in {where}: {use.used:,.0f} now{pace}.",
            f"It follows the requests to {listed(models, 'or')}." if models and not model else None,
            _outlook(use, left),
        ),
        remedy=sentences(release, _ADVICE[use.resource].format(pid=pid)),
        models=models,
        suspect=model,
        evidence=(f"It rose from {count.lowest:,.0f} to {use.used:,.0f}.",),
        seconds_to_limit=left,
    )


def _outlook(use: ResourceUse, left: float | None) -> str | None:
    if not use.limit:
        return None
    if not left:
        return f"The limit is {use.limit:,.0f}."
    return f"It reaches the limit of {use.limit:,.0f} in about {format_duration(left)}."
