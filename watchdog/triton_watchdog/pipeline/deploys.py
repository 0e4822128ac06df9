"""Connects deploys, which are a model's, with series, which are a process's."""

from collections.abc import Iterable, Sequence

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.deploys import Deploys
from triton_watchdog.accounting.holders import holder
from triton_watchdog.core.findings import Deploy
from triton_watchdog.core.verdicts import SeriesReport


def series_of(models: Iterable[tuple[str, bool]], account: Account) -> set[str]:
    """Of the processes that hold these models, each on the host or on GPUs."""
    wanted = {(account.holder(model), on_gpu) for model, on_gpu in models if model in account.loads}
    return {
        name
        for name in account.memory.readings
        if wanted and (holder(name).role, bool(holder(name).gpu)) in wanted
    }


def deploys_of_leaks(
    series: Sequence[SeriesReport], deploys: Deploys
) -> tuple[dict[str, Deploy], dict[str, Deploy]]:
    """By series: the deploy that a leak began with, and the one that may have ended it."""
    blamed, on_trial = {}, {}
    for one in (one for one in series if one.verdict == "leak" and one.driver != "reloads"):
        place = holder(one.name)
        if place.client or not (model := place.model or one.suspect):
            continue
        if deploy := deploys.on_trial(model, one, on_gpu=bool(place.gpu)):
            on_trial[one.name] = deploy
        elif deploy := deploys.behind(model, one, on_gpu=bool(place.gpu)):
            blamed[one.name] = deploy
    return blamed, on_trial
