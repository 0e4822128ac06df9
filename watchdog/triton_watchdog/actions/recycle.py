"""Reloads a model to free its memory."""

from collections.abc import Iterator
from dataclasses import replace

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.limits import HOST
from triton_watchdog.actions import triggers
from triton_watchdog.actions.control import Failure
from triton_watchdog.actions.execution import LOG_FIX, Ended, Execution, called_off, interrupted
from triton_watchdog.actions.job import Job, Proposal, Refusal, Result
from triton_watchdog.actions.safety import ensembles, room, unchanged
from triton_watchdog.actions.triggers import Situation
from triton_watchdog.core.observation import SERVER_ROLE
from triton_watchdog.core.words import sentences
from triton_watchdog.explain.knowledge import ServerFacts
from triton_watchdog.triton.model_config import backend

VERB, PAST = "recycle `{}`", "Recycled `{}`"

_ADVICE = {
    "leak": "Fix the leak: the recycle only buys time.",
    "dead_stub": "See Triton's log for why the stub died.",
}
_SERVER_FIX = "Only a restart of Triton frees it. As its liveness probe, /triton/livez asks for one in time."


def propose(now: Situation, model: str) -> Iterator[Proposal]:
    if now.settings.recycle_on_leak:
        yield from triggers.dead_stub(now, model)
        yield from triggers.leak(now, model)
    if now.is_idle(model, now.settings.recycle_idle_after):
        yield from triggers.retention(now, model)


def plan(now: Situation, job: Job) -> Job:
    settings, account, proposal = now.settings, now.account, job.proposal
    digest = unchanged.verify(settings, account, job.model, now.proofs.of(account, job.model))
    unchanged.verify_ensembles(settings, account, job)
    is_busy = proposal.is_urgent or not account.idle_for(job.model)
    need = now.second_copy(job.model, busy=is_busy, on_gpu=proposal.on_gpu)
    grown = account.growth(job.model, job.role, job.before) if proposal.series else {}
    job = replace(job, digest=digest, need=need, grown=grown)
    try:
        room.check(account, job.model, need)
    except Refusal as no_room:
        if not settings.allow_downtime or proposal.trigger == "unknown_retention":
            raise
        if others := [name for name in job.ensembles if not settings.allows(name)]:
            problem = f"{no_room.problem}; an unload would take down `{others[0]}`, which is not allowed"
            raise Refusal("no_room", problem, "Free some memory, or add it to --allow-model.") from None
        ensembles.check_none_hidden(settings, account)
        return replace(job, unload_first=True)
    return job


def run(execution: Execution) -> Result:
    job, error = execution.job, None
    if job.unload_first:
        error = _unload_and_load(execution)
    elif execution.approved:
        error = execution.replace_model(execution.approved, job.reload_config())
    else:
        execution.after_interruption(has_stubs=bool(job.old_stubs) or backend(job.served.config) == "python")
    account = execution.look()
    if account.serves(job.model) and job.is_loaded(account) and not _has_same_files(execution, account):
        fix = f"Check which files `{job.model}` should serve, and load it yourself."
        return Result("failed", "its files changed during the reload, which may have deployed them", fix)
    execution.require_loaded(account, error)
    return _explained(job, execution.measure(job.is_loaded))


def restore(execution: Execution) -> None:
    """Loads the model that this job unloaded. Its ensembles come back with it, unless someone has unloaded them."""
    job = execution.job
    account = execution.until(lambda now: not now.in_transition(job.model))
    if account.in_transition(job.model):
        raise Ended(Result("failed", f"it is stuck in {account.entries(job.model)[0].state}", LOG_FIX))
    if account.serves(job.model):
        execution.update(is_down=False)
        return
    if not account.entries(job.model):
        execution.update(is_down=False)
        fix = f"If `{job.model}` is still wanted, put its folder back and load it."
        raise Ended(
            Result("failed", "its folder was removed while it was unloaded, so it is not served", fix)
        )

    def stop_if_served() -> None:
        if execution.served_now():
            execution.update(is_down=False)
            raise called_off("someone else loaded it meanwhile")

    # The old files are gone, and our config would hide an edit of config.pbtxt from the operator's next load.
    config = job.reload_config() if _has_same_files(execution, account) else None
    try:
        error = execution.control.load(job.model, config, None, account.host.server, stop_if_served)
    except Ended:
        if job.is_loaded(execution.look()):  # by the load that this job sent before it was interrupted
            return
        raise
    if error:
        raise Ended(Result("failed", error.problem, LOG_FIX, may_still_run=not error.answered))
    execution.update(is_down=False)
    if config is None:
        detail = "its files changed while it was unloaded, and loading it again has deployed them"
        raise Ended(Result("failed", detail, f"Check that `{job.model}` should serve these files."))


def _unload_and_load(execution: Execution) -> Failure | None:
    job, approved, error = execution.job, execution.approved, None

    def take_down(account: Account) -> None:
        execution.recheck(account)
        execution.update(is_down=True)

    if approved:
        error = execution.control.unload(job.model, lambda: take_down(approved))
    if execution.job.is_down:
        restore(execution)
    if not approved and not job.is_loaded(execution.look()):
        raise interrupted()
    return error


def _has_same_files(execution: Execution, account: Account) -> bool:
    try:
        unchanged.confirm(execution.settings, account, execution.job)
    except Refusal:
        return False
    return True


def _explained(job: Job, result: Result) -> Result:
    trigger = job.proposal.trigger
    if result.outcome == "done":
        return replace(result, fix=_ADVICE.get(trigger, "Nothing: the model is being served."))
    if result.fix:
        return result
    if result.risen and job.role == SERVER_ROLE and trigger != "leak":
        lasting = ServerFacts().remedy("reloads", [job.model]) if HOST in result.risen else None
        return replace(
            result, fix=sentences("Do not recycle it again: only a restart of Triton frees that.", lasting)
        )
    if trigger == "manual" and not result.risen:
        return replace(result, outcome="done", detail="it held nothing that a reload frees")
    if trigger == "unknown_retention" and not result.risen:
        return replace(result, detail="it retained nothing that a reload frees", fix="Nothing.")
    if job.role == SERVER_ROLE:
        what = "the leak is" if trigger == "leak" else "the memory stays"
        rise = f", where {result.detail}" if result.risen else ""
        return replace(result, detail=f"{what} in the server process{rise}", fix=_SERVER_FIX)
    detail = result.detail if result.risen else "the new copy holds nearly as much as the old one did"
    return replace(result, detail=detail, fix="Look at what the model allocates as it loads.")
