"""The findings that tell people what was done, or why not."""

from triton_watchdog.actions.job import Job, Result
from triton_watchdog.actions.judge import host_and_gpu
from triton_watchdog.actions.refusal import Refusal
from triton_watchdog.actions.wants import Want
from triton_watchdog.findings import Finding, Kind, Severity
from triton_watchdog.units import format_size

_PAST = {"recycle": "Recycled", "unload": "Unloaded"}


def of_result(job: Job, result: Result, now: float) -> Finding:
    want = job.want
    did = f"{_PAST[want.action]} `{want.model}` because {want.reason}"
    if result.outcome == "dry_run":
        summary = f"Dry run: would {want.action} `{want.model}` because {want.reason}."
        return _finding("action_done", "info", want, summary, "To let it act, remove --dry-run.", now)
    if result.outcome == "done":
        summary = f"{did}; {result.detail or _freed(result)}."
        return _finding("action_done", "info", want, summary, _after_success(job), now)
    if result.outcome == "ineffective":
        summary = f"{did}, but it did not help: {result.detail}. This will not be repeated."
        return _finding("action_ineffective", _severity(want), want, summary, result.fix, now)
    if result.outcome == "refused":
        summary = f"Did not {want.action} `{want.model}`: {result.detail}."
        return _finding("action_refused", "info", want, summary, "Nothing: it is decided afresh.", now)
    summary = f"Could not {want.action} `{want.model}`: {result.detail}."
    return _finding("action_failed", "warning", want, summary, result.fix, now)


def of_refusal(want: Want, refusal: Refusal, now: float) -> Finding:
    summary = f"Will not {want.action} `{want.model}`, although {want.reason}: {refusal.problem}."
    return _finding("action_refused", _severity(want), want, summary, refusal.fix, now, f":{refusal.code}")


def of_outage(job: Job, problem: str) -> Finding:
    return Finding(
        id=f"action_failed:outage:{job.model}",
        kind="action_failed",
        severity="critical",
        summary=f"The {job.want.action} of `{job.model}` is not finished: {problem}.",
        remedy="Load what is missing yourself. Until then the watchdog keeps trying, and does nothing else.",
        since=job.time,
        models=tuple(job.models),
    )


def notice_id(kind: Kind, want: Want) -> str:
    return f"{kind}:{want.key}"


def _finding(
    kind: Kind, severity: Severity, want: Want, summary: str, remedy: str, now: float, cause: str = ""
) -> Finding:
    return Finding(notice_id(kind, want) + cause, kind, severity, summary, remedy, now, models=(want.model,))


def _severity(want: Want) -> Severity:
    return "info" if want.trigger == "unknown_retention" else "warning"


def _freed(result: Result) -> str:
    amounts = zip(host_and_gpu(result.freed), ("host", "GPU"), strict=True)
    parts = [f"{format_size(size)} of {where} memory" for size, where in amounts if size]
    return f"that freed {' and '.join(parts)}" if parts else "what that freed cannot be measured"


def _after_success(job: Job) -> str:
    if job.want.action == "unload":
        names = ", ".join(f"`{model}`" for model in job.models)
        return f"Requests to {names} fail until a client loads `{job.model}` again."
    if job.want.trigger == "leak":
        return "Fix the leak: the recycle only buys time."
    if job.want.trigger == "dead_stub":
        return "See Triton's log for why the stub died."
    return "Nothing: the model is being served."
