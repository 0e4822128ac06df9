"""Puts an idle model to sleep."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.limits import HOST
from triton_watchdog.actions import triggers
from triton_watchdog.actions.execution import LOG_FIX, Execution, called_off, interrupted
from triton_watchdog.actions.job import Job, Proposal, Refusal, Result, Served
from triton_watchdog.actions.safety import room, unchanged
from triton_watchdog.actions.sleep import eligibility, stand_in
from triton_watchdog.actions.sleep.sleepers import Note
from triton_watchdog.actions.triggers import Situation
from triton_watchdog.core.observation import ModelConfig
from triton_watchdog.core.units import MIB
from triton_watchdog.core.words import sentences
from triton_watchdog.triton.model_config import backend

VERB, PAST = "put `{}` to sleep", "Put `{}` to sleep"
LOADED_PER_SECOND = 100 * MIB  # of its files; a guess for when there is no room to time a load


def propose(now: Situation, model: str) -> Iterator[Proposal]:
    if now.is_idle(model, now.sleepers.idle_time_needed(model)):
        yield from triggers.idle(now, model, "sleep")


def plan(now: Situation, job: Job) -> Job:
    settings, account, model = now.settings, now.account, job.model
    proof = now.proofs.of(account, model)
    assert account.host.server
    served, version = job.served, account.triton.version
    if found := eligibility.obstacle(
        served.config, job.ensembles, account.host.server, _folder(account, model), version, account.host.shm
    ):
        raise Refusal(*found)
    digest = unchanged.verify(settings, account, model, proof)
    unchanged.verify_ensembles(settings, account, job)
    stand_ins = stand_in.COST_BYTES * len(served.versions)
    if room.spare(account, {HOST: stand_ins}).get(HOST, 0) < 0:
        raise Refusal("no_room", "there is no room for the stand-in", "Free some memory or raise the limit.")
    need = now.second_copy(model, busy=True)
    reported = account.observation.metrics.load_seconds.get(model) if account.observation.metrics else None
    if (seconds := now.sleepers.load_seconds(model, digest) or reported) is None:
        try:
            room.check(account, model, need)
        except Refusal:
            seconds = (proof.file_bytes or 0) / LOADED_PER_SECOND
    if found := eligibility.slow_load(seconds or 0, settings.max_wake_time, account.host.server.arguments):
        raise Refusal(*found)
    size = account.size_of(model)
    grown = {name: held - stand_ins * (name == HOST) for name, held in size.items()}
    return replace(job, digest=digest, need=need, size=size, grown=grown, load_seconds=seconds)


def run(execution: Execution) -> Result:
    model, account = execution.job.model, execution.approved
    if account is None:
        has_stubs = execution.job.load_seconds is not None or bool(execution.job.old_stubs)
        if not execution.after_interruption(has_stubs=has_stubs).is_asleep(model):
            raise interrupted()
    else:
        config = execution.job.served.config  # without what timing a load adds
        account = account if execution.job.load_seconds is not None else _time_a_load(execution, account)
        error = execution.replace_model(account, *_stand_in(execution.job, config, account))
        account = execution.look()
        if error and account.serves(model) and not account.is_asleep(model):
            detail = f"its stand-in did not start. {error.problem}. The model is still served"
            return Result("failed", detail, LOG_FIX, may_still_run=not error.answered)
        if error or not account.serves(model):
            execution.require_loaded(account, error)
    result = execution.measure(lambda now: now.is_asleep(model))
    return replace(result, fix=sentences("It is still served: its next request wakes it.", result.fix))


def _time_a_load(execution: Execution, account: Account) -> Account:
    """A rolling reload shows how long a wake will take, and that it can work, while no client has to wait."""
    job = execution.job
    error = execution.replace_model(account, job.reload_config())
    seconds = execution.control.seconds_taken
    account = execution.look()
    execution.require_loaded(account, error)
    config = {**job.served.config, **account.config(job.model)}
    stubs = list({*job.old_stubs, *account.living_stubs(job.model)})
    execution.update(served=Served(config, job.served.versions), old_stubs=stubs, load_seconds=seconds)
    assert account.host.server
    if found := eligibility.slow_load(
        seconds, execution.settings.max_wake_time, account.host.server.arguments
    ):
        raise called_off(found.problem)
    if account.queued(job.model) or ((stats := account.stats(job.model)) and stats.requests):
        raise called_off("it is no longer idle")
    return account


def _stand_in(job: Job, config: ModelConfig, account: Account) -> tuple[dict[str, object], dict[str, bytes]]:
    assert account.host.server
    need = {name: min(size, job.need.get(name, size) / room.MARGIN) for name, size in job.size.items()}
    paths, shm = unchanged.outside_paths(config), eligibility.shm_bytes(config)
    note = Note(job.time, backend(config), job.size, need, job.load_seconds, job.digest, paths, shm)
    labels = stand_in.read_labels(config, _folder(account, job.model))
    return stand_in.load_request(
        config, job.served.versions, note.text(), account.host.server.arguments, labels
    )


def _folder(account: Account, model: str) -> Path | None:
    with suppress(OSError):
        return unchanged.folder(account.host.server, model)
    return None
