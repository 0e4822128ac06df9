"""Unloads an idle model. Its requests fail until a client loads it again."""

from collections.abc import Iterator
from dataclasses import replace

from triton_watchdog.actions import triggers
from triton_watchdog.actions.execution import LOG_FIX, Execution, interrupted
from triton_watchdog.actions.job import Job, Proposal, Result
from triton_watchdog.actions.safety import ensembles
from triton_watchdog.actions.triggers import Situation
from triton_watchdog.core.units import format_duration
from triton_watchdog.core.words import listed, sentences

VERB, PAST = "unload `{}`", "Unloaded `{}`"


def propose(now: Situation, model: str) -> Iterator[Proposal]:
    after = now.settings.unload_idle_after
    # An ensemble that is not allowed is never idle, so it keeps its steps loaded too.
    if now.is_idle(model, after) and all(
        now.is_idle(name, after) for name in now.account.ensembles_over(model)
    ):
        yield from triggers.idle(now, model, "idle", now.settings.unload_above)


def plan(now: Situation, job: Job) -> Job:
    ensembles.check_none_hidden(now.settings, now.account)
    return job


def run(execution: Execution) -> Result:
    job, approved = execution.job, execution.approved
    error = approved and execution.control.unload(job.model, lambda: execution.recheck(approved))
    account = execution.until(lambda now: not now.has_state(job.model, "UNLOADING"))
    if error and account.serves(job.model):
        return Result("failed", error.problem, LOG_FIX)
    if not approved and account.serves(job.model):
        raise interrupted()  # it may no longer be idle
    is_down = f"Requests to {listed(job.models)} fail until a client loads `{job.model}` again."
    if account.has_state(job.model, "UNLOADING"):
        detail = f"it is still UNLOADING after {format_duration(execution.settings.action_timeout)}"
        return Result(
            "failed", detail, f"{is_down} A request or an open gRPC stream still uses it: close that client."
        )
    result = execution.measure(lambda now: not now.serves(job.model))
    return replace(result, fix=sentences(is_down, result.fix))
