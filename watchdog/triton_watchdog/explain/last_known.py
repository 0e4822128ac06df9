"""Findings that outlive what they describe: Triton is down, the model is gone, or it is back."""

from collections.abc import Iterable
from dataclasses import replace

from triton_watchdog.accounting.holders import holder
from triton_watchdog.accounting.loads import Load
from triton_watchdog.core.findings import Finding
from triton_watchdog.explain.check import ServerState, ServerView

_FIX_IT_FIRST = "Fix the leak before the model serves again, or it will come back."


def with_last_known(
    findings: Iterable[Finding], view: ServerView, server: ServerState, dead: set[str]
) -> list[Finding]:
    unmeasured = server.unmeasured(view)
    return [_as_of_now(finding, unmeasured, dead, view, server) for finding in findings]


def _as_of_now(
    finding: Finding, unmeasured: set[str], dead: set[str], view: ServerView, server: ServerState
) -> Finding:
    if finding.kind in ("action_done", "action_ineffective") and finding.models:
        return _with_later_load(finding, view.account.loads.get(finding.models[0]))
    place = holder(finding.series[0]) if finding.series else None
    is_a_clients = bool(place and place.client)
    if server.life.is_down and finding.rules.about not in (None, "death") and not is_a_clients:
        remedy = finding.remedy if finding.kind == "load_failed" else "Nothing until Triton is back."
        return _last_known(finding, "This is from before Triton went down.", remedy)
    if finding.rules.about != "growth":
        return finding
    # A model that is loaded and unloaded in a loop leaks all the same, and so does one being recycled.
    if not is_a_clients and finding.driver != "reloads" and finding.suspect not in view.acting_on:
        if finding.suspect in dead:
            return _last_known(finding, "The model's process has since died.", _FIX_IT_FIRST)
        if finding.suspect in server.not_running:
            state = "asleep" if finding.suspect in server.asleep else "unloaded"
            paused = _last_known(finding, f"The model is {state} now, so it is not growing.", _FIX_IT_FIRST)
            return replace(paused, severity="warning") if paused.severity == "critical" else paused
    if finding.series and unmeasured.issuperset(finding.series):
        return _last_known(finding, "It cannot be measured now.", "Run `triton-watchdog doctor` to see why.")
    return finding


def _with_later_load(action: Finding, load: Load | None) -> Finding:
    """An action's remedy tells of the model as the action left it."""
    if load is None or load.by in ("sleep", "recycle"):
        return action
    # A request may wake a model before its sleep is announced.
    time = load.not_after if load.by == "wake" else load.not_before or load.not_after
    if time is None or action.since is None or time <= action.since:
        return action
    news = "It has woken since." if load.by == "wake" else "It has been loaded again since."
    return replace(action, summary=f"{action.summary} {news}", remedy="")


def _last_known(finding: Finding, reason: str, remedy: str) -> Finding:
    outlook = reason if finding.rules.about == "growth" else None
    return replace(finding, last_known=True, outlook=outlook, seconds_to_limit=None, remedy=remedy)
