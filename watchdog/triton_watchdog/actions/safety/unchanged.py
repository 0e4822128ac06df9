"""Checks that a model's files are those that were loaded, because a reload deploys whatever is on disk."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from triton_watchdog.accounting.account import Account
from triton_watchdog.actions.job import Job, Refusal
from triton_watchdog.actions.safety.proofs import Proof
from triton_watchdog.config.daemon import Settings
from triton_watchdog.config.recycle import recycle_command
from triton_watchdog.core.observation import ModelConfig, Process, ServerProcess
from triton_watchdog.triton import model_files
from triton_watchdog.triton.model_config import parameters

START_SLACK = 0.05  # start times come in ticks, and no process reads a model this soon
PATH_PARAMETERS = ("EXECUTION_ENV_PATH", "gpt_model_path")  # code or weights outside the model's folder
UNREADABLE_FIX = (
    "Mount the model repository for the watchdog, read-only, and name it with --model-repository. "
    "If its files never change, pass --allow-unverified-files."
)
_START_TICKS_FIELD = 19  # of /proc/PID/stat, after the program's name


def verify(settings: Settings, account: Account, model: str, proof: Proof) -> str | None:
    """Raises Refusal, or returns the files' digest: None if they are unreadable and that is allowed."""
    found = scan(account, model, outside_paths(account.config(model)))
    if proof.digest and not found.unreadable:
        if found.digest != proof.digest:
            raise _changed(model, found.changed)
    else:
        # After a step of the clock, files have times from before it and after it. The earlier bound is safe.
        began = _load_began(account, model)
        proof.began = min(began, began if proof.began is None else proof.began)
        if found.file_changed_at > proof.began and (account.stubs(model) or account.loads[model].not_before):
            raise _changed(model, found.changed)
        if found.changed_at > proof.began and not proof.is_trusted:
            raise _unclear(settings, model, found, only_folders=found.file_changed_at <= proof.began)
    if problem := found.unreadable or _loaded_from_elsewhere(account, model):
        _unverified(settings, model, problem)
        return None
    proof.digest, proof.file_bytes = found.digest, found.size
    return found.digest


def verify_ensembles(settings: Settings, account: Account, job: Job) -> None:
    """Triton reloads an ensemble with its step. It keeps the config, but looks for versions afresh."""
    for name, served in job.ensembles.items():
        try:
            on_disk = model_files.selected_versions(
                folder(account.host.server, name), served.config.get("version_policy", {})
            )
        except OSError as error:
            _unverified(settings, name, error.strerror or "")
            continue
        if on_disk != served.versions:
            raise _changed(name, "its version folders")


def confirm(settings: Settings, account: Account, job: Job) -> None:
    """Raises Refusal unless the files still have the job's digest."""
    if job.digest is None:
        return
    found = scan(account, job.model, outside_paths(job.served.config))
    if found.unreadable:
        _unverified(settings, job.model, found.unreadable)
    elif found.digest != job.digest:
        raise _changed(job.model, found.changed)


def _unverified(settings: Settings, model: str, why: str) -> None:
    if not settings.allow_unverified_files:
        raise Refusal("unreadable", f"the files of `{model}` cannot be checked ({why})", UNREADABLE_FIX)


def _changed(model: str, what: str) -> Refusal:
    return Refusal(
        "changed",
        f"the files of `{model}` have changed since it was loaded ({what}), and a reload would deploy them",
        f"Load `{model}` yourself if the change is meant to go live. That frees its memory too.",
    )


def _unclear(settings: Settings, model: str, found: model_files.FolderScan, *, only_folders: bool) -> Refusal:
    when = f"Triton started ({found.changed}), and the watchdog has seen no load since"
    if only_folders:
        when = f"it was loaded: {found.changed} has lost or gained an entry, which it may never have used"
    return Refusal(
        "changed",
        f"the files of `{model}` have changed since {when}",
        f"If Triton serves these files already, run `{recycle_command(settings, model, '--assume-unchanged')}` once. "
        "If not, load the model yourself.",
    )


def outside_paths(config: ModelConfig) -> list[str]:
    return [path for key in PATH_PARAMETERS if (path := parameters(config).get(key, "")).startswith("/")]


def scan(
    account: Account, model: str, outside: Iterable[str], *, read_contents: bool = True
) -> model_files.FolderScan:
    try:
        own = folder(account.host.server, model)
    except OSError as error:
        return model_files.FolderScan(unreadable=error.strerror)
    return model_files.scan(own, [_in_reach(account, path) for path in outside], read_contents=read_contents)


def folder(server: ServerProcess | None, model: str) -> Path:
    repositories = server.repositories if server else ()
    folders = [Path(root, model) for root in repositories if "://" not in root and Path(root, model).is_dir()]
    if len(folders) != 1:
        count = "several folders" if folders else "no readable folder"
        raise OSError(0, f"{count} of that name in {', '.join(repositories) or 'any repository'}")
    return folders[0]


def _in_reach(account: Account, path: str) -> Path:
    """Through Triton's own file system if we may, else where the same mount would put it."""
    theirs = f"/proc/{account.host.server.pid}/root" if account.host.server else ""
    return Path(theirs + path if os.access(theirs, os.X_OK) else path)


def _own_stubs(account: Account, model: str) -> list[Process]:
    """Without those of the copy before it, or of its stand-in, that have not ended yet."""
    load, stubs = account.loads[model], sorted(account.stubs(model), key=lambda stub: stub.start_ticks)
    return [stub for stub in stubs if stub.identity in load.stubs][-load.instances :] or stubs


def _loaded_from_elsewhere(account: Account, model: str) -> str | None:
    if account.config(model).get("model_repository_agents", {}).get("agents"):
        return "a repository agent supplies them"
    for stub in _own_stubs(account, model):
        with suppress(psutil.Error, IndexError):
            if model not in Path(psutil.Process(stub.pid).cmdline()[1]).parts:
                return "it runs from a copy that was uploaded or downloaded"
    return None


def _load_began(account: Account, model: str) -> float:
    """The latest time that is known not to be after the served copy was loaded."""
    if stubs := _own_stubs(account, model):
        return _wall_time(min(stub.start_ticks for stub in stubs))
    server, load = account.host.server, account.loads[model]
    # A script that fetches models and then execs Triton passes on its own start time. The threads have the true one.
    threads = [_wall_time(ticks) for ticks in _thread_starts(server)] if server else []
    began = min(threads, default=_wall_time(server.start_ticks) if server else 0.0)
    if not load.not_before:
        return began
    # Each instance gets a new thread, which dates a load that came within a sample of the change.
    ahead = max(account.time - time.time(), 0)
    earliest, latest = load.not_before - ahead, (load.not_after or load.not_before) - ahead
    return max(
        began,
        min((start for start in threads if earliest <= start <= latest + START_SLACK), default=earliest),
    )


def _thread_starts(server: ServerProcess) -> list[int]:
    starts = []
    for thread in Path(f"/proc/{server.pid}/task").glob("*/stat"):
        with suppress(OSError, IndexError):
            if thread.parent.name != str(server.pid):
                starts.append(int(thread.read_bytes().rpartition(b")")[2].split()[_START_TICKS_FIELD]))
    return starts


def _wall_time(ticks: int) -> float:
    """/proc/stat gives the time of boot in whole seconds, which is too coarse here."""
    boot = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return boot + ticks / os.sysconf("SC_CLK_TCK") + START_SLACK
