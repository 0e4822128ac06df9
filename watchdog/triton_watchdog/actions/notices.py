"""The findings that tell people what was done, or why not."""

from triton_watchdog.accounting.limits import amounts
from triton_watchdog.actions.catalog import ACTIONS
from triton_watchdog.actions.job import Job, Proposal, Refusal, Result
from triton_watchdog.core.findings import Finding, Kind, Severity
from triton_watchdog.core.words import listed

_DRY_RUN_FIX = "To let it act, remove --dry-run."


def of_result(job: Job, result: Result, now: float) -> Finding:
    """Each action is a cause of its own, so that the second is announced like the first."""
    kind, severity, summary, remedy = describe(job, result)
    identity = f"{kind}:{job.proposal.key}:{job.time:.0f}"
    return Finding(identity, kind, severity, summary, remedy, now, models=(job.model,))


def describe(job: Job, result: Result) -> tuple[Kind, Severity, str, str]:
    proposal = job.proposal
    what = _verb(proposal)
    because = f" because {proposal.reason}" if proposal.reason else ""
    did = ACTIONS[proposal.action].PAST.format(job.model) + because
    match result.outcome:
        case "dry_run":
            return "action_done", "info", f"Dry run: would {what}{because}.", _DRY_RUN_FIX
        case "done":
            return (
                "action_done",
                "info",
                f"{did}; {result.detail or f'that freed {amounts(result.freed)}'}.",
                result.fix,
            )
        case "ineffective":
            again = " It will not be repeated while that lasts." if proposal.reason else ""
            summary = f"{did}, but it did not help: {result.detail}.{again}"
            return "action_ineffective", _severity(proposal), summary, result.fix
        case "refused":
            summary = f"Did not {what}: {result.detail}."
            return "action_refused", "info", summary, "Nothing: it is decided afresh."
        case _:
            return "action_failed", "warning", f"Could not {what}: {result.detail}.", result.fix


def of_refusal(proposal: Proposal, refusal: Refusal, now: float) -> Finding:
    summary = f"Will not {_verb(proposal)}, although {proposal.reason}: {refusal.problem}."
    identity = f"action_refused:{proposal.key}:{refusal.code}"
    is_routine = proposal.action == "sleep" or (refusal.code == "cap" and not proposal.is_urgent)
    severity = "info" if is_routine else _severity(proposal)
    return Finding(identity, "action_refused", severity, summary, refusal.fix, now, models=(proposal.model,))


def of_outage(job: Job, problem: str, since: float) -> Finding:
    summary = f"{listed(job.models)} {'are' if job.ensembles else 'is'} down after a recycle: {problem.rstrip('.')}."
    remedy = f"Mend the cause and load `{job.model}`. While its settings allow, the watchdog keeps trying for a day."
    identity = f"action_failed:outage:{job.model}"
    return Finding(identity, "action_failed", "critical", summary, remedy, since, models=tuple(job.models))


def _verb(proposal: Proposal) -> str:
    return ACTIONS[proposal.action].VERB.format(proposal.model)


def _severity(proposal: Proposal) -> Severity:
    return "info" if proposal.trigger == "unknown_retention" else "warning"
