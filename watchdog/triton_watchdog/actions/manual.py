"""One recycle that a person has asked for. It passes the daemon's checks, but not its cool-down and cap."""

import threading
import time
from collections.abc import Callable

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.server import steps
from triton_watchdog.actions import catalog, preflight
from triton_watchdog.actions.control import Control
from triton_watchdog.actions.execution import Execution, Look
from triton_watchdog.actions.job import Job, NotNow, Proposal, Refusal, Result
from triton_watchdog.actions.safety.ensembles import with_configs_from_disk
from triton_watchdog.actions.safety.lock import exclusive
from triton_watchdog.actions.safety.proofs import Proofs
from triton_watchdog.actions.sleep.sleepers import Sleepers
from triton_watchdog.actions.triggers import Situation
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.observation import Observation
from triton_watchdog.core.words import listed
from triton_watchdog.explain.recycling import downtime
from triton_watchdog.storage.store import Store

PAUSE_SECONDS = 1  # between two looks, which shows whether the model is in use


def recycle_now(
    settings: Settings,
    observe: Callable[[], Observation],
    known: Account,
    proofs: Proofs,
    model: str,
    *,
    assume_unchanged: bool,
    say: Callable[[str], None],
    before_downtime: Callable[[], None],
) -> tuple[Job, Result]:
    """Waits up to --action-timeout for someone else's load to end. Raises UserError if it must not be done."""

    def look() -> Account:
        nonlocal known
        known = known.after(observe())
        return known

    control = Control(settings)
    deadline, waited_for = time.monotonic() + settings.action_timeout, ""
    first = _account_of(settings, look, model)
    while True:
        time.sleep(PAUSE_SECONDS)
        try:
            with exclusive(settings, first):
                account = _account_of(settings, look, model)
                if not account.has_same_load(first, model):
                    raise UserError(f"someone else has just reloaded `{model}`; run this again if need be")
                now = Situation(settings, account, proofs, Sleepers(settings, Store(None)), ())
                job = _plan(now, control, model, assume_unchanged)
                if settings.dry_run:
                    return job, Result("dry_run")
                if job.unload_first:
                    is_strict = account.host.server is None or account.host.server.strict_readiness
                    say(f"Two copies do not fit, so this {downtime(job.models, is_strict=is_strict)}.")
                    before_downtime()
                execution = Execution(
                    job, account, settings, control, look, threading.Event(), lambda _: None
                )
                result = catalog.run(execution)
                return execution.job, result
        except NotNow as not_now:
            if time.monotonic() > deadline:
                raise UserError(f"will not recycle `{model}`: {not_now}; try again later") from None
            if waited_for != str(not_now):
                say(f"Waiting, because {not_now}.")
            waited_for = str(not_now)


def _account_of(settings: Settings, look: Look, model: str) -> Account:
    account = look()
    if account.triton.stats is None:
        raise UserError(f"Triton at {settings.triton_url} cannot be asked; `triton-watchdog doctor` says why")
    for obstacle in preflight.find(settings, account):
        if obstacle.blocks and obstacle.code != "unreadable":  # the check of its own files is more exact
            raise UserError(f"{obstacle.problem.removesuffix(' Watching goes on.')} {obstacle.fix}")
    if not account.serves(model):
        raise UserError(
            f"Triton does not serve `{model}`; it serves {listed(sorted(account.triton.stats)) or 'no model'}"
        )
    if not account.config(model):
        raise UserError(f"Triton does not give the config of `{model}`, which a recycle needs")
    if account.is_ensemble(model):
        names = listed(dict.fromkeys(steps(account.config(model))), "or")
        raise UserError(f"`{model}` is an ensemble, which holds no memory; recycle {names}")
    if account.is_asleep(model):
        raise UserError(f"`{model}` is asleep, so its memory is free already")
    return with_configs_from_disk(account)


def _plan(now: Situation, control: Control, model: str, assume_unchanged: bool) -> Job:
    now.proofs.of(now.account, model).is_trusted = assume_unchanged
    is_dead = now.account.dead_stubs(model)
    try:
        return catalog.plan(now, control, Proposal(model, "dead_stub" if is_dead else "manual", ""))
    except Refusal as refusal:
        raise UserError(f"will not recycle `{model}`: {refusal.problem}. {refusal.fix}") from None
