"""`triton-watchdog recycle`."""

import signal
from contextlib import closing, suppress

import click

from triton_watchdog.commands.options import json_option, with_settings
from triton_watchdog.config.daemon import Settings
from triton_watchdog.config.recycle import RecycleSettings
from triton_watchdog.core.errors import UserError


@click.command()
@click.argument("model")
@with_settings(RecycleSettings)
@click.option(
    "--assume-unchanged",
    is_flag=True,
    help="Where the files' times leave it open, trust that Triton serves the files on disk.",
)
@json_option
def recycle(given: RecycleSettings, model: str, assume_unchanged: bool, as_json: bool) -> int:
    """Reload MODEL now to free its memory, with every safety check. No request fails."""
    from triton_watchdog.actions import manual, notices
    from triton_watchdog.actions.safety.proofs import Proofs
    from triton_watchdog.commands import display
    from triton_watchdog.core import logs
    from triton_watchdog.core.clock import SteadyClock
    from triton_watchdog.core.report import plain
    from triton_watchdog.pipeline.cycle import stored_account
    from triton_watchdog.samplers.sources import Sources
    from triton_watchdog.storage.reading import copy_of_state
    from triton_watchdog.storage.store import Store

    logs.configure("error")
    # The daemon's variables may be set here too, and must not switch on the checks of other actions.
    others = dict.fromkeys(("recycle_idle_after", "sleep_idle_after", "unload_idle_after", "unload_above"))
    settings = Settings(**(dict(given) | others), recycle_on_leak=True, allow_model=("*",))
    store = Store(None)
    with suppress(UserError):  # the daemon knows the sizes after loading, and the times of loads
        store = copy_of_state(settings.state_path)
    with closing(Sources(settings, SteadyClock())) as sources:
        job, result = manual.recycle_now(
            settings,
            sources.look,
            stored_account(store, settings),
            Proofs(store),
            model,
            assume_unchanged=assume_unchanged,
            say=_say,
            before_downtime=_ignore_signals,
        )
    _, _, summary, remedy = notices.describe(job, result)
    if job.owes_a_load:
        raise UserError(
            f"`{model}` is unloaded, and could not be loaded again: {result.detail}. Mend that, and load it."
        )
    if as_json:
        display.print_json(plain(job.proposal.record(job.time, result)))
    if result.outcome in ("refused", "failed"):
        raise UserError(f"{summary} {result.fix}".strip())
    if not as_json:
        display.console().print(
            display.text(summary if result.outcome == "done" else f"{summary} {remedy}"), soft_wrap=True
        )
    return int(result.outcome == "ineffective")


def _say(text: str) -> None:
    click.echo(text, err=True)


def _ignore_signals() -> None:
    """No daemon would finish this job, so Ctrl-C or a closed terminal must not leave the model unloaded."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
