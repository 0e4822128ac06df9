"""Triton died, or keeps dying at start-up."""

from triton_watchdog.core.dates import between
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.words import counted, listed, sentences
from triton_watchdog.explain.check import ServerState, ServerView
from triton_watchdog.explain.server_life import Death, ServerLife

_OOM_WORDS = {
    "confirmed": "The cause was an OOM kill (confirmed).",
    "likely": "The cause was likely an OOM kill.",
    "unknown": "The cause is unknown.",
}
_START_IT = "Start Triton again, unless Kubernetes or systemd does."
_READ_THE_LOG = "`triton-watchdog doctor --log FILE`"


def check(view: ServerView, server: ServerState) -> list[Finding]:
    life = server.life
    if life.death and life.failed_starts:
        return [_startup_crash(life.death, life.failed_starts)]
    return [_died(life.death, life, server.blind_seconds)] if life.death and life.deaths else []


def _died(death: Death, life: ServerLife, longest_gap: float) -> Finding:
    deaths = life.deaths
    title = "Triton died and is back" if death.back_at else "Triton is down"
    since, noticed = death.time, None
    if death.last_seen is not None and death.time - death.last_seen > longest_gap:
        since, noticed = death.last_seen, death.time
    culprit = f" in {listed(death.models)}" if death.models else ""
    if death.was_asked:
        title = "Triton was restarted" if death.back_at else title
        remedy = f"Fix the growth{culprit}, or it will need another restart."
    elif death.oom == "unknown":
        remedy = f"Unless it was stopped on purpose, find the cause in its log: {_READ_THE_LOG}."
    elif death.growing:
        remedy = f"Fix the growth{culprit}, or it will be killed again. A higher limit only delays that."
    else:
        remedy = "Raise its memory limit. Nothing grew steadily, so the cause was a large request, a queue or a load."
    return Finding(
        id=f"server_died:{death.time:.0f}",
        kind="server_died",
        severity="warning" if death.oom == "unknown" else "critical",
        summary=sentences(
            f"{title}.",
            f"It died {between(since, noticed)}, while it was not being watched." if noticed else None,
            "It ended when /triton/livez asked for a restart." if death.was_asked else _OOM_WORDS[death.oom],
            f"Growing before that: {'; '.join(death.growing)}."
            if death.growing
            else "Nothing was seen growing before.",
            None if death.oom == "unknown" else death.heap,
        ),
        remedy=remedy if death.back_at or life.is_starting else f"{_START_IT} {remedy}",
        since=since,
        noticed=noticed,
        title=title,
        allocated_by=() if death.oom == "unknown" else death.allocated_by,
        models=tuple(death.models),
        evidence=(*death.evidence, *([f"It has died {deaths} times in a row."] if deaths > 1 else ())),
    )


def _startup_crash(death: Death, times: int) -> Finding:
    what = "died at start-up, before it answered"
    if times > 1:
        what = f"keeps dying at start-up: {counted(times, 'attempt')} ended before it answered"
    return Finding(
        id="startup_crash",
        kind="startup_crash",
        severity="critical",
        summary=sentences(
            f"Triton is down: it {what}.",
            *(() if death.oom == "unknown" else (_OOM_WORDS[death.oom], death.heap)),
        ),
        remedy=f"Find the cause in its log, most often a model that fails to load: {_READ_THE_LOG}.",
        evidence=tuple(death.evidence),
    )
