"""The checks that all actions share, made on a fresh account just before the call."""

from contextlib import suppress

from triton_watchdog.accounting.account import Account
from triton_watchdog.actions.control import Control
from triton_watchdog.actions.job import Job, NotNow, Proposal, Refusal, Served
from triton_watchdog.actions.safety.unchanged import folder
from triton_watchdog.actions.triggers import Situation
from triton_watchdog.core.http import HttpError
from triton_watchdog.triton import custom_metrics
from triton_watchdog.triton.client import TritonError


def approve(now: Situation, control: Control, proposal: Proposal) -> Job:
    """Raises Refusal or NotNow."""
    account, model, role = now.account, proposal.model, proposal.role(now.account)
    ensembles = account.ensembles_over(model)
    if not account.shows(model) or (proposal.action != "unload" and account.host.server is None):
        raise NotNow("Triton's models or processes cannot be read")
    # Someone else's load takes up room that is not yet accounted for.
    if loading := account.loading(now.settings.action_timeout):
        raise NotNow(
            "it is being loaded or unloaded" if model in loading else f"`{loading[0]}` is being loaded"
        )
    if any(map(account.in_transition, [model, *ensembles])):
        raise NotNow("it is being loaded or unloaded")
    # A sleep has its own rule.
    may_lose_sequences = now.settings.allow_sequence_models or proposal.action == "sleep"
    if "sequence_batching" in account.config(model) and not may_lose_sequences:
        fix = "Pass --allow-sequence-models if its clients can start a sequence again."
        raise Refusal("sequences", "it keeps sequences, and those that are open would be lost", fix)
    if not account.versions(model):
        fix = "Put it in a model repository, or leave it out of --allow-model."
        raise Refusal("not_listed", "it is in no model repository, so it could not be loaded again", fix)
    if proposal.action != "unload":
        _check_metrics(account, model)
    try:
        config = control.client.config(model)
    except (HttpError, TritonError):
        raise NotNow("its config cannot be read") from None
    if any(config.get(key) != value for key, value in account.config(model).items()):
        raise NotNow("it has just been loaded")
    return Job(
        proposal=proposal,
        time=account.time,
        server=account.server_id,
        role=role,
        before=account.held_for(model, role, on_gpu=proposal.on_gpu),
        itemised=account.gpus_are_itemised,
        old_stubs=account.living_stubs(model),
        served=Served(config, account.versions(model)),
        ensembles={name: Served(dict(account.config(name)), account.versions(name)) for name in ensembles},
        is_down=False,
    )


def _check_metrics(account: Account, model: str) -> None:
    """Raises Refusal if a second copy of this model could crash the server."""
    if account.dead_stubs(model) and not account.living_stubs(model):
        return  # a dead stub frees no metric
    folders, metrics = {}, account.observation.metrics
    for name in account.triton.configs:
        with suppress(OSError):
            folders[name] = folder(account.host.server, name)
    custom = metrics.custom if metrics else None
    if problem := custom_metrics.reload_problem(model, account.triton.configs, custom, folders):
        raise Refusal("custom_metrics", problem, custom_metrics.FIX)
